"""The reward function and the environment for language models."""

from copy import copy

import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from helpers import PARTNERS, create_deck, format_rules_id, reshuffle_unseen_cards
from steal_pile_agents import Oracle, generate_positions
from steal_pile_agents.text import TextEnv, compute_regret_reward, format_prompt
from steal_pile_env import Rules
from steal_pile_env.cards import RANKS

RULES = Rules(2, 4, 3)


def play_episode(env, **options):
    """Play the last card that each prompt lists. Return the prompts, rewards and last info."""
    prompts, rewards, is_over = [env.reset(**options)[0]], [], False
    while not is_over:
        prompt, reward, is_over, _, info = env.step(f"Answer: {prompts[-1].split()[-1]}")
        prompts, rewards = [*prompts, prompt], [*rewards, reward]
    return prompts, rewards, info


def test_reward_is_the_negated_regret_and_lowest_for_an_invalid_reply():
    replies = ["Answer: 3", [{"role": "assistant", "content": "4"}], "Answer: 2", "K", "3 or 4", ""]
    columns = {"action_values": [[None, 0.75, 0.25]] * 6, "prompts": None, "trainer_state": None}
    assert compute_regret_reward(completions=replies, **columns) == [0, -0.5, -1, -1, -1, -1]


def test_reward_reads_content_parts_and_rejects_misaligned_columns():
    parts = [{"role": "assistant", "content": [{"type": "text", "text": "Answer: 3"}]}]
    values = [[None, 0.75, 0.25]] * 3
    assert compute_regret_reward(completions=[parts, None, []], action_values=values) == [0, -1, -1]
    for invalid_values in values[0], values[:1]:
        with pytest.raises(ValueError, match="a list of values for each"):
            compute_regret_reward(completions=["3"] * 3, action_values=invalid_values)


def test_rows_have_the_rewards_columns_and_no_value_in_the_prompt():
    positions = generate_positions("random", RULES, games=5)
    rows = positions.to_rows()
    columns = {key: [row[key] for row in rows] for key in rows[0]}
    replies = [RANKS[rank] for rank in np.nanargmin(positions.action_values, axis=1)]
    rewards = compute_regret_reward(completions=replies, **columns)
    np.testing.assert_allclose(rewards, -np.nanmax(positions.regrets, axis=1), atol=2e-6)
    assert columns["prompt"] == [format_prompt(row["observation"], RULES) for row in rows]
    with pytest.raises(ValueError, match="of the type 'history', and the rules"):
        format_prompt(positions.observations[0])


@pytest.mark.parametrize("reward", ["win", "regret"])
def test_gymnasium_checker_accepts_the_environment(reward):
    check_env(TextEnv("greedy", reward, RULES), skip_render_check=True)


@pytest.mark.parametrize(
    "rules", [Rules(), Rules(3, 10, 3, 0), PARTNERS, Rules(2, 2, 1, 6)], ids=format_rules_id
)
def test_episode_has_one_win_reward_and_prompts_only_for_decisions(rules):
    env = TextEnv("greedy", rules=rules)
    prompts, rewards, info = play_episode(env, seed=0)
    win_share = env.base_env.record().game().win_shares[env.base_env.seat]
    assert info["win_share"] == win_share and not info["action_mask"].any()
    assert rewards == [0] * (len(rewards) - 1) + [rules.compute_win_reward(win_share)]
    assert all("," in prompt.split("one of:")[1] for prompt in prompts[1:-1])
    assert all(prompt in env.observation_space for prompt in prompts)
    assert play_episode(env, seed=0)[0] == prompts
    with pytest.raises(RuntimeError, match="call reset"):
        env.step("K")


def test_regret_rewards_are_the_oracles():
    env, expected, actual = TextEnv("random", "regret", RULES), [], []
    for seed in range(10):
        actual.append(sum(play_episode(env, seed=seed)[1]))
        record, turns = env.base_env.record(), range(env.base_env.seat, RULES.num_moves, 2)
        observations = [record.game(turn).observe(observation="history")[0] for turn in turns]
        regrets = Oracle(RULES).evaluate(observations).regrets
        expected.append(-regrets[range(len(turns)), record.game().get_moves()[turns]].sum())
    assert actual == pytest.approx(expected) and min(actual) < -0.1


@pytest.mark.parametrize(("reward", "expected"), [("win", -1), ("regret", -6)])
@pytest.mark.parametrize(("reply", "reason"), [("5", "you hold no 5"), ("pass", "not just one")])
def test_invalid_reply_forfeits_with_the_lowest_return(reward, expected, reply, reason):
    env, deck = TextEnv(None, reward, RULES), create_deck("2 3 4 5", "2 3 4", "5 5 2", num_ranks=4)
    env.reset(options={"seat": 0, "deck": deck})
    clone = copy(env)
    prompt, actual, is_over, _, info = env.step(reply)
    assert (actual, is_over) == (expected, True) and reason in info["invalid_reply"] in prompt
    assert not clone.step("2")[2] and not env.base_env.record().moves


def test_prompt_does_not_depend_on_hidden_cards():
    env, rng = TextEnv("greedy", num_players=3), np.random.default_rng(0)
    expected = env.reset(seed=0, options={"seat": 0})
    deck = reshuffle_unseen_cards(env.base_env.record(), 0, rng)
    np.testing.assert_equal(env.reset(options={"seat": 0, "deck": deck}), expected)


def test_regret_needs_a_solved_game():
    with pytest.raises(ValueError, match="requires two players"):
        TextEnv(reward="regret", num_players=3)
