"""The exact best response to an opponent, over the whole game."""

from collections.abc import Iterator
from functools import partial
from typing import Any, Self

import numpy as np

from steal_pile_env import Policy
from steal_pile_env.rollouts import PolicyWrapper
from steal_pile_env.utils import Array

from ..policies.probabilities import compute_action_probabilities
from ..utils.parallel import ProgressCallback, split_chunks
from .backward import BackwardInduction, Batch
from .deal import DealSolver
from .limits import check_exact_limits
from .opponents import AsymmetryError, Opponent
from .payoffs import Payoffs
from .responder import Responder
from .states import StateSpace
from .strategies import StrategyReader
from .whole_game import respond_to_histories

_MAX_STRATEGY_ELEMENTS = 2**21  # of the states whose strategies are queried together
_STATE_WORK = 30  # a member's queries take as long as this many iterations of CFR


class BestResponse(PolicyWrapper):
    """Plays the exact best response to one policy, in either seat.

    Attributes:
        opponent: The policy that it responds to.
        share_by_seat: Its win share against `opponent` in each seat.
        share: The mean of those.
    """

    preserves_actions = True

    def __init__(
        self, policy: Policy, opponent: Opponent, share_by_seat: tuple[float, float]
    ) -> None:
        super().__init__(policy)
        self.opponent, self.rules = opponent.policy, opponent.rules
        self.share_by_seat, self.share = share_by_seat, sum(share_by_seat) / 2

    def __deepcopy__(self, memo: Any) -> Self:
        return self  # immutable. A response to earlier responses would otherwise copy them all

    def __call__(self, observation: Array, mask: Array, rng: np.random.Generator) -> Any:
        return self.policy(observation, mask, rng)

    def probabilities(self, observation: Array, mask: Array) -> Array:
        """Return the probabilities (games, ranks) for "history" observations (games, size)."""
        return compute_action_probabilities(self.policy, observation, mask)


def solve_best_response(
    opponent: Opponent, jobs: int | None, on_progress: ProgressCallback
) -> BestResponse:
    """Compute the best response. Raise `ValueError` if the game is too large for `opponent`."""
    if opponent.reads_earlier_deals:
        policy, shares = respond_to_histories(opponent, jobs, on_progress)
        return BestResponse(policy, opponent, shares)
    space = StateSpace(
        check_exact_limits(opponent.rules, opponent.is_symmetric),
        opponent.is_symmetric,
        keeps_capturer=True,
    )
    induction = BackwardInduction(space)
    is_possible = [level.reach > 0 for level in induction.levels[:-1]]
    work = [
        _STATE_WORK * len(opponent.members) * states.sum(axis=1) * leaf_counts
        for states, leaf_counts in zip(is_possible, induction.leaf_counts, strict=True)
    ]
    try:
        for progress in induction.run_tasks(
            partial(_respond_to_batch, opponent), is_possible, work, jobs
        ):
            on_progress(progress.completed_work, progress.total_work)
    except AsymmetryError:  # It showed only in a rare state.
        opponent.disable_symmetry()
        return solve_best_response(opponent, jobs, on_progress)
    for member in opponent.members:  # A game in progress could not recover from the error.
        member.checks_symmetry = False
    values = [*map(induction.create_continuation, range(len(induction.levels)))]
    lower, upper = induction.compute_game_bounds()
    return BestResponse(Responder(opponent, values), opponent, (upper, 1 - lower))


def _respond_to_batch(opponent: Opponent, batch: Batch) -> Array:
    """Return seat 0's win shares when the opponent is in seat 0, and when it is in seat 1."""
    solver, bounds = DealSolver(batch.tree), np.zeros((*batch.gaps.shape, 2))
    previous_row = None
    for row, pile_size, strategy in _generate_strategies(opponent, batch):
        if row != previous_row:
            pattern, previous_row = batch.patterns[row], row
            payoffs = Payoffs(batch.rules, batch.tree, pattern, pile_size, batch.continuation)
        payoffs.fill(pile_size)
        bounds[row, pile_size] = [
            solver.compute_best_response(payoffs, seat, strategy) for seat in (1, 0)
        ]
    return bounds


def _generate_strategies(opponent: Opponent, batch: Batch) -> Iterator[tuple[int, int, Array]]:
    reader, states = StrategyReader(opponent, batch.tree), np.argwhere(batch.gaps)
    for chunk in split_chunks(states, max(_MAX_STRATEGY_ELEMENTS // batch.tree.size, 1)):
        rows, pile_sizes = chunk.T
        strategies = reader.read_strategies(batch.patterns[rows], pile_sizes)
        yield from zip(rows.tolist(), pile_sizes.tolist(), strategies, strict=True)
