"""Positions within a deal, in terms of the state at its start."""

from typing import NamedTuple, Self

import numpy as np

from steal_pile_env import Rules
from steal_pile_env.cards import NUM_SUITS
from steal_pile_env.compiled import NUM_PLAYERS, kernel, pack_rules, unpack_rules
from steal_pile_env.game import layout_of, play_card
from steal_pile_env.utils import Array

from .patterns import count_pile_columns, create_state, encode_rank, get_pile_size, write_pattern


class Positions(NamedTuple):
    """What the current player knows that can still affect the game, with one row per game."""

    patterns: Array  # at the start of the deal, not normalized
    pile_sizes: Array  # at the start of the deal, as `patterns` defines them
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
        # No card has a rank past the deck's, so a pattern's other items are 0.
        ranks = np.arange(1, rules.num_ranks + count_pile_columns(rules) + 2)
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
    """Return the current patterns and pile sizes, from the fields of observations."""
    player_count = fields["pile_sizes"].shape[1]
    owners = (fields["seat"][:, None] + np.arange(player_count)) % player_count  # their seats
    tops = (fields["tops"] << owners[:, None]).sum(axis=2)
    codes = encode_rank(fields["seen"], fields["table"], tops)
    capturers = (fields["last_capturer"] * (1 + owners)).sum(axis=1)
    sizes = np.take_along_axis(fields["pile_sizes"], owners.argsort(axis=1), axis=1)
    if player_count == 2:
        return np.column_stack([codes, capturers]), sizes[:, 0]
    return np.column_stack([codes, sizes, capturers]), 0 * capturers


def play_moves(
    rules: Rules, patterns: Array, pile_sizes: Array, moves: Array, move_counts: Array
) -> tuple[Array, Array]:
    """Return the patterns and pile sizes after the first `move_counts` of `moves`."""
    states = np.array(patterns, np.uint8, order="C"), np.array(pile_sizes, np.int64)
    inputs = (np.array(array, np.int64, order="C") for array in (moves, move_counts))
    _play_moves(rules.num_players)(pack_rules(rules), *inputs, *states)
    return states


def _is_playable(rules: Rules, turns: Array, fields: dict[str, Array]) -> Array:
    """Return whether each history's counts are valid, since the kernels check no indices."""
    cards = np.hstack([fields["opening"], fields["moves"]])
    seen = (cards[..., None] == np.arange(1, rules.num_ranks + 1)).sum(axis=1)
    hand_sizes = np.array(
        [rules.get_hand_sizes(x)[seat] for x, seat in enumerate(rules.turn_order)]
    )
    return np.asarray(
        ((cards > 0) == (np.arange(cards.shape[1]) < rules.table_size + turns[:, None])).all(axis=1)
        & (seen.sum(axis=1) == rules.table_size + turns)
        & ((fields["hand"] >= 0) & (fields["hand"] + seen <= NUM_SUITS)).all(axis=1)
        & (fields["hand"].sum(axis=1) == hand_sizes.take(turns, mode="clip"))
        & (fields["played"].sum(axis=(1, 2)) == turns % len(rules.deal_turns[0]))
        & (fields["seat"] == turns % rules.num_players)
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
    rules = unpack_rules(packed_rules, NUM_PLAYERS)
    for game in range(len(moves)):
        state = create_state(rules, patterns[game], pile_sizes[game])
        for turn in range(move_counts[game]):
            state = play_card(rules, state, moves[game, turn])
        write_pattern(rules, state, patterns[game])
        pile_sizes[game] = get_pile_size(rules, state)
