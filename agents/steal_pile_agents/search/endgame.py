"""Minimax and expectimax for two-player games in which no card is hidden."""

from collections.abc import Iterator

import numpy as np

from steal_pile_env import Games, Policy
from steal_pile_env.policy import get_observation_type
from steal_pile_env.utils import Array

from ..policies.probabilities import compute_action_probabilities
from ..utils.parallel import split_chunks

_MAX_BATCH_SIZE = 8192


def expand_legal_actions(games: Games) -> tuple[Games, Array, Array]:
    """Apply every legal action to every game; return (children, parent_indices, actions)."""
    legal_indices = games.get_action_mask().ravel().nonzero()[0]
    parent_indices, actions = np.divmod(legal_indices, games.rules.num_ranks)
    children = games.take_unchecked(parent_indices)
    children.step_unchecked(actions)
    return children, parent_indices, actions


def solve_endgame(games: Games, seat: int, opponent: Policy | None = None) -> Array:
    """Return the leads and win shares of `seat` as (2, games).

    Row 0 is the minimax final lead in cards, whose sign is the result. Row 1 is the win share of
    a best response to `opponent`, or the minimax win share if `opponent` is None.
    """
    if games.done:
        return games.compute_scores()[1::-1, seat]
    max_or_min = np.maximum if games.seat == seat else np.minimum
    batch_values = []
    for batch in _iterate_batches(games):
        children, parent_indices, actions = expand_legal_actions(batch)
        first_child_indices = parent_indices.searchsorted(np.arange(batch.num_games))
        child_values = solve_endgame(children, seat, opponent)
        values = max_or_min.reduceat(child_values, first_child_indices, axis=1)
        if opponent and batch.seat != seat and len(parent_indices) > batch.num_games:
            probabilities = compute_action_probabilities(
                opponent, *batch.observe(None, get_observation_type(opponent))
            )
            weighted_win_shares = child_values[1] * probabilities[parent_indices, actions]
            values[1] = np.add.reduceat(weighted_win_shares, first_child_indices)
        batch_values.append(values)
    return np.hstack(batch_values)


def _iterate_batches(games: Games) -> Iterator[Games]:
    """Split `games` to bound memory: two six-card hands have half a million action sequences."""
    if games.num_games <= _MAX_BATCH_SIZE:
        yield games
    else:
        yield from map(
            games.take_unchecked, split_chunks(np.arange(games.num_games), _MAX_BATCH_SIZE)
        )
