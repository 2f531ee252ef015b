"""Integer keys for patterns, and an index that finds a pattern from its key.

A key is a sum with one term for each item of the pattern, so a move changes only a few terms.
"""

from itertools import product
from typing import Any, NamedTuple

import numpy as np

from steal_pile_env import Rules
from steal_pile_env.cards import NUM_SUITS
from steal_pile_env.functional import GameState
from steal_pile_env.game import MAX_TABLE_SIZE, find_stolen_piles, pack_byte, pack_nibble, play_card
from steal_pile_env.utils import Array

from .intrinsics import find_lowest_bit
from .patterns import (
    CODE_COUNT,
    TWO_SEAT_CODE_COUNT,
    count_pile_columns,
    get_capturer_code,
    get_rank_code,
)

_KEY_BITS = 62
_KEY_MASK = 2**_KEY_BITS - 1
_MULTIPLIER = 0x1E37_79B9_7F4A_7C15  # spreads the keys evenly. It is odd, so they stay distinct

PATTERN_INDEX_TYPE = "Tuple((i8[:, ::1], i8[::1], i4[::1], i8))"


class PatternIndex(NamedTuple):
    """Finds the row of a pattern by scanning the sorted keys from the start of its bucket."""

    key_weights: Array
    keys: Array  # ends with a sentinel
    bucket_starts: Array
    bucket_shift: int

    def find_rows(self, patterns: Array) -> Array:
        """Return the row of each pattern, or -1 if it is absent."""
        rows = np.searchsorted(self.keys, keys := compute_keys(self.key_weights, patterns))
        return np.where(self.keys[rows] == keys, rows, -1)


def create_index(key_weights: Array, patterns: Array) -> PatternIndex:
    """Return the index of `patterns`, which are in the order of their keys."""
    keys, bucket_bits = compute_keys(key_weights, patterns), len(patterns).bit_length() + 2
    shift = _KEY_BITS - bucket_bits
    starts = np.searchsorted(keys >> shift, np.arange(2**bucket_bits)).astype(np.int32)
    return PatternIndex(key_weights, np.append(keys, _KEY_MASK + 1), starts, shift)


def create_key_weights(rules: Rules, is_symmetric: bool, has_capturer: bool) -> Array:
    """Return the term of each code at each index of a pattern: (pattern length, codes).

    Two patterns share a key only if they differ by a permutation of the ranks and `is_symmetric`,
    or by the last capturer and not `has_capturer`. The symmetric keys of two players are exact.
    The others are Zobrist hashes: two of ten million patterns collide with probability 0.00001.
    """
    shape = rules.num_ranks + count_pile_columns(rules) + 1, CODE_COUNT
    weights = np.random.default_rng(0).integers(_KEY_MASK, size=shape)
    for seat in range(count_pile_columns(rules)):
        weights[rules.num_ranks + seat] = pack_byte(np.arange(CODE_COUNT), seat)
    if is_symmetric and rules.num_players == 2:
        weights[:-1, :TWO_SEAT_CODE_COUNT] = _create_symmetric_weights()
        weights[-1, :3] = np.arange(3) << _KEY_BITS - 2
    elif is_symmetric:
        weights[: rules.num_ranks] = weights[0]
    weights[-1] *= has_capturer
    return np.asarray(weights * _MULTIPLIER & _KEY_MASK)


def _create_symmetric_weights() -> Array:
    """Return terms whose sum has a bit field for each pile's top, and one to count each code."""
    weights, shift = np.zeros((NUM_SUITS + 1, NUM_SUITS + 1, 3), np.int64), 10
    for seen, table in product(range(1, NUM_SUITS + 1), range(NUM_SUITS + 1)):
        if table <= seen:
            weights[seen, table] = 1 << shift, 5 * seen + table, 5 * seen + table << 5
            # Only the opening puts several cards of one rank on the table.
            shift += (MAX_TABLE_SIZE // table).bit_length() if table > 1 else 4
    return weights.ravel()


def compute_keys(key_weights: Array, patterns: Array) -> Array:
    terms = key_weights[np.arange(patterns.shape[1]), patterns]
    return np.asarray(terms.sum(axis=1) & _KEY_MASK)


# Kernels call the functions below.


def compute_key(rules: Rules, key_weights: Array, state: GameState) -> int:
    key = key_weights[-1, get_capturer_code(state)] + _hash_pile_sizes(rules, state)
    for rank in range(rules.num_cards // NUM_SUITS):
        key += key_weights[rank, np.uint64(get_rank_code(state, rank))]
    return int(key & _KEY_MASK)


def play_keyed_move(
    rules: Rules, weights: Any, key: int, old: GameState, rank: int
) -> tuple[GameState, int, bool]:
    """Play `rank`, and return the new state, its key, and whether a pile was stolen.

    `weights` is a pointer to the flat key weights. The code of at most one other rank changes: it
    is no longer on top of the player's pile.
    """
    new, rank_count = play_card(rules, old, rank), rules.num_cards // NUM_SUITS
    lost_tops = (old.tops ^ new.tops) & ~pack_nibble(15, rank)
    other = find_lowest_bit(lost_tops | pack_nibble(1, rank_count - 1)) >> 2
    key += _subtract_terms(weights, old, new, other) * (other != rank)
    key += _subtract_terms(weights, old, new, rank)
    key += _hash_pile_sizes(rules, new) - _hash_pile_sizes(rules, old)
    index = (rank_count + count_pile_columns(rules)) * CODE_COUNT
    key += weights[index + get_capturer_code(new)] - weights[index + get_capturer_code(old)]
    return new, int(key & _KEY_MASK), find_stolen_piles(rules, old, rank) != 0


def _subtract_terms(weights: Any, old: GameState, new: GameState, rank: int) -> Any:
    index = rank * CODE_COUNT
    return weights[index + get_rank_code(new, rank)] - weights[index + get_rank_code(old, rank)]


def _hash_pile_sizes(rules: Rules, state: GameState) -> Any:
    return state.pile_sizes * _MULTIPLIER * (rules.num_players > 2)


def find_row(keys: Any, bucket_starts: Any, bucket_shift: int, key: int) -> int:
    """Return the row of `key` in a `PatternIndex`, or -1 if it is absent."""
    row: int = bucket_starts[key >> bucket_shift]
    while keys[row] < key:
        row += 1
    return row if keys[row] == key else -1
