"""The order of a run's updates: the learner's, with snapshots and exploiters added to its pool."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from numpy.random import SeedSequence

from ..networks.policy import NetworkPolicy
from ..utils.seeds import SeedNamespace, create_seed_sequence
from .league import League, LeagueOpponent
from .learner import Learner
from .run import TrainingState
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
    compute_progress: Callable[[], float]  # the fraction of the budget used; process 0's counts
    updates: int = 0
    steps: int = 0
    exploiters: int = 0
    progress: float = 0.0

    def __iter__(self) -> Iterator[CompletedUpdate]:
        """Train until the budget is used, and yield after each update."""
        learner, target_count = self.learner, self.learner.settings.exploiters
        if learner.league.pool_fraction and not learner.league.pool:
            self._add_to_pool("snapshot", learner)  # so that the first update has the usual shapes
        self._read_progress()
        while self.progress < 1:
            next_exploiter_start = (self.exploiters + 1) / (target_count + 1)  # 1 after the last
            if self.progress >= next_exploiter_start:
                yield from self._train_exploiter()
                continue
            losses = self._update(learner, self.progress)
            if learner.league.pool_fraction and self.updates % _UPDATES_PER_SNAPSHOT == 0:
                self._add_to_pool("snapshot", learner)
            yield CompletedUpdate(losses, is_exploiter=False)
            self._read_progress()

    def stop(self) -> None:
        """End the schedules of the other processes, which wait for the progress after an update."""
        self.learner.group.broadcast_value(1)

    def _read_progress(self) -> None:
        self.progress = self.learner.group.broadcast_value(self.compute_progress())

    def _update(self, learner: Learner, progress: float) -> dict[str, float]:
        seeds = create_seed_sequence(learner.settings.seed, SeedNamespace.TRAINING, self.updates)
        decision_count, losses = learner.update(seeds, progress, self.steps)
        self.updates += 1
        self.steps += decision_count
        return losses

    def _train_exploiter(self) -> Iterator[CompletedUpdate]:
        """Train a copy of the learner as a best response to it, and add the copy to the pool."""
        learner, policy, start = self.learner, self.learner.snapshot_policy(), self.progress
        league = League([_create_opponent(SELF, policy)], 1, partner=learner.league.partner)
        exploiter = type(learner)(policy, league, learner.settings, learner.count_decisions)
        exploiter.group = learner.group
        while self.progress - start < _EXPLOITER_BUDGET_FRACTION and self.progress < 1:
            losses = self._update(exploiter, (self.progress - start) / _EXPLOITER_BUDGET_FRACTION)
            yield CompletedUpdate(losses, is_exploiter=True)
            self._read_progress()
        self._add_to_pool("exploiter", exploiter)
        self.exploiters += 1

    def _add_to_pool(self, name_prefix: str, source: Learner) -> None:
        name, policy = f"{name_prefix}-{self.updates}", source.snapshot_policy(temperature=1.0)
        self.learner.league.add_opponent(_create_opponent(name, policy))


def compile_ahead(
    learner: Learner, state: TrainingState, on_compile: Callable[[str], None] = lambda name: None
) -> None:
    """Update discarded copies of `learner`, so that compilation does not use the budget."""
    settings, league = learner.settings, learner.league
    if not learner.is_compiled or settings.compute_progress(state.steps, state.seconds) == 1:
        return
    snapshots = [_create_opponent(SELF, policy := learner.snapshot_policy())]
    # In each variant, the learner has beaten all fixed opponents but one, which is then sampled.
    fixed = league.fixed_opponents
    groups = [[replace(x, learner_win_share=float(x is not y)) for x in fixed] for y in fixed]
    leagues = [replace(league, fixed_opponents=group, pool=snapshots) for group in groups or [[]]]
    if settings.exploiters:
        leagues.append(League(snapshots, 1, partner=league.partner))
    for variant in leagues:
        discarded_learner = type(learner)(policy, variant, settings)
        discarded_learner.on_compile = on_compile
        discarded_learner.update(SeedSequence(0), 0, state.steps)


def _create_opponent(name: str, policy: NetworkPolicy) -> LeagueOpponent:
    return LeagueOpponent(name, policy, policy.rules.baseline_win_share)
