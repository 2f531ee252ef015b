"""The state of a game, as a named tuple of integers. `bits` describes the word formats."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from .bits import Quad, Word


class GameState(NamedTuple):
    """The immutable state of a batch of games, including the hidden cards.

    The words are int64 arrays or tensors of one batch shape; inside kernels they are ints.
    """

    hands: Quad  # a rank word for each seat; 0 for unused seats
    played: Quad  # a rank word for each seat: its moves in this deal
    revealed: Quad  # a card sequence: the opening table, then the moves
    stock: Quad  # a card sequence: the deck, without the cards that have been dealt
    table: Word  # a rank word
    seen: Word  # a rank word of all the cards that have been face up
    tops: Word  # a flag word: the rank on top of each pile
    passed: Word  # a flag word: the ranks that would have gained more than a move in this deal
    last_played: Word  # a flag word
    pile_sizes: Word  # a seat word
    last_capturer: Word  # a seat word, with 1 for the seat that captured last
    hand_sizes: Word  # a seat word. This and the later fields depend only on the turn
    stock_size: Word
    turn: Word  # the number of moves so far
    seat: Word  # the current player


_QUAD_COUNT = 4
WORD_INDEX = {name: i + 3 * min(i, _QUAD_COUNT) for i, name in enumerate(GameState._fields)}
"""The index of each field's first word in a flattened state."""
WORD_COUNT = WORD_INDEX["seat"] + 1


def flatten_state(state: GameState) -> tuple[Word, ...]:
    return state.hands + state.played + state.revealed + state.stock + state[_QUAD_COUNT:]


def unflatten_state(words: Sequence[Word]) -> GameState:
    """Invert `flatten_state`."""
    quads: Any = [tuple(words[4 * i : 4 * i + 4]) for i in range(_QUAD_COUNT)]
    return GameState(*quads, *words[4 * _QUAD_COUNT :])
