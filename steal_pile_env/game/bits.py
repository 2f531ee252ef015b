"""Small integers packed into 64-bit words. All the bit operations of the rules are here.

A *rank word* has a nibble (4 bits) for each rank. This one counts the hand 2 4 4 A:

    rank    A   K       4   3   2
          | 1 | 0 | … | 2 | 0 | 1 |
    bit    48  44       8   4   0

A *flag word* is a rank word in which bit `seat` of a nibble is that seat's flag for the rank.
A *seat word* has a byte for each seat. A *card sequence* is four words of 16 nibbles, in order,
each 1 + a rank, or 0 for no card.

A `Word` is a Python int, or an int64 array or tensor with one element for each game. No function
branches on a word, so the same source runs on all of them and compiles to SIMD instructions.
"""

from collections.abc import Iterable
from typing import Any

type Word = Any
type Quad = tuple[Word, Word, Word, Word]

NIBBLE_ONES = 0x1111_1111_1111_1
_LOW_NIBBLES = 0x0F0F_0F0F_0F0F_0F0F


def where(condition: Word, if_true: Word, if_false: Word) -> Word:
    """Return `if_true` where the bool `condition` is true, else `if_false`, without a branch."""
    return if_false ^ (if_true ^ if_false) * condition


def clip(value: Word, low: int, high: int) -> Word:
    return where(value < low, low, where(value > high, high, value))


def get_nibble(word: Word, index: Word) -> Word:
    return word >> 4 * index & 15


def pack_nibble(value: Word, index: Word) -> Word:
    """Return a word that has `value` in nibble `index` and is 0 elsewhere."""
    return value << 4 * index


def get_byte(word: Word, index: Word) -> Word:
    return word >> 8 * index & 255


def pack_byte(value: Word, index: Word) -> Word:
    """Return a word that has `value` in byte `index` and is 0 elsewhere."""
    return value << 8 * index


def sum_bytes(word: Word) -> Word:
    """Return the sum of the four bytes of a seat word."""
    word = word + (word >> 16)
    return word + (word >> 8) & 255


def sum_nibbles(word: Word) -> Word:
    word = (word & _LOW_NIBBLES) + (word >> 4 & _LOW_NIBBLES)
    return sum_bytes(word + (word >> 32) & 0xFFFF_FFFF)


def flag_at_least(counts: Word, threshold: Word) -> Word:
    """Return a rank word with 1 where a count (at most 7) reaches `threshold` (0 to 8)."""
    return counts + (8 - threshold & 15) * NIBBLE_ONES >> 3 & NIBBLE_ONES  # it carries into bit 3


def get_seat_flags(flags: Word, seat: Word) -> Word:
    """Return a seat's flags as a rank word of 0 and 1."""
    return flags >> seat & NIBBLE_ONES


def replace_seat_flags(flags: Word, seat: Word, ranks: Word) -> Word:
    """Return `flags` with the flags of `seat` replaced by `ranks`, a rank word of 0 and 1."""
    return flags & ~(NIBBLE_ONES << seat) | ranks << seat


def get_quad_item(words: Quad, index: Word) -> Word:
    """Return `words[index]`, where `index` may differ between games."""
    first, second, third, fourth = words
    return (
        first * (index == 0) | second * (index == 1) | third * (index == 2) | fourth * (index == 3)
    )


def add_to_quad_item(words: Quad, index: Word, value: Word) -> Quad:
    """Return `words` with `value` added to `words[index]`."""
    return (
        words[0] + value * (index == 0),
        words[1] + value * (index == 1),
        words[2] + value * (index == 2),
        words[3] + value * (index == 3),
    )


def get_card(sequence: Quad, index: Word) -> Word:
    """Return the card at `index` as a rank word, which is 0 if there is none."""
    return pack_nibble(1, get_nibble(get_quad_item(sequence, index >> 4), index & 15)) >> 4


def insert_card(sequence: Quad, index: Word, rank: Word) -> Quad:
    """Return `sequence` with a card of `rank` at `index`, which must be empty."""
    return add_to_quad_item(sequence, index >> 4, pack_nibble(rank + 1, index & 15))


def pack_ranks(ranks: Iterable[Word], first_index: int = 0) -> Quad:
    """Return the card sequence that has `ranks` from `first_index` on, and no other card."""
    sequence = 0, 0, 0, 0
    for index, rank in enumerate(ranks, first_index):
        sequence = insert_card(sequence, index, rank)
    return sequence


def drop_cards(sequence: Quad, count: Word) -> Quad:
    """Return `sequence` with its first `count` cards set to 0. Later cards keep their indices."""
    return (
        _drop_nibbles(sequence[0], count),
        _drop_nibbles(sequence[1], count - 16),
        _drop_nibbles(sequence[2], count - 32),
        _drop_nibbles(sequence[3], count - 48),
    )


def _drop_nibbles(word: Word, count: Word) -> Word:
    half_shift = 2 * clip(count, 0, 16)  # a shift by all 64 bits is undefined
    return word & -1 << half_shift << half_shift
