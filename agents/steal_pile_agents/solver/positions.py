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
        """Decode "history" observations (games, size)."""
        layout = layout_of(rules, "history")
        turns = layout.get_turn(observations)
        fields = layout.split(np.asarray(observations, np.int64))
        _check_fields(rules, turns, fields)
        ranks = np.arange(1, rules.num_ranks + 2)  # no card has the last, for the capturer's column
        table = (fields["opening"][..., None] == ranks).sum(axis=1)
        patterns = np.ascontiguousarray(encode_rank(table, table, 0), np.uint8)
        moves, deal_length = np.ascontiguousarray(fields["moves"] - 1), len(rules.deal_turns[0])
        first_turns, pile_sizes = turns - turns % deal_length, np.empty(len(turns), np.int64)
        _replay_moves()(pack_rules(rules), moves, first_turns, patterns, pile_sizes)
        deal_turns = np.minimum(first_turns[:, None] + np.arange(deal_length), rules.num_moves - 1)
        return cls(
            patterns, pile_sizes, turns, np.take_along_axis(moves, deal_turns, 1), fields["hand"]
        )


def _check_fields(rules: Rules, turns: Array, fields: dict[str, Array]) -> None:
    """Reject an observation that no game has, since the kernels do not check their indices."""
    cards = np.hstack([fields["opening"], fields["moves"]])
    seen = (cards[..., None] == np.arange(1, rules.num_ranks + 1)).sum(axis=1)
    hand_sizes = np.array([rules.get_hand_sizes(x)[x % 2] for x in range(rules.num_moves + 1)])
    is_valid = (
        ((cards > 0) == (np.arange(cards.shape[1]) < rules.table_size + turns[:, None])).all(axis=1)
        & (seen.sum(axis=1) == rules.table_size + turns)
        & ((fields["hand"] >= 0) & (fields["hand"] + seen <= NUM_SUITS)).all(axis=1)
        & (fields["hand"].sum(axis=1) == hand_sizes.take(turns, mode="clip"))
        & (fields["played"].sum(axis=(1, 2)) == turns % len(rules.deal_turns[0]))
        & (fields["seat"] == turns % 2)
        & (turns >= 0)
        & (turns < rules.num_moves)
    )
    if not is_valid.all():
        raise ValueError(
            "the observation is impossible for a current player under the policy's rules: pass "
            "the unscaled 'history' observation of a game with the same rules"
        )


@kernel("void(i8, i8[:, ::1], i8[::1], u1[:, ::1], i8[::1])")
def _replay_moves(
    packed_rules: int, moves: Array, move_counts: Array, patterns: Array, pile_sizes: Array
) -> None:
    """Advance the opening `patterns` by `move_counts` moves, and write seat 0's pile sizes."""
    rules = unpack_rules(packed_rules, 2)
    for game in range(len(moves)):
        state = create_state(rules, patterns[game], np.int64(0))
        for turn in range(move_counts[game]):
            state = play_card(rules, state, moves[game, turn])
        write_pattern(state, patterns[game])
        pile_sizes[game] = get_byte(state.pile_sizes, 0)
