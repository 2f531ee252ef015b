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
from .deal_policy import DealPolicy, DealStart
from .payoffs import Payoffs
from .positions import Positions
from .run import SolverRun
from .states import StateSpace
from .table import ValueTable, load_table
from .tree import Tree

_MAX_GAP = 0.001  # within a deal, even if the table's bounds for an unlikely state are looser
_REMEDY = "create the value table again with steal-pile solve"


class Nash(DealPolicy):
    """Plays, in each deal, a strategy that guarantees the table's bound for its seat.

    Attributes:
        table: The `ValueTable`.
    """

    depends_only_on_deal = True

    def __init__(self, table: ValueTable, source: tuple[Any, ...] | None = None) -> None:
        super().__init__(StateSpace(table.rules))
        self.table, self._source = table, source

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle a reference if possible, so that a worker loads the table once for all tasks."""
        return (create_nash, self._source) if self._source else (Nash, (self.table,))

    def solve_deal(self, tree: Tree, start: DealStart) -> tuple[Array, float]:
        level, continuation = self.table.continuations[start.deal : start.deal + 2]
        bound = level.find_bounds(start.pattern, start.pile_size)[start.seat]
        payoffs = Payoffs(self.rules, tree, start.pattern, start.pile_size, continuation)
        payoffs.fill(start.pile_size)
        solver = DealSolver(tree)
        with limit_blas_threads():
            if not solver.solve_to_bound(payoffs, start.seat, bound, _MAX_GAP):
                raise ValueError(
                    f"no strategy of seat {start.seat} attains the bound {bound:.5f} in deal "
                    f"{start.deal} with pattern {start.pattern.tolist()} and pile size "
                    f"{start.pile_size}: {_REMEDY}"
                )
        return solver.average, np.nan

    def compute_position_probabilities(self, positions: Positions) -> Array:
        scores, rank_counts, _ = self.look_up(positions)
        return np.asarray((weights := scores / rank_counts) / weights.sum(axis=1, keepdims=True))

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
                start = DealStart(0, deal, pile_size, (*level.patterns[row],))
                tree = self.create_tree(start)
                for seat in self.rules.seats:
                    self.solve_deal(tree, start._replace(seat=seat))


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
