"""Validation of the dtype and shape of actions, and the error for an illegal action."""

from typing import Any

import numpy as np

from ..cards import RANKS
from ..utils.arrays import Array


class IllegalActionError(ValueError):
    """The action is not a rank in the current player's hand.

    Attributes:
        game: Index in the batch of the first game with an illegal action.
    """

    game = 0


def create_illegal_action_error(
    game: int, seat: int, action: int, mask: Array
) -> IllegalActionError:
    def format_rank(rank: int) -> str:
        return f"{rank} (the {RANKS[rank]})" if 0 <= rank < len(mask) else str(rank)

    legal_actions = ", ".join(map(format_rank, np.flatnonzero(mask).tolist()))
    error = IllegalActionError(
        f"game {game}: seat {seat} cannot play action {format_rank(action)}; "
        f"the legal actions are {legal_actions}"
    )
    error.game = game
    return error


def validate_actions(actions: Any, num_games: int) -> Array:
    """Return `actions` as an integer array of shape (num_games,). Legality is not checked."""
    array = np.asarray(actions)
    if array.dtype.kind not in "iu" or array.shape != (num_games,):
        raise ValueError(
            f"actions must be integers of shape ({num_games},), one rank per game, "
            f"got {array.dtype} of shape {array.shape}"
        )
    return array


def validate_action(action: Any) -> int:
    """Return `action` as an int. Legality is not checked."""
    if type(action) is not bool:
        try:
            return int(action.__index__())
        except AttributeError, TypeError:
            pass
    raise ValueError(f"action must be a single integer (the rank to play), got {action!r}")
