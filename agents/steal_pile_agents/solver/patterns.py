"""The encoding of the states between deals, in which all players know the same cards.

A rank's *code* is `15 * seen + 3 * table + top`, where `top` is 0, or 1 + the seat on whose pile
the rank is on top; seats 2 and 3 add 75 and 150 instead. A *pattern* is a code for each rank,
followed by 0 or 1 + the last capturer's seat. A state is a pattern and a *pile size*.

With two players, the pile size is seat 0's, and seat 1 has the other captured cards. With more,
it is 0, and the pattern has the size of each pile before its last item.

The functions accept NumPy arrays, and kernels call them.
"""

from typing import Any

from steal_pile_env import Rules
from steal_pile_env.cards import NUM_SUITS
from steal_pile_env.functional import GameState
from steal_pile_env.game import (
    get_byte,
    get_nibble,
    pack_byte,
    pack_nibble,
    sum_bytes,
    sum_nibbles,
)
from steal_pile_env.utils import Array

TWO_SEAT_CODE_COUNT = 75
CODE_COUNT = 3 * TWO_SEAT_CODE_COUNT


def encode_rank(seen: Any, table: Any, top_flags: Any) -> Any:
    """Return the code. `top_flags` is a nibble of `GameState.tops`."""
    return 15 * seen + 3 * table + (top_flags & 3) + TWO_SEAT_CODE_COUNT * (top_flags >> 2)


def decode_rank(code: Any) -> tuple[Any, Any, Any]:
    """Return `(seen, table, top_flags)`."""
    return code // 15 % 5, code // 3 % 5, code % 3 + 4 * (code // TWO_SEAT_CODE_COUNT)


def count_pile_columns(rules: Rules) -> int:
    return rules.num_players * (rules.num_players > 2)


def get_rank_code(state: GameState, rank: Any) -> Any:
    seen, table = get_nibble(state.seen, rank), get_nibble(state.table, rank)
    return encode_rank(seen, table, get_nibble(state.tops, rank))


def get_capturer_code(state: GameState) -> Any:
    return get_byte(state.last_capturer * 0x01_02_03_04, 3)  # byte 3 gets 1 + the seat


def get_pile_size(rules: Rules, state: GameState) -> Any:
    return get_byte(state.pile_sizes, 0) * (rules.num_players == 2)


def count_unseen(state: GameState, rank: Any) -> Any:
    return NUM_SUITS - get_nibble(state.seen, rank)


def create_state(rules: Rules, pattern: Array, pile_size: Any) -> GameState:
    """Return the public part of a state. The items are the first axis of `pattern`."""
    seen = table = tops = zero = pile_size * 0
    rank_count, sizes = rules.num_cards // NUM_SUITS, pile_size
    for rank in range(rank_count):
        seen_count, table_count, top = decode_rank(zero + pattern[rank])
        seen, tops = seen | pack_nibble(seen_count, rank), tops | pack_nibble(top, rank)
        table = table | pack_nibble(table_count, rank)
    for seat in range(count_pile_columns(rules)):
        sizes = sizes | pack_byte(zero + pattern[rank_count + seat], seat)
    sizes = sizes | pack_byte(sum_nibbles(seen) - sum_nibbles(table) - sum_bytes(sizes), 1)
    capturer = pack_byte(1, zero + pattern[-1]) >> 8
    return unpack_state(rules, (seen, table, tops, sizes, capturer))


def pack_state(state: GameState) -> tuple[Any, ...]:
    """Return the words of `state` that its pattern and pile size depend on."""
    return state.seen, state.table, state.tops, state.pile_sizes, state.last_capturer


def unpack_state(rules: Rules, words: Any) -> GameState:
    """Invert `pack_state`."""
    zero = words[0] * 0
    empty, turn = (zero, zero, zero, zero), sum_nibbles(words[0]) - rules.table_size
    return GameState(
        hands=empty,
        played=empty,
        revealed=empty,
        stock=empty,
        table=words[1],
        seen=words[0],
        tops=words[2],
        passed=zero,
        last_played=zero,
        pile_sizes=words[3],
        last_capturer=words[4],
        hand_sizes=zero,
        stock_size=rules.num_cards - rules.table_size - turn,
        turn=turn,
        seat=turn % rules.num_players,
    )


def write_pattern(rules: Rules, state: GameState, pattern: Array) -> None:
    rank_count = rules.num_cards // NUM_SUITS
    for rank in range(rank_count):
        pattern[rank] = get_rank_code(state, rank)
    for seat in range(count_pile_columns(rules)):
        pattern[rank_count + seat] = get_byte(state.pile_sizes, seat)
    pattern[-1] = get_capturer_code(state)
