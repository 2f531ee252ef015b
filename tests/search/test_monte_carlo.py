import copy

import numpy as np
import pytest

from helpers import (
    SOME_RULES,
    SharedList,
    create_batch_at_turn,
    create_game_after_moves,
    estimate_win_share,
    first_legal_policy,
    format_rules_id,
)
from reference_engine import ReferenceEngine
from steal_pile_agents import Search, load
from steal_pile_agents.search.greedy_rollouts import run_greedy_rollouts
from steal_pile_env import Rules


def compute_minimax_win_share(engine, action, seat):
    engine = copy.deepcopy(engine)
    engine.step(action)
    if engine.done:
        return engine.compute_win_shares()[seat]
    max_or_min = max if engine.seat == seat else min
    legal_actions = set(engine.hands[engine.seat])
    return max_or_min(compute_minimax_win_share(engine, rank, seat) for rank in legal_actions)


def create_recording_policy(batch_sizes):
    """Return a policy that appends the batch size of each call to `batch_sizes`."""

    def recording_policy(observation, mask, rng):
        batch_sizes.append(len(mask))
        return first_legal_policy(observation, mask, rng)

    return recording_policy


@pytest.mark.parametrize(
    ("rules", "remaining_move_count"),
    [
        (Rules(), 8),
        (Rules(), 7),
        (Rules(2, 5, 4, 2), 2),
        (Rules(2, 4, 3, 4, "one", "add", "last_capturer"), 6),
    ],
)
@pytest.mark.slow
def test_values_in_last_deal_match_minimax(rules, remaining_move_count, monkeypatch):
    monkeypatch.setattr("steal_pile_agents.search.endgame._MAX_BATCH_SIZE", 100)
    games = create_batch_at_turn(rules, rules.num_moves - remaining_move_count, num_games=12)
    values = Search(rules).values(*games.observe(), games.rng)
    for index in range(12):
        record = games.record(index)
        engine = ReferenceEngine(rules, record.deck)
        for card in record.moves:
            engine.step(card // 4)
        expected = np.full(rules.num_ranks, np.nan)
        for rank in set(engine.hands[engine.seat]):
            expected[rank] = compute_minimax_win_share(engine, rank, engine.seat)
        np.testing.assert_equal(values[index], expected)


def test_search_selects_optimal_action_in_solved_endgame():
    games = create_batch_at_turn(Rules(), 40, num_games=100)
    search = Search(Rules())
    values = search.values(*games.observe(), games.rng)
    selected_values = values[np.arange(100), search(*games.observe(), games.rng)]
    assert (selected_values == np.nanmax(values, axis=1)).all()


def test_values_runs_custom_rollout_policy_on_mixed_turn_batch():
    batch_sizes = SharedList()
    search = Search(Rules(), 10, create_recording_policy(batch_sizes))
    policy_inputs = [create_batch_at_turn(Rules(), turn, num_games=1).observe() for turn in (30, 3)]
    observation, mask = map(np.concatenate, zip(*policy_inputs, strict=True))
    values = search.values(observation, mask, np.random.default_rng(0))
    assert (np.isnan(values) == ~mask).all()
    assert set(batch_sizes) == set(10 * mask.sum(axis=1))


def test_search_beats_greedy():
    assert estimate_win_share("search:samples=30", "greedy", Rules(), 800)["low"] > 0.62


@pytest.mark.parametrize(
    ("turn", "seat", "message"),
    [(4, 1, "a seat other than 0"), (48, 0, "a terminated game")],
)
def test_values_rejects_observation_of_non_current_player(turn, seat, message):
    games = create_batch_at_turn(Rules(), turn)
    with pytest.raises(ValueError, match=f"must be the current player's.*{message}"):
        Search(Rules(), 2).values(*games.observe(seat), games.rng)


@pytest.mark.parametrize("rules", SOME_RULES, ids=format_rules_id)
def test_compiled_rollouts_match_greedy_action_distribution(rules):
    for turn in range(0, rules.num_moves, 5):
        games = create_batch_at_turn(rules, turn, num_games=20)
        expected = load("greedy", rules).probabilities(*games.observe())
        samples = games.take(np.arange(20).repeat(400))
        run_greedy_rollouts(samples, 1, games.rng)
        is_played = samples.get_moves()[:, -1].reshape(20, 400, 1) == np.arange(rules.num_ranks)
        np.testing.assert_allclose(is_played.mean(axis=1), expected, atol=0.11)
        assert (is_played.any(axis=1) == (expected > 0)).all()


@pytest.mark.parametrize(
    ("turn", "horizon", "expected_length"),
    [(0, 2, 5), (31, 1, 2), (32, 2, 15), (4, 0, 43), (30, 40, 17)],
)
def test_horizon_truncates_only_early_game_action_selection(turn, horizon, expected_length):
    batch_sizes = SharedList()
    rules = Rules(3, hand_size=6)
    games = create_batch_at_turn(rules, turn, num_games=1, seed=2)
    search = Search(rules, 8, create_recording_policy(batch_sizes), horizon=horizon)
    search(*games.observe(), games.rng)
    assert len(batch_sizes) == expected_length
    search.values(*games.observe(), games.rng)
    assert len(batch_sizes) == expected_length + 47 - turn


def test_early_search_steals_pile_before_its_top_rank_changes():
    game = create_game_after_moves("KC KH 7C 2S", ["KS 2D 3D 4D", "7S 8H 9H KD"], "KS")
    observation, mask = (array[None].repeat(20, axis=0) for array in game.observe())
    king = 11
    assert (Search(game.rules, 200)(observation, mask, game.rng) == king).mean() > 0.9
