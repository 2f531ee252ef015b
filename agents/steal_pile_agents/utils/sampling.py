"""Weighted sampling with less variance than independent draws."""

import numpy as np

from steal_pile_env.utils import Array


def sample_systematically(weights: Array, count: int, rng: np.random.Generator) -> Array:
    """Return `count` ascending flat indices for each row of `weights`, in proportion to them."""
    cumulative = np.atleast_2d(weights).cumsum(axis=1, dtype=float)
    boundaries = cumulative / cumulative[:, -1:] * count + rng.random((len(cumulative), 1))
    repeat_counts = np.diff(boundaries.astype(int).clip(max=count), prepend=0)
    return np.arange(weights.size).repeat(repeat_counts.ravel())
