"""All move sequences of a `Tree`, and the state that each leads to."""

from itertools import pairwise
from math import perm
from typing import Any

import numpy as np

from steal_pile_env import Rules
from steal_pile_env.compiled import NUM_PLAYERS, kernel, pack_rules, unpack_rules
from steal_pile_env.functional import GameState
from steal_pile_env.game import compute_win_share, end_deal, get_nibble, pack_nibble, sum_nibbles
from steal_pile_env.utils import Array

from ..solver.hands import compute_run_starts
from ..solver.intrinsics import find_lowest_bit, get_pointer
from ..solver.keys import PATTERN_INDEX_TYPE, compute_key, find_row, play_keyed_move
from ..solver.patterns import create_state, get_pile_size, pack_state, unpack_state
from ..solver.payoffs import Continuation
from ..solver.tree import Tree

type _Path = tuple[GameState, int, int]  # with its key, and 1 if no pile was stolen
_PATH_SIZE = 7  # in words


class Leaves:
    """The sequences of a whole deal, in which each rank stands for its run.

    Attributes:
        chances: The probability of each leaf's cards, in the order in which they are played.
        entries: Each seat's last entry or action on the way to each leaf: (leaves, seats).
    """

    def __init__(self, rules: Rules, tree: Tree) -> None:
        self.rules, self.tree, shape = rules, tree, tree.shape
        levels, move_count = tree.nodes.copy(), shape.player_count * shape.hand_size
        ancestors, weights = np.arange(len(levels[-1].moves)), np.ones(1)
        while len(levels) <= move_count:
            levels.append(levels[-1].expand(shape.rank_count))
            ancestors = ancestors[levels[-1].parents]
        run_starts = compute_run_starts(shape.rank_count)
        run_lengths = (run_starts[..., None] == np.arange(shape.rank_count)).sum(axis=1)
        for nodes, (parents, ranks, *_) in pairwise(levels):
            unseen = get_nibble(nodes.group_unseen[nodes.groups[parents]], ranks)
            weights = weights[parents] * unseen * run_lengths[nodes.get_run_masks(parents), ranks]
        self.entries, rank_counts = self._find_entries(ancestors, levels[-1].moves)
        self.chances = weights / rank_counts / perm(sum_nibbles(shape.unseen), move_count)
        starts = np.cumsum([0, *(len(nodes.moves) for nodes in levels)])
        moves = [(x.parents + start, x.ranks) for x, start in zip(levels[1:], starts, strict=False)]
        self._moves = np.hstack(moves, dtype=np.int32)

    def find_successors(
        self, patterns: Array, pile_sizes: Array, after: Continuation
    ) -> tuple[Array, Array]:
        """Return the values of some next states, and the row there of each (state, leaf).

        At the end of the game there is a row for each set of winners, and `after` is not read.
        """
        seat_count = self.rules.num_players
        successors = np.empty((len(patterns), len(self.chances)), np.int32)
        final_values = np.zeros((2**seat_count, 2 * seat_count), np.float32)
        _find_successors(seat_count)(
            (pack_rules(self.rules), after.bounds.shape[1], self.is_last_deal),
            (np.ascontiguousarray(patterns, np.uint8), np.ascontiguousarray(pile_sizes, np.int64)),
            self._moves,
            after.pattern_index,
            (successors, final_values),
        )
        values = final_values if self.is_last_deal else after.bounds.reshape(-1, 2 * seat_count)
        return values, successors

    @property
    def is_last_deal(self) -> bool:
        player_count, _, hand_size, unseen, _ = self.tree.shape
        return bool(sum_nibbles(unseen) // player_count == hand_size)

    def _find_entries(self, nodes: Array, moves: Array) -> tuple[Array, Array]:
        """Return `entries`, and the number of ranks that the last decision's action stands for."""
        *layers, last_layer = (layers[-1] for layers in self.tree.layers)
        entries = [
            layer.find_entries(nodes, get_nibble(moves, len(layers) - seat))
            for seat, layer in enumerate(layers)
        ]
        ranks = [get_nibble(moves, x * (len(layers) + 1)) for x in range(last_layer.hands.size)]
        hands = last_layer.hands.find_words(pack_nibble(1, np.array(ranks)).sum(axis=0))
        actions, rank_counts = last_layer.find_actions(nodes, hands, ranks[-1])
        return np.stack([*entries, actions], axis=1, dtype=np.int32), rank_counts


@kernel(
    f"void(Tuple((i8, i8, b1)), Tuple((u1[:, ::1], i8[::1])), i4[:, ::1], {PATTERN_INDEX_TYPE}, "
    "Tuple((i4[:, ::1], f4[:, ::1])))"
)
def _find_successors(scalars: Any, states: Any, moves: Array, index: Any, outputs: Any) -> None:
    """Play `moves`, each a parent node and a rank. The last nodes are the leaves."""
    (packed_rules, pile_size_count, is_last_deal), (successors, final_values) = scalars, outputs
    rules, weights = unpack_rules(packed_rules, NUM_PLAYERS), get_pointer(index[0])
    parents, ranks, leaf_count = get_pointer(moves[0]), get_pointer(moves[1]), successors.shape[1]
    first_leaf = moves.shape[1] - leaf_count
    buffer = np.empty(_PATH_SIZE * (first_leaf + 1) + 2 * leaf_count, np.int64)
    keys, slopes = get_pointer(buffer), get_pointer(buffer[leaf_count:])
    paths, (patterns, pile_sizes) = get_pointer(buffer[2 * leaf_count :]), states
    for row in range(len(successors)):
        output = get_pointer(successors[row])
        if row and not is_last_deal and np.array_equal(patterns[row], patterns[row - 1]):
            # Only the pile size differs, and the difference remains unless there is a steal.
            previous, change = (
                get_pointer(successors[row - 1]),
                pile_sizes[row] - pile_sizes[row - 1],
            )
            for leaf in range(leaf_count):
                output[leaf] = previous[leaf] + slopes[leaf] * change
            continue
        state = create_state(rules, patterns[row], pile_sizes[row])
        _store_path(paths, 0, (state, compute_key(rules, index[0], state), 1))
        for move in range(first_leaf):
            _store_path(
                paths, move + 1, _extend_path(rules, weights, paths, parents[move], ranks[move])
            )
        if is_last_deal:
            for leaf, move in enumerate(range(first_leaf, moves.shape[1])):
                state, _, _ = _extend_path(rules, weights, paths, parents[move], ranks[move])
                output[leaf] = _score_game(rules, state, get_pointer(final_values))
            continue
        for leaf, move in enumerate(range(first_leaf, moves.shape[1])):
            path = _extend_path(rules, weights, paths, parents[move], ranks[move])
            output[leaf], keys[leaf], slopes[leaf] = get_pile_size(rules, path[0]), path[1], path[2]
        for leaf in range(leaf_count):  # a separate loop, so that the cache misses overlap
            found = find_row(get_pointer(index[1]), get_pointer(index[2]), index[3], keys[leaf])
            output[leaf] += pile_size_count * found
    buffer[0] = 0  # Numba would otherwise free it while its pointers are in use


def _store_path(paths: Any, node: int, path: _Path) -> None:
    words = pack_state(path[0]) + path[1:]
    for item in range(_PATH_SIZE):
        paths[_PATH_SIZE * node + item] = words[item]


def _extend_path(rules: Rules, key_weights: Any, paths: Any, node: int, rank: int) -> _Path:
    i = _PATH_SIZE * node
    state = unpack_state(rules, (paths[i], paths[i + 1], paths[i + 2], paths[i + 3], paths[i + 4]))
    child, key, is_steal = play_keyed_move(rules, key_weights, paths[i + 5], state, rank)
    return child, key, paths[i + 6] * (not is_steal)


def _score_game(rules: Rules, state: GameState, final_values: Any) -> int:
    """Return a bit for each winning seat, and write the values in that row of `final_values`."""
    state = end_deal(rules, unpack_state(rules, pack_state(state)))  # with empty hands
    winners, seat_count = 0, rules.num_players
    for seat in range(seat_count):
        winners |= int(compute_win_share(rules, state, seat) > 0) << seat
    start = 2 * seat_count * winners
    if not final_values[start + find_lowest_bit(winners)]:
        for item in range(2 * seat_count):
            final_values[start + item] = compute_win_share(rules, state, item % seat_count)
    return winners
