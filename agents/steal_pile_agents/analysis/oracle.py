"""The solution's action values, probabilities and beliefs, for any position of a solved game."""

from os import PathLike
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from steal_pile_env import Rules
from steal_pile_env.game import layout_of, validate_rules
from steal_pile_env.utils import Array

from ..loading.solutions import load_nash
from ..utils.parallel import split_chunks

if TYPE_CHECKING:
    from ..solver.deal_policy import DealStart
    from ..solver.positions import Positions

MIN_REGRET = 0.005  # a smaller one is too near the accuracy of the solution to be a mistake
_MAX_CHUNK_SIZE = 256  # in positions, each of which can have 1,820 hands in its beliefs


class Evaluation(NamedTuple):
    """The result of `Oracle.evaluate`, with one row for each observation.

    Attributes:
        action_values: Each rank's win share, float64 (games, ranks); NaN if it is illegal.
        probabilities: The probability that `nash` plays each rank, float64 (games, ranks).
        beliefs: The probability that the opponent holds each of `hands`, float32 (games, hands).
        hands: The number of cards of each rank in every hand of any size, int64 (hands, ranks).
    """

    action_values: Array
    probabilities: Array
    beliefs: Array
    hands: Array

    @property
    def regrets(self) -> Array:
        """The best action's value minus each action's, (games, ranks); NaN if it is illegal."""
        return compute_regrets(self.action_values)


def compute_regrets(action_values: Array) -> Array:
    return np.asarray(np.nanmax(action_values, axis=-1, keepdims=True) - action_values)


class Oracle:
    """Evaluates positions of a solved two-player game, from what the current player knows.

    A value is a win share against `nash`, averaged over the hidden cards by their posterior. It
    assumes the player's best moves in the rest of the deal, and the midpoint of the table's bounds
    after it. The opponent is assumed to move at random once in 100,000 moves, so that the posterior
    exists after any move.

    Args:
        rules: The rules of a two-player game. Defaults to `Rules()`.
        solution: The output of `steal-pile solve`, for rules that `nash` has no table for.

    Attributes:
        nash: The policy `nash`, which caches the solved deals for the whole process.

    Raises:
        ValueError: If there is no solution for `rules`.
    """

    def __init__(
        self, rules: Rules | None = None, solution: str | PathLike[str] | None = None
    ) -> None:
        self.rules = validate_rules(rules)
        self.nash = load_nash(self.rules, solution)

    def evaluate(self, observations: Any, *, beliefs: bool = True) -> Evaluation:
        """Evaluate a batch of positions, which may be at any turns and follow any moves.

        Args:
            observations: The current players' "history" observations (games, size).
            beliefs: If false, `beliefs` and `hands` list no hands, which saves time and memory.

        Raises:
            ValueError: If `observations` has another shape, or a position is impossible.
        """
        from ..solver.positions import Positions

        if isinstance(observations, tuple):
            raise ValueError("observations must be an array, not a tuple: pass games.observe()[0]")
        observations, size = np.asarray(observations), layout_of(self.rules, "history").size
        if observations.shape[1:] != (size,):
            raise ValueError(
                f"observations must have shape (games, {size}), got {observations.shape}: use "
                "observation='history' with the oracle's rules, and observation[None] for one game"
            )
        positions = Positions.from_observations(self.rules, observations)
        return self.evaluate_positions(positions, beliefs)

    def evaluate_positions(self, positions: Positions, includes_beliefs: bool) -> Evaluation:
        """Return `evaluate` for positions that are already decoded."""
        from ..solver.beliefs import compute_beliefs
        from ..solver.hands import get_hands

        sizes = range(len(self.rules.deal_turns[0]) // 2 + 1)
        tables = [get_hands(self.rules.num_ranks, size).counts for size in sizes]
        offsets, hands = np.cumsum([0, *map(len, tables)]), np.vstack(tables)
        hands = hands if includes_beliefs else hands[:0]
        values, probabilities = np.empty((2, *positions.hands.shape))
        beliefs = np.zeros((len(values), len(hands)), np.float32)
        for start, group in self.nash.group_rows(positions):
            for rows in split_chunks(group, _MAX_CHUNK_SIZE):
                chunk = positions.take(rows)
                if includes_beliefs:  # first, since the cache keeps what the last query can reach
                    opponent_hands, posterior = compute_beliefs(self.nash, start, chunk)
                    first = offsets[opponent_hands.size]
                    beliefs[rows, first : first + len(opponent_hands)] = posterior
                values[rows], probabilities[rows] = self._evaluate_actions(start, chunk)
        probabilities /= probabilities.sum(axis=1, keepdims=True)
        return Evaluation(values.clip(0, 1), probabilities, beliefs, hands)

    def _evaluate_actions(self, start: DealStart, positions: Positions) -> tuple[Array, Array]:
        """Return the action values and the unnormalized probabilities."""
        from ..solver.beliefs import evaluate_last_card

        if positions.hands[0].sum() == 1:
            shares = evaluate_last_card(self.nash, start, positions)
            return np.where(positions.hands, shares[:, None], np.nan), positions.hands
        lookup = self.nash.look_up_scores(start, positions)
        return lookup.scores[1], self.nash.compute_weights(lookup)
