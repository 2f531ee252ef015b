"""Backward induction over the deals of a game, in tasks that worker processes can run."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from steal_pile_env import Rules
from steal_pile_env.utils import Array

from ..utils.parallel import PickledByValue, map_parallel
from .keys import create_index
from .payoffs import Continuation
from .shapes import Shape, compute_shapes, count_leaves
from .states import Level, StateSpace
from .table import create_trivial_bounds
from .tree import Tree

_MIN_LEAF_COUNT = 2000  # a smaller deal takes as long, because of the calls from Python
_MAX_TASK_WORK = 4e9  # about four seconds
_MIN_TASK_WORK = 2e7
_MIN_PARALLEL_WORK = 1.5e9  # workers take a second to start


class Batch(NamedTuple):
    """Patterns of one shape, for which an `Evaluator` computes bounds."""

    rules: Rules
    tree: Tree
    patterns: Array
    gaps: Array  # (patterns, pile sizes): the gap that each state may keep; 0 if it is impossible
    continuation: Continuation


type Evaluator = Callable[[Batch], Array]
"""Returns each state's entry of `BackwardInduction.bounds`: (patterns, pile sizes, items)."""
type _Group = tuple[Shape, Array, Array]  # with `Batch.patterns` and `Batch.gaps`


class Progress(NamedTuple):
    task_count: int
    completed_work: float
    total_work: float


class BackwardInduction:
    """The states of a game and the bounds on their values, which start as 0 and 1.

    Attributes:
        levels: The `Level` before each deal, and after the last.
        bounds: float32 (patterns, pile sizes, 2) for each level.
        leaf_counts: For each deal, the size of each pattern's tree. The unit of work is one
            iteration of CFR on one leaf.
    """

    def __init__(self, space: StateSpace) -> None:
        self.space = space
        self.levels, self.bounds = self.create_levels()
        self._shapes = [
            compute_shapes(space.rules, deal, level.patterns, space.is_symmetric)
            for deal, level in enumerate(self.levels[:-1])
        ]
        self.leaf_counts = [
            _MIN_LEAF_COUNT + np.array([*map(count_leaves, shapes)], float)[indices]
            for shapes, indices in self._shapes
        ]

    def create_levels(self) -> tuple[list[Level], list[Array]]:
        """Return `levels` and the initial `bounds`."""
        levels = list(self.space.generate_levels())
        bounds = [create_trivial_bounds(level.reach.shape) for level in levels]
        patterns, reach = levels[-1]
        bounds[-1][:] = self.space.compute_final_values(patterns, reach.shape[1])[..., None]
        return levels, bounds

    def compute_game_bounds(self) -> tuple[float, float]:
        """Return the bounds before the opening table is dealt."""
        return self.levels[0].average_bounds(self.bounds[0])

    def create_continuation(self, level: int) -> Continuation:
        index = create_index(self.space.key_weights, self.levels[level].patterns)
        return Continuation(index, self.bounds[level])

    def run_tasks(
        self,
        evaluate: Evaluator,
        gaps: list[Array],
        work: list[Array],
        jobs: int | None,
        first_task: int = 0,
    ) -> Iterator[Progress]:
        """Compute `bounds` from the last deal to the first, and yield after each task.

        Args:
            evaluate: Computes the bounds. The result does not depend on `jobs`.
            gaps: For each deal, `Batch.gaps` of all patterns.
            work: For each deal, the estimated work for each pattern.
            jobs: The number of worker processes, as joblib's `n_jobs`.
            first_task: The number of tasks whose results are in `bounds` already.
        """
        task_count, completed_work, total_work = 0, 0.0, float(sum(map(np.sum, work)))
        jobs = jobs if total_work > _MIN_PARALLEL_WORK else 1
        for deal in reversed(range(len(gaps))):
            tasks = self._split_tasks(deal, work[deal])
            pending = tasks[max(first_task - task_count, 0) :]
            task_count += len(tasks) - len(pending)
            completed_work += work[deal].sum() - sum(work[deal][rows].sum() for rows in pending)
            continuation = self.create_continuation(deal + 1)
            run_task = partial(_run_task, PickledByValue(evaluate), self.space.rules, continuation)
            inputs = (self._group_by_shape(deal, rows, gaps[deal]) for rows in pending)
            results = map_parallel(run_task, inputs, jobs)
            for rows, bounds in zip(pending, results, strict=True):
                self.bounds[deal][rows] = bounds
                task_count, completed_work = task_count + 1, completed_work + work[deal][rows].sum()
                yield Progress(task_count, completed_work, total_work)

    def _split_tasks(self, deal: int, work: Array) -> list[Array]:
        """Return the rows of each task. Patterns of one shape are adjacent, to share a tree."""
        rows = np.argsort(self._shapes[deal][1], kind="stable")
        task_work = np.clip(work.sum() / 32, _MIN_TASK_WORK, _MAX_TASK_WORK)
        task_numbers = (work[rows].cumsum() - work[rows]) // task_work
        return np.split(rows, np.flatnonzero(np.diff(task_numbers)) + 1)

    def _group_by_shape(self, deal: int, rows: Array, gaps: Array) -> list[_Group]:
        (shapes, indices), patterns = self._shapes[deal], self.levels[deal].patterns
        groups = np.split(rows, np.flatnonzero(np.diff(indices[rows])) + 1)
        return [(shapes[indices[group[0]]], patterns[group], gaps[group]) for group in groups]


def _run_task(
    evaluate: Evaluator, rules: Rules, continuation: Continuation, groups: list[_Group]
) -> Array:
    batches = (Batch(rules, Tree(x), patterns, gaps, continuation) for x, patterns, gaps in groups)
    return np.concatenate([*map(evaluate, batches)]).astype(np.float32)
