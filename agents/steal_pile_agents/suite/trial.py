"""The learner's interface to one seed of one task, which counts decisions and evaluates."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from time import process_time
from typing import Any, NoReturn, Self

import numpy as np

from steal_pile_env import Games, Policy
from steal_pile_env.engine import Engine
from steal_pile_env.game import layout_of
from steal_pile_env.policy import check_policy_rules, get_observation_type
from steal_pile_env.single_agent import SingleAgentAdapter

from ..loading.loader import compute_fingerprint
from ..networks.policy import NetworkPolicy
from ..policies.baselines import Counting
from ..policies.mixture import Mixture
from ..search.monte_carlo import Search
from ..utils.seeds import SeedNamespace, create_seed_sequence
from .results import EvaluationPoint
from .tasks import NASH, Task


class _BudgetExhausted(BaseException):
    """Stops the learner. It is a `BaseException` so that `except Exception` does not catch it."""


class Trial:
    """One seed of one task: the argument that `suite.run` passes to a learner.

    The learner collects experience in `games()` or in an environment passed to `counted()`, and
    registers its policy with `submit()`. In those games, every move with more than one legal action
    counts as a decision, for any seat. The policy is evaluated before the step that would take
    `decisions` past a value of `task.grid`. The step that would exceed `budget` raises an exception
    that stops the learner. A trial and its games cannot be pickled.

    Args:
        task: The task to learn.
        seed: The seed of the training and evaluation deals.

    Attributes:
        task: The task to learn.
        seed: The trial's seed, with which the learner should seed itself.
        rules: The task's rules.
        observation: The observation type that environments and the policy must use.
        layout: The `Layout` of those observations.
        budget: The maximum number of decisions.
        decisions: The number of decisions counted so far.
    """

    def __init__(self, task: Task, seed: int) -> None:
        self.task = task
        self.seed = seed
        self.rules = task.rules
        self.budget = task.budget
        self.observation = task.observation
        self.layout = layout_of(task.rules, task.observation)
        self.decisions = 0
        self._policy: Policy | None = None
        self._pending_grid = list(task.grid)  # the decision counts that are not yet evaluated
        self._seed_sequence = create_seed_sequence(seed, SeedNamespace.TRAINING)
        self._points: list[EvaluationPoint] = []
        self._held_out_names = {
            compute_fingerprint(policy): name for name, policy in task.evaluation_policies.items()
        }
        self._start_time = process_time()
        self._is_evaluating = False

    def __deepcopy__(self, memo: Any = None) -> Self:
        return self  # so that a copy of a counted game or a policy counts toward the same budget

    __copy__ = __deepcopy__

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Trial and its games cannot be pickled: keep them in one process")

    @property
    def policy(self) -> Policy | None:
        """The last submitted policy."""
        return self._policy

    def games(self, num_games: int, reward: str = "win") -> Games:
        """Create a batch of games whose decisions are counted.

        Args:
            num_games: The batch size.
            reward: The reward type, `"win"` or `"cards"`.

        Returns:
            A `Games` with the task's rules and observation type. Each call spawns a new seed.

        Raises:
            ValueError: If `num_games` or `reward` is invalid.
        """
        (seed,) = self._seed_sequence.spawn(1)
        return self.counted(Games(self.rules, num_games, seed, reward, self.observation))

    def counted[EnvT](self, env: EnvT) -> EnvT:
        """Count the decisions made in `env` toward the budget.

        Args:
            env: A `Games`, a `Game` or a steal-pile environment, created with `rules=trial.rules`
                and `observation=trial.observation`. The caller seeds it.

        Returns:
            `env` itself.

        Raises:
            ValueError: If `env` has an unsupported type, other rules or another observation type,
                or if one of its opponents is, uses or was trained against an evaluation policy.
        """
        backend = getattr(env, "unwrapped", env)
        backend = getattr(backend, "adapter", None) or getattr(backend, "game", backend)
        if not isinstance(backend, Engine | SingleAgentAdapter):
            raise ValueError(f"env must be a Games, Game or steal-pile environment, got {env!r}")
        if (backend.rules, backend.layout.observation) != (self.rules, self.observation):
            raise ValueError(
                f"env must have the rules and observation type of the task {self.task.name}: "
                "create it with rules=trial.rules, observation=trial.observation"
            )
        if isinstance(backend, Engine):
            backend.step_callback = self.count_decisions
        else:
            for opponent in backend.opponents.list_policies():
                self.check_not_held_out(opponent)
            backend.set_step_callback(self.count_decisions)
        return env

    def submit(self, policy: Policy) -> None:
        """Set the policy for subsequent evaluations.

        Call this before the first step. One call is enough if `policy` reads the current weights.

        Args:
            policy: A callable `(observation, mask, rng) -> actions`.

        Raises:
            ValueError: If `policy` is not callable, has other rules or another observation type,
                or is, uses or was trained against an evaluation policy.
        """
        if not callable(policy):
            raise ValueError(
                f"policy must be a callable (observation, mask, rng) -> actions, got {policy!r}"
            )
        if get_observation_type(policy) != self.observation:
            raise ValueError(
                f"policy.observation must be {self.observation!r} for the task {self.task.name}, "
                f"got {get_observation_type(policy)!r}: set policy.observation = trial.observation"
            )
        self.check_not_held_out(policy)
        check_policy_rules(policy, self.rules)
        self._policy = policy

    def progress(self) -> Iterator[float]:
        """Iterate over training updates until the budget stops the learner.

        Yields:
            The fraction of the budget that is used, `decisions / budget`, before each update.

        Raises:
            ValueError: If an iteration counts no decisions, since the loop would never end.
        """
        while True:
            previous_count = self.decisions
            yield previous_count / self.budget
            if self.decisions == previous_count:
                raise ValueError(
                    "an iteration of trial.progress() counted no decisions: collect experience in "
                    "trial.games(num_games) or trial.counted(env)"
                )

    def count_decisions(self, engine: Engine) -> None:
        """Count the decisions in the next step of `engine`, after running any due evaluations.

        `counted` installs this as the engine's `step_callback`.
        """
        if not self._is_evaluating:  # a policy may plan in the trial's games
            legal_action_counts = engine.get_action_mask().sum(axis=-1, dtype=np.int8)
            self.add_decisions(int(np.count_nonzero(legal_action_counts > 1)))

    def add_decisions(self, decision_count: int) -> None:
        """Count decisions that nothing has learned from yet, after running any due evaluations."""
        while self._pending_grid and self.decisions + decision_count > self._pending_grid[0]:
            self._evaluate_policy()
        if not self._pending_grid:
            raise _BudgetExhausted
        self.decisions += decision_count

    def run_learner(self, learner: Callable[[Trial], Policy | None]) -> list[EvaluationPoint]:
        """Run `learner` until it returns or exhausts the budget. `suite.run` calls this.

        Args:
            learner: A function of this trial. If it returns early, the policy that it returns, or
                else the last submitted one, is evaluated at the remaining values of `task.grid`.

        Returns:
            The evaluations, by increasing decision count.

        Raises:
            ValueError: If an evaluation is due and no policy has been submitted.
        """
        with suppress(_BudgetExhausted):
            if (policy := learner(self)) is not None:
                self.submit(policy)
        while self._pending_grid:
            self._evaluate_policy()
        return self._points

    def _evaluate_policy(self) -> None:
        """Evaluate the submitted policy for the first value of `_pending_grid`, and remove it."""
        if self._policy is None:
            raise ValueError(
                "there is no policy to evaluate: call trial.submit(policy) before the first step"
            )
        decision_count = self._pending_grid[0]
        training_seconds = process_time() - self._start_time
        seed_sequence = create_seed_sequence(self.seed, SeedNamespace.SUITE, decision_count)
        self._is_evaluating = True
        try:
            win_shares = self.task.evaluate_policy(
                self._policy, seed_sequence, is_final=decision_count == self.budget
            )
        finally:
            self._start_time = process_time() - training_seconds  # excludes the evaluation time
            self._is_evaluating = False
        if win_shares:
            score = self.task.compute_score(win_shares)
            self._points.append(
                EvaluationPoint(decision_count, score, win_shares, round(training_seconds, 2))
            )
        del self._pending_grid[0]

    def check_not_held_out(self, policy: object) -> None:
        """Raise `ValueError` if `policy` is, uses or was trained against an evaluation policy.

        `nash` counts as one on every task. Only built-in policy classes can be inspected.
        """
        if isinstance(policy, Mixture):
            for member in policy.policies:
                self.check_not_held_out(member)
        elif isinstance(policy, Search):
            self.check_not_held_out(policy.rollout)
            self.check_not_held_out(getattr(policy, "guide", None))
        elif leaked_names := self._list_used_names(policy) & {*self._held_out_names.values(), NASH}:
            raise ValueError(
                f"{min(leaked_names)} is held out for evaluation on the task "
                f"{self.task.name}: do not use it, or a policy trained against it"
            )

    def _list_used_names(self, policy: object) -> set[str]:
        """Return the name of `policy` as an evaluation policy, and its training opponents."""
        if isinstance(policy, NetworkPolicy | Counting):
            name = self._held_out_names.get(compute_fingerprint(policy), "")
            return {name, *getattr(policy, "trained_against", ())}
        return {NASH} if type(policy).__name__ == "Nash" else set()  # importing it would load Numba
