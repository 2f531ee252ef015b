from copy import copy
from dataclasses import replace

import numpy as np
import pytest

from helpers import (
    create_batch_at_turn,
    create_untrained_policy,
    estimate_win_share,
    first_legal_policy,
    reshuffle_unseen_cards,
)
from steal_pile_agents import Expert, Search, exploitability, load
from steal_pile_agents.networks.serialization import save_policy
from steal_pile_agents.utils.sampling import sample_systematically
from steal_pile_env import Games, Rules


def create_history_batch(rules, turn, policy, num_games):
    return create_batch_at_turn(rules, turn, num_games, policy=policy, observation="history")


@pytest.mark.parametrize(("rules", "turn"), [(Rules(2, 3, 3, 0), 3), (Rules(3, 3, 3, 0), 2)])
def test_sampled_hands_match_empirical_posterior(rules, turn):
    opponent = load("greedy", rules)
    games = create_history_batch(rules, turn, opponent, 200_000)
    observations = games.observe()[0]
    hashes = observations @ np.random.default_rng(0).integers(2**40, size=observations.shape[1])
    unique_hashes, counts = np.unique(hashes, return_counts=True)
    expert = Expert(rules, 4000, create_untrained_policy(rules), opponent)
    for frequent_hash in unique_hashes[np.argsort(-counts)[:8]]:
        indices = np.flatnonzero(hashes == frequent_hash)
        sampled_games = expert._sample_games(observations[indices[:1]], 4000, games.rng)
        np.testing.assert_allclose(
            np.mean(sampled_games.read_field("hands", 0), axis=-1),
            np.mean(games.take(indices).read_field("hands", 0), axis=-1),
            atol=0.06,
        )


def test_systematic_resampling_counts_are_proportional_to_weights():
    weights = np.tile([0, 5, 0, 1.0, 2], (4000, 1))
    indices = sample_systematically(weights, 4, np.random.default_rng(0))
    counts = np.bincount(indices).reshape(weights.shape)
    assert set(map(tuple, counts)) == {(0, 2, 0, 1, 1), (0, 3, 0, 0, 1)}
    assert counts.mean(axis=0) == pytest.approx([0, 2.5, 0, 0.5, 1], abs=0.03)


def test_expert_approximates_best_response_to_known_opponent():
    rules = Rules(num_ranks=3, hand_size=2)
    expert = Expert(rules, 32, create_untrained_policy(rules), first_legal_policy)
    win_share = estimate_win_share(expert, first_legal_policy, rules, 6000)
    expected = exploitability(first_legal_policy, rules).share
    assert win_share["value"] == pytest.approx(expected, abs=0.025)


SINGLE_DEAL_RULES = Rules(2, 3, 4, 4)  # The stock is empty from the start, so no card is hidden.


def test_last_deal_values_match_best_response_to_known_opponent():
    rules = SINGLE_DEAL_RULES
    opponent = load("random", rules)
    games = create_batch_at_turn(rules, 0, num_games=4000)
    expert = Expert(rules, 1, create_untrained_policy(rules), opponent)
    values = expert.values(*games.observe(), games.rng)
    expected = exploitability(opponent, rules).share_by_seat[0]
    assert np.nanmax(values, axis=1).mean() == pytest.approx(expected, abs=0.015)


def test_last_deal_values_match_minimax_for_unknown_opponent():
    rules = SINGLE_DEAL_RULES
    games = create_batch_at_turn(rules, 0, num_games=4000)
    expert = Expert(rules, 1, create_untrained_policy(rules))
    np.testing.assert_equal(
        expert.values(*games.observe(), games.rng),
        Search(rules).values(*games.observe(), games.rng),
    )


def test_expert_selects_optimal_endgame_action_where_guide_does_not():
    games = create_batch_at_turn(Rules(), 40, num_games=200)
    guide = create_untrained_policy(Rules())
    values = Search(Rules()).values(*games.observe(), games.rng)
    is_expert_optimal, is_guide_optimal = (
        values[np.arange(200), policy(*games.observe(), games.rng)] == np.nanmax(values, axis=1)
        for policy in (Expert(Rules(), 4, guide), guide)
    )
    assert is_expert_optimal.all() and not is_guide_optimal.all()


def test_expert_follows_guide_before_late_game():
    rules = Rules(3)
    guide = replace(create_untrained_policy(rules), temperature=1e-9)
    games = create_batch_at_turn(rules, 31)
    is_deterministic = guide.probabilities(*games.observe()).max(axis=1) == 1
    assert is_deterministic.mean() > 0.8
    guide_actions, expert_actions = (
        policy(*games.observe(), games.rng) for policy in (guide, Expert(rules, 8, guide))
    )
    np.testing.assert_equal(expert_actions[is_deterministic], guide_actions[is_deterministic])


def test_expert_beats_guide_with_untrained_value_head():
    rules = Rules(3)
    guide = create_untrained_policy(rules)
    win_share = estimate_win_share(Expert(rules, 8, guide), guide, rules, 300)
    assert win_share["low"] > rules.baseline_win_share


@pytest.mark.parametrize("observation_type", ["visible", "history"])
def test_guide_may_use_any_observation_type(observation_type):
    rules = Rules(num_ranks=5)
    expert = Expert(rules, 4, create_untrained_policy(rules, observation=observation_type))
    assert expert.observation == "history"
    assert estimate_win_share(expert, "random", rules, 200)["low"] > 0.5


def test_actions_are_independent_of_hidden_cards():
    games = create_batch_at_turn(Rules(), 3, num_games=10)
    expert = load("expert:samples=8,rival=counting")
    reshuffled_games = Games(Rules(), 10)
    reshuffled_games.reset(
        [reshuffle_unseen_cards(games.record(i), 1, games.rng) for i in range(10)]
    )
    for ranks in games.get_moves().T:
        reshuffled_games.step(ranks)
    for batch in games, reshuffled_games:
        batch.ask(expert, np.random.default_rng(0))
    np.testing.assert_equal(games.get_moves(), reshuffled_games.get_moves())


@pytest.mark.parametrize("num_players", [2, 4])
def test_rollouts_bootstrap_from_predictive_guide_values(num_players):
    rules = Rules(num_players)
    champion = load("champion", rules)
    rng = np.random.default_rng(0)
    turn = rules.deal_turns[1].start - 1
    games = create_history_batch(rules, turn, champion, 20)
    games.ask(champion, rng)
    expected_values = champion.evaluate(games.observe()[0])[1]
    games = create_history_batch(rules, turn, champion, 20)
    win_shares = Expert(rules, 4, champion)._compute_rollout_outcomes(games, 0, rng)[0]
    assert rules.compute_win_reward(win_shares) == pytest.approx(expected_values, abs=1e-6)


@pytest.mark.parametrize("num_players", [2, 4])
def test_negated_value_head_is_not_predictive(num_players):
    rules = Rules(num_players)
    champion = load("champion", rules)
    negated_weights = champion.weights | {"value.weight": -champion.weights["value.weight"]}
    assert not Expert(rules, 4, replace(champion, weights=negated_weights)).critic.is_predictive


def test_large_value_gap_outweighs_guide_prior():
    rules = Rules(3)
    games = create_batch_at_turn(rules, 44, num_games=300)
    champion = load("champion", rules)
    negated_weights = champion.weights | {"score.weight": -champion.weights["score.weight"]}
    expert = Expert(rules, 16, replace(champion, weights=negated_weights))
    values = expert.values(*games.observe(), np.random.default_rng(0))
    selected_values = values[np.arange(300), expert(*games.observe(), games.rng)]
    has_large_gap = np.nanmax(values, axis=1) - np.nanmin(values, axis=1) >= 0.5
    assert has_large_gap.sum() > 10
    assert (selected_values == np.nanmax(values, axis=1))[has_large_gap].mean() > 0.9


def test_copies_accept_float_observations_and_share_critic_cache():
    games = create_batch_at_turn(Rules(), 35, num_games=20)
    expert = load("expert:samples=4")
    histories, mask = games.observe(None, "history")
    int_actions, float_actions = (
        copy(expert)(histories.astype(dtype), mask, np.random.default_rng(0))
        for dtype in (np.int8, np.float32)
    )
    np.testing.assert_equal(float_actions, int_actions)
    assert vars(expert.critic)["is_predictive"]


@pytest.mark.parametrize(("num_ranks", "expected_count"), [(13, 64), (7, 221), (3, 256)])
def test_default_sample_count_is_larger_for_smaller_deck(num_ranks, expected_count, tmp_path):
    rules = Rules(num_ranks=num_ranks)
    guide_path = tmp_path / "guide.safetensors"
    save_policy(guide_path, create_untrained_policy(rules))
    assert load(f"expert:guide={guide_path}", rules).samples == expected_count
    assert load(f"expert:guide={guide_path},samples=5", rules).samples == 5
