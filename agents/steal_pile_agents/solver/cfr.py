"""Kernels for counterfactual regret minimization (CFR) and best responses, on a `Tree`.

The variant is CFR+ with the regret discount of Brown and Sandholm (2019), cubic averaging and
alternating updates. A decision passes up its value under the updated strategy, which converges
faster than under the previous one. Both seats maximize: the matrices hold seat 1's win share, so
seat 0's values are negated. The kernels do not check their indices.
"""

from typing import Any, NamedTuple

from steal_pile_env.compiled import kernel
from steal_pile_env.utils import Array

from .intrinsics import (
    WIDTH,
    broadcast,
    gather,
    get_pointer,
    load,
    select_greater,
    store,
    sum_lanes,
)

_MIN_WEIGHT = 1e-20  # a smaller sum counts as 0, because subnormal floats are slow
_TILE_SIZE = 8  # leaf nodes per loop: enough to hide latency, and within the L1 cache


class _Pass(NamedTuple):
    """One seat's pass over the tree. The first seven are pointers to an element for each entry."""

    parents: Any
    weights: Any
    strategy: Any
    reach: Any
    values: Any
    regrets: Any
    sums: Any  # of each action's reach. They define the average strategy
    is_learning: bool  # otherwise, the seat plays a best response
    regret_decay: Any
    sum_decay: Any
    error_rate: Any  # added to each probability of the opponent


class _Leaves(NamedTuple):
    row_starts: Any  # each leaf node's first entry of seat 0
    column_starts: Any  # each leaf node's first entry of seat 1
    size: int  # of seat 1's layer
    block_starts: Any
    matrix: Any


@kernel(
    "void(Tuple((i8[:, :, ::1], i4[::1], f4[::1], i8[:, ::1])), i8[::1], UniTuple(f4[::1], 2), "
    "f4[::1], f4[:, ::1], Tuple((b1, i8, i8, i8, i8, f8)))"
)
def run_passes(
    tree: Any, block_starts: Array, matrices: Any, strategy: Array, state: Array, schedule: Any
) -> None:
    """Compute the seats' values in turn, each from its own matrix.

    Args:
        tree: `Tree.kernel_arrays`.
        block_starts: `Payoffs.block_starts`.
        matrices: The payoff matrix of each seat.
        strategy: The probability of each action.
        state: The reach, value, regret and summed reach of each entry.
        schedule: Whether to learn, the first seat, the number of passes, the number of
            iterations in the regrets and in the sums, and the opponent's error rate. A pass that
            does not learn is a best response, and changes only the reach and values.
    """
    segments, parents, weights, leaf_starts = tree
    is_learning, first_seat, pass_count, regret_age, sum_age, error_rate = schedule
    pointers = get_pointer(parents), get_pointer(weights), get_pointer(strategy)
    reach, values = get_pointer(state[0]), get_pointer(state[1])
    buffers = pointers + (reach, values, get_pointer(state[2]), get_pointer(state[3]))  # noqa: RUF005
    starts = get_pointer(leaf_starts[0]), get_pointer(leaf_starts[1]), segments[1, -1, 1]
    for number in range(pass_count):
        seat, iteration = (first_seat + number) % 2, number // 2 + 1
        regret_decay = broadcast(1 - 1 / (1 + (regret_age + iteration) ** 1.5))
        sum_decay = broadcast((1 - 1 / (sum_age + iteration)) ** 3)
        options = is_learning, regret_decay, sum_decay, broadcast(error_rate)
        current = _Pass(*(buffers + options))
        leaves = _Leaves(*(starts + (get_pointer(block_starts), get_pointer(matrices[seat]))))  # noqa: RUF005
        _propagate_reach(current, segments[1 - seat])
        if seat and segments.shape[1] > 1:
            _clear_values(current, segments[1, -2])
        for start in range(0, len(block_starts), _TILE_SIZE):
            stop = min(start + _TILE_SIZE, len(block_starts))
            if seat:
                _evaluate_columns(current, leaves, start, stop)
            else:
                _evaluate_rows(current, leaves, start, stop)
        _back_up_values(current, segments[seat])


def _propagate_reach(current: _Pass, segments: Array) -> None:
    """Compute one seat's reach, except at seat 1's last decision."""
    for depth in range(len(segments)):
        start, size, slot_count = segments[depth, 0], segments[depth, 1], segments[depth, 2]
        if not (slot_count and depth == len(segments) - 1):
            for entry in range(start, start + size, WIDTH):
                reach = gather(current.reach, current.parents, entry)
                store(current.reach, entry, reach * load(current.weights, entry))
            for slot in range(slot_count):
                _take_actions(current, start, start + size, (slot + 1) * size, 0)


def _take_actions(current: _Pass, start: int, stop: int, offset: int, shift: int) -> None:
    """Compute the reach of the action at `offset` from each entry. The reach is at `shift`."""
    for entry in range(start, stop, WIDTH):
        action = entry + offset
        probability = load(current.strategy, action) + current.error_rate
        reach = load(current.reach, entry + shift) * probability
        store(current.reach, action + shift, reach)
        if current.is_learning:
            total = load(current.sums, action) * current.sum_decay + reach
            total = select_greater(total, broadcast(_MIN_WEIGHT), total, broadcast(0))
            store(current.sums, action, total)


def _locate_tile(current: _Pass, leaves: _Leaves, start: int, stop: int) -> tuple[int, int, int]:
    """Return the range of seat 1's entries at some leaf nodes, and a shift for their results.

    While learning, every tile overwrites the first tile's reach and values, to save bandwidth.
    """
    first_entry = leaves.column_starts[start]
    shift = (leaves.column_starts[0] - first_entry) * current.is_learning
    return first_entry, leaves.column_starts[stop], shift


def _evaluate_rows(current: _Pass, leaves: _Leaves, start: int, stop: int) -> None:
    """Compute seat 0's values at the leaf nodes from `start` to `stop`."""
    first_entry, stop_entry, shift = _locate_tile(current, leaves, start, stop)
    matrix, reach, size = leaves.matrix, current.reach, leaves.size
    for entry in range(first_entry, stop_entry, WIDTH):
        store(reach, entry + shift, gather(reach, current.parents, entry))
    _take_actions(current, first_entry, stop_entry, size, shift)
    _take_actions(current, first_entry, stop_entry, 2 * size, shift)
    for node in range(start, stop):
        first_row = leaves.row_starts[node]
        row_count = leaves.row_starts[node + 1] - first_row
        first_action = leaves.column_starts[node] + shift + size
        stop_action = leaves.column_starts[node + 1] + shift + size
        for row in range(row_count):
            first = second = broadcast(0)
            element, action = leaves.block_starts[node] + 2 * WIDTH * row, first_action
            while action < stop_action:
                first = first - load(matrix, element) * load(reach, action)
                second = second - load(matrix, element + WIDTH) * load(reach, action + size)
                element, action = element + 2 * WIDTH * row_count, action + WIDTH
            current.values[first_row + row] = sum_lanes(first + second)


def _evaluate_columns(current: _Pass, leaves: _Leaves, start: int, stop: int) -> None:
    """Decide for seat 1 at the leaf nodes from `start` to `stop`, and back up the values."""
    first_entry, stop_entry, shift = _locate_tile(current, leaves, start, stop)
    values, size, target = current.values, leaves.size, first_entry + shift
    for node in range(start, stop):
        element = leaves.block_starts[node]
        while target < leaves.column_starts[node + 1] + shift:
            first = second = broadcast(0)
            for row in range(leaves.row_starts[node], leaves.row_starts[node + 1]):
                reach = broadcast(current.reach[row])
                first = first + reach * load(leaves.matrix, element)
                second = second + reach * load(leaves.matrix, element + WIDTH)
                element += 2 * WIDTH
            store(values, target + size, first)
            store(values, target + 2 * size, second)
            target += WIDTH
    for entry in range(first_entry, stop_entry, WIDTH):
        store(values, entry + shift, _decide(current, entry + size, shift, size, 2))
    for entry in range(first_entry, stop_entry):
        values[current.parents[entry]] += values[entry + shift]


def _clear_values(current: _Pass, segment: Array) -> None:
    for entry in range(segment[0], segment[0] + segment[1]):
        current.values[entry] = 0


def _back_up_values(current: _Pass, segments: Array) -> None:
    """Compute one seat's values above the leaf nodes, and decide at each of its turns."""
    values, parents = current.values, current.parents
    for depth in range(len(segments) - 2, -1, -1):
        start, size, slot_count = segments[depth, 0], segments[depth, 1], segments[depth, 2]
        first_child = segments[depth + 1, 0]
        children = range(first_child, first_child + segments[depth + 1, 1])
        if slot_count:
            for child in children:
                values[parents[child]] = current.weights[child] * values[child]
            for entry in range(start, start + size, WIDTH):
                store(values, entry, _decide(current, entry + size, 0, size, slot_count))
        elif depth < len(segments) - 2:
            _clear_values(current, segments[depth])
            for child in children:
                values[parents[child]] += values[child]


def _decide(current: _Pass, first_action: int, shift: int, size: int, slot_count: int) -> Any:
    """Return the values of 8 information sets. If learning, update their strategies first."""
    strategy, values, regrets = current.strategy, current.values, current.regrets
    zero = expected = total = value = broadcast(0)
    if not current.is_learning:
        value = load(values, first_action)
        for slot in range(slot_count):
            value = _maximum(value, load(values, first_action + slot * size))
        return value
    for slot in range(slot_count):
        action = first_action + slot * size
        expected = expected + load(strategy, action) * load(values, action + shift)
    for slot in range(slot_count):
        action = first_action + slot * size
        advantage = load(values, action + shift) - expected
        regret = _maximum(load(regrets, action) * current.regret_decay + advantage, zero)
        store(regrets, action, regret)
        total = total + regret
    # Without any regret, the strategy stays. A masked store would be slow on AMD processors.
    is_tied = select_greater(total, broadcast(_MIN_WEIGHT), zero, broadcast(1))
    scale = broadcast(1) / (total + is_tied)
    for slot in range(slot_count):
        action = first_action + slot * size
        probability = (load(regrets, action) + is_tied * load(strategy, action)) * scale
        store(strategy, action, probability)
        value = value + probability * load(values, action + shift)
    return value


def _maximum(left: Any, right: Any) -> Any:
    return select_greater(left, right, left, right)


@kernel("void(i8[:, ::1], f4[::1], f4[::1], f4[::1])")
def average_strategies(segments: Array, sums: Array, strategy: Array, average: Array) -> None:
    """Write each information set's normalized `sums`, or `strategy` if it was never reached."""
    for layer in range(len(segments)):
        start, size, slot_count = segments[layer, 0], segments[layer, 1], segments[layer, 2]
        for first_action in range(start + size, start + size * (1 + (slot_count > 0)), WIDTH):
            total = broadcast(0)
            for slot in range(slot_count):
                total = total + load(get_pointer(sums), first_action + slot * size)
            for slot in range(slot_count):
                action = first_action + slot * size
                probability = load(get_pointer(sums), action) / total
                fallback = load(get_pointer(strategy), action)
                probability = select_greater(total, broadcast(0), probability, fallback)
                store(get_pointer(average), action, probability)
