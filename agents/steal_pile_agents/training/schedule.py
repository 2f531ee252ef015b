"""The order of a run's updates: the learner's, with snapshots and exploiters added to its pool."""

from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import dataclass, replace
from typing import NamedTuple

from numpy.random import SeedSequence

from ..networks.policy import NetworkPolicy
from ..utils.seeds import SeedNamespace, create_seed_sequence
from .league import League, LeagueOpponent
from .learner import Learner
from .settings import SELF

_UPDATES_PER_SNAPSHOT = 10
_EXPLOITER_BUDGET_FRACTION = 0.03  # of the run's budget, per exploiter


class CompletedUpdate(NamedTuple):
    losses: dict[str, float]
    is_exploiter: bool  # a checkpoint does not contain an exploiter in training


@dataclass
class UpdateSchedule:
    """Each update is seeded by its index, so a run resumes deterministically from the counters."""

    learner: Learner
    compute_progress: Callable[[], float]  # the fraction of the budget that is used
    updates: int = 0
    steps: int = 0
    exploiters: int = 0

    def __iter__(self) -> Iterator[CompletedUpdate]:
        """Train until the budget is used, and yield after each update."""
        learner, target_count = self.learner, self.learner.settings.exploiters
        while (progress := self.compute_progress()) < 1:
            next_exploiter_start = (self.exploiters + 1) / (target_count + 1)  # 1 after the last
            if progress >= next_exploiter_start:
                yield from self._train_exploiter(progress)
                continue
            losses = self._update(learner, progress)
            if learner.league.pool_fraction and self.updates % _UPDATES_PER_SNAPSHOT == 0:
                self._add_to_pool("snapshot", learner)
            yield CompletedUpdate(losses, is_exploiter=False)

    def _update(self, learner: Learner, progress: float) -> dict[str, float]:
        seeds = create_seed_sequence(learner.settings.seed, SeedNamespace.TRAINING, self.updates)
        decision_count, losses = learner.update(seeds, progress, self.steps)
        self.updates += 1
        self.steps += decision_count
        return losses

    def _train_exploiter(self, start: float) -> Iterator[CompletedUpdate]:
        """Train a copy of the learner as a best response to it, and add the copy to the pool."""
        learner, policy = self.learner, self.learner.snapshot_policy()
        league = League([_create_opponent(SELF, policy)], 1, partner=learner.league.partner)
        exploiter = type(learner)(policy, league, learner.settings, learner.count_decisions)
        progress = start
        while progress - start < _EXPLOITER_BUDGET_FRACTION and progress < 1:
            losses = self._update(exploiter, (progress - start) / _EXPLOITER_BUDGET_FRACTION)
            yield CompletedUpdate(losses, is_exploiter=True)
            progress = self.compute_progress()
        self._add_to_pool("exploiter", exploiter)
        self.exploiters += 1

    def _add_to_pool(self, name_prefix: str, source: Learner) -> None:
        name, policy = f"{name_prefix}-{self.updates}", source.snapshot_policy(temperature=1.0)
        self.learner.league.add_opponent(_create_opponent(name, policy))


def compile_ahead(learner: Learner, global_step: int) -> None:
    """Update discarded copies of `learner`, so that compilation does not use the budget.

    The batch shapes differ once the pool has a member, and for an exploiter.
    """
    policy, league = learner.snapshot_policy(), learner.league
    snapshots, fixed = [_create_opponent(SELF, policy)], [*map(copy, league.fixed_opponents)]
    leagues = [] if league.pool else [replace(league, fixed_opponents=fixed)]
    if league.pool_fraction:
        leagues.append(replace(league, fixed_opponents=fixed, pool=snapshots))
    if learner.settings.exploiters:
        leagues.append(League(snapshots, 1, partner=league.partner))
    for variant in leagues:
        type(learner)(policy, variant, learner.settings).update(SeedSequence(0), 0, global_step)


def _create_opponent(name: str, policy: NetworkPolicy) -> LeagueOpponent:
    return LeagueOpponent(name, policy, policy.rules.baseline_win_share)
