"""Reconstruction of other observation types and of earlier turns from `history` observations."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from steal_pile_env import Games, Rules
from steal_pile_env.cards import NUM_SUITS
from steal_pile_env.game import extract_summary, layout_of
from steal_pile_env.sampling import get_turns, sample_games
from steal_pile_env.utils import Array

_UNUSED_RNG = np.random.default_rng(0)


def convert_observations(rules: Rules, histories: Array, observation_type: str) -> Array:
    """Convert the current player's `history` observations to `observation_type`.

    Every other observation type contains a subset of the information in `history`.
    """
    if observation_type != "visible":
        return histories if observation_type == "history" else extract_summary(rules, histories)
    turns = get_turns(rules, histories)
    observations = np.empty((len(turns), layout_of(rules, observation_type).size), np.int8)
    for turn in np.unique(turns):
        games = sample_games(rules, histories[turns == turn], 1, np.random.default_rng(0))
        observations[turns == turn] = games.observe(None, observation_type)[0]
    return observations


class Turn(NamedTuple):
    """A batch of games before one turn, and the rank that each game played in it."""

    games_before: Games  # Only the public state is valid; the hands are arbitrary.
    played_ranks: Array


def iterate_deal_turns(rules: Rules, histories: Array) -> Iterator[Turn]:
    """Yield the current deal's earlier turns. All rows of `histories` must be at the same turn."""
    layout = layout_of(rules, "history")
    histories = np.asarray(histories, np.int8)
    turn = int(layout.get_turn(histories[0]))
    if turn == (first_turn := rules.get_deal_turns(turn).start):
        return
    decks = np.full((len(histories), rules.num_cards), -NUM_SUITS, np.int8)  # Unknown cards.
    decks[:, : rules.table_size] += NUM_SUITS * layout.field(histories, "opening")
    games = Games(rules, len(histories), _UNUSED_RNG)
    games.reset_unchecked(decks)
    for ranks in np.array(layout.field(histories, "moves").T[:turn] - 1, np.int64, order="C"):
        if games.turn >= first_turn:
            yield Turn(games.copy(shares_rng=True), ranks)
        games.step_unchecked(ranks)
