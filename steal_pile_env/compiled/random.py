"""Random numbers in kernels, from SplitMix64 (Steele, Lea and Flood 2014).

The generator's state is a single counter, so each game can have a separate stream.
"""

from typing import Any

import numpy as np

from ..game.bits import NIBBLE_ONES, flag_at_least, get_nibble, sum_nibbles
from ..utils.arrays import Array

INCREMENT = np.uint64(0x9E37_79B9_7F4A_7C15)
_FIRST_MULTIPLIER = np.uint64(0xBF58_476D_1CE4_E5B9)
_SECOND_MULTIPLIER = np.uint64(0x94D0_49BB_1331_11EB)


def hash_counter(key: Any, counter: Any) -> Any:
    """Return the value at index `counter` of the random stream `key`, as uint64."""
    return mix_bits(np.uint64(key) + np.uint64(counter) * INCREMENT)


def mix_bits(value: Any) -> Any:
    """Return SplitMix64's output for the state `value`, a uint64 scalar or array."""
    value = (value ^ value >> np.uint64(30)) * _FIRST_MULTIPLIER
    value = (value ^ value >> np.uint64(27)) * _SECOND_MULTIPLIER
    return value ^ value >> np.uint64(31)


def _sample_integer(key: Any, counter: int, bound: int) -> Any:
    """Return an integer below `bound` (at most 64), uniform to within one part in 10**15."""
    return np.int64(hash_counter(key, counter) >> np.uint64(7)) * bound >> 57


def sample_rank(key: Any, counter: int, ranks: int) -> Any:
    """Sample uniformly from the ranks, at most 7, that are 1 in the rank word `ranks`."""
    running_counts = ranks * NIBBLE_ONES & 15 * NIBBLE_ONES
    skipped_count = _sample_integer(key, counter, get_nibble(running_counts, 12))
    return 13 - sum_nibbles(flag_at_least(running_counts, skipped_count + 1))


def shuffle_cards(key: Any, counter: int, cards: Array, count: int) -> None:
    """Shuffle the first `count` cards by Fisher-Yates, with `count` numbers from `counter` on."""
    for index in range(1, count):
        other = np.uint64(_sample_integer(key, counter + index, index + 1))
        cards[index], cards[other] = cards[other], cards[index]
