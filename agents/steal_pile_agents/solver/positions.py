"""Positions within a deal, in terms of the state at its start."""

from typing import NamedTuple, Self

import numpy as np

from steal_pile_env import Rules
from steal_pile_env.cards import NUM_SUITS
from steal_pile_env.compiled import kernel, pack_rules, unpack_rules
from steal_pile_env.game import get_byte, layout_of, play_card
from steal_pile_env.utils import Array

from .patterns import create_state, encode_rank, write_pattern


class Positions(NamedTuple):
    """What the current player knows that can still affect the game, with one row per game."""

    patterns: Array  # at the start of the deal, not normalized
    pile_sizes: Array  # of seat 0, at the start of the deal
    turns: Array
    moves: Array  # (games, moves): the ranks played in the deal, then padding
    hands: Array  # (games, ranks)

    @classmethod
    def from_observations(cls, rules: Rules, observations: Array) -> Self:
        """Decode "history" observations (games, size). Raise `ValueError` if one is impossible."""
        layout = layout_of(rules, "history")
        turns = layout.get_turn(observations)
        fields = layout.split(np.asarray(observations, np.int64))
        _check_rows(_is_playable(rules, turns, fields))
        ranks = np.arange(1, rules.num_ranks + 2)  # no card has the last, for the capturer's column
        table = (fields["opening"][..., None] == ranks).sum(axis=1)
        moves, deal_length = fields["moves"] - 1, len(rules.deal_turns[0])
        first_turns = turns - turns % deal_length
        start = play_moves(rules, encode_rank(table, table, 0), 0 * turns, moves, first_turns)
        deal_turns = np.minimum(first_turns[:, None] + np.arange(deal_length), rules.num_moves - 1)
        deal_moves = np.take_along_axis(moves, deal_turns, 1)
        patterns, pile_sizes = play_moves(rules, *start, deal_moves, turns - first_turns)
        expected_patterns, expected_sizes = encode_states(fields)
        _check_rows((patterns == expected_patterns).all(axis=1) & (pile_sizes == expected_sizes))
        return cls(*start, turns, deal_moves, fields["hand"])

    def take(self, rows: Array) -> Positions:
        return Positions(*(column[rows] for column in self))


def encode_states(fields: dict[str, Array]) -> tuple[Array, Array]:
    """Return the current patterns and seat 0's pile sizes, from the fields of observations."""
    owners = (fields["seat"][:, None] + np.arange(2)) % 2  # the seat of each player
    tops = (fields["tops"] * (1 + owners[:, None])).sum(axis=2)
    capturers = (fields["last_capturer"] * (1 + owners)).sum(axis=1)
    patterns = np.column_stack([encode_rank(fields["seen"], fields["table"], tops), capturers])
    return patterns, fields["pile_sizes"][owners == 0]


def play_moves(
    rules: Rules, patterns: Array, pile_sizes: Array, moves: Array, move_counts: Array
) -> tuple[Array, Array]:
    """Return the patterns and seat 0's pile sizes after the first `move_counts` of `moves`."""
    states = np.array(patterns, np.uint8, order="C"), np.array(pile_sizes, np.int64)
    inputs = (np.array(array, np.int64, order="C") for array in (moves, move_counts))
    _play_moves()(pack_rules(rules), *inputs, *states)
    return states


def _is_playable(rules: Rules, turns: Array, fields: dict[str, Array]) -> Array:
    """Return whether each history's counts are valid, since the kernels check no indices."""
    cards = np.hstack([fields["opening"], fields["moves"]])
    seen = (cards[..., None] == np.arange(1, rules.num_ranks + 1)).sum(axis=1)
    hand_sizes = np.array([rules.get_hand_sizes(x)[x % 2] for x in range(rules.num_moves + 1)])
    return np.asarray(
        ((cards > 0) == (np.arange(cards.shape[1]) < rules.table_size + turns[:, None])).all(axis=1)
        & (seen.sum(axis=1) == rules.table_size + turns)
        & ((fields["hand"] >= 0) & (fields["hand"] + seen <= NUM_SUITS)).all(axis=1)
        & (fields["hand"].sum(axis=1) == hand_sizes.take(turns, mode="clip"))
        & (fields["played"].sum(axis=(1, 2)) == turns % len(rules.deal_turns[0]))
        & (fields["seat"] == turns % 2)
        & (turns >= 0)
        & (turns < rules.num_moves)
    )


def _check_rows(is_valid: Array) -> None:
    if not is_valid.all():
        raise ValueError(
            f"observation {is_valid.argmin()} is impossible for a current player under these "
            "rules: pass the unscaled 'history' observation of an unfinished game with the same "
            "rules, from the seat whose turn it is"
        )


@kernel("void(i8, i8[:, ::1], i8[::1], u1[:, ::1], i8[::1])")
def _play_moves(
    packed_rules: int, moves: Array, move_counts: Array, patterns: Array, pile_sizes: Array
) -> None:
    rules = unpack_rules(packed_rules, 2)
    for game in range(len(moves)):
        state = create_state(rules, patterns[game], pile_sizes[game])
        for turn in range(move_counts[game]):
            state = play_card(rules, state, moves[game, turn])
        write_pattern(state, patterns[game])
        pile_sizes[game] = get_byte(state.pile_sizes, 0)
