"""Compiled rollouts of the greedy baseline, which read the game state and build no observations."""

import numpy as np

from steal_pile_env import Games
from steal_pile_env.compiled import (
    LANES,
    NUM_PLAYERS,
    get_game_offset,
    kernel,
    load_state_at_turn,
    load_turn_fields,
    sample_rank,
    unpack_rules,
)
from steal_pile_env.game import (
    NIBBLE_ONES,
    compute_move_gain,
    find_stolen_piles,
    get_byte,
    get_legal_ranks,
    sum_nibbles,
    where,
)
from steal_pile_env.utils import Array

# Offsets of three per-lane arrays in one scratch buffer. Rank sets use one nibble per rank.
_UNTRIED_RANKS = 0
_BEST_GAIN = LANES
_BEST_RANKS = 2 * LANES


def run_greedy_rollouts(games: Games, move_count: int, rng: np.random.Generator) -> None:
    """Advance `games` in place by `move_count` greedy moves."""
    select_actions = _select_greedy_actions(games.rules.num_players)
    actions = np.empty(games.num_games, np.int64)
    for rng_key in rng.bit_generator.random_raw(move_count).view(np.int64).tolist():
        select_actions(games.words, games.packed_rules, rng_key, actions)
        games.step_unchecked(actions)


@kernel("void(i8[::1], i8, i8, i8[::1])")
def _select_greedy_actions(words: Array, packed_rules: int, rng_key: int, actions: Array) -> None:
    """Fill `actions` with the rank that gains most for the current team; break ties at random."""
    rules = unpack_rules(packed_rules, NUM_PLAYERS)
    scratch = np.empty(3 * LANES, np.int64)
    has_partner = rules.num_teams < rules.num_players
    turn_fields = load_turn_fields(words, 0)
    hand_size = get_byte(turn_fields[0], turn_fields[3])
    for start in range(0, len(actions), LANES):
        offset = get_game_offset(start)
        lane_count = min(LANES, len(actions) - start)
        for lane in range(lane_count):
            state = load_state_at_turn(rules, words, offset + lane, turn_fields)
            scratch[_UNTRIED_RANKS + lane] = get_legal_ranks(state, state.seat)
            scratch[_BEST_GAIN + lane] = -1
        for _ in range(hand_size):
            for lane in range(lane_count):
                state = load_state_at_turn(rules, words, offset + lane, turn_fields)
                untried_ranks = scratch[_UNTRIED_RANKS + lane]
                rank_bit = untried_ranks & -untried_ranks  # The lowest set bit, or 0 if none.
                rank = sum_nibbles(rank_bit - 1 & NIBBLE_ONES)
                stolen_piles = find_stolen_piles(rules, state, rank)
                partner_loss = get_byte(stolen_piles, state.seat ^ 2) * has_partner
                gain = where(rank_bit > 0, compute_move_gain(rules, state, rank) - partner_loss, -1)
                best_gain = scratch[_BEST_GAIN + lane]
                best_ranks = scratch[_BEST_RANKS + lane] * (gain <= best_gain)
                scratch[_UNTRIED_RANKS + lane] = untried_ranks - rank_bit
                scratch[_BEST_GAIN + lane] = max(gain, best_gain)
                scratch[_BEST_RANKS + lane] = best_ranks | rank_bit * (gain >= best_gain)
        for lane in range(lane_count):
            actions[start + lane] = sample_rank(rng_key, start + lane, scratch[_BEST_RANKS + lane])
