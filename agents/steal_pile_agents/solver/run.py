"""A run of the solver that produces a value table, with checkpoints from which it resumes."""

from collections.abc import Iterator
from pathlib import Path
from time import monotonic

import numpy as np

from steal_pile_env import Rules
from steal_pile_env.utils import validate_float

from .backward import BackwardInduction, Progress
from .equilibrium import allocate_gaps, certify_batch, estimate_work
from .limits import TABLE_NAME, check_solvable
from .states import StateSpace
from .table import TableLevel, ValueTable, save_table

CHECKPOINT_NAME = "checkpoint.npz"
MIN_TOLERANCE, MAX_TOLERANCE = 0.0001, 0.05
_CHECKPOINT_INTERVAL = 30  # seconds
_LARGE_GAME_LEAVES = 1e11
_SECONDS_PER_WORK = 1.4e-9  # on a core of 2.5 GHz with AVX2
_PROCESS_BYTES, _BYTES_PER_LEAF = 2e8, 25
_MAX_WORKER_BYTES = 7e9  # of all workers together, which leaves 1 GB for the main process


class SolverRun:
    """The plan and the state of one run.

    Args:
        rules: The rules of a two-player game, within the limit of `check_solvable`.
        tolerance: How much more than 0.5 a best response should win at most. By default, 0.0002,
            or 0.002 for a game of more than 1e11 leaves.

    Attributes:
        core_seconds: The estimated time on one core.
        max_local_jobs: The most workers that keep the run under 8 GB.

    Raises:
        ValueError: If the rules or the tolerance are out of range.
    """

    def __init__(self, rules: Rules, tolerance: float | None = None) -> None:
        if tolerance is not None:
            tolerance = validate_float("tolerance", tolerance, MIN_TOLERANCE, MAX_TOLERANCE)
        self._induction = induction = BackwardInduction(StateSpace(check_solvable(rules)))
        state_counts = [np.count_nonzero(level.reach, axis=1) for level in induction.levels[:-1]]
        self.state_count = int(sum(map(np.sum, state_counts)))
        is_large = (
            sum(map(np.dot, state_counts, induction.leaf_counts, strict=True)) > _LARGE_GAME_LEAVES
        )
        self.rules, self.tolerance = rules, tolerance or (0.002 if is_large else 0.0002)
        self._gaps = allocate_gaps(induction, self.tolerance)
        self._work = estimate_work(induction, self._gaps)
        self.core_seconds = float(sum(map(np.sum, self._work))) * _SECONDS_PER_WORK
        self.completed_tasks = 0
        worker_bytes = _PROCESS_BYTES + _BYTES_PER_LEAF * max(map(np.max, induction.leaf_counts))
        self.max_local_jobs = max(int(_MAX_WORKER_BYTES // worker_bytes), 1)

    def restore(self, checkpoint: ValueTable) -> None:
        """Continue from `checkpoint`, which has the same rules and tolerance."""
        self.completed_tasks = checkpoint.completed_tasks or 0
        for bounds, level in zip(self._induction.bounds[:-1], checkpoint.levels, strict=False):
            bounds[:] = level.bounds

    def run_tasks(self, jobs: int | None, directory: Path | None = None) -> Iterator[Progress]:
        """Solve the remaining states. With `directory`, save checkpoints and then the table."""
        tasks = self._induction.run_tasks(
            certify_batch, self._gaps, self._work, jobs, self.completed_tasks
        )
        saved_at = monotonic()
        for progress in tasks:
            self.completed_tasks = progress.task_count
            if directory and monotonic() - saved_at >= _CHECKPOINT_INTERVAL:
                save_table(self.create_table(self.completed_tasks), directory / CHECKPOINT_NAME)
                saved_at = monotonic()
            yield progress
        if directory:
            save_table(self.create_table(), directory / TABLE_NAME)
            (directory / CHECKPOINT_NAME).unlink(missing_ok=True)

    def create_table(self, completed_tasks: int | None = None) -> ValueTable:
        induction = self._induction
        levels = [
            TableLevel(level.patterns, level.reach > 0, bounds)
            for level, bounds in zip(induction.levels, induction.bounds, strict=True)
        ]
        bounds = induction.compute_game_bounds()
        return ValueTable(self.rules, self.tolerance, *bounds, levels, completed_tasks)
