"""The solver against independent computations on whole games."""

from dataclasses import asdict

import numpy as np
import pyspiel
import pytest
from open_spiel.python.algorithms.best_response import BestResponsePolicy
from open_spiel.python.policy import TabularPolicy

from helpers import HOUSE_RULES, format_rules_id
from sequence_form import SequenceForm
from steal_pile_agents import equilibrium, load
from steal_pile_agents.solver.backward import BackwardInduction, Batch
from steal_pile_agents.solver.deal import widen_bounds
from steal_pile_agents.solver.equilibrium import solve_batch
from steal_pile_agents.solver.run import SolverRun
from steal_pile_agents.solver.shapes import compute_shapes, count_information_sets
from steal_pile_agents.solver.states import StateSpace
from steal_pile_agents.solver.tree import Tree
from steal_pile_env import Rules
from steal_pile_env.openspiel import NAME

# (hand_size, table_size) on 12 cards: every hand size, short last deals and undealt cards
SIZES = [(2, 4), (3, 2), (4, 1), (2, 1), (3, 3), (5, 1), (1, 5), (6, 0)]
SMALL_GAMES = [
    Rules(2, 3, *sizes, **options) for sizes, options in zip(SIZES, HOUSE_RULES, strict=True)
]
ROUNDING_PER_DEAL = 1e-5


@pytest.mark.parametrize(
    "rules", [Rules(2, 3, 2, 3, **options) for options in HOUSE_RULES], ids=format_rules_id
)
def test_bounds_contain_linear_program_value(rules):
    value, table = SequenceForm(rules).solve_linear_program(), load("nash", rules).table
    assert table.lower <= value <= table.upper
    assert table.best_response_share <= 0.5002
    assert equilibrium(rules).leaders_share == pytest.approx(value, abs=1e-5)
    run = SolverRun(rules, tolerance=0.05)  # takes many states' bounds from their neighbors
    assert [*run.run_tasks(jobs=1)]
    loose_levels, levels = run.create_table().levels, table.levels
    for loose, (_, is_possible, bounds) in zip(loose_levels, levels, strict=True):
        assert (loose.bounds[..., 0] <= bounds[..., 1])[is_possible].all()
        assert (loose.bounds[..., 1] >= bounds[..., 0])[is_possible].all()


@pytest.mark.parametrize("rules", SMALL_GAMES, ids=format_rules_id)
def test_independent_best_response_to_nash_is_within_bounds(rules):
    nash, slack = load("nash", rules), ROUNDING_PER_DEAL * len(rules.deal_turns)
    leader_share, dealer_share = SequenceForm(rules).compute_response_shares(nash.probabilities)
    assert nash.table.lower - slack <= 1 - dealer_share <= leader_share + 1e-7
    assert leader_share <= nash.table.upper + slack


@pytest.mark.parametrize(
    "rules",
    [Rules(2, 2, 2 + i % 2, i // 2 % 2, **options) for i, options in enumerate(HOUSE_RULES)],
    ids=format_rules_id,
)
@pytest.mark.slow
def test_openspiel_best_response_to_nash_is_within_bounds(rules):
    game, nash = pyspiel.load_game(NAME, asdict(rules)), load("nash", rules)
    policy = TabularPolicy(game)
    inputs = [state.observe(state.current_player(), "history") for state in policy.states]
    policy.action_probability_array = nash.probabilities(*map(np.array, zip(*inputs, strict=True)))
    leader_share, dealer_share = (
        (1 + BestResponsePolicy(game, seat, policy).value(game.new_initial_state())) / 2
        for seat in (0, 1)
    )
    assert leader_share == pytest.approx(nash.table.upper, abs=2e-4)
    assert leader_share <= nash.table.upper + 2 * ROUNDING_PER_DEAL
    assert 1 - dealer_share >= nash.table.lower - 2 * ROUNDING_PER_DEAL


@pytest.mark.parametrize("deal", range(6))
def test_widened_bounds_contain_a_constant_payoff_on_52_cards(deal):
    """With one payoff for every leaf, the exact value is known and only rounding is left."""
    rules, payoff = Rules(), np.float32(0.1)
    table, rng = load("nash", rules).table, np.random.default_rng(0)
    level, continuation = table.levels[deal], table.continuations[deal + 1]
    continuation = continuation._replace(bounds=np.full_like(continuation.bounds, payoff))
    rows = rng.integers(len(level.patterns), size=1)
    tree = Tree(compute_shapes(rules, deal, level.patterns[rows], True)[0][0])
    batch = Batch(rules, tree, level.patterns[rows], 0.1 * level.is_possible[rows], continuation)
    bounds = solve_batch(batch)[0]
    lower, upper = bounds[:, 0].max(), bounds[:, 1].min()
    widened_lower, widened_upper = widen_bounds(np.array([lower, upper]), 4)
    assert lower - 1e-5 < widened_lower < payoff < widened_upper < upper + 1e-5


def test_value_on_20_cards_matches_earlier_solvers():
    table = load("nash", Rules(num_ranks=5)).table
    assert table.lower < 0.18297 < table.upper < table.lower + 0.0004


def test_state_counts_on_28_cards_match_earlier_solvers():
    induction = BackwardInduction(StateSpace(Rules(num_ranks=7, hand_size=3)))
    levels = induction.levels
    assert [np.count_nonzero(level.reach) for level in levels[:-1]] == [5, 742, 11_542, 20_470]
    assert [level.reach.sum() for level in levels] == pytest.approx([1] * 5)


@pytest.mark.parametrize("rules", SMALL_GAMES[:4], ids=format_rules_id)
def test_information_set_count_matches_enumeration(rules):
    assert count_information_sets(rules) == SequenceForm(rules).count_information_sets()
