"""The shape of a deal, which determines its tree, and the sizes of deals and games."""

from collections import Counter
from functools import cache
from itertools import product
from math import comb
from typing import NamedTuple

import numpy as np

from steal_pile_env import Rules
from steal_pile_env.cards import NUM_SUITS
from steal_pile_env.game import get_nibble
from steal_pile_env.utils import Array

from .patterns import decode_rank

type _Runs = tuple[tuple[int, int], ...]  # sorted: the unseen cards of each rank, and the ranks


class Shape(NamedTuple):
    """What determines the tree of a deal. Many patterns have the same shape."""

    player_count: int
    rank_count: int
    hand_size: int
    unseen: int  # a rank word
    run_mask: int


def compute_shapes(
    rules: Rules, deal: int, patterns: Array, is_symmetric: bool
) -> tuple[list[Shape], Array]:
    """Return the sorted shapes of the normalized `patterns`, and the index of each one's shape."""
    codes, ranks = patterns[:, : rules.num_ranks].astype(np.int64), np.arange(rules.num_ranks)
    unseen = NUM_SUITS - decode_rank(codes)[0]
    is_continued = (np.diff(codes, prepend=-1) == 0) & (unseen > 0) & is_symmetric
    words = np.column_stack([unseen @ 16**ranks, is_continued @ 2**ranks])
    words, indices = np.unique(words, axis=0, return_inverse=True)
    sizes = rules.num_players, rules.num_ranks, len(rules.deal_turns[deal]) // rules.num_players
    return [Shape(*sizes, *pair) for pair in words.tolist()], indices


@cache
def count_leaves(shape: Shape) -> int:
    """Return the number of move sequences in a deal, counting equivalent sequences once."""
    lengths = Counter[tuple[int, int]]()
    for rank in range(shape.rank_count):
        if not shape.run_mask >> rank & 1:
            run = rank, get_nibble(shape.unseen, rank)
        lengths[run] += 1
    runs = sorted((unseen, length) for (_, unseen), length in lengths.items() if unseen)
    return _count_sequences(tuple(runs), shape.player_count * shape.hand_size)


@cache
def _count_sequences(runs: _Runs, move_count: int) -> int:
    if move_count == 1:
        return len(runs)
    total = 0
    for index, (unseen, length) in enumerate(runs):
        # The played rank leaves its run. Counts that the remaining moves cannot use are capped.
        split = [*runs[:index], *runs[index + 1 :], (unseen, length - 1), (unseen - 1, 1)]
        rest = ((min(u, move_count - 1), min(n, move_count - 1)) for u, n in split if u and n)
        total += _count_sequences(tuple(sorted(rest)), move_count - 1)
    return total


def count_information_sets(rules: Rules) -> int:
    """Return the number of information sets of a two-player game, with perfect recall.

    Each is an opening table, a sequence of moves, and the current player's hand, all without suits.
    """
    ways = Counter({(0, 0, 0): 1})  # by the number of cards on the table, played and in the hand
    for _ in range(rules.num_ranks):
        previous, ways = ways, Counter()
        for (table, played, hand), count in previous.items():
            for a, b, c in product(range(NUM_SUITS + 1), repeat=3):
                if (
                    a + b + c <= NUM_SUITS
                    and table + a <= rules.table_size
                    and hand + c <= rules.hand_size
                ):
                    ways[table + a, played + b, hand + c] += count * comb(played + b, b)
    turns = range(rules.num_moves)
    return sum(ways[rules.table_size, turn, rules.get_hand_sizes(turn)[turn % 2]] for turn in turns)
