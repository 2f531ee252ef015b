"""The array type. Docstrings specify each array's shape and dtype."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]


def require_writable(state: dict[str, Any]) -> dict[str, Any]:
    """Return `state` with writable arrays for the kernels: joblib maps large arrays read-only."""
    return {
        name: np.require(value, requirements=["C", "A", "W", "E"])
        if isinstance(value, np.ndarray)
        else value
        for name, value in state.items()
    }
