"""The built-in architectures' array operations in NumPy, so that policies play without torch."""

from math import prod
from typing import Any

import numpy as np

from steal_pile_env.utils import Array

_ZERO = np.zeros((), np.float32)


class NumpyBackend:
    """A `Backend` that lists exactly the legal moves. The other logits are -inf."""

    def stack(self, rows: list[Array]) -> Array:
        return np.array(rows, np.float32)

    def apply_linear(self, inputs: Array, weight: Array, bias: Array | None) -> Any:
        return inputs.dot(weight.T) if bias is None else inputs.dot(weight.T) + bias

    def apply_relu(self, inputs: Array) -> Any:
        return np.maximum(inputs, _ZERO)

    def find_moves(self, hand: Array) -> Array:
        return (hand > 0).ravel().nonzero()[0]

    def gather_moves(self, values: Array, moves: Array) -> Array:
        return values.reshape(len(values), -1).take(moves, axis=1).T

    def add_game_context(self, move_rows: Array, game_rows: Array, moves: Array) -> Any:
        return move_rows + game_rows.take(moves % len(game_rows), 0)

    def scatter_moves(self, move_logits: Array, moves: Array, hand: Array) -> Array:
        logits = np.empty(hand.size, np.float32)
        logits.fill(-np.inf)
        logits[moves] = move_logits
        return logits.reshape(hand.shape).T


class BufferedNumpyBackend(NumpyBackend):
    """Stores all activations of a forward pass in one allocation of `size` floats.

    Separate arrays would be returned to the OS after each pass and page-faulted in again for the
    next, which takes as long as the arithmetic.
    """

    def __init__(self, size: int) -> None:
        self._buffer = np.empty(size, np.float32)
        self.offset = 0

    def apply_linear(self, inputs: Array, weight: Array, bias: Array | None) -> Any:
        outputs = np.matmul(inputs, weight.T, out=self._allocate_array(len(inputs), len(weight)))
        return outputs if bias is None else np.add(outputs, bias, out=outputs)

    def apply_relu(self, inputs: Array) -> Any:
        return inputs.clip(0, np.inf, out=inputs)  # three times faster than np.maximum

    def add_game_context(self, move_rows: Array, game_rows: Array, moves: Array) -> Any:
        rows = self._allocate_array(*move_rows.shape)
        game_rows.take(moves % len(game_rows), 0, rows, "clip")  # "raise" would buffer `rows`
        return np.add(move_rows, rows, out=move_rows)

    def _allocate_array(self, *shape: int) -> Array:
        start, self.offset = self.offset, self.offset + prod(shape)
        return self._buffer[start : self.offset].reshape(shape)
