"""Shuffling and validation of decks."""

from typing import Any

import numpy as np

from ..utils.arrays import Array
from .options import Rules

_CHUNK_SIZE = 512  # decks whose sort keys fit in the CPU cache


def shuffle_decks(card_count: int, deck_count: int, rng: np.random.Generator) -> Array:
    """Return int8 permutations of shape (deck_count, card_count), for at most 64 cards."""
    decks = np.empty((deck_count, card_count), np.int8)
    for start in range(0, deck_count, _CHUNK_SIZE):
        _fill_with_permutations(decks[start : start + _CHUNK_SIZE], rng)
    return decks


def _fill_with_permutations(decks: Array, rng: np.random.Generator) -> None:
    """Fill each row by sorting random keys, which is several times faster than `rng.permuted`.

    The low 6 bits of a key are its card.
    """
    words = rng.integers(2**64, size=(decks.size + 1) // 2, dtype=np.uint64)
    # The explicit byte order produces the same keys on every platform.
    flat_keys = words.astype("<u8", copy=False).view("<u4")[: decks.size]
    flat_keys <<= 6
    keys = flat_keys.reshape(decks.shape)
    keys |= np.arange(decks.shape[1], dtype=np.uint32)
    keys.sort()
    decks[:] = keys
    decks &= 63
    # Equal keys would leave their cards in order, so those rare decks are shuffled again.
    if len(tie_indices := (flat_keys[1:] ^ flat_keys[:-1] < 64).nonzero()[0]):
        tied_rows = np.unique(tie_indices // decks.shape[1])
        decks[tied_rows] = rng.permuted(decks[tied_rows], axis=1)


def validate_decks(rules: Rules, decks: Any, shape: tuple[int, ...]) -> Array:
    """Return `decks` as a new int8 array of `shape`. The last axis must be a permutation."""
    decks = np.asarray(decks)
    if decks.dtype.kind not in "iu" or decks.shape != shape:
        raise ValueError(
            f"decks must be integers (4 * rank + suit) of shape {shape}, "
            f"got {decks.dtype} of shape {decks.shape}"
        )
    rows = decks.reshape(-1, rules.num_cards)
    all_cards = np.arange(rules.num_cards)
    invalid_rows = np.flatnonzero((np.sort(rows) != all_cards).any(axis=1))
    if len(invalid_rows):
        index = invalid_rows[0]
        raise ValueError(
            f"deck {index} is missing card {np.setdiff1d(all_cards, rows[index])[0]}: "
            f"each deck must be a permutation of 0 to {rules.num_cards - 1}"
        )
    validated: Array = decks.astype(np.int8, order="C")
    return validated
