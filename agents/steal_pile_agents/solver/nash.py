"""The policy `nash`, which solves each deal against a value table."""

from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from steal_pile_env import Rules
from steal_pile_env.utils import Array

from ..utils.flags import format_rule_flags
from ..utils.parallel import limit_blas_threads
from .deal import DealSolver
from .deal_policy import DealPolicy, DealStart, compute_surpluses
from .payoffs import Payoffs
from .run import SolverRun
from .solution import DealSolution, Lookup
from .states import StateSpace
from .table import ValueTable, load_table

# Action values assume this probability of a random move, so that beliefs exist after any move.
ERROR_RATE = 1e-5
_MAX_GAP = 0.001  # within a deal, even if the table's bounds for an unlikely state are looser
_REMEDY = "create the value table again with steal-pile solve"


class Nash(DealPolicy):
    """Plays, in each deal, a strategy that guarantees the table's bound for its seat.

    One solution serves both seats. Its scores are each action's probability, and its win share
    against this policy.

    Attributes:
        table: The `ValueTable`.
    """

    depends_only_on_deal = solves_both_seats = True

    def __init__(self, table: ValueTable, source: tuple[Any, ...] | None = None) -> None:
        super().__init__(StateSpace(table.rules))
        self.table, self._source = table, source

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle a reference if possible, so that a worker loads the table once for all tasks."""
        return (create_nash, self._source) if self._source else (Nash, (self.table,))

    def solve_deal(self, start: DealStart) -> DealSolution:
        solver = DealSolver(tree := self.create_tree(start))
        payoffs = self.create_payoffs(start, tree, self.table.continuations)
        with limit_blas_threads():
            strategy = self._attain_bounds(solver, payoffs, start)
            payoffs.fill(start.pile_size, self.table.midpoints[start.deal + 1].bounds)
            opponent = (1 - ERROR_RATE) * strategy + ERROR_RATE * tree.uniform_strategy
            win_shares, shares = solver.evaluate_actions(payoffs, opponent, start.seats)
        surpluses = compute_surpluses(start, shares, self.table.midpoints[start.deal])
        return DealSolution.from_tree(tree, start.seats, [strategy, win_shares], surpluses)

    def _attain_bounds(self, solver: DealSolver, payoffs: Payoffs, start: DealStart) -> Array:
        """Return a strategy in which each seat attains its bound."""
        bounds = self.table.continuations[start.deal].find_bounds(start.pattern, start.pile_size)
        strategy = np.zeros_like(solver.average)
        solver.learn_from_errors(payoffs)
        for seat, (bound, layers) in enumerate(zip(bounds, solver.tree.layers, strict=True)):
            if not solver.solve_to_bound(payoffs, seat, bound, _MAX_GAP):
                raise ValueError(
                    f"no strategy of seat {seat} attains the bound {bound:.5f} in deal "
                    f"{start.deal} with pattern {start.pattern.tolist()} and pile size "
                    f"{start.pile_size}: {_REMEDY}"
                )
            entries = slice(layers[0].start, layers[-1].stop)
            strategy[entries] = solver.average[entries]
        return strategy

    def compute_weights(self, lookup: Lookup) -> Array:
        return np.asarray(np.nan_to_num(lookup.scores[0]) / lookup.rank_counts)

    def check_table(self, state_count: int, rng: np.random.Generator) -> None:
        """Solve random states of each deal for both seats. Raise `ValueError` at a wrong bound."""
        table, final = self.table, self.table.levels[-1]
        game_bounds = next(self.space.generate_levels()).average_bounds(table.levels[0].bounds)
        final_values = self.space.compute_final_values(final.patterns, final.is_possible.shape[1])
        if not (
            np.allclose(game_bounds, (table.lower, table.upper), rtol=0, atol=1e-9)
            and (final.bounds == final_values[..., None])[final.is_possible].all()
        ):
            raise ValueError(f"the values at the start or the end of the game are wrong: {_REMEDY}")
        for deal, level in enumerate(self.table.levels[:-1]):
            for row, pile_size in rng.choice(np.argwhere(level.is_possible), state_count).tolist():
                self.solve_deal(DealStart((0, 1), deal, pile_size, (*level.patterns[row],)))


@lru_cache(maxsize=4)
def create_nash(rules: Rules, path: Path | None, modified_time: int) -> Nash:
    """Return the policy for the table at `path`, or solve `rules` if it is None.

    The cache lets all users in a process share the table and the solved deals. `modified_time` is
    part of its key.
    """
    if path is None:
        run = SolverRun(rules)
        for _ in run.run_tasks(jobs=1):
            pass
        return Nash(run.create_table(), (rules, path, modified_time))
    table = load_table(path)
    if difference := table.rules.format_differences(rules):
        flags = format_rule_flags(table.rules) or "the standard rules"
        raise ValueError(f"{path} is the solution for {difference}: use {flags}, or another table")
    if table.completed_tasks is not None:
        raise ValueError(f"{path} is unfinished: repeat its steal-pile solve command to resume it")
    return Nash(table, (rules, path, modified_time))
