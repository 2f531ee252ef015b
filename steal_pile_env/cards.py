"""Parsing and formatting of card names. A card's index is `4 * rank + suit`."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

__all__ = ["NUM_SUITS", "RANKS", "SUIT_SYMBOLS", "Card", "format_rank_counts", "validate_cards"]

NUM_SUITS = 4
RANKS = ("2", "3", "4", "5", "6", "7", "8", "9", "10", "J", "Q", "K", "A")
SUIT_LETTERS = "CDHS"
SUIT_SYMBOLS = "♣♦♥♠"
MAX_TEXT_LENGTH = 2000

# Also deletes variation selectors and byte order marks.
_SYMBOLS_TO_LETTERS = str.maketrans(SUIT_SYMBOLS + "♧♢♡♤", SUIT_LETTERS * 2, "\ufe0e\ufe0f\ufeff")
_CARD_PATTERN = re.compile(r"(10|[2-9TJQKA])([CDHS]?)")


class Card(NamedTuple):
    """A parsed card. `suit` is None if only the rank was specified."""

    rank: int
    suit: int | None = None

    @classmethod
    def from_index(cls, card: int) -> Card:
        return cls(*divmod(card, NUM_SUITS))

    def __str__(self) -> str:
        return RANKS[self.rank] + ("" if self.suit is None else SUIT_LETTERS[self.suit])

    def matches(self, card: int) -> bool:
        """Return whether the card index `card` has this rank, and this suit if there is one."""
        return card // NUM_SUITS == self.rank and self.suit in (None, card % NUM_SUITS)


def parse_cards(text: str, num_ranks: int = len(RANKS)) -> list[Card]:
    """Parse a list of card names, such as `"10h, T; K♠ 7"`.

    Args:
        text: Case-insensitive names separated by whitespace, commas or semicolons. A name is a
            rank (2-10, T, J, Q, K, A) and an optional suit (C, D, H, S or a suit symbol).
        num_ranks: The number of ranks in the deck.

    Returns:
        The cards, in order.

    Raises:
        ValueError: If a name is not a card of the deck, or `text` exceeds 2,000 characters.
    """
    if len(text) > MAX_TEXT_LENGTH:
        raise ValueError(
            f"a list of cards must have at most {MAX_TEXT_LENGTH} characters, got {len(text):,}"
        )
    tokens = re.findall(
        r"[^\s,;]+", unicodedata.normalize("NFKC", text).translate(_SYMBOLS_TO_LETTERS)
    )
    return [_parse_card(token, num_ranks) for token in tokens]


def _parse_card(token: str, num_ranks: int) -> Card:
    match = _CARD_PATTERN.fullmatch(token.upper())
    if not match:
        raise ValueError(
            f"{token!r} is not a card: expected a rank (2-10, T, J, Q, K or A) and an optional "
            "suit (C, D, H or S), with spaces between cards"
        )
    rank = RANKS.index(match[1].replace("T", "10"))
    if rank >= num_ranks:
        raise ValueError(
            f"{token!r} is not in this deck, whose ranks are 2 to {RANKS[num_ranks - 1]}"
        )
    return Card(rank, SUIT_LETTERS.index(match[2]) if match[2] else None)


def format_card(card: int, suits: Sequence[str] = SUIT_LETTERS) -> str:
    return RANKS[card // NUM_SUITS] + suits[card % NUM_SUITS]


def format_rank_counts(counts: Iterable[int]) -> str:
    """Format per-rank card counts as a string, such as `2 7 7 K`, or `none` if all are 0."""
    names = (RANKS[rank] for rank, count in enumerate(counts) for _ in range(count))
    return " ".join(names) or "none"


def parse_deck(text: str, num_ranks: int = len(RANKS)) -> list[int]:
    """Build a complete deck that starts with the cards in `text`.

    A rank without a suit takes the lowest unused suit. The other cards follow in ascending order.

    Args:
        text: Card names, in the format of `parse_cards`.
        num_ranks: The number of ranks in the deck.

    Returns:
        A permutation of the `4 * num_ranks` card indices, for `Game.reset` or `Record.of`.

    Raises:
        ValueError: If `text` is invalid, repeats a card, or has more than four cards of a rank.
    """
    top_cards = parse_cards(text, num_ranks)
    validate_cards(top_cards)
    remaining_cards = [
        card for card in range(NUM_SUITS * num_ranks) if Card.from_index(card) not in top_cards
    ]
    deck = []
    for card in top_cards:
        if card.suit is None:
            deck.append(next(filter(card.matches, remaining_cards)))
            remaining_cards.remove(deck[-1])
        else:
            deck.append(NUM_SUITS * card.rank + card.suit)
    return deck + remaining_cards


def validate_cards(cards: list[Card]) -> None:
    """Raise `ValueError` if `cards` repeats a card or has more than four cards of a rank."""
    for card, count in Counter(cards).items():
        if count > 1 and card.suit is not None:
            raise ValueError(f"the {card} is named {count} times, but the deck has one")
    for rank, count in Counter(card.rank for card in cards).items():
        if count > NUM_SUITS:
            raise ValueError(
                f"{count} cards of rank {RANKS[rank]} are named, but the deck has four"
            )
