"""The payoff matrix of a deal in sequence form, which has a dense block for each leaf node.

A block has a row for each last card of seat 0, and a column for each order of seat 1's last two
cards. An element is seat 1's win share in the next state, times the number of ways to deal the
cards; it is 0 for an order that is merged into the other. Leaf nodes with the same state share one
block. For SIMD instructions, a block has the axes (chunks of 8 hands, rows, 2 orders, 8 hands).

An element is a sum of at most three *terms*, one for each sequence of moves that it merges. The
terms are listed once for a pattern, because a final pile size is either the initial one plus a
constant, or a constant after any steal.
"""

from typing import Any, NamedTuple

import numpy as np

from steal_pile_env import Rules
from steal_pile_env.compiled import kernel, pack_rules, unpack_rules
from steal_pile_env.functional import GameState
from steal_pile_env.game import get_byte, get_nibble
from steal_pile_env.utils import Array

from .intrinsics import WIDTH, count_bits, find_lowest_bit, get_pointer
from .keys import PATTERN_INDEX_TYPE, PatternIndex, compute_key, find_row, play_keyed_move
from .patterns import count_unseen, create_state
from .tree import Tree

LOWER, UPPER = 0, 1


class Continuation(NamedTuple):
    """The bounds on the values of the states of one level."""

    pattern_index: PatternIndex
    bounds: Array  # float32 (patterns, pile sizes, 2): lower and upper; or a best response's values

    def find_bounds(self, pattern: Array, pile_size: int) -> Array:
        if (row := self.pattern_index.find_rows(pattern[None])[0]) < 0:
            raise ValueError(
                "the solution lacks the observation's state: pass a 'history' observation of a "
                "game with the same rules"
            )
        return np.asarray(self.bounds[row, pile_size], float)


class Payoffs:
    """The payoffs of the deals that start with one pattern, for one pile size at a time.

    Args:
        rules: The rules of the game.
        tree: The tree of the pattern's shape.
        pattern: A normalized pattern.
        pile_size: Any size that seat 0's pile can have with that pattern.
        continuation: The states after the deal.

    Attributes:
        block_starts: The index in a matrix of each leaf node's block.
        matrices: The matrix from the `LOWER` and from the `UPPER` bounds, which `fill` writes.
    """

    def __init__(
        self, rules: Rules, tree: Tree, pattern: Array, pile_size: int, continuation: Continuation
    ) -> None:
        self._bounds, self._pile_size = continuation.bounds.reshape(-1), pile_size
        self.block_starts = np.empty(len(tree.nodes[-1].moves), np.int64)
        # Seat 0's last rank may equal either of seat 1's, or be another of its run.
        row_counts, hand_counts = (np.diff(layers[-1].node_starts) for layers in tree.layers)
        terms = np.empty((2 * (row_counts + 2) @ hand_counts, 3), np.int32)
        columns = tree.layers[1][-1]
        term_count, size = _list_terms()(
            (pack_rules(rules), pile_size, tree.shape.run_mask, tree.leaf_depth),
            pattern,
            (columns.nodes.moves, columns.nodes.groups, columns.node_starts, tree.leaf_columns),
            continuation.pattern_index,
            continuation.bounds.shape[1],
            (self.block_starts, terms),
        )
        if term_count < 0:
            raise ValueError("the value table lacks a state: create it again with steal-pile solve")
        self._terms = terms[:term_count]
        self.matrices = np.empty(size, np.float32), np.empty(size, np.float32)

    def fill(self, pile_size: int, bounds: Array | None = None) -> None:
        """Write the matrices from the continuation's bounds, or from others of the same shape."""
        bounds = self._bounds if bounds is None else bounds.reshape(-1)
        _sum_terms()(self._terms, bounds, pile_size, *self.matrices)

    def fill_weights(self) -> None:
        """Write the matrices of a game that seat 1 always wins, which are the cards' weights."""
        self.fill(self._pile_size, np.zeros(len(self._bounds), np.float32))


class _Path(NamedTuple):
    """The state after some moves of a deal."""

    state: GameState
    key: int
    run_mask: int
    playable_ranks: int  # a bit for the first rank of each run that has unseen cards
    weight: int  # the number of sequences of cards that the moves stand for
    has_steal: bool


class _Context(NamedTuple):
    rules: Rules
    key_weights: Any
    pile_size: int  # of seat 0 before the deal
    depth: int  # of the leaf nodes
    terms: Any  # each is an element's index, the bounds' index + 1 if no steal, and a float32 count
    keys: Any  # of the patterns after the current block's terms


@kernel(
    "UniTuple(i8, 2)(UniTuple(i8, 4), u1[::1], Tuple((i8[::1], i8[::1], i8[::1], i2[:, :, ::1])), "
    f"{PATTERN_INDEX_TYPE}, i8, Tuple((i8[::1], i4[:, ::1])))"
)
def _list_terms(
    scalars: Any, pattern: Array, leaves: Any, index: Any, pile_size_count: int, outputs: Any
) -> tuple[int, int]:
    """Write the blocks' starts and the terms. Return the number of terms (or -1) and elements."""
    packed_rules, pile_size, run_mask, depth = scalars
    leaf_moves, groups, node_starts, leaf_columns = leaves
    block_starts, terms = outputs
    rules, keys = unpack_rules(packed_rules, 2), np.empty(len(pattern) ** 3, np.int64)
    state, live_ranks = create_state(rules, pattern, pile_size), 0
    for rank in range(len(pattern) - 1):
        live_ranks |= (count_unseen(state, rank) > 0) << rank
    root = _Path(
        state, compute_key(rules, index[0], state), run_mask, live_ranks & ~run_mask, 1, False
    )
    blocks: dict[tuple[int, ...], int] = {}
    term_count = size = 0
    for node in range(len(leaf_moves)):
        context = _Context(
            rules,
            get_pointer(index[0]),
            pile_size,
            depth,
            get_pointer(terms[term_count:]),
            get_pointer(keys),
        )
        path = root
        for move in range(depth):
            path = _extend_path(context, path, get_nibble(leaf_moves[node], depth - 1 - move))
        state = path.state
        key = state.seen, state.table, state.tops, path.key, 2 * state.pile_sizes + path.has_steal
        if key not in blocks:
            blocks[key] = size
            count, row_count = _list_block_terms(context, path, leaf_columns[groups[node]], size)
            for term in range(count):  # a separate loop, so that the cache misses overlap
                row = find_row(get_pointer(index[1]), get_pointer(index[2]), index[3], keys[term])
                if row < 0:
                    return -1, 0
                context.terms[3 * term + 1] += 2 * pile_size_count * row
            term_count += count
            size += 2 * row_count * (node_starts[node + 1] - node_starts[node])
        block_starts[node] = blocks[key]
    return term_count, size


def _list_block_terms(
    context: _Context, path: _Path, columns: Array, start: int
) -> tuple[int, int]:
    """Write a term for each sequence of the last moves. Return the number of terms and rows."""
    rank_count, terms, count = len(columns), context.terms, 0
    row_count = count_bits(path.playable_ranks)
    firsts = (
        path.playable_ranks if context.depth else 1
    )  # a deal of one card has only the last two moves
    while firsts:
        first, firsts = find_lowest_bit(firsts), firsts & firsts - 1
        after_first = _extend_path(context, path, first) if context.depth else path
        seconds = after_first.playable_ranks
        while seconds:
            second, seconds = find_lowest_bit(seconds), seconds & seconds - 1
            after_second = _extend_path(context, after_first, second)
            row = count_bits(path.playable_ranks & (2 << second) - 1) - 1
            lasts = after_second.playable_ranks
            while lasts:
                last, lasts = find_lowest_bit(lasts), lasts & lasts - 1
                end = _extend_path(context, after_second, last)
                column = get_pointer(columns)[first * rank_count + last]
                chunk, lane, is_merged = column >> 5, column >> 1 & 15, column & 1
                slope = 1 - end.has_steal
                offset = get_byte(end.state.pile_sizes, 0) - slope * context.pile_size
                terms[3 * count] = start + (chunk * row_count + row) * 2 * WIDTH + lane
                terms[3 * count + 1] = 2 * offset + slope
                terms[3 * count + 2] = np.float32(end.weight >> is_merged).view(np.int32)
                context.keys[count] = end.key
                count += 1
    return count, row_count


def _extend_path(context: _Context, path: _Path, rank: int) -> _Path:
    """Play `rank`, as the representative of its run."""
    rules, run_length = context.rules, find_lowest_bit(~path.run_mask >> rank + 1) + 1
    state, key, is_steal = play_keyed_move(rules, context.key_weights, path.key, path.state, rank)
    return _Path(
        state,
        key,
        path.run_mask & ~(2 << rank),
        path.playable_ranks & ~((count_unseen(state, rank) == 0) << rank)
        | path.run_mask & 2 << rank,
        path.weight * run_length * count_unseen(path.state, rank),
        path.has_steal | is_steal,
    )


@kernel("void(i4[:, ::1], f4[::1], i8, f4[::1], f4[::1])")
def _sum_terms(terms: Array, bounds: Array, pile_size: int, lower: Array, upper: Array) -> None:
    lower[:], upper[:] = 0, 0
    for term in range(len(terms)):
        element, source = np.uint32(terms[term, 0]), terms[term, 1]
        source += (source & 1) * (2 * pile_size - 1)
        count = np.int32(terms[term, 2]).view(np.float32)
        lower[element] += count * (np.float32(1) - get_pointer(bounds)[source])
        upper[element] += count * (np.float32(1) - get_pointer(bounds)[source + 1])
