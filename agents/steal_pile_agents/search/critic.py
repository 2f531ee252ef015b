"""Win share estimates from a network's value head, and a test of their accuracy."""

from functools import cached_property

import numpy as np

from steal_pile_env import Games, Policy, trajectories
from steal_pile_env.utils import Array

from ..networks.policy import NetworkPolicy

_VALIDATION_GAME_COUNT = 512


class Critic:
    """Wraps the value head of `network`.

    `lineup` lists each seat's policy in the validation games, with `network` in seat 0.
    """

    def __init__(self, network: NetworkPolicy, lineup: list[Policy]) -> None:
        self.network = network
        self.lineup = lineup
        self.rules = network.architecture.layout.rules

    def __copy__(self) -> Critic:
        return self  # It has no per-game state, so all seats can share `is_predictive`.

    def estimate_win_shares(self, games: Games) -> Array:
        """Return the current player's expected win share in each game."""
        values = self.network.evaluate(games.observe(None, self.network.observation)[0])[1]
        return self.rules.baseline_win_share + values * (1 - self.rules.baseline_win_share)

    @cached_property
    def is_predictive(self) -> bool:
        """Whether the values explain over 5% of the variance of the win reward.

        The value head may have been trained on another reward, or not at all.
        """
        trajectory = trajectories(Games(self.rules, _VALIDATION_GAME_COUNT, seed=0), self.lineup)[0]
        if not (is_decision := ~trajectory.forced).any():
            return False
        returns = np.broadcast_to(trajectory.rewards[-1], is_decision.shape)[is_decision]
        errors = self.network.evaluate(trajectory.observations[is_decision])[1] - returns
        return bool(np.mean(errors**2) < 0.95 * returns.var())
