"""Tests of the PettingZoo AEC environments."""

import copy
import pickle
import subprocess
import sys

import numpy as np
import pettingzoo
import pytest
from pettingzoo.test import api_test, render_test, seed_test
from pettingzoo.test.state_test import state_test
from pettingzoo.utils import turn_based_aec_to_parallel

from helpers import (
    OBSERVATION_TYPES,
    SOME_RULES,
    create_deck,
    format_rules_id,
    reshuffle_unseen_cards,
)
from steal_pile_env import IllegalActionError, Record, env, raw_env
from steal_pile_env.cards import Card

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:pettingzoo")


def play_lowest_cards(aec, max_steps=999):
    """Play every agent's lowest card, and return `(agent, *aec.last())` for each step."""
    log = []
    for agent in aec.agent_iter(max_steps):
        log.append((agent, *aec.last()))
        aec.step(None if log[-1][3] else log[-1][1]["action_mask"].argmax())
    return log


def create_reset_env(create_env=env, seed=0, **options):
    aec = create_env(**options)
    aec.reset(seed=seed)
    return aec


@pytest.mark.filterwarnings("ignore:.*forfeits")
@pytest.mark.parametrize(("num_players", "observation_type"), list(enumerate(OBSERVATION_TYPES, 2)))
@pytest.mark.parametrize(("reward", "dtype"), [("win", np.float32), ("cards", np.int8)])
def test_env_passes_pettingzoo_api_tests(num_players, observation_type, reward, dtype):
    def create_env(**options):
        return env(
            num_players=num_players,
            reward=reward,
            observation=observation_type,
            dtype=dtype,
            **options,
        )

    api_test(create_env(), num_cycles=100)
    api_test(raw_env(num_players=num_players, reward=reward), num_cycles=100)
    seed_test(create_env)
    render_test(create_env)
    state_test(create_env(), turn_based_aec_to_parallel(create_env()))


def test_env_is_registered_with_pettingzoo():
    assert pettingzoo.make("aec", "steal_pile-v0", num_players=3).max_num_agents == 3


def test_reset_uses_dealer_and_deck_options():
    aec = env(num_players=3, hand_size=1, render_mode="ansi")
    aec.reset(seed=0, options={"dealer": 2, "deck": create_deck("2C 3C 4C 5C", "AS", "KS", "QS")})
    assert aec.agent_selection == "player_0"
    assert "hand A♠" in aec.render()


def test_default_dealer_is_random():
    assert {create_reset_env(seed=seed, num_players=4).dealer for seed in range(30)} == {0, 1, 2, 3}


@pytest.mark.parametrize("reward", ["win", "cards"])
@pytest.mark.parametrize("rules", SOME_RULES, ids=format_rules_id)
def test_rewards_and_last_sum_to_seat_returns(rules, reward):
    aec = create_reset_env(rules=rules, reward=reward, seed=3)
    returns_from_last, returns_from_rewards = (
        dict.fromkeys(aec.agents, 0),
        dict.fromkeys(aec.agents, 0),
    )
    for agent in aec.agent_iter():
        observation, last_reward, done, *_ = aec.last()
        returns_from_last[agent] += last_reward
        aec.step(None if done else observation["action_mask"].argmax())
        for other_agent, step_reward in aec.rewards.items():
            returns_from_rewards[other_agent] += step_reward
    payoffs = np.roll(aec.game.returns, aec.dealer + 1)
    assert list(returns_from_last.values()) == pytest.approx(payoffs)
    assert list(returns_from_rewards.values()) == pytest.approx(payoffs)


@pytest.mark.parametrize("observation_type", OBSERVATION_TYPES)
@pytest.mark.parametrize("rules", SOME_RULES, ids=format_rules_id)
def test_hidden_cards_do_not_affect_observations_or_renders(rules, observation_type):
    aec = create_reset_env(rules=rules, observation=observation_type)
    rng = np.random.default_rng(0)
    play_lowest_cards(aec, rules.num_moves // 3)
    record = aec.record()
    for seat, agent in enumerate(record.seat_names):
        deck = reshuffle_unseen_cards(record, seat, rng)
        reshuffled_env = env(rules=rules, observation=observation_type)
        reshuffled_env.reset(options={"deck": deck, "dealer": aec.dealer})
        for card in record.moves:
            reshuffled_env.step(card // 4)
        np.testing.assert_equal(reshuffled_env.observe(agent), aec.observe(agent))
        assert reshuffled_env.infos == aec.infos
        reshuffled_view = Record.of(
            rules, deck, map(Card.from_index, record.moves), aec.dealer
        ).view(seat)
        assert str(reshuffled_view) == str(record.view(seat))
        assert (reshuffled_view.picture() == record.view(seat).picture()).all()


def test_only_spectator_render_shows_every_hand():
    assert create_reset_env(render_mode="ansi").render().count("??") == 4
    assert create_reset_env(render_mode="ansi", render_view="spectator").render().count("??") == 0


def test_only_current_agent_has_nonzero_mask():
    aec = create_reset_env(num_players=4)
    for agent in aec.agents:
        assert aec.observe(agent)["action_mask"].any() == (agent == aec.agent_selection)


def test_mutating_observation_does_not_change_state():
    aec = create_reset_env(num_players=4)
    before = aec.state()
    for agent in aec.agents:
        observation = aec.observe(agent)
        assert observation["action_mask"].any() == (agent == aec.agent_selection)
        observation["observation"][:] = observation["action_mask"][:] = 1
    assert (aec.state() == before).all()


def test_returned_values_are_not_mutated():
    aec = create_reset_env(reward="cards")
    snapshots = []
    while aec.agents:
        returned = aec.last(), aec.rewards, aec.terminations
        snapshots.append((returned, copy.deepcopy(returned)))
        play_lowest_cards(aec, 1)
    for returned, copied in snapshots:
        np.testing.assert_equal(returned, copied)


@pytest.mark.parametrize("copy_env", [copy.deepcopy, lambda aec: pickle.loads(pickle.dumps(aec))])
def test_mid_game_copy_continues_identically(copy_env):
    aec = create_reset_env(num_players=3, capture="one")
    play_lowest_cards(aec, 10)
    logs = [
        (play_lowest_cards(instance), instance.reset(), play_lowest_cards(instance))
        for instance in (copy_env(aec), aec)
    ]
    np.testing.assert_equal(*logs)


def test_seed_reproduces_game_in_subprocess():
    code = "import steal_pile_env as s; e = s.env(num_players=4); e.reset(5); print(e.record())"
    output = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert output.strip() == str(create_reset_env(seed=5, num_players=4).record())


def test_illegal_action_forfeits_only_current_game_and_warns_once():
    aec = env(num_players=3)
    with pytest.warns(UserWarning, match="forfeits") as caught:
        for _ in range(2):
            aec.reset()
            offender = aec.agent_selection
            aec.step(aec.last()[0]["action_mask"].argmin())
            rewards = {agent: reward for agent, _, reward, *_ in play_lowest_cards(aec)}
            assert rewards == {
                agent: -1 if agent == offender else 0.5 for agent in aec.possible_agents
            }
    assert len(caught) == 1
    aec.reset(seed=0)
    np.testing.assert_equal(
        play_lowest_cards(aec), play_lowest_cards(create_reset_env(num_players=3))
    )


@pytest.mark.parametrize("create_env", [env, raw_env])
@pytest.mark.parametrize("action", [-1, 13, 1.5, 2.0, "7", None, True, [1], np.array([1])])
def test_invalid_action_raises_and_leaves_state_unchanged(create_env, action):
    aec = create_reset_env(create_env)
    with pytest.raises(ValueError, match="action"):
        aec.step(action)
    np.testing.assert_equal(play_lowest_cards(aec), play_lowest_cards(create_reset_env(create_env)))


def test_raw_env_raises_on_illegal_action():
    aec = create_reset_env(raw_env)
    with pytest.raises(IllegalActionError, match="legal actions are"):
        aec.step(aec.last()[0]["action_mask"].argmin())


@pytest.mark.parametrize("options", [{"dealer": 2}, {"deck": [0] * 52}])
def test_invalid_reset_options_leave_state_unchanged(options):
    aec, untouched = create_reset_env(), create_reset_env()
    with pytest.raises(ValueError, match=next(iter(options))):
        aec.reset(seed=9, options=options)
    for instance in aec, untouched:
        instance.reset()
    assert aec.record() == untouched.record()


def test_step_and_agent_iter_raise_without_game_in_progress():
    finished = create_reset_env()
    play_lowest_cards(finished)
    for aec in env(), finished:
        with pytest.raises(RuntimeError, match="reset"):
            aec.step(0)
    with pytest.raises(RuntimeError, match="reset"):
        next(env().agent_iter())
