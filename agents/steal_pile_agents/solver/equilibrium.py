"""The bounds of an equilibrium: how accurately to solve each state, and which states to skip.

Seat 0's value cannot fall when cards move from seat 1's pile to its own. So a solved state also
bounds the states of its pattern with other pile sizes, and unlikely states need no solution.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np

from steal_pile_env import Rules
from steal_pile_env.utils import Array

from ..utils.parallel import ProgressCallback
from .backward import BackwardInduction, Batch
from .deal import (
    CONVERGENCE_EXPONENT,
    MAX_ITERATIONS,
    Certificate,
    DealSolver,
    estimate_iterations,
    widen_bounds,
)
from .payoffs import Payoffs
from .states import StateSpace
from .table import VALUE_SCALE, create_trivial_bounds

_MAX_SOLVED_GAP, _MAX_SKIPPED_GAP = 0.06, 0.2
_CONVERGED_GAP = 1e-6  # about the precision of float32
_GAP_ALLOWANCE = 0.85  # a margin, because good play reaches other states than random play does
# The work besides CFR, in iterations: to list a pattern's terms, and to fill and certify a state.
_PATTERN_WORK, _STATE_WORK = 20, 3


def allocate_gaps(induction: BackwardInduction, tolerance: float) -> list[Array]:
    """Return the gap that each state may keep, for a best response to win 0.5 + `tolerance`.

    The game's gap is about the sum of the states' gaps, weighted by their reach. For a fixed sum,
    the total work is least if each gap is proportional to a power of the state's work over reach.
    """
    reaches = [level.reach for level in induction.levels[:-1]]
    gaps = [
        np.divide(counts[:, None], reach, out=np.zeros_like(reach), where=reach > 0)
        ** (1 / (1 + CONVERGENCE_EXPONENT))
        for counts, reach in zip(induction.leaf_counts, reaches, strict=True)
    ]
    rounding_gap = len(gaps) * 1.5 / VALUE_SCALE
    total_gap = max(2 * tolerance - rounding_gap, tolerance / 4) * _GAP_ALLOWANCE
    scale = total_gap / sum(map(np.vdot, gaps, reaches, strict=True))
    # Single precision, so that another machine's rounding is unlikely to change a resumed run.
    return [np.minimum(scale * gap, _MAX_SKIPPED_GAP).astype(np.float32) for gap in gaps]


def estimate_work(
    induction: BackwardInduction, gaps: list[Array], max_iterations: int = MAX_ITERATIONS
) -> list[Array]:
    """Return the work to solve each pattern of each deal to `gaps`."""
    work = []
    for counts, gap in zip(induction.leaf_counts, gaps, strict=True):
        iterations = estimate_iterations(np.where(gap > 0, gap, np.inf)).clip(max=max_iterations)
        is_solved = (gap > 0) & (gap < _MAX_SKIPPED_GAP)
        work.append(counts * (_PATTERN_WORK + ((_STATE_WORK + iterations) * is_solved).sum(axis=1)))
    return work


def solve_uniformly(
    rules: Rules, iterations: int, jobs: int | None, on_progress: ProgressCallback
) -> BackwardInduction:
    """Return the bounds after `iterations` in every state, or fewer where CFR has converged."""
    induction = BackwardInduction(StateSpace(rules))
    gaps = [_CONVERGED_GAP * (level.reach > 0) for level in induction.levels[:-1]]
    evaluate = partial(solve_batch, max_iterations=iterations)
    work = estimate_work(induction, gaps, iterations)
    for progress in induction.run_tasks(evaluate, gaps, work, jobs):
        on_progress(progress.completed_work, progress.total_work)
    return induction


def solve_batch(batch: Batch, max_iterations: int = MAX_ITERATIONS) -> Array:
    """Return the bounds of the states, without an allowance for rounding."""
    solver = DealSolver(batch.tree)
    bounds = create_trivial_bounds(batch.gaps.shape).astype(float)
    for pattern, gaps, pattern_bounds in zip(batch.patterns, batch.gaps, bounds, strict=True):
        pile_size = int(np.flatnonzero(gaps)[0])
        payoffs = Payoffs(batch.rules, batch.tree, pattern, pile_size, batch.continuation)
        for pile_size, certificate in _bisect_pile_sizes(
            solver, payoffs, gaps.tolist(), max_iterations
        ):
            pattern_bounds[pile_size] = certificate.lower, certificate.upper
    return _propagate_bounds(bounds)


def _bisect_pile_sizes(
    solver: DealSolver, payoffs: Payoffs, gaps: list[float], max_iterations: int
) -> Iterator[tuple[int, Certificate]]:
    """Solve one pattern's states, except those that their neighbors bound to within their gap."""
    solver.reset()
    # Each interval has its pile sizes, and the values of the solved states on its two sides.
    intervals = [([size for size, gap in enumerate(gaps) if gap], 0.0, 1.0)]
    while intervals:
        sizes, left, right = intervals.pop()
        if sizes := [size for size in sizes if gaps[size] < right - left]:
            payoffs.fill(size := sizes[middle := len(sizes) // 2])
            certificate = solver.solve(payoffs, min(gaps[size], _MAX_SOLVED_GAP), max_iterations)
            value = (certificate.lower + certificate.upper) / 2
            intervals += (sizes[:middle], left, value), (sizes[middle + 1 :], value, right)
            yield size, certificate


def _propagate_bounds(bounds: Array) -> Array:
    """Tighten `bounds` (patterns, pile sizes, 2) in place, since a larger pile is never worse."""
    lower, reversed_upper = bounds[..., 0], bounds[:, ::-1, 1]
    np.maximum.accumulate(lower, axis=1, out=lower)
    np.minimum.accumulate(reversed_upper, axis=1, out=reversed_upper)
    return bounds


def certify_batch(batch: Batch) -> Array:
    """Return the bounds of the states, widened by their rounding error and to stored values."""
    bounds = widen_bounds(solve_batch(batch), batch.tree.shape.hand_size) * VALUE_SCALE
    return np.asarray(np.where([True, False], np.floor(bounds), np.ceil(bounds)) / VALUE_SCALE)
