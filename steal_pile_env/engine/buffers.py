"""Reuse of the memory of large observations that the caller has released."""

import weakref
from collections import deque
from math import prod

import numpy as np

from ..utils.arrays import Array

# malloc returns a larger block to the OS when it is freed, and each page must be zeroed again.
_MIN_REUSED_SIZE = 32 << 20
_free_buffers = weakref.WeakKeyDictionary[object, deque[Array]]()


def allocate_values(owner: object, shape: tuple[int, ...]) -> Array:
    """Return an uninitialized int8 array. `owner` keeps at most one released buffer alive."""
    if (size := prod(shape)) < _MIN_REUSED_SIZE:
        return np.empty(shape, np.int8)
    free = _free_buffers.setdefault(owner, deque(maxlen=1))
    buffer = free.pop() if free and free[0].size == size else np.empty(size, np.int8)
    # The memoryview makes `values` the base of all its views, so it is finalized after the last.
    values = np.frombuffer(buffer.data, np.int8)
    weakref.finalize(values, free.append, buffer)
    return values.reshape(shape)
