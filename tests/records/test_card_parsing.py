"""Tests of `parse_cards`, which reads the cards of a record."""

import pytest

from steal_pile_env import parse_cards
from steal_pile_env.cards import Card


@pytest.mark.parametrize(
    "text", ["10H KS", "th ks", "10♥,K♠", " T♥️;\tk♤\r\n", "\ufeff\uff11\uff10h,, Ks", "10h\xa0Ks"]
)
def test_parse_cards_accepts_equivalent_spellings(text):
    assert parse_cards(text) == [Card(8, 2), Card(11, 3)]


@pytest.mark.parametrize("text", ["1", "11", "KK", "7X", "10 H", "K-3", "A" * 5000])
def test_parse_cards_rejects_invalid_text(text):
    with pytest.raises(ValueError, match="card"):
        parse_cards(text)
