"""Weighted sampling with less variance than independent draws."""

import numpy as np

from steal_pile_env.utils import Array


def sample_systematically(cumulative_weights: Array, count: int, rng: np.random.Generator) -> Array:
    """Return `count` ascending indices, each repeated in proportion to its weight."""
    quantiles = (np.arange(count) + rng.random()) / count
    return np.asarray(cumulative_weights.searchsorted(quantiles * cumulative_weights[-1]))
