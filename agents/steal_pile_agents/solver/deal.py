"""The solution of one deal, with bounds that account for rounding."""

from collections.abc import Callable
from math import ceil, perm
from typing import Any, NamedTuple

import numpy as np

from steal_pile_env.game import sum_nibbles
from steal_pile_env.utils import Array

from .cfr import average_strategies, run_passes
from .intrinsics import WIDTH
from .payoffs import LOWER, UPPER, Payoffs
from .tree import Tree

_MERGED_SLOT_VALUE = -1e30
_FLOAT32_ERROR = 2.0**-24
# The roundings that one term of a value can go through, for each card in a hand: 10 in a reach, 15
# on the way up through two moves, and 21 in all for the last card's term and inner product.
_ROUNDINGS_PER_CARD = 25
CONVERGENCE_EXPONENT = 0.6  # the iterations that a gap needs are proportional to gap ** -0.6
_ITERATION_SCALE = 0.06  # the gap after one iteration, in that model
MAX_ITERATIONS = 100_000
_ERROR_RATE, _ERROR_ITERATIONS = 0.02, 16
_MAX_FIRST_ITERATIONS, _COLD_START_ITERATIONS = 12, 4


class Certificate(NamedTuple):
    """What the average strategy guarantees, as seat 0's win shares."""

    lower: float  # against seat 1's best response
    upper: float  # against seat 0's best response
    gap: float  # the part of `upper - lower` that more iterations can remove


def estimate_iterations(gap: float | Array) -> Any:
    """Return the typical number of iterations that reach `gap`."""
    return (_ITERATION_SCALE / gap) ** CONVERGENCE_EXPONENT


def widen_bounds(bounds: Array, hand_size: int) -> Array:
    """Return a deal's `bounds` (..., 2), moved outward by their worst-case rounding error."""
    error = _FLOAT32_ERROR * (2 + (1 - bounds) * _ROUNDINGS_PER_CARD * hand_size)
    return np.asarray(bounds + error * [-1, 1]).clip(0, 1)


class DealSolver:
    """The buffers of CFR for the deals of one tree.

    Attributes:
        average: The average strategy of the latest solution.
        values: The counterfactual value of each entry and action at the latest best response.
    """

    def __init__(self, tree: Tree) -> None:
        self.tree, shape = tree, tree.shape
        self._state = np.zeros((4, tree.size), np.float32)
        self._reach, self.values, self._regrets, self._sums = self._state
        self._strategy, self.average = np.zeros((2, tree.size), np.float32)
        self._reach[:WIDTH] = 1
        self.values[tree.uniform_strategy == 0] = _MERGED_SLOT_VALUE
        self._deal_count = perm(sum_nibbles(shape.unseen), 2 * shape.hand_size)
        self._first_hands = [entries[0].indices for entries in tree.entries]
        self._first_weights = [tree.weights[hands].astype(float) for hands in self._first_hands]
        rows, columns = (layers[-1] for layers in tree.layers)
        self._last_actions = slice(rows.start, rows.node_starts[-1]), columns.action_slice
        self.values[self._last_actions[1]] = 0
        self._regret_age = self._sum_age = 0

    def reset(self) -> None:
        """Start from the uniform strategy. Otherwise, `solve` starts from the previous solution."""
        self._strategy[:], self._regrets[:] = self.tree.uniform_strategy, 0
        self._regret_age = self._sum_age = 0

    def solve(self, payoffs: Payoffs, gap: float, max_iterations: int) -> Certificate:
        """Run CFR until the certificate's gap is at most `gap`, or for `max_iterations`.

        Each seat learns from the bounds that favor it, which are those that its best response uses.
        """
        matrices = payoffs.matrices[UPPER], payoffs.matrices[LOWER]
        target = min(estimate_iterations(gap), _MAX_FIRST_ITERATIONS)
        target += _COLD_START_ITERATIONS * (self._sum_age == 0)
        # The solution for a nearby pile size is worth about this many iterations.
        self._regret_age, self._sum_age = min(self._regret_age, 16), min(self._sum_age, 3)
        return self._run_until(payoffs, matrices, lambda _: gap, 0, target, max_iterations)

    def learn_from_errors(self, payoffs: Payoffs) -> None:
        """Start CFR against an opponent who sometimes makes a random move.

        CFR never updates a decision that the opponent does not reach. Without this, the strategy
        would attain its bound but fail to punish many mistakes.
        """
        self.reset()
        matrices = (payoffs.matrices[LOWER],) * 2
        self._run_passes(payoffs, matrices, self._strategy, 0, 2 * _ERROR_ITERATIONS, _ERROR_RATE)
        self._regret_age = _ERROR_ITERATIONS

    def solve_to_bound(self, payoffs: Payoffs, seat: int, bound: float, gap: float) -> bool:
        """Continue CFR until the gap is at most `gap`, and the strategy of `seat` attains `bound`.

        For seat 0, `bound` is a lower bound and both seats learn from the lower bounds; for seat 1,
        they are upper bounds. That game is zero-sum, so CFR converges to its value. The two games
        are so similar that the second seat needs few more iterations.

        Returns:
            Whether `bound` was attained.
        """
        is_trivial = bound == seat  # Rounding could make even 0 or 1 look unattained.

        def get_target_gap(certificate: Certificate) -> float:
            margin = bound - certificate.lower if seat else certificate.upper - bound
            inherited = certificate.upper - certificate.lower - certificate.gap  # only rounding
            return np.inf if margin < 0 else min(gap, max(margin - inherited, _FLOAT32_ERROR))

        matrices = (payoffs.matrices[UPPER if seat else LOWER],) * 2
        get_gap = (lambda _: gap) if is_trivial else get_target_gap
        counts = self._sum_age, self._sum_age or _ERROR_ITERATIONS, MAX_ITERATIONS
        lower, upper, _ = self._run_until(payoffs, matrices, get_gap, *counts)
        return is_trivial or (upper - bound if seat else bound - lower) <= _FLOAT32_ERROR

    def compute_best_response(self, payoffs: Payoffs, seat: int, strategy: Array) -> float:
        """Return seat 0's win share if `seat` responds to `strategy`, by its own best bounds."""
        return self._respond(payoffs, payoffs.matrices[::-1], seat, strategy)

    def evaluate_actions(
        self, payoffs: Payoffs, strategy: Array, seats: tuple[int, ...]
    ) -> tuple[Array, dict[int, float]]:
        """Let each of `seats` respond to `strategy`. This overwrites the matrices of `payoffs`.

        Returns:
            Each action's win share for its seat (tree.size,), with the best play after it, or NaN
            if the opponent never leads to it; and `compute_best_response` by seat.
        """
        shares = {seat: self.compute_best_response(payoffs, seat, strategy) for seat in seats}
        win_shares = self.values.copy()
        payoffs.fill_weights()
        for seat in seats:
            self.compute_best_response(payoffs, seat, strategy)
        with np.errstate(all="ignore"):
            win_shares /= self.values  # of seat 1
        first_seat_shares = win_shares[: self.tree.layers[1][0].start]
        np.subtract(1, first_seat_shares, out=first_seat_shares)
        return win_shares, shares

    def _run_until(
        self,
        payoffs: Payoffs,
        matrices: tuple[Array, ...],
        get_target_gap: Callable[[Certificate], float],
        iteration_count: int,
        target_count: float,
        max_iterations: int,
    ) -> Certificate:
        """Continue CFR to `target_count` iterations, and further if the gap is too large.

        There are few certificates, since each one costs about an iteration.
        """
        while True:
            count = min(ceil(target_count), max_iterations) - iteration_count
            self._run_passes(payoffs, matrices, self._strategy, 0, 2 * count)
            self._regret_age, self._sum_age = self._regret_age + count, self._sum_age + count
            iteration_count, certificate = iteration_count + count, self._certify(payoffs, matrices)
            gap = get_target_gap(certificate)
            if certificate.gap <= gap or iteration_count == max_iterations:
                return certificate
            growth = min(1.05 * (certificate.gap / gap) ** CONVERGENCE_EXPONENT + 0.1, 3)
            target_count = iteration_count * growth

    def _certify(self, payoffs: Payoffs, matrices: tuple[Array, ...]) -> Certificate:
        segments = self.tree.kernel_arrays[0].reshape(-1, 3)
        average_strategies()(segments, self._sums, self._strategy, self.average)
        upper, lower = (self._respond(payoffs, matrices, seat, self.average) for seat in (0, 1))
        # The difference that remains when both play the average comes from the next deal's bounds.
        inherited = sum(float(self._reach[i] @ self.values[i]) for i in self._last_actions)
        return Certificate(lower, upper, upper - lower - inherited / self._deal_count)

    def _respond(
        self, payoffs: Payoffs, matrices: tuple[Array, ...], seat: int, strategy: Array
    ) -> float:
        self._run_passes(payoffs, matrices, strategy, seat, 1)
        total = float(self.values[self._first_hands[seat]] @ self._first_weights[seat])
        return 1 - abs(total) / self._deal_count

    def _run_passes(
        self,
        payoffs: Payoffs,
        matrices: tuple[Array, ...],
        strategy: Array,
        seat: int,
        count: int,
        error_rate: float = 0.0,
    ) -> None:
        """Learn if `strategy` is the current one, and otherwise respond to it."""
        ages = self._regret_age, self._sum_age
        schedule = strategy is self._strategy, seat, count, *ages, error_rate
        run_passes()(
            self.tree.kernel_arrays, payoffs.block_starts, matrices, strategy, self._state, schedule
        )
