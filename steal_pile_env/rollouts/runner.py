"""The loop that calls policies to play the seats of a game or a batch."""

import pickle
from collections.abc import Sequence
from copy import copy, deepcopy
from typing import Any

import numpy as np

from ..engine import Engine
from ..policy import Policy, bind_policy, get_observation_type
from .wrapping import copy_policy


class SeatPolicies(list[Policy | None]):
    """Policy copies. `deepcopy` would share their closures, and `pickle` would reject them."""

    def __copy__(self) -> SeatPolicies:
        return SeatPolicies(copy_policy(policy, "mid_game") for policy in self)

    def __deepcopy__(self, memo: dict[int, Any]) -> SeatPolicies:
        return SeatPolicies(deepcopy([*copy(self)], memo))

    def __reduce__(self) -> tuple[Any, ...]:
        import cloudpickle

        return _load_policies, (cloudpickle.dumps([*self]),)


def _load_policies(payload: bytes) -> SeatPolicies:
    return copy(SeatPolicies(pickle.loads(payload)))  # cloudpickle reuses this process's classes


class PolicyRunner:
    """Plays some or all seats of one `Game` or `Games` with policies.

    Each seat has a separate copy of its policy, which is called on all of that seat's turns with
    the games in the same order. A policy may therefore be stateful, and never observes another
    seat's cards.

    Args:
        game: The engine to step.
        policies: A policy for each seat, or None for a seat that the caller plays.
        rng: The generator passed to all policies, or a generator for each seat.
    """

    def __init__(
        self,
        game: Engine,
        policies: Sequence[Policy | None],
        rng: np.random.Generator | Sequence[np.random.Generator],
    ) -> None:
        self.game = game
        self.policies = SeatPolicies(map(copy_policy, policies))
        self.observation_types = [get_observation_type(policy) for policy in policies]
        self.rngs = [rng] * len(policies) if isinstance(rng, np.random.Generator) else rng
        for policy in self.policies:
            bind_policy(policy, game.rules)

    @classmethod
    def from_opponents(
        cls, game: Engine, seat: int, opponents: Sequence[Policy], rng: np.random.Generator
    ) -> PolicyRunner:
        """Return a runner in which the caller plays `seat`, with `opponents` clockwise from it."""
        policies_by_seat = dict(zip(game.rules.get_seats_from(seat)[1:], opponents, strict=True))
        return cls(game, [*map(policies_by_seat.get, game.rules.seats)], rng)

    def step(self) -> bool:
        """Play one move. Return False instead if the game is over or it is the caller's turn."""
        game, seat = self.game, self.game.seat
        if game.done or (policy := self.policies[seat]) is None:
            return False
        game.step_policy(policy, self.rngs[seat], self.observation_types[seat])
        return True

    def run(self) -> None:
        """Play until it is the caller's turn or the game is over."""
        while self.step():
            pass
