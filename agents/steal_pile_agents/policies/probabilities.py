"""Action probabilities of a stateless policy, for algorithms that query it in arbitrary states."""

from typing import Any, NamedTuple

import numpy as np

from steal_pile_env import Games, Policy, Rules, trajectories
from steal_pile_env.policy import call_policy
from steal_pile_env.rollouts import PolicyWrapper, copy_policy, unwrap_policy
from steal_pile_env.utils import Array

from .action_sampling import sample_uniform_action
from .statistical_tests import BATCH_SIZES, matches_probabilities, samples_independently

# The rounding error from reordering float32 sums. A champion's logits reach 100.
_LOGIT_ERROR = 1e-4
_PROBE_GAME_COUNT = 512


class ProbabilitiesUnavailableError(ValueError):
    """A policy's action probabilities cannot be computed from the observation alone."""


class StatefulPolicyError(ProbabilitiesUnavailableError):
    """A policy's output depends on its earlier calls."""

    def __str__(self) -> str:
        return (
            "the policy gave different outputs for the same observations, so it has a memory or an "
            "internal random generator. Each action must be deterministic, or an independent "
            "sample from probabilities(observation, mask). A best response allows a memory of "
            "observations, but not of random actions or of a member that was sampled for the game"
        )


class ProbeBatch(NamedTuple):
    """The unforced decisions of one seat, with one row per decision."""

    observations: Array
    masks: Array
    probabilities: Array


def compute_action_probabilities(policy: Policy, observation: Array, mask: Array) -> Array:
    """Return the probabilities (num_games, num_ranks) from new copies of `policy`.

    Each copy gets one batch, with one of `BATCH_SIZES`. The last row is repeated as padding.
    """
    parts, start = [np.empty((0, mask.shape[1]))], 0
    while (remaining_count := len(mask) - start) > 0:
        size = max(x for x in BATCH_SIZES if x <= max(2 * remaining_count, BATCH_SIZES[0]))
        inputs = (_take_rows(array, start, size) for array in (observation, mask))
        parts.append(query_probabilities(copy_policy(policy), *inputs)[:remaining_count])
        start += size
    return parts[1] if len(parts) == 2 else np.concatenate(parts)


def _take_rows(array: Array, start: int, count: int) -> Array:
    if len(rows := array[start : start + count]) == count:
        return rows
    padded = np.empty((count, array.shape[1]), array.dtype, "F")
    padded[: len(rows)], padded[len(rows) :] = rows, rows[-1]
    return padded


def are_probabilities_close(policy: Policy, first: Array, second: Array) -> bool:
    """Return whether two probability arrays from `policy` are equal up to rounding error.

    An error e in a float32 logit changes a probability p by p * (1 - p) * e / temperature.
    """
    temperature = getattr(unwrap_policy(policy), "temperature", None)
    if not (isinstance(temperature, float) and 0 < temperature < 1):
        temperature = 1.0
    tolerance = 1e-6 + first * (1 - first) * _LOGIT_ERROR / temperature
    return bool((abs(first - second) <= tolerance).all())


def probe_policy(policy: Policy, rules: Rules) -> list[ProbeBatch]:
    """Query `policy` along random games, and return a batch for each seat that had a decision.

    Raises:
        ProbabilitiesUnavailableError: If `policy` is stateful, or does not sample from its
            `probabilities`.
    """
    batches = []
    for trajectory in trajectories(
        Games(rules, _PROBE_GAME_COUNT, seed=0), _ProbabilityRecorder(policy)
    ):
        if (is_decision := ~trajectory.forced).any():
            arrays = trajectory.observations, trajectory.masks, trajectory.extras["probabilities"]
            batches.append(batch := ProbeBatch(*(array[is_decision][::-1] for array in arrays)))
            recomputed = compute_action_probabilities(
                policy, batch.observations.copy(), batch.masks.copy()
            )
            if not are_probabilities_close(policy, recomputed, batch.probabilities):
                raise StatefulPolicyError
            if get_probabilities_method(policy) and not matches_probabilities(policy, *batch):
                raise ProbabilitiesUnavailableError(
                    "the policy's sampled actions do not follow its probabilities(observation, "
                    "mask): return the sampling distribution from that method and sample each "
                    "row of a batch independently, or remove the method if the policy is "
                    "deterministic"
                )
    return batches


class _ProbabilityRecorder(PolicyWrapper):
    """Plays random actions to cover diverse states, and records the policy's probabilities."""

    def __init__(self, policy: Policy) -> None:
        super().__init__(policy)
        self.original_policy = policy
        self.has_played = False

    def __call__(self, observation: Array, mask: Array, rng: np.random.Generator) -> Any:
        probabilities = query_probabilities(self.policy, observation.copy(), mask.copy())
        if get_probabilities_method(self.policy):
            inputs = observation, mask, probabilities
            if self.has_played and not samples_independently(
                self.policy, copy_policy(self.original_policy), *inputs
            ):
                raise StatefulPolicyError
            self.policy(observation, mask.copy(), rng)  # Advance any internal state.
            self.has_played = True
        return sample_uniform_action(mask, rng), {"probabilities": probabilities}


class _ForbiddenRng:
    """An `rng` that raises on any use, for a policy without a `probabilities` method."""

    def __getattr__(self, name: str) -> Any:
        raise ProbabilitiesUnavailableError(
            "the policy samples from rng, so it needs a method probabilities(observation, mask)"
        )


def get_probabilities_method(policy: object) -> Any:
    """Return the `probabilities` method of `policy` or of a policy that it wraps, or None."""
    if callable(method := getattr(policy, "probabilities", None)):
        return method
    return get_probabilities_method(policy.policy) if isinstance(policy, PolicyWrapper) else None


def query_probabilities(policy: Any, observation: Array, mask: Array) -> Array:
    """Return validated probabilities (num_games, num_ranks). `policy` may modify its inputs."""
    is_illegal = ~mask
    if probabilities_method := get_probabilities_method(policy):
        probabilities = np.asarray(probabilities_method(observation, mask), float)
    else:
        actions = call_policy(policy, observation, mask, _ForbiddenRng())
        probabilities = np.asarray(actions[:, None] == np.arange(mask.shape[1]), float)
    if probabilities.shape != mask.shape:
        raise ProbabilitiesUnavailableError(
            f"the policy's probabilities must have shape {mask.shape}, got {probabilities.shape}"
        )
    if not (
        probabilities.min(initial=0) >= 0
        and not ((probabilities >= 1e-6) & is_illegal).any()
        and abs(probabilities @ np.ones(mask.shape[1]) - 1).max(initial=0) < 1e-4
    ):
        row_sums = probabilities.sum(axis=1)
        raise ProbabilitiesUnavailableError(
            "the policy's actions must be legal, with non-negative probabilities that sum to 1, "
            f"got a minimum of {probabilities.min():g}, row sums from {row_sums.min():g} to "
            f"{row_sums.max():g}, and up to {(probabilities * is_illegal).max():g} "
            "on an illegal action"
        )
    return probabilities
