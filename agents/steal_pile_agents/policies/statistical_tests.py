"""Statistical tests that a policy samples its actions from its `probabilities` method."""

import numpy as np

from steal_pile_env import Policy
from steal_pile_env.game import validate_actions
from steal_pile_env.policy import unpack_policy_output
from steal_pile_env.rollouts import copy_policy
from steal_pile_env.utils import Array

_MAX_OBSERVATION_COUNT = 1024
_REPEAT_COUNT = 64
# The log significance level of one test. The family-wise false rejection rate is below 1e-9.
_LOG_ALPHA = -30
_PROBABILITY_EPSILON = 1e-6


def sample_actions(policy: Policy, observations: Array, masks: Array, seed: int) -> Array:
    """Return the actions of `policy`, passing it copies of `observations` and `masks`."""
    output = policy(observations.copy(), masks.copy(), np.random.default_rng(seed))
    return validate_actions(unpack_policy_output(output)[0], len(masks))


def matches_probabilities(
    policy: Policy, observations: Array, masks: Array, probabilities: Array
) -> bool:
    """Return whether the action frequencies of a new copy of `policy` match `probabilities`."""
    rows = np.random.default_rng(0).permutation(len(masks))[:_MAX_OBSERVATION_COUNT]
    repeated_rows = rows.repeat(_REPEAT_COUNT)
    expected = probabilities[rows]
    actions = sample_actions(
        copy_policy(policy), observations[repeated_rows], masks[repeated_rows], seed=0
    )
    is_chosen = actions.reshape(len(rows), -1, 1) == np.arange(masks.shape[1])
    observed = is_chosen.mean(axis=1)
    # A small bias is detectable only in an average over observations. Align the actions by rank,
    # by order in the hand, and by descending probability.
    for sort_key in masks[rows] * 0, ~masks[rows], -expected:
        order = np.argsort(sort_key, axis=1, kind="stable")
        means = np.take_along_axis(np.stack([observed, expected]), order[None], 2).mean(axis=1)
        if _is_significant_deviation(means[0], means[1], trial_count=len(repeated_rows)):
            return False
    is_impossible = observed[expected == 0].any()
    return not (
        is_impossible or _is_significant_deviation(observed, expected, trial_count=_REPEAT_COUNT)
    )


def samples_independently(
    mid_game_policy: Policy,
    original_policy: Policy,
    observations: Array,
    masks: Array,
    probabilities: Array,
) -> bool:
    """Return whether `mid_game_policy` samples like a new copy of `original_policy`.

    The result is False if it reuses a random draw from an earlier turn, as a mixture does when it
    selects one component per game.
    """
    first_actions, second_actions = (
        sample_actions(copy_policy(mid_game_policy, "mid_game"), observations, masks, seed)
        for seed in (1, 2)
    )
    reference_actions, repeated_actions = (
        sample_actions(copy_policy(original_policy), observations, masks, 1) for _ in range(2)
    )
    if np.array_equal(reference_actions, repeated_actions):
        # `rng` is the only source of randomness, so an exact comparison is valid.
        return np.array_equal(first_actions, reference_actions)
    expected_agreement = (probabilities**2).sum(axis=1).mean()
    return not _is_significant_deviation(
        np.mean(first_actions == second_actions), expected_agreement, trial_count=len(masks)
    )


def _is_significant_deviation(
    observed: Array | float, expected: Array | float, trial_count: int
) -> bool:
    """Return whether any `observed` frequency differs significantly from `expected`.

    This uses Hoeffding's (1963) relative-entropy bound on a mean of independent Bernoulli trials.
    """
    p, q = (
        np.clip(x, _PROBABILITY_EPSILON, 1 - _PROBABILITY_EPSILON) for x in (observed, expected)
    )
    divergence = p * np.log(p / q) + (1 - p) * np.log((1 - p) / (1 - q))
    return bool(np.any(-trial_count * divergence < _LOG_ALPHA))
