"""Every seat's best response in the deals of one `Tree`, for any number of players.

A deal's moves reveal every hand. So a leaf adds to a seat's counterfactual value its chance, times
the other seats' reach, times that seat's value in the next state.

A state has two *values* for each seat: first each seat's win share if it alone responds, and then
each seat's win share if all follow their strategies.
"""

from typing import Any

import numpy as np

from steal_pile_env.compiled import NUM_PLAYERS, kernel
from steal_pile_env.utils import Array

from ..solver.intrinsics import get_pointer
from .leaves import Leaves

_TREE_TYPE = "Tuple((i8[:, :, ::1], i4[::1], f4[::1], i8[:, ::1]))"


def respond_to_strategies(
    leaves: Leaves, strategies: Array, next_values: Array, successors: Array
) -> tuple[Array, Array]:
    """Return the values (states, 2 * seats), and the last state's counterfactual values.

    `strategies` is float32 (states, tree size). The rest is the result of `find_successors`.
    """
    totals = np.zeros((len(strategies), 2 * leaves.rules.num_players))
    buffers = np.ones((2, leaves.tree.size))
    arrays = strategies, next_values, successors, buffers, totals
    _respond(leaves.rules.num_players)(
        leaves.tree.kernel_arrays, leaves.entries, leaves.chances, arrays
    )
    return totals, buffers[1]


def find_open_entries(leaves: Leaves, successors: Array) -> Array:
    """Return whether the winners depend on the rest of the last deal: (states, tree size)."""
    outcomes = np.zeros((len(successors), leaves.tree.size), np.uint16)
    _collect_outcomes()(leaves.tree.kernel_arrays, leaves.entries, successors, outcomes)
    return np.asarray(np.bitwise_count(outcomes) > 1)


@kernel(
    f"void({_TREE_TYPE}, i4[:, ::1], f8[::1], "
    "Tuple((f4[:, ::1], f4[:, ::1], i4[:, ::1], f8[:, ::1], f8[:, ::1])))"
)
def _respond(tree: Any, leaf_entries: Array, chances: Array, arrays: Any) -> None:
    strategies, next_values, successors, buffers, totals = arrays
    reach, values = get_pointer(buffers[0]), get_pointer(buffers[1])
    entries, after = get_pointer(leaf_entries), get_pointer(next_values)
    for row in range(len(totals)):
        _propagate_reach(tree, get_pointer(strategies[row]), reach)
        buffers[1] = 0
        total, rows = get_pointer(totals[row]), get_pointer(successors[row])
        for leaf in range(len(chances)):
            first, index = NUM_PLAYERS * leaf, 2 * NUM_PLAYERS * rows[leaf]
            for seat in range(NUM_PLAYERS):
                weight, entry = chances[leaf], entries[first + seat]
                for other in range(NUM_PLAYERS):
                    weight *= reach[entries[first + other]] if other != seat else 1.0
                values[entry] += weight * after[index + seat]
                total[NUM_PLAYERS + seat] += (
                    weight * reach[entry] * after[index + NUM_PLAYERS + seat]
                )
        for seat in range(NUM_PLAYERS):
            total[seat] = _back_up_values(tree, seat, values)


def _propagate_reach(tree: Any, strategy: Any, reach: Any) -> None:
    layers, parents, weights = tree[0].reshape(-1, 3), get_pointer(tree[1]), get_pointer(tree[2])
    for layer in range(len(layers)):
        start, size, slot_count = layers[layer, 0], layers[layer, 1], layers[layer, 2]
        for entry in range(start, start + size):
            reach[entry] = reach[parents[entry]] * weights[entry]
        for action in range(start + size, start + size * (1 + slot_count), size):
            for offset in range(size):
                reach[action + offset] = reach[start + offset] * strategy[action + offset]


def _back_up_values(tree: Any, seat: int, values: Any) -> float:
    """Let `seat` choose its best action in each entry, and return the sum over its first hands."""
    layers, parents, weights, total = tree[0][seat], get_pointer(tree[1]), get_pointer(tree[2]), 0.0
    for depth in range(len(layers) - 1, -1, -1):
        start, size, slot_count = layers[depth, 0], layers[depth, 1], layers[depth, 2]
        for action in range(start + size, start + size * (1 + slot_count), size):
            for offset in range(size):
                values[start + offset] = max(values[start + offset], values[action + offset])
        for entry in range(start, start + size):
            values[parents[entry]] += weights[entry] * values[entry]
    for entry in range(layers[0, 0], layers[0, 0] + layers[0, 1]):
        total += weights[entry] * values[entry]
    return total


@kernel(f"void({_TREE_TYPE}, i4[:, ::1], i4[:, ::1], u2[:, ::1])")
def _collect_outcomes(tree: Any, entries: Array, successors: Array, outcomes: Array) -> None:
    """Set a bit in each entry for each successor that it can lead to."""
    layers, parents = tree[0].reshape(-1, 3), get_pointer(tree[1])
    for row in range(len(successors)):
        bits = get_pointer(outcomes[row])
        for leaf in range(len(entries)):
            for seat in range(entries.shape[1]):
                bits[entries[leaf, seat]] |= 1 << successors[row, leaf]
        for layer in range(len(layers) - 1, -1, -1):
            start, size, slot_count = layers[layer, 0], layers[layer, 1], layers[layer, 2]
            for entry in range(start, start + size):
                for slot in range(1, slot_count + 1):
                    bits[entry] |= bits[entry + slot * size]
                bits[parents[entry]] |= bits[entry]
