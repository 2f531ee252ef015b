"""Tests for the baseline policies, and for the contract that all built-in policies share."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from helpers import (
    SOME_RULES,
    create_batch_at_turn,
    create_game_after_moves,
    create_untrained_policy,
    estimate_win_share,
    format_rules_id,
    mark_slow,
)
from steal_pile_agents import Expert, load
from steal_pile_env import Rules, random_policy
from steal_pile_env.cards import RANKS


def sample_played_ranks(name, game):
    """Return the names of the ranks that the policy `name` plays in 50 samples."""
    observation, mask = (np.tile(array, (50, 1)) for array in game.observe())
    actions = load(name, game.rules)(observation, mask, np.random.default_rng(0))
    return {RANKS[action] for action in actions}


def test_greedy_maximizes_captured_cards():
    game = create_game_after_moves("7C 7D 3C", ["7S 3S KS", "2C 2D 2H"], "")
    assert sample_played_ranks("greedy", game) == {"7"}


def test_greedy_breaks_ties_at_random():
    game = create_game_after_moves("7C 3C", ["7S 3S KS", "2C 2D 2H"], "")
    assert sample_played_ranks("greedy", game) == {"3", "7"}


def test_greedy_prefers_stealing_larger_pile_to_table_capture():
    game = create_game_after_moves("7C 7D 3C", ["7S 2S KS", "3D 7H 2H"], "7S")
    assert sample_played_ranks("greedy", game) == {"7"}


def test_counting_prefers_capture_with_no_unseen_cards_of_its_rank():
    game = create_game_after_moves("7C 7D 9C 9D 3C", ["7S 9S 9H", "2C 2D 2H"], "")
    assert sample_played_ranks("counting", game) == {"9"}


def test_counting_beats_greedy():
    assert estimate_win_share("counting", "greedy", Rules(), 20_000)["low"] > 0.65


@pytest.mark.parametrize(
    "rules", mark_slow(SOME_RULES, lambda rules: rules.num_ranks == 13), ids=format_rules_id
)
def test_builtin_policies_select_legal_actions(rules):
    policies = [load(name, rules) for name in ("random", "greedy", "counting", "search:samples=4")]
    policies += [
        create_untrained_policy(rules),
        create_untrained_policy(rules, "mlp"),
        Expert(rules, 2, create_untrained_policy(rules)),
    ]
    games = create_batch_at_turn(rules, 0, num_games=3)
    while not games.done:
        observation, mask = games.observe()
        for policy in policies:
            actions = policy(observation, mask, games.rng)
            assert mask[np.arange(3), actions].all()
        games.step(actions)


@pytest.mark.parametrize(
    "name", ["greedy", "counting", "champion", "search:samples=8", "expert:samples=4"]
)
@pytest.mark.slow
def test_actions_are_independent_of_input_dtype_and_memory_order(name):
    observation, mask = create_batch_at_turn(Rules(), 37).observe()
    converted = np.ascontiguousarray(observation, np.float32), mask.astype(np.int8)
    actions = (
        load(name)(*inputs, np.random.default_rng(0)) for inputs in [(observation, mask), converted]
    )
    np.testing.assert_equal(*actions)


def test_policy_rejects_mismatched_rules():
    with pytest.raises(ValueError, match="same rules"):
        create_batch_at_turn(Rules(3), 0).ask(load("greedy", Rules(2)), np.random.default_rng(0))


@pytest.mark.parametrize("name", ["random", "greedy", "counting", "champion"])
def test_probabilities_match_action_frequencies(name):
    observation, mask = (
        array.repeat(2000, axis=0) for array in create_batch_at_turn(Rules(), 1, 6).observe()
    )
    policy = replace(load(name), temperature=1.0) if name == "champion" else load(name)
    actions = policy(observation, mask, np.random.default_rng(0)).reshape(6, -1)
    frequencies = [np.bincount(row, minlength=13) / 2000 for row in actions]
    np.testing.assert_allclose(
        frequencies, policy.probabilities(observation, mask)[::2000], atol=0.04
    )


def test_counting_win_share_matches_regression_value():
    # With `partial`, the arena splits the games into shards as it does for a user-defined policy.
    counting = partial(load("counting", Rules(3)))
    win_share = estimate_win_share(counting, "greedy", Rules(3), 600)["value"]
    assert win_share == pytest.approx(0.5917, abs=1e-4)


@pytest.mark.parametrize("num_games", [3, 300])
def test_random_policy_rejects_a_game_without_legal_actions(num_games):
    masks, rng = np.ones((num_games, 13), bool), np.random.default_rng(0)
    masks[2] = False
    with pytest.raises(ValueError, match="row 2 of mask has no legal action"):
        random_policy(None, masks, rng)
    assert load("random")(None, masks, rng).shape == (num_games,)
