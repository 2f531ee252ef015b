"""Batches of environments whose opponents are Python policies."""

import numpy as np

from ..compiled.moves import copy_games
from ..engine import Games
from ..rollouts.runner import PolicyRunner
from ..utils.arrays import Array


class Cohort:
    """Environments that were reset together, with the same learner seat and the same opponents.

    The cohort steps them as a separate `Games` batch, and copies the states to the adapter's
    `words`. An environment that is reset early is removed, but its old game continues in the batch,
    because a stateful opponent requires the same rows on every turn.
    """

    def __init__(self, games: Games, runner: PolicyRunner, indices: Array) -> None:
        self.games, self.runner = games, runner
        # For each remaining environment, its row in `games` and its index in the adapter.
        self.rows, self.indices = np.arange(len(indices)), indices

    def remove_envs(self, is_removed: Array) -> None:
        """Remove the environments selected by `is_removed`, a bool mask (num_envs,)."""
        is_remaining = ~is_removed[self.indices]
        self.rows, self.indices = self.rows[is_remaining], self.indices[is_remaining]

    def step(self, actions: Array, words: Array) -> None:
        """Play the learner's legal `actions` (num_envs,), then the opponents' moves."""
        cohort_actions = actions[self.indices]
        if len(self.rows) < self.games.num_games:
            cohort_actions = self.games.get_action_mask().argmax(axis=1)
            cohort_actions[self.rows] = actions[self.indices]
        self.games.step_unchecked(cohort_actions)
        self.run_opponents(words)

    def run_opponents(self, words: Array) -> None:
        """Play until the learner's turn, and copy the states to the adapter's `words`."""
        self.runner.run()
        copy_games()(self.games.words, self.rows, words, self.indices)
