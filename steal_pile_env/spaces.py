"""The Gymnasium spaces that all environments share."""

from functools import lru_cache
from typing import Any

import numpy as np
from gymnasium import spaces

from .game.encoding import Layout

__all__ = ["RankSpace", "create_mask_space", "create_observation_space"]

_INT8 = np.dtype(np.int8)


def validate_dtype(dtype: Any) -> np.dtype[Any]:
    """Return `dtype` as the NumPy dtype float32 or int8, the two that observations support."""
    for allowed in np.dtype(np.float32), _INT8:
        if dtype is allowed.type or str(dtype).strip().lower() == allowed.name:
            return allowed
    raise ValueError(f"dtype must be np.float32 or np.int8, got {dtype!r}")


def create_observation_space(layout: Layout, dtype: Any) -> spaces.Box:
    """Return the `Box` (layout.size,) of `dtype`, with bounds 0 and `layout.high`."""
    return spaces.Box(np.zeros(layout.size, dtype), layout.high.astype(dtype), dtype=dtype)


def create_mask_space(num_ranks: int, dtype: Any = np.bool_) -> spaces.Box:
    """Return the `Box` (num_ranks,) of `dtype`, with bounds 0 and 1."""
    return spaces.Box(0, 1, (num_ranks,), dtype)


class RankSpace(spaces.Discrete):
    """A `Discrete` space with a faster masked `sample`, which returns the same values.

    The masked `Discrete.sample` takes several times as long as a move. This class is pickled as
    `Discrete`, so that a saved model loads without this package.
    """

    def __reduce__(self) -> tuple[Any, ...]:
        return spaces.Discrete, (int(self.n),), vars(self)

    def sample(self, mask: Any = None, probability: Any = None) -> Any:
        is_int8_mask = probability is None and type(mask) is np.ndarray and mask.dtype == _INT8
        if (
            is_int8_mask
            and mask.shape == (self.n,)
            and (legal_ranks := _find_legal_ranks(mask.tobytes()))
        ):
            return (
                legal_ranks[self.np_random.integers(len(legal_ranks))]
                if legal_ranks[1:]
                else legal_ranks[0]
            )
        return super().sample(mask, probability)


@lru_cache(maxsize=4096)
def _find_legal_ranks(mask: bytes) -> tuple[np.int64, ...]:
    """Return the indices of the ones in `mask`, or () if it has a value above 1."""
    # An empty result falls back to `Discrete.sample`, which rejects an invalid mask.
    return tuple(np.flatnonzero(list(mask))) if max(mask) == 1 else ()
