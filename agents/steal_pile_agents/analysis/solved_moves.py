"""The `Oracle`'s win share and regret of each move, in a recorded game or a typed position."""

import numpy as np

from steal_pile_env import Record
from steal_pile_env.cards import NUM_SUITS
from steal_pile_env.utils import Array

from ..utils.intervals import Estimate
from .move_evaluation import MoveEvaluation
from .oracle import MIN_REGRET, Oracle


class SolvedMoveEvaluator(Oracle):
    """Evaluates moves against `nash`, from what the player could know."""

    min_regret = MIN_REGRET

    def evaluate_turn(self, record: Record, turn: int) -> list[MoveEvaluation]:
        """Return the legal moves at `turn`, by decreasing win share."""
        observation = record.game(turn).observe(observation="history")[0]
        return sort_moves(self.evaluate(observation[None], beliefs=False).action_values[0])

    def evaluate_summary(self, observations: Array) -> list[MoveEvaluation] | None:
        """Return the moves for the result of `parse_position`, if it determines the deal."""
        from ..solver.typed_positions import infer_position

        if len(observations) > 1 or not (positions := infer_position(self.nash, observations)):
            return None
        return sort_moves(self.evaluate_positions(positions, False).action_values[0])

    def review_move(
        self, record: Record, turn: int, rng: np.random.Generator
    ) -> tuple[MoveEvaluation, MoveEvaluation]:
        """Return (played move, best move) at `turn`."""
        moves = {move.rank: move for move in self.evaluate_turn(record, turn)}
        return moves[record.moves[turn] // NUM_SUITS], next(iter(moves.values()))


def sort_moves(values: Array) -> list[MoveEvaluation]:
    """Return the legal moves, by decreasing value. An illegal one has the value NaN."""
    ranks = np.argsort(-values, kind="stable")[: np.isfinite(values).sum()].tolist()
    return [
        MoveEvaluation(rank, Estimate(*[values[rank]] * 3), Estimate(*[regret] * 3))
        for rank, regret in zip(ranks, values[ranks[0]] - values[ranks], strict=True)
    ]
