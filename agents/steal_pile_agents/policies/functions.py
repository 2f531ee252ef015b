"""An adapter from a single-game function to a batched policy."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np

from steal_pile_env import Policy
from steal_pile_env.game import OBSERVATION_TYPES
from steal_pile_env.policy import get_observation_type
from steal_pile_env.rollouts import copy_policy_per_game
from steal_pile_env.utils import Array, validate_option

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
        ValueError: If the observation type is unknown.
    """
    observation = observation or get_observation_type(choose)
    return FunctionPolicy(choose, validate_option("observation", observation, OBSERVATION_TYPES))


class PerGamePolicy:
    """Base class of a policy that calls a separate copy of `function` in each game of a batch."""

    def __init__(self, function: Callable[..., Any], default_name: str) -> None:
        self.function, self.__name__ = function, getattr(function, "__name__", default_name)
        self._copies: list[Callable[..., Any]] = []

    def __copy__(self) -> Self:
        clone = object.__new__(type(self))
        vars(clone).update(vars(self), _copies=[])
        return clone

    def get_copies(self, num_games: int) -> list[Callable[..., Any]]:
        if len(self._copies) != num_games:
            self._copies = copy_policy_per_game(self.function, num_games)
        return self._copies


class FunctionPolicy(PerGamePolicy):
    def __init__(self, choose: Callable[..., int], observation: str) -> None:
        super().__init__(choose, "function")
        self.observation = observation
        self._accepts_rng = "rng" in get_signature(choose).parameters

    def __call__(self, observation: Array, mask: Array, rng: np.random.Generator) -> Array:
        kwargs = {"rng": rng} if self._accepts_rng else {}
        games = zip(self.get_copies(len(mask)), observation, mask, strict=True)
        return np.array([choose(*inputs, **kwargs) for choose, *inputs in games])
