"""Game states in memory, and the helpers with which kernels read and write them.

A flat int64 array has a block for each 32 games. In a block, one word of all its games is
contiguous and at a constant offset, so a loop over the games compiles to SIMD instructions:

    | word 0 of games 0-31 | word 1 of games 0-31 | … | word 0 of games 32-63 | …
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from ..game.bits import Quad, get_byte
from ..game.options import Rules
from ..game.state import WORD_COUNT, WORD_INDEX, GameState
from ..utils.arrays import Array

LANES = 32
BLOCK_SIZE = LANES * WORD_COUNT
_HANDS, _PLAYED, _REVEALED, _STOCK, _TABLE, _HAND_SIZES = (
    WORD_INDEX[name] for name in ("hands", "played", "revealed", "stock", "table", "hand_sizes")
)


class _KernelRules(NamedTuple):
    """The attributes of `Rules` that the pure functions read."""

    num_players: int
    num_teams: int
    num_cards: int
    num_moves: int
    hand_size: int
    table_size: int
    captures_all: bool
    adds_to_own_pile: bool
    awards_leftovers: bool


@cache
def pack_rules(rules: Rules) -> int:
    """Return the rules as one integer, the cheapest argument of a kernel."""
    return int.from_bytes([getattr(rules, name) for name in _KernelRules._fields[1:]], "little")


def allocate_words(num_games: int) -> Array:
    return np.zeros(-(-num_games // LANES) * BLOCK_SIZE, np.int64)


def view_words(words: Array, name: str, item: int = 0) -> Array:
    """Return a writable view (blocks, LANES) of a field of `GameState`, or of an item of one."""
    return words.reshape(-1, WORD_COUNT, LANES)[:, WORD_INDEX[name] + item]


# Kernels call the functions below. An unsigned index skips Numba's negative-index handling.


def unpack_rules(packed: int, num_players: int) -> Any:
    sizes = get_byte(packed, 0), get_byte(packed, 1), get_byte(packed, 2), get_byte(packed, 3)
    flags = get_byte(packed, 5) > 0, get_byte(packed, 6) > 0, get_byte(packed, 7) > 0
    return _KernelRules(*((num_players,) + sizes + (get_byte(packed, 4),) + flags))  # noqa: RUF005


def get_game_offset(game: int) -> int:
    """Return the index in `words` of the first word of game number `game`."""
    return game // LANES * BLOCK_SIZE + game % LANES


def load_word(words: Array, offset: int, index: int) -> Any:
    return words[np.uint64(offset + index * LANES)]


def store_word(words: Array, offset: int, index: int, word: int) -> None:
    words[np.uint64(offset + index * LANES)] = word


def load_turn_fields(words: Array, offset: int) -> Quad:
    """Return `(hand_sizes, stock_size, turn, seat)`, which depend only on the turn."""
    return _load_quad(words, offset, _HAND_SIZES, 4)


def load_state(rules: Rules, words: Array, offset: int) -> GameState:
    return load_state_at_turn(rules, words, offset, load_turn_fields(words, offset))


def load_state_at_turn(rules: Rules, words: Array, offset: int, turn_fields: Quad) -> GameState:
    """Load a state with shared `turn_fields`, so that loops hoist what depends only on them."""
    scalars = _load_quad(words, offset, _TABLE, 4) + _load_quad(words, offset, _TABLE + 4, 3)[:3]
    return GameState(
        _load_quad(words, offset, _HANDS, rules.num_players),  # absent seats cost no traffic
        _load_quad(words, offset, _PLAYED, rules.num_players),
        _load_quad(words, offset, _REVEALED, 4),
        _load_quad(words, offset, _STOCK, 4),
        *(scalars + turn_fields),
    )


def store_state(rules: Rules, words: Array, offset: int, state: GameState) -> None:
    """Store `state`, without a loop: one would not be unrolled and would prevent vectorization."""
    _store_quad(words, offset, _HANDS, state.hands, rules.num_players)
    _store_quad(words, offset, _PLAYED, state.played, rules.num_players)
    _store_quad(words, offset, _REVEALED, state.revealed, 4)
    _store_quad(words, offset, _STOCK, state.stock, 4)
    _store_quad(words, offset, _TABLE, state[4:8], 4)
    _store_quad(words, offset, _TABLE + 4, state[8:12], 4)
    _store_quad(words, offset, _TABLE + 8, state[12:] + (0,), 3)  # noqa: RUF005


def _load_quad(words: Array, offset: int, first: int, count: int) -> Quad:
    return (
        load_word(words, offset, first),
        load_word(words, offset, first + 1),
        load_word(words, offset, first + 2) if count > 2 else 0,
        load_word(words, offset, first + 3) if count > 3 else 0,
    )


def _store_quad(words: Array, offset: int, first: int, quad: Quad, count: int) -> None:
    store_word(words, offset, first, quad[0])
    store_word(words, offset, first + 1, quad[1])
    if count > 2:
        store_word(words, offset, first + 2, quad[2])
    if count > 3:
        store_word(words, offset, first + 3, quad[3])
