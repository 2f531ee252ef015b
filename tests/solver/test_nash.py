import pickle
from dataclasses import replace

import numpy as np
import pytest

from helpers import create_batch_at_turn, create_game_after_moves
from steal_pile_agents import Search, arena, load
from steal_pile_agents.loading.loader import compute_fingerprint
from steal_pile_agents.policies.statistical_tests import matches_probabilities
from steal_pile_agents.solver import deal, deal_policy
from steal_pile_agents.solver.nash import Nash
from steal_pile_agents.solver.run import SolverRun
from steal_pile_env import Rules

RULES = Rules(num_ranks=4, hand_size=3)


def observe_history(turn, num_games=64, rules=RULES):
    return create_batch_at_turn(rules, turn, num_games, observation="history").observe()


@pytest.mark.parametrize(
    ("rules", "max_share"), [(Rules(), 0.502), (Rules(num_ranks=10, hand_size=3), 0.5002)]
)
def test_random_states_of_bundled_tables_are_solved_again(rules, max_share):
    nash = load("nash", rules)
    nash.check_table(2, np.random.default_rng(0))
    assert 0.5 < nash.table.best_response_share <= max_share


@pytest.mark.parametrize("shift", [-0.01, 0.01])
def test_check_detects_wrong_bounds(shift):
    table = load("nash", RULES).table
    first, second, final = table.levels
    levels = [first, second._replace(bounds=second.bounds + np.float32(shift)), final]
    with pytest.raises(ValueError, match=r"attains the bound -?\d\.\d+ in deal \d with pattern"):
        Nash(replace(table, levels=levels)).check_table(5, np.random.default_rng(0))
    with pytest.raises(ValueError, match="at the start or the end of the game are wrong"):
        Nash(replace(table, lower=table.lower + shift)).check_table(1, np.random.default_rng(0))


def test_check_detects_a_table_for_other_payoffs():
    table = load("nash", RULES).table
    levels = [level._replace(bounds=np.full_like(level.bounds, 0.5)) for level in table.levels]
    with pytest.raises(ValueError, match="at the start or the end of the game are wrong"):
        Nash(replace(table, levels=levels, lower=0.5, upper=0.5)).check_table(1, None)


def test_nash_fails_instead_of_playing_an_uncertified_strategy(monkeypatch):
    nash = Nash(load("nash", RULES).table)
    monkeypatch.setattr(deal, "MAX_ITERATIONS", 3)
    with pytest.raises(ValueError, match="no strategy of seat 0 attains the bound"):
        nash.probabilities(*observe_history(0))


@pytest.mark.parametrize("turn", [0, 1, 4, 8])
@pytest.mark.parametrize("hand_size", [2, 4])
def test_observation_from_other_rules_is_rejected(turn, hand_size):
    inputs = observe_history(turn, rules=replace(RULES, hand_size=hand_size))
    with pytest.raises(ValueError, match="impossible for a current player"):
        load("nash", RULES).probabilities(*inputs)


def test_nash_steals_before_the_opponent_can_cover_the_pile():
    rules = Rules(num_ranks=3, hand_size=2, table_size=4)
    game = create_game_after_moves("2 2 3 4", ["2 3", "2 3"], "2", num_ranks=3)
    observation, mask = (array[None] for array in game.observe(observation="history"))
    assert mask.tolist() == [[True, True, False]]
    assert load("nash", rules).probabilities(observation, mask)[0, 0] > 0.99


@pytest.mark.parametrize("turn", [6, 7, 8, 9])
def test_nash_plays_the_last_deal_perfectly_after_mistakes(turn):
    games = create_batch_at_turn(RULES, turn, 300)
    values = np.nan_to_num(Search(RULES, samples=1).values(*games.observe(), games.rng))
    probabilities = load("nash", RULES).probabilities(*games.observe(observation="history"))
    np.testing.assert_allclose((probabilities * values).sum(1), values.max(1), atol=0.01)


def test_sampled_actions_follow_probabilities():
    nash, inputs = load("nash", RULES), observe_history(1, 256)
    probabilities = nash.probabilities(*inputs)
    assert ((probabilities > 0.1) & (probabilities < 0.9)).any()
    assert matches_probabilities(nash, *inputs, probabilities)


def test_probabilities_do_not_depend_on_batch_or_cache(monkeypatch):
    nash, batches = load("nash", RULES), [observe_history(turn, 8) for turn in range(12)]
    expected = np.vstack([nash.probabilities(*batch) for batch in batches])
    observations, masks = map(np.vstack, zip(*batches, strict=True))
    monkeypatch.setattr(deal_policy, "_MAX_RECENT_BYTES", 0)
    monkeypatch.setattr(deal_policy, "_MAX_RESTRICTED_BYTES", 0)
    clone = pickle.loads(pickle.dumps(Nash(nash.table)))
    actual = clone.probabilities(observations.astype(np.float32), masks.astype(np.int8))
    np.testing.assert_array_equal(actual, expected)
    assert len(clone._recent.entries) == len(clone._restricted.entries) == 1
    assert (expected[~masks] == 0).all() and expected.sum(axis=1) == pytest.approx(1)


@pytest.mark.slow
def test_arena_plays_nash_and_best_response_in_workers():
    entrants = ["greedy", "best_response:opponent=greedy", "nash"]
    shares = arena(entrants, RULES, games=600, tables="first", jobs=2)["cross_table"]["greedy"]
    assert shares[entrants[1]]["low"] < 1 - 0.78295 < shares[entrants[1]]["high"]
    assert shares["nash"]["high"] < 0.5


def test_fingerprints_distinguish_tables_and_best_responses():
    rules = Rules(num_ranks=3, hand_size=2)
    names = "nash", "best_response:opponent=greedy", "best_response:opponent=counting"
    policies = [*(load(name, rules) for name in names), Nash(SolverRun(rules, 0.01).create_table())]
    assert len({*map(compute_fingerprint, policies)}) == 4


@pytest.mark.parametrize(
    ("name", "rules", "message"),
    [
        ("nash", Rules(capture="one"), "steal-pile solve --capture one --out solution"),
        ("nash", Rules(3), "requires two players, got num_players=3"),
        ("nash", Rules(hand_size=5), "limit of 7 for hands of 5"),
        ("best_response", RULES, "best_response:opponent=greedy"),
        ("best_response:opponent=greedy", Rules(), "num_ranks=13 exceeds the limit of 10"),
    ],
)
def test_unsupported_policy_names_state_the_remedy(name, rules, message):
    with pytest.raises(ValueError, match=message):
        load(name, rules)


def test_summary_observation_is_rejected():
    with pytest.raises(ValueError, match="'history' observation must have shape"):
        load("nash", RULES).probabilities(*create_batch_at_turn(RULES, 0).observe())
