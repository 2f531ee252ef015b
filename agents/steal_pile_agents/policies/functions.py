"""An adapter from a single-game function to a batched policy."""

from collections.abc import Callable

import numpy as np

from steal_pile_env import Policy
from steal_pile_env.policy import get_observation_type
from steal_pile_env.rollouts import copy_policy_per_game
from steal_pile_env.utils import Array

from ..utils.kwargs import get_signature


def from_function(choose: Callable[..., int], observation: str | None = None) -> Policy:
    """Create a batched policy from a function that selects the action for one game.

    Args:
        choose: A callable `choose(observation, mask) -> action`, with `observation` int8 of shape
            (observation_size,), `mask` bool of shape (num_ranks,) and an integer `action`. If it
            has a parameter named `rng`, it also receives the seeded `np.random.Generator`. Each
            seat of each game uses a separate copy, so `choose` may be stateful.
        observation: The observation type: "summary", "visible" or "history". Defaults to the
            attribute `choose.observation`, or to "summary" if there is none.

    Returns:
        A policy `(observation, mask, rng) -> actions` that calls `choose` once per game and
        returns integer actions of shape (num_games,).

    Raises:
        TypeError: If `choose` is not callable.
        ValueError: If the default is used and `choose.observation` is an unknown type name.
    """
    return FunctionPolicy(choose, observation or get_observation_type(choose))


class FunctionPolicy:
    """Calls a separate copy of `choose` for each game in the batch."""

    def __init__(self, choose: Callable[..., int], observation: str) -> None:
        self.policy = choose
        self.observation = observation
        self.__name__ = getattr(choose, "__name__", "function")
        self._accepts_rng = "rng" in get_signature(choose).parameters
        self._per_game_functions: list[Callable[..., int]] = []

    def __copy__(self) -> FunctionPolicy:
        clone = object.__new__(FunctionPolicy)
        vars(clone).update(vars(self), _per_game_functions=[])
        return clone

    def __call__(self, observation: Array, mask: Array, rng: np.random.Generator) -> Array:
        if len(self._per_game_functions) != len(mask):
            self._per_game_functions = copy_policy_per_game(self.policy, len(mask))
        kwargs = {"rng": rng} if self._accepts_rng else {}
        games = zip(self._per_game_functions, observation, mask, strict=True)
        return np.array(
            [
                choose(game_observation, game_mask, **kwargs)
                for choose, game_observation, game_mask in games
            ]
        )
