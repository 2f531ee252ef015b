"""The encoding of the states between deals, in which both players know the same cards.

A rank's *code* is `15 * seen + 3 * table + top`, where `top` is 0, or 1 + the seat on whose pile
the rank is on top. A *pattern* is a code for each rank, followed by 0 or 1 + the last capturer's
seat. A state is a pattern and the size of seat 0's pile. Seat 1 has the other captured cards.

The functions accept NumPy arrays, and kernels call them.
"""

from typing import Any

from steal_pile_env import Rules
from steal_pile_env.cards import NUM_SUITS
from steal_pile_env.functional import GameState
from steal_pile_env.game import get_byte, get_nibble, pack_byte, pack_nibble, sum_nibbles
from steal_pile_env.utils import Array

CODE_COUNT = 75


def encode_rank(seen: Any, table: Any, top: Any) -> Any:
    return 15 * seen + 3 * table + top


def decode_rank(code: Any) -> tuple[Any, Any, Any]:
    """Return `(seen, table, top)`."""
    return code // 15, code // 3 % 5, code % 3


def get_rank_code(state: GameState, rank: Any) -> Any:
    low_digits = encode_rank(0, state.table, state.tops)  # of all ranks, since each fits a nibble
    return encode_rank(get_nibble(state.seen, rank), 0, get_nibble(low_digits, rank))


def get_capturer_code(state: GameState) -> Any:
    return get_byte(state.last_capturer, 0) + 2 * get_byte(state.last_capturer, 1)


def count_unseen(state: GameState, rank: Any) -> Any:
    return NUM_SUITS - get_nibble(state.seen, rank)


def create_state(rules: Rules, pattern: Array, pile_size: Any) -> GameState:
    """Return the public part of a state. The ranks are the first axis of `pattern`."""
    seen = table = tops = zero = pile_size * 0
    for rank in range(len(pattern) - 1):
        seen_count, table_count, top = decode_rank(zero + pattern[rank])
        seen, tops = seen | pack_nibble(seen_count, rank), tops | pack_nibble(top, rank)
        table = table | pack_nibble(table_count, rank)
    empty, capturer = (zero, zero, zero, zero), zero + pattern[-1]
    turn = sum_nibbles(seen) - rules.table_size
    return GameState(
        hands=empty,
        played=empty,
        revealed=empty,
        stock=empty,
        table=table,
        seen=seen,
        tops=tops,
        passed=zero,
        last_played=zero,
        pile_sizes=pile_size | pack_byte(sum_nibbles(seen) - sum_nibbles(table) - pile_size, 1),
        last_capturer=capturer & 1 | pack_byte(capturer >> 1, 1),
        hand_sizes=zero,
        stock_size=rules.num_cards - sum_nibbles(seen),
        turn=turn,
        seat=turn % 2,
    )


def write_pattern(state: GameState, pattern: Array) -> None:
    for rank in range(len(pattern) - 1):
        pattern[rank] = get_rank_code(state, rank)
    pattern[-1] = get_capturer_code(state)
