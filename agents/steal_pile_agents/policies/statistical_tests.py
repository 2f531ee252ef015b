"""Statistical tests that a policy samples its actions from its `probabilities` method."""

from typing import Any

import numpy as np

from steal_pile_env import Policy
from steal_pile_env.policy import call_policy
from steal_pile_env.rollouts import copy_policy
from steal_pile_env.utils import Array

BATCH_SIZES = 32, 128, 512, 2048, 8192  # few, because a jitted policy compiles for each one
_OBSERVATION_COUNT, _REPEAT_COUNT, _MAX_ROUND_COUNT = 1024, 64, 16
# Between these p-values, more actions are sampled.
_REJECTED_P_VALUE, _ACCEPTED_P_VALUE = 1e-10, 0.05
_MIN_PROBABILITY = 1e-6


def sample_actions(policy: Policy, observations: Array, masks: Array, seed: int) -> Array:
    """Return the actions of `policy`, passing it copies of `observations` and `masks`."""
    return call_policy(policy, observations.copy(), masks.copy(), np.random.default_rng(seed))


def matches_probabilities(
    policy: Policy, observations: Array, masks: Array, probabilities: Array
) -> bool:
    """Return whether the action frequencies of a new copy of `policy` match `probabilities`."""
    rows = np.resize(np.random.default_rng(0).permutation(len(masks)), _OBSERVATION_COUNT)
    batch_rows = rows.repeat(_REPEAT_COUNT).reshape(-1, BATCH_SIZES[-1])
    batches = [(observations[x], masks[x]) for x in batch_rows]
    expected, masks = probabilities[rows], masks[rows]
    # A small bias is detectable only in sums over observations. Group the actions by rank, by
    # order in the hand, by order of probability, and by whether exploration would favor them.
    groupings = (
        np.indices(masks.shape)[1],
        masks.cumsum(axis=1),
        (-expected).argsort(axis=1, kind="stable").argsort(axis=1),
        np.digitize(expected * masks.sum(axis=1, keepdims=True), [0.1, 0.99, 1.01]),
    )
    counts = np.zeros(masks.shape)
    for seed in range(_MAX_ROUND_COUNT):
        seeded_batches = enumerate(batches, seed * len(batches))
        actions = np.hstack([sample_actions(copy_policy(policy), *x, i) for i, x in seeded_batches])
        counts += (actions.reshape(len(rows), -1, 1) == np.arange(masks.shape[1])).sum(axis=1)
        pair = np.stack([counts, expected * _REPEAT_COUNT * (seed + 1)])
        p_value = min(
            _compute_p_value(*pair).min() * len(rows),
            *(
                _compute_p_value(*(np.bincount(x.ravel(), y.ravel()) for y in pair))
                for x in groupings
            ),
        )
        if p_value < _REJECTED_P_VALUE or counts[expected == 0].any():
            return False
        if p_value > _ACCEPTED_P_VALUE:
            break
    return True


def samples_independently(
    mid_game_policy: Policy,
    reference_policy: Policy,
    observations: Array,
    masks: Array,
    probabilities: Array,
) -> bool:
    """Return whether `mid_game_policy` samples like `reference_policy`, which made other draws.

    The result is False if it reuses a random draw from an earlier turn, as a mixture does when it
    selects one component per game.
    """
    first_actions, second_actions = (
        sample_actions(copy_policy(mid_game_policy, "mid_game"), observations, masks, seed)
        for seed in (1, 2)
    )
    reference_actions, repeated_actions = (
        sample_actions(copy_policy(reference_policy, "mid_game"), observations, masks, 1)
        for _ in range(2)
    )
    if np.array_equal(reference_actions, repeated_actions):
        # `rng` is the only source of randomness, so an exact comparison is valid.
        return np.array_equal(first_actions, reference_actions)
    agreements = np.mean(first_actions == second_actions), (probabilities**2).sum(axis=1).mean()
    observed, expected = (len(masks) * np.array([x, 1 - x]) for x in agreements)
    return bool(_compute_p_value(observed, expected) >= _REJECTED_P_VALUE)


def _compute_p_value(observed: Array, expected: Array) -> Any:
    """Return the likelihood-ratio test (G-test) of the counts along the last axis."""
    from scipy.special import chdtrc, kl_div  # `scipy.stats` takes a second to import

    degrees_of_freedom = np.maximum((expected > 0).sum(axis=-1) - 1, 1)
    floor = _MIN_PROBABILITY * observed.sum(axis=-1, keepdims=True)  # for rounding errors
    return chdtrc(
        degrees_of_freedom, 2 * kl_div(observed, np.maximum(expected, floor)).sum(axis=-1)
    )
