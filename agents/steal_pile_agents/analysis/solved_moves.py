"""The `Oracle`'s win share and regret of each move, in a recorded game or a typed position."""

import numpy as np

from steal_pile_env import Record
from steal_pile_env.utils import Array

from ..utils.intervals import Estimate
from .move_evaluation import MoveEvaluation, TurnReview
from .oracle import MIN_REGRET, Oracle


class SolvedMoveEvaluator(Oracle):
    """Evaluates moves against `nash`, from what the player could know."""

    min_regret, method = MIN_REGRET, "the game's solution"

    def review_turn(self, record: Record, turn: int, rng: np.random.Generator) -> TurnReview:
        observation = record.game(turn).observe(observation="history")[0]
        result = self.evaluate(observation[None])
        beliefs = {1 - turn % 2: result.beliefs[0] @ (result.hands > 0)}
        return TurnReview(sort_moves(result.action_values[0]), beliefs)

    def evaluate_summary(self, observations: Array) -> list[MoveEvaluation] | None:
        """Return the moves for the result of `parse_position`, if it determines the deal."""
        from ..solver.typed_positions import infer_position

        if len(observations) > 1 or not (positions := infer_position(self.nash, observations)):
            return None
        return sort_moves(self.evaluate_positions(positions, False).action_values[0])


def sort_moves(values: Array) -> list[MoveEvaluation]:
    """Return the legal moves, by decreasing value. An illegal one has the value NaN."""
    ranks = np.argsort(-values, kind="stable")[: np.isfinite(values).sum()].tolist()
    return [
        MoveEvaluation(rank, Estimate(*[values[rank]] * 3), Estimate(*[regret] * 3))
        for rank, regret in zip(ranks, values[ranks[0]] - values[ranks], strict=True)
    ]
