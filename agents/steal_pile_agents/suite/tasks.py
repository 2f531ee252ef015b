"""The suite's tasks.

Any change that could affect a score, including one to the actions of an evaluation policy, requires
a new version of the task.
"""

from dataclasses import dataclass
from functools import cached_property
from math import log
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import numpy as np

from steal_pile_env import Policy, Rules
from steal_pile_env.utils import validate_option

from ..analysis.regret import analyze_policy
from ..best_response.exact import create_exact_profile, solve_profile
from ..loading.solutions import load_nash
from ..networks.serialization import load_policy
from ..policies.baselines import Counting
from ..tournament.match import Entrant, compute_win_shares, create_dealt_games

EVALUATION_POLICY_DIRECTORY = Path(__file__).parent / "panel"
INTERMEDIATE_GAME_COUNT = 4800  # per match
FINAL_GAME_COUNT = 24_000  # per match
REGRET_GAME_COUNT = 128
NASH = "nash"
_DEFAULT_GRID = 50_000, 100_000, 200_000, 500_000, 1_000_000, 2_000_000


class Match(NamedTuple):
    """The evaluation policies of one match, by name. `str(match)` is a key in stored results."""

    opponent: str
    partner: str | None = None  # an unseen partner, instead of a copy of the evaluated policy

    def __str__(self) -> str:
        return f"against {self.opponent}" + f", with {self.partner}" * bool(self.partner)


@dataclass(frozen=True)
class Task:
    """A versioned benchmark task. The score is linear in the mean win share over `matches`.

    Attributes:
        name: The key in `TASKS`, such as `"duel"`.
        version: Incremented by any change that could affect a score.
        description: What the task measures.
        rules: The game's rules.
        random_win_share: The win share that scores 0, which is that of a random policy.
        reference_win_share: The win share that scores 1.
        matches: The evaluation matches. `"veteran"` is the task's frozen reference policy.
        observation: The observation type that the learner must use.
        grid: The increasing decision counts at which the policy is evaluated.
    """

    name: str
    version: int
    description: str
    rules: Rules
    random_win_share: float
    reference_win_share: float
    matches: tuple[Match, ...] = Match("veteran"), Match("counting")
    observation: str = "summary"
    grid: tuple[int, ...] = _DEFAULT_GRID

    @property
    def id(self) -> str:
        """The name with the version, such as `"duel-v1"`."""
        return f"{self.name}-v{self.version}"

    @property
    def budget(self) -> int:
        """The maximum number of decisions in a trial, which is the last value of `grid`."""
        return self.grid[-1]

    @cached_property
    def evaluation_policies(self) -> dict[str, Policy]:
        """The opponents and partners in `matches`, by name. They are held out from training."""
        names = dict.fromkeys(name for match in self.matches for name in match if name)
        return {name: self._load_evaluation_policy(name) for name in names}

    def compute_score(self, win_shares: dict[str, float]) -> float:
        """Normalize the result of an evaluation.

        Args:
            win_shares: A nonempty return value of `evaluate_policy`.

        Returns:
            The score: 0 at `random_win_share` and 1 at `reference_win_share`. It is not clipped.
        """
        score_range = self.reference_win_share - self.random_win_share
        return (fmean(win_shares.values()) - self.random_win_share) / score_range

    def evaluate_policy(
        self, policy: Policy, seed_sequence: np.random.SeedSequence, is_final: bool
    ) -> dict[str, float]:
        """Play each of `matches` on duplicate decks.

        Args:
            policy: The policy to evaluate.
            seed_sequence: The seed of the decks.
            is_final: Whether this is the evaluation at `budget`, which plays 24,000 games per
                match instead of 4,800.

        Returns:
            The policy's win share for each `str(match)`. A subclass may return an empty dict to
            skip an intermediate evaluation.

        Raises:
            IllegalActionError: If `policy` returns an illegal action.
            EntrantError: If `policy` raises an exception or returns an array of the wrong shape.
        """
        game_count = FINAL_GAME_COUNT if is_final else INTERMEDIATE_GAME_COUNT
        deck_count = game_count // len(self.rules.team_seats)
        entrants: dict[str | None, Entrant] = {
            name: (name, evaluation_policy)
            for name, evaluation_policy in self.evaluation_policies.items()
        }
        win_shares = {}
        for match in self.matches:
            # With a distinct partner, each deck has twice as many seatings.
            match_deck_count = deck_count // (2 if match.partner else 1)
            dealt_games = create_dealt_games(self.rules, match_deck_count, seed_sequence)
            opponent, partner = entrants[match.opponent], entrants.get(match.partner)
            win_shares[str(match)] = float(
                compute_win_shares(dealt_games, ("the policy", policy), opponent, partner).mean()
            )
        return win_shares

    def _load_evaluation_policy(self, name: str) -> Policy:
        if name == "counting":
            return Counting(self.rules)
        variant = "partners" if self.rules.teams == "partners" else self.rules.num_players
        path = EVALUATION_POLICY_DIRECTORY / f"{name}-{variant}.safetensors"
        return load_policy(path, self.rules)


class ExactTask(Task):
    """A task whose win shares are those of an exact best response to the policy.

    The score is linear in the logarithm of that win share's excess over 0.5.
    """

    key, attribute, optimum = "of a perfect opponent", "share", 0.5

    def compute_score(self, win_shares: dict[str, float]) -> float:
        log_random, log_reference, log_policy = (
            log(max(value - self.optimum, 1e-9))
            for value in (self.random_win_share, self.reference_win_share, win_shares[self.key])
        )
        return (log_policy - log_random) / (log_reference - log_random)

    def evaluate_policy(
        self, policy: Policy, seed_sequence: np.random.SeedSequence, is_final: bool
    ) -> dict[str, float]:
        profile = create_exact_profile(policy, self.rules)
        # A policy that is not symmetric in the ranks is slow to solve, so it is solved once.
        if not (is_final or profile.is_symmetric):
            return {}
        return {self.key: getattr(solve_profile(profile, jobs=1), self.attribute)}


class NashConvTask(ExactTask):
    """A task whose only win share is NashConv, the sum of the best responses' gains."""

    key, attribute, optimum = "NashConv", "nash_conv", 0.0


class RegretTask(Task):
    """A task whose win share against `nash` is estimated from regrets, at the budget only."""

    def evaluate_policy(
        self, policy: Policy, seed_sequence: np.random.SeedSequence, is_final: bool
    ) -> dict[str, float]:
        if not is_final:  # Solving the deals of one evaluation takes longer than the training.
            return {}
        seed = int(seed_sequence.generate_state(1)[0])
        analysis = analyze_policy(
            policy,
            self.rules,
            games=REGRET_GAME_COUNT,
            seed=seed,
            jobs=1,
            keep=0,
            name="the policy",
        )
        return {str(self.matches[0]): analysis.share.value}

    def _load_evaluation_policy(self, name: str) -> Policy:
        return load_nash(self.rules)


TASKS = {
    task.name: task
    for task in (
        Task("duel", 1, "sample efficiency with two players", Rules(), 0.25, 0.5525),
        Task("four", 1, "self-play without convergence guarantees", Rules(4), 0.092, 0.281),
        Task("memory", 1, "counting cards", Rules(), 0.25, 0.5525, observation="visible"),
        Task(
            "partners",
            1,
            "cooperation, with itself and an unseen partner",
            Rules(4, teams="partners"),
            0.236,
            0.467,
            (Match("veteran"), Match("veteran", partner="counting")),
        ),
        ExactTask("exact", 1, "low exact exploitability", Rules(num_ranks=5), 0.85606, 0.501, ()),
        RegretTask("optimal", 1, "closeness to perfect play", Rules(), 0.25, 0.5, (Match(NASH),)),
        NashConvTask(
            "exact-three", 1, "low NashConv with three players", Rules(3, 4), 0.94988, 0.001, ()
        ),
    )
}


def get_task(task: str | Task) -> Task:
    """Return the entry of `TASKS` for a name such as "duel", an ID such as "duel-v1", or a task."""
    if isinstance(task, Task) and task not in TASKS.values():
        raise ValueError(f"task must be an unmodified entry of TASKS, got a different {task.id}")
    name = task.id if isinstance(task, Task) else task
    tasks_by_id = {entry.id: entry for entry in TASKS.values()}
    return (
        tasks_by_id.get(str(name).strip().lower())
        or TASKS[validate_option("task", name, tuple(TASKS))]
    )
