"""Deck shuffling."""

import numpy as np
from scipy.stats import chisquare

from steal_pile_env.game.decks import shuffle_decks


class BigEndianGenerator(np.random.Generator):
    def integers(self, *arguments, **options):
        return super().integers(*arguments, **options).astype(">u8")


def test_shuffle_is_independent_of_byte_order():
    expected = shuffle_decks(52, 9, np.random.Generator(np.random.PCG64(0)))
    np.testing.assert_equal(shuffle_decks(52, 9, BigEndianGenerator(np.random.PCG64(0))), expected)


def test_decks_with_equal_sort_keys_are_reshuffled():
    class ZeroGenerator(np.random.Generator):
        def integers(self, high, size, dtype):
            return np.zeros(size, dtype)

    decks = shuffle_decks(12, 50, ZeroGenerator(np.random.PCG64(0)))
    assert np.unique(decks, axis=0).shape == (50, 12)


def test_shuffles_are_uniform():
    decks = shuffle_decks(4, 48_000, np.random.default_rng(0))
    counts = np.unique(decks, axis=0, return_counts=True)[1]
    assert len(counts) == 24
    assert chisquare(counts).pvalue > 0.001
