"""The belief models, and the reconstruction of earlier turns that they depend on."""

import numpy as np
import pytest

from helpers import OBSERVATION_TYPES, create_batch_at_turn, create_game_after_moves
from steal_pile_agents import load
from steal_pile_agents.search.empirical_beliefs import EmpiricalBeliefModel
from steal_pile_agents.search.histories import iterate_deal_turns
from steal_pile_env import Games, Rules, random_policy
from steal_pile_env.sampling import sample_games


@pytest.mark.parametrize("observation_type", OBSERVATION_TYPES)
def test_iterate_deal_turns_reconstructs_public_observations(observation_type):
    rules = Rules(3, 6, 3, 3, "one", "add")
    games = create_batch_at_turn(rules, 9, 20, observation="history")
    layout = Games(rules, observation=observation_type).layout

    def observe_without_hand(batch):
        observation = batch.observe(None, observation_type)[0]
        layout.field(observation, "hand")[:] = 0
        return observation

    expected = []
    for _ in range(5):
        seat, observation = games.seat, observe_without_hand(games)
        games.ask(random_policy, games.rng)
        expected.append((seat, observation, games.get_moves()[:, -1]))
    actual = [
        (games_before.seat, observe_without_hand(games_before), played_ranks)
        for games_before, played_ranks in iterate_deal_turns(rules, games.observe()[0])
    ]
    np.testing.assert_equal(actual, expected)


def test_bayesian_weights_are_independent_of_other_batch_rows():
    games = create_batch_at_turn(Rules(), 5, num_games=4)
    beliefs = load("expert").bayesian_beliefs
    histories = games.observe(None, "history")[0]
    candidates = sample_games(Rules(), histories, 50, games.rng)
    unbatched_weights = [
        beliefs.compute_weights(histories[[i]], candidates.take(50 * i + np.arange(50)))[0]
        for i in range(4)
    ]
    batched_weights = beliefs.compute_weights(histories, candidates)
    np.testing.assert_allclose(batched_weights, unbatched_weights, atol=1e-3)


def test_declined_capture_is_strong_evidence_only_with_deal_history():
    game = create_game_after_moves("7C 3C 4C 5C", ["KS 8D 9D JD", "QS 8H 9H JH"], "KS")
    observation = game.observe()[0][None]
    seven, ace = 5, 12
    models = (EmpiricalBeliefModel(Rules(), load("greedy"), flag) for flag in (True, False))
    with_history, without_history = (
        model.get_log_odds_ratios(observation, 1)[0, :, 0] for model in models
    )
    assert with_history[seven] < -3 < -1 < without_history[seven] < 0 < with_history[ace]


def test_log_odds_ratios_of_random_policy_are_near_zero_at_deal_start():
    games = create_batch_at_turn(Rules(), 32, num_games=200)
    model = EmpiricalBeliefModel(Rules(), load("random"))
    assert abs(np.median(model.get_log_odds_ratios(games.observe()[0], 32))) < 0.05
