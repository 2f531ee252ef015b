"""Kernels that deal, play, score and copy games, and select legal ranks.

`deal_tables` and `play_moves` process the games from `start` to `stop`. `start` is a multiple of
`LANES`, so that threads work on separate blocks. The other kernels process all of their input.
"""

from typing import Any

import numpy as np

from ..game.bits import Quad, get_nibble, pack_nibble
from ..game.play import deal_table, end_deal, get_legal_ranks, play_card
from ..game.scores import compute_lead, compute_return, compute_win_share
from ..game.state import WORD_COUNT, GameState
from ..utils.arrays import Array
from .jit import NUM_PLAYERS, kernel
from .storage import (
    BLOCK_SIZE,
    LANES,
    get_game_offset,
    load_state,
    load_state_at_turn,
    load_turn_fields,
    load_word,
    store_state,
    store_word,
    unpack_rules,
)

simd: Any = None  # in a kernel, the module of that name, which imports the compiler

# Bit flags for the `stages` of `play_moves`: `is_legal_action`, `play_card` and `end_deal`.
CHECK, PLAY, END_DEAL = 1, 2, 4


def pack_cards(cards: Array, shift: int) -> Quad:
    """Return the card sequence of the ranks `cards >> shift`."""
    return (
        _pack_word(cards, shift, 0),
        _pack_word(cards, shift, 16),
        _pack_word(cards, shift, 32),
        _pack_word(cards, shift, 48),
    )


def _pack_word(cards: Array, shift: int, first: int) -> int:
    word = 0
    for index in range(min(16, len(cards) - first)):
        word |= pack_nibble((cards[np.uint64(first + index)] >> shift) + 1, index)
    return word


def is_legal_action(state: GameState, action: int) -> Any:
    return (get_nibble(get_legal_ranks(state, state.seat), action & 15) > 0) & (action >> 4 == 0)


@kernel("void(i8[::1], i8, i1[:, ::1], i8, i8)")
def deal_tables(words: Array, packed_rules: int, decks: Array, start: int, stop: int) -> None:
    """Write the states before the first deal of `decks` (games, cards)."""
    rules = unpack_rules(packed_rules, NUM_PLAYERS)
    for game in range(start, stop):
        store_state(
            rules, words, get_game_offset(game), deal_table(rules, pack_cards(decks[game], 2))
        )


@kernel("i8(i8[::1], i8, i8[::1], i8, i8, i8)")
def play_moves(
    words: Array, packed_rules: int, actions: Array, stages: int, start: int, stop: int
) -> int:
    """Load each game from `words`, apply `stages` with `actions` (games,), and store it again.

    The games must be at the same turn. Returns -1, or the index of the first game that fails
    `CHECK`, in which case no game changes.
    """
    rules, turn_fields = (
        unpack_rules(packed_rules, NUM_PLAYERS),
        load_turn_fields(words, get_game_offset(start)),
    )
    for first in range(start, stop if stages & CHECK else start, LANES):
        offset, illegal_lanes = get_game_offset(first), 0
        # The processor does not predict these reads, which skip most of each block.
        for index in range(0, rules.num_players * LANES, 8):
            simd.prefetch(words, offset + 8 * BLOCK_SIZE + index)
        for lane in range(min(LANES, stop - first)):
            state = load_state_at_turn(rules, words, offset + lane, turn_fields)
            illegal_lanes |= (1 - is_legal_action(state, actions[np.uint64(first + lane)])) << lane
        for lane in range(LANES if illegal_lanes else 0):
            if illegal_lanes >> lane & 1:
                return first + lane
    for first in range(start, stop, LANES):
        offset, lane_count = get_game_offset(first), min(LANES, stop - first)
        for lane in range(lane_count if stages & PLAY else 0):
            state = load_state_at_turn(rules, words, offset + lane, turn_fields)
            state = play_card(rules, state, actions[np.uint64(first + lane)])
            store_state(rules, words, offset + lane, state)
        next_turn_fields = load_turn_fields(words, offset)
        for lane in range(lane_count if stages & END_DEAL else 0):
            state = end_deal(
                rules, load_state_at_turn(rules, words, offset + lane, next_turn_fields)
            )
            store_state(rules, words, offset + lane, state)
    return -1


@kernel("void(i8[::1], i8, b1, f8[:, :, ::1])")
def compute_scores(words: Array, packed_rules: int, uses_card_reward: bool, scores: Array) -> None:
    """Fill `scores` (3, seats, games) with the win shares, the leads and the returns."""
    rules = unpack_rules(packed_rules, NUM_PLAYERS)
    for game in range(scores.shape[2]):
        state = load_state(rules, words, get_game_offset(game))
        for seat in range(rules.num_players):
            scores[0, seat, game] = compute_win_share(rules, state, seat)
            scores[1, seat, game] = compute_lead(rules, state, seat)
            scores[2, seat, game] = compute_return(rules, state, seat, uses_card_reward)


@kernel("void(i8[::1], i8[::1], i8[::1], i8[::1])")
def copy_games(source: Array, source_games: Array, target: Array, target_games: Array) -> None:
    """Copy the games at indices `source_games` of `source` to `target_games` of `target`."""
    for pair in range(len(source_games)):
        source_offset = get_game_offset(source_games[pair])
        target_offset = get_game_offset(target_games[pair])
        for index in range(WORD_COUNT):
            store_word(target, target_offset, index, load_word(source, source_offset, index))


@kernel("b1(u1[:, ::1], f8[::1], i8[::1])")
def sample_masked_ranks(masks: Array, fractions: Array, actions: Array) -> bool:
    """Set `actions` to one legal rank from each column of `masks` (ranks, games).

    Of a game's n legal ranks, it selects the one at index `int(fractions[game] * n)`.
    Returns whether every game has one.
    """
    counts, ranks = np.zeros(len(actions), np.int8), np.zeros(len(actions), np.int8)
    for rank in range(len(masks)):
        for game in range(len(actions)):
            counts[game] += masks[rank, game] != 0
    empty_count = 0
    for game in range(len(actions)):
        empty_count += counts[game] == 0
        counts[game] = np.int32(fractions[game] * counts[game])
    for rank in range(len(masks) - 1):
        for game in range(len(actions)):
            counts[game] -= masks[rank, game] != 0
            ranks[game] += counts[game] >= 0
    for game in range(len(actions)):
        actions[game] = ranks[game]
    return empty_count == 0
