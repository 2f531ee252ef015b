"""All hands of one size, and the hands that are equivalent when ranks are interchangeable.

Interchangeable ranks are adjacent, and form a *run*. A *run mask* has bit `rank` set if that rank
is in the same run as the rank before it.
"""

from functools import cache, cached_property
from itertools import combinations_with_replacement
from math import factorial

import numpy as np

from steal_pile_env.utils import Array


@cache
def compute_run_starts(rank_count: int) -> Array:
    """Return the first rank of each rank's run, for every run mask: (masks, ranks)."""
    ranks = np.arange(rank_count)
    is_continued = np.arange(2**rank_count)[:, None] >> ranks & 1
    return np.maximum.accumulate(np.where(is_continued, 0, ranks), axis=1)


class Hands:
    """The hands of `size` cards in lexicographic order. A *slot* is an index into a sorted hand."""

    def __init__(self, rank_count: int, size: int) -> None:
        self.rank_count, self.size = rank_count, size
        hands = list(combinations_with_replacement(range(rank_count), size))
        self.cards = np.array(hands, np.intp).reshape(len(hands), size)  # (hands, slots)
        self.counts = (self.cards[..., None] == np.arange(rank_count)).sum(axis=1)  # (hands, ranks)
        self.copies = np.take_along_axis(self.counts, self.cards, 1)  # of each slot's rank
        self.words = self.counts @ 16 ** np.arange(rank_count)  # rank words
        self._order = np.argsort(self.words)
        self._representatives: dict[int, Array] = {}

    def __len__(self) -> int:
        return len(self.cards)

    def find_words(self, words: Array) -> Array:
        """Return the index of each hand, given as a rank word."""
        return np.asarray(self._order[np.searchsorted(self.words, words, sorter=self._order)])

    @cached_property
    def order_counts(self) -> Array:
        """The number of distinct orders in which each hand can be dealt."""
        factorials = np.array([factorial(count) for count in range(self.size + 1)])
        return np.asarray(factorials[-1] // factorials[self.counts].prod(axis=1))

    @cached_property
    def with_rank(self) -> Array:
        """The index of each hand with one more card of each rank: (hands, ranks)."""
        larger = get_hands(self.rank_count, self.size + 1)
        return larger.find_words(self.words[:, None] + 16 ** np.arange(self.rank_count))

    def classify_cards(self, run_masks: Array, hands: Array) -> Array:
        """Return a class for each slot (..., slots). Cards of one class are equivalent actions."""
        runs = compute_run_starts(self.rank_count)[run_masks[..., None], self.cards[hands]]
        return np.asarray(runs * self.size + self.copies[hands] - 1)

    def find_representatives(self, run_mask: int) -> Array:
        """Return the first hand that is equivalent to each hand."""
        if run_mask not in self._representatives:
            classes = np.sort(self.classify_cards(np.array(run_mask), np.arange(len(self))))
            keys = classes @ (self.rank_count * self.size) ** np.arange(self.size)
            _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
            self._representatives[run_mask] = first[inverse].astype(np.int16)
        return self._representatives[run_mask]


@cache
def get_hands(rank_count: int, size: int) -> Hands:
    return Hands(rank_count, size)
