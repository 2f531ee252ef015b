"""An opponent's reach over its hands, in games that are stepped through every move."""

import numpy as np

from steal_pile_env import Games
from steal_pile_env.utils import Array

from ..policies.statistical_tests import BATCH_SIZES
from ..solver.hands import Hands, get_hands
from ..utils.parallel import split_chunks
from .opponents import MIN_REACH, Opponent, PolicyOracle
from .strategies import find_duplicate_games


def index_actions(hands: Hands) -> tuple[Array, Array]:
    """Return the hand and the rank of the move that leaves each smaller hand: (hands, ranks)."""
    return get_hands(hands.rank_count, hands.size - 1).with_rank, np.arange(hands.rank_count)


def advance_reach(opponent: Opponent, games: Games, hands: Hands, reach: Array) -> Array:
    """Return the reach (games, ranks, members, smaller hands) after the current player's move.

    `reach` is (games, members, `hands`). The cards that `games` gives that player are ignored.
    """
    hand_indices, ranks = index_actions(hands)
    child_reach = reach[..., hand_indices]
    for member, oracle in enumerate(opponent.members if hands.size > 1 else ()):
        probabilities = _query_hands(oracle, games, hands, reach[:, member] > MIN_REACH)
        child_reach[:, member] *= probabilities[:, hand_indices, ranks]
    return np.moveaxis(child_reach, -1, 1)


def _query_hands(oracle: PolicyOracle, games: Games, hands: Hands, is_reached: Array) -> Array:
    """Return the probabilities (games, hands, ranks). They are 0 in a decision not reached."""
    is_forced = hands.counts == hands.size
    probabilities = np.tile(is_forced.astype(float), (games.num_games, 1, 1))
    sources = find_duplicate_games(games, oracle.layout.observation)
    is_queried = np.zeros_like(is_reached)
    rows, held = (is_reached & ~is_forced.any(axis=1)).nonzero()
    is_queried[sources[rows], held] = True
    for chunk in split_chunks(np.flatnonzero(is_queried), BATCH_SIZES[-1]):
        rows, held = np.divmod(chunk, len(hands))
        probabilities[rows, held] = oracle.query_hands(
            games.take_unchecked(rows), hands.counts[held]
        )
    return np.asarray(probabilities[sources])
