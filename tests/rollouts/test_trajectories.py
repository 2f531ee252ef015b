"""Tests for collecting per-seat rollouts with `trajectories`."""

import numpy as np
import pytest

from helpers import (
    SOME_RULES,
    create_batch_at_turn,
    create_untrained_policy,
    first_legal_policy,
    format_rules_id,
)
from steal_pile_agents import arena
from steal_pile_env import Games, Rules, random_policy, trajectories


def policy_with_extras(observation, mask, rng):
    actions = random_policy(observation, mask, rng)
    observation[:] = 0  # This must not affect the stored observations.
    return actions, {"doubled_actions": 2 * actions, "mask": mask}


@pytest.mark.parametrize("reward", ["win", "cards"])
@pytest.mark.parametrize("rules", SOME_RULES, ids=format_rules_id)
def test_trajectory_arrays_match_replay(rules, reward):
    games = Games(rules, 5, seed=0, reward=reward)
    games.reset()
    replay = games.copy()
    seat_trajectories = trajectories(games, policy_with_extras, states=True)
    for turn in range(rules.num_moves):
        trajectory = seat_trajectories[replay.seat]
        step_index = turn // rules.num_players
        np.testing.assert_equal(
            (trajectory.observations[step_index], trajectory.masks[step_index]), replay.observe()
        )
        assert (trajectory.states[step_index] == replay.state()).all()
        previous_returns = trajectory.rewards[:step_index].sum(axis=0)
        np.testing.assert_allclose(
            previous_returns, replay.returns[:, replay.seat] * bool(step_index), atol=1e-6
        )
        replay.step(trajectory.actions[step_index])
    for seat, trajectory in enumerate(seat_trajectories):
        np.testing.assert_allclose(
            trajectory.rewards.sum(axis=0), games.returns[:, seat], atol=1e-6
        )
        assert (trajectory.forced == (trajectory.masks.sum(axis=2) == 1)).all()
        np.testing.assert_equal(
            trajectory.extras, {"doubled_actions": 2 * trajectory.actions, "mask": trajectory.masks}
        )


@pytest.fixture
def policies():
    return [first_legal_policy, create_untrained_policy(Rules(), "mlp", "visible")]


def test_each_seat_uses_its_policy_and_observation_type(policies):
    first, second = trajectories(Games(num_games=3, seed=0), policies)
    assert [first.observations.shape, second.observations.shape] == [(24, 3, 125), (24, 3, 86)]
    assert (first.actions == first.masks.argmax(axis=2)).all()
    assert first.states is None


def test_each_call_deals_new_decks(policies):
    games = Games(num_games=3, seed=0)
    first = trajectories(games, policies)
    second = trajectories(games, policies)
    assert (first[0].masks != second[0].masks).any()


def test_later_decks_are_independent_of_policy():
    decks = []
    for policy in first_legal_policy, random_policy:
        games = Games(num_games=2, seed=0)
        for _ in range(2):
            trajectories(games, policy)
        decks.append(games.record(1).deck)
    assert decks[0] == decks[1]


def test_arena_accepts_policy_with_extras():
    result = arena({"extras": policy_with_extras, "random": random_policy}, games=60)
    assert result["cross_table"]["extras"]["random"]["value"] == 0.5


@pytest.mark.parametrize(
    ("games", "policy", "message"),
    [
        (create_batch_at_turn(Rules(), 3), first_legal_policy, "at move 4: call reset"),
        (Games(), [first_legal_policy], "list of 2"),
        (Games(), "ab", "one policy"),
        (Games(), lambda *args: (first_legal_policy(*args), {"value": 0.5}), "a row for each"),
    ],
)
def test_trajectories_rejects_invalid_games_policies_and_extras(games, policy, message):
    with pytest.raises(ValueError, match=message):
        trajectories(games, policy)


@pytest.mark.parametrize(
    "keys_by_turn", [["a", "b"], ["a", "ab"], ["ab", "a"], ["", "a"], ["a", ""]]
)
def test_trajectories_rejects_extras_with_changing_keys(keys_by_turn):
    class ChangingExtrasPolicy:
        turn_count = 0

        def __call__(self, observation, mask, rng):
            self.turn_count += 1
            return mask.argmax(axis=1), dict.fromkeys(keys_by_turn[self.turn_count > 1], mask)

    with pytest.raises(ValueError, match="same names"):
        trajectories(Games(), ChangingExtrasPolicy())
