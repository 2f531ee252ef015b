"""Kernels that convert between words and observations, using `Layout.bit_locations`."""

from typing import Any

import numpy as np

from ..game.bits import NIBBLE_ONES
from ..game.state import WORD_COUNT, WORD_INDEX
from ..utils.arrays import Array
from .jit import kernel
from .storage import LANES, get_game_offset, load_word

simd: Any = None  # in a kernel, the module of that name, which imports the compiler

_MAX_FEATURES = 24  # per rank
_TILE_SIZE = 8 * LANES  # games whose bytes fit in the L1 cache
_HANDS, _SEAT = WORD_INDEX["hands"], WORD_INDEX["seat"]


@kernel("void(i8[::1], u1[:, :, ::1], i8[::1], {}[::1], b1[::1])")
def unpack_rows(words: Array, locations: Array, seats: Array, values: Array, masks: Array) -> None:
    """Fill the flattened `values` (games, size) and `masks` (games, ranks) for each game's seat.

    Only the first rank's columns of `locations` are read: each later rank is one nibble higher.
    """
    size, rank_count = locations.shape[2], len(masks) // len(seats)
    stride, halves = _count_rank_features(locations[0]), np.empty(2 * _MAX_FEATURES, np.uint32)
    for game in range(len(seats)):
        offset, seat = get_game_offset(game), np.uint64(seats[game])
        for feature in range(stride):
            word = (
                _load_shifted_word(words, offset, locations, seat, feature)
                & locations[seat, 2, feature] * NIBBLE_ONES
            )
            halves[feature], halves[_MAX_FEATURES + feature] = word, word >> 32
        # A store may overrun its rank by 7 values, which a later rank or field overwrites.
        for rank in range(rank_count):
            half, start = rank // 8 * _MAX_FEATURES, game * size + rank * stride
            simd.extract_nibbles(halves, half, rank % 8 * 4, values, start)
            if stride > 8:
                simd.extract_nibbles(halves, half + 8, rank % 8 * 4, values, start + 8)
            if stride > 16:
                simd.extract_nibbles(halves, half + 16, rank % 8 * 4, values, start + 16)
        for index in range(np.uint64(rank_count * stride), np.uint64(size)):
            value = (
                _load_shifted_word(words, offset, locations, seat, index)
                & locations[seat, 2, index]
            )
            values[np.uint64(game * size) + index] = np.int32(value | locations[seat, 3, index])
        hand = load_word(words, offset, _HANDS + seats[game])
        hand *= load_word(words, offset, _SEAT) == seats[game]
        for rank in range(rank_count):
            masks[np.uint64(game * rank_count + rank)] = hand & 15 > 0
            hand >>= 4


def _count_rank_features(locations: Array) -> int:
    """Return the index of the second rank's first value, found in the same byte as value 0."""
    index = 1
    while locations[0, index] != locations[0, 0] or locations[1, index] == 0:
        index += 1
    return index


def _load_shifted_word(words: Array, offset: int, locations: Array, seat: Any, index: int) -> Any:
    byte, shift = int(locations[seat, 0, index]), int(locations[seat, 1, index])
    return load_word(words, offset, byte >> 3) >> 8 * (byte & 7) + shift


@kernel("void(i8[::1], u1[:, ::1], i1[:, ::1], b1[:, ::1], i8, i8)")
def unpack_columns(
    words: Array, locations: Array, values: Array, masks: Array, start: int, stop: int
) -> None:
    """Fill `values` (size, games) from one seat's `locations`, and `masks` unless it is empty.

    It transposes a tile's words into a row for each byte, and then extracts 32 values at once.
    It prefetches the next tile, since the processor cannot follow so many streams.
    """
    used_words, rows = 0, np.empty(8 * WORD_COUNT * _TILE_SIZE, np.uint8)
    for index in range(len(values)):
        used_words |= (locations[2, index] > 0) << locations[0, index] // 8
    stride = _count_rank_features(locations) if len(masks) else 0
    for first in range(start, stop, _TILE_SIZE):
        count = min(_TILE_SIZE, stop - first)
        for game in range(0, count, 16):
            offset = get_game_offset(first + game)
            for word in range(WORD_COUNT):
                if used_words >> word & 1:
                    source = offset + word * LANES
                    for index in range(0, 16, 8):
                        simd.prefetch(words, source + index + _TILE_SIZE * WORD_COUNT)
                    simd.transpose_bytes(
                        words, source, rows, 8 * word * _TILE_SIZE + game, _TILE_SIZE
                    )
        for index in range(len(values)):
            source = locations[0, index] * _TILE_SIZE
            shift, mask = locations[1, index], locations[2, index]
            for game in range(_TILE_SIZE, 2 * _TILE_SIZE, 64):
                simd.prefetch(values, index * values.shape[1] + first + game)
            if count >= 32 and mask:
                for game in range(0, count, 32):
                    game = min(game, count - 32)  # the last 32 may overlap the ones before
                    target = index * values.shape[1] + first + game
                    simd.extract_bits(rows, source + game, shift, mask, values, target)
            else:
                for game in range(count):
                    value = rows[np.uint64(source + game)] >> shift & mask | locations[3, index]
                    values[index, np.uint64(first + game)] = value
        for rank in range(len(masks)):
            for game in range(np.uint64(first), np.uint64(first + count)):
                masks[rank, game] = values[rank * stride, game] > 0


@kernel("void(i1[:, ::1], u1[:, :, ::1], i8[::1], i8[::1])")
def pack_rows(values: Array, locations: Array, seats: Array, words: Array) -> None:
    """Write `values` (games, size) into zeroed `words`: the inverse of `unpack_rows`."""
    for game, seat in enumerate(seats):
        for index in range(values.shape[1]):
            byte, shift = np.int64(locations[seat, 0, index]), np.int64(locations[seat, 1, index])
            value = np.int64(values[game, index] & locations[seat, 2, index])
            words[get_game_offset(game) + byte // 8 * LANES] |= value << byte % 8 * 8 + shift
