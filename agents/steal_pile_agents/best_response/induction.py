"""The exact best response to a profile, by backward induction over the states between deals."""

from functools import partial
from itertools import islice
from typing import Any, Self

import numpy as np

from steal_pile_env import Policy
from steal_pile_env.rollouts import PolicyWrapper
from steal_pile_env.utils import Array

from ..policies.probabilities import query_probabilities
from ..solver.backward import BackwardInduction, Batch
from ..solver.states import Level, StateSpace
from ..utils.parallel import ProgressCallback, split_chunks
from .histories import respond_to_histories
from .leaves import Leaves
from .opponents import AsymmetryError, Profile
from .passes import find_open_entries, respond_to_strategies
from .responder import Responder
from .strategies import StrategyReader

_MAX_CHUNK_ELEMENTS = 2**21  # of the states whose strategies are queried together
_STATE_WORK = 15  # the queries of one seat's member take as long as this many iterations of CFR


class BestResponse(PolicyWrapper):
    """Plays the exact best response to a profile, in any seat.

    Attributes:
        opponent: The policy that it responds to, or the list of each seat's policy.
        share_by_seat: Its win share in each seat, if the other seats follow `opponent`.
        share: The mean of those.
        policy_share_by_seat: Each seat's win share if all seats follow `opponent`.
        nash_conv: The sum of its gains over those.
    """

    preserves_actions = True

    def __init__(self, policy: Policy, profile: Profile, values: Array) -> None:
        super().__init__(policy)
        self.opponent, self.rules = profile.policy, profile.rules
        self.share_by_seat, self.policy_share_by_seat = map(tuple, values.reshape(2, -1).tolist())
        self.share = sum(self.share_by_seat) / self.rules.num_players
        self.nash_conv = max(sum(self.share_by_seat) - sum(self.policy_share_by_seat), 0.0)

    def __deepcopy__(self, memo: Any) -> Self:
        return self  # immutable. A response to earlier responses would otherwise copy them all

    def __call__(self, observation: Array, mask: Array, rng: np.random.Generator) -> Any:
        return self.policy(observation, mask, rng)

    def probabilities(self, observation: Array, mask: Array) -> Array:
        """Return the probabilities (games, ranks) for "history" observations (games, size)."""
        return query_probabilities(self.policy, observation, mask)


class _ResponseInduction(BackwardInduction):
    """Its `bounds` are the values of `respond_to_strategies`, which scores the game's end."""

    def create_levels(self) -> tuple[list[Level], list[Array]]:
        rules = self.space.rules
        levels = [*islice(self.space.generate_levels(), len(rules.deal_turns))]
        levels.append(Level(*(array[:0] for array in levels[0])))
        shapes = ((*level.reach.shape, 2 * rules.num_players) for level in levels)
        return levels, [np.zeros(shape, np.float32) for shape in shapes]


def solve_best_response(
    profile: Profile, jobs: int | None, on_progress: ProgressCallback = lambda *args: None
) -> BestResponse:
    """Compute the best response. Raise `ValueError` if the game is too large for `profile`."""
    profile.check_limits()
    if profile.reads_earlier_deals:
        policy, shares = respond_to_histories(profile, jobs, on_progress)
        return BestResponse(policy, profile, shares)
    space = StateSpace(profile.rules, profile.is_symmetric, keeps_capturer=True)
    induction = _ResponseInduction(space)
    is_possible = [level.reach > 0 for level in induction.levels[:-1]]
    work = [
        _STATE_WORK * len(profile.members) * states.sum(axis=1) * leaf_counts
        for states, leaf_counts in zip(is_possible, induction.leaf_counts, strict=True)
    ]
    try:
        evaluate = partial(_respond_to_batch, profile)
        for progress in induction.run_tasks(evaluate, is_possible, work, jobs):
            on_progress(progress.completed_work, progress.total_work)
    except AsymmetryError:  # It showed only in a rare state.
        profile.disable_symmetry()
        return solve_best_response(profile, jobs, on_progress)
    for member in profile.members:  # A game in progress could not recover from the error.
        member.checks_symmetry = False
    values = [*map(induction.create_continuation, range(len(induction.levels)))]
    shares = np.tensordot(induction.levels[0].reach, induction.bounds[0], 2)
    return BestResponse(Responder(profile, values), profile, shares)


def _respond_to_batch(profile: Profile, batch: Batch) -> Array:
    leaves = Leaves(batch.rules, batch.tree)
    reader = StrategyReader(profile, batch.tree, batch.rules.seats)
    values = np.zeros((*batch.gaps.shape, 2 * batch.rules.num_players), np.float32)
    chunk_size = max(_MAX_CHUNK_ELEMENTS // (batch.tree.size + len(leaves.chances) // 4), 1)
    for chunk in split_chunks(np.argwhere(batch.gaps), chunk_size):
        rows, pile_sizes = chunk.T
        states = batch.patterns[rows], pile_sizes
        next_values, successors = leaves.find_successors(*states, batch.continuation)
        # Most decisions of the last deal cannot change the winners, and so need no query.
        is_open = find_open_entries(leaves, successors) if leaves.is_last_deal else None
        strategies = reader.read_strategies(*states, is_open)
        values[rows, pile_sizes], _ = respond_to_strategies(
            leaves, strategies, next_values, successors
        )
    return values
