"""The win share and regret of each move in a recorded game, from the game's solution."""

from os import PathLike

import numpy as np

from steal_pile_env import Record, Rules
from steal_pile_env.cards import NUM_SUITS

from ..loading.solutions import load_nash
from ..utils.intervals import Estimate
from .move_evaluation import MoveEvaluation

MIN_REGRET = 0.005  # a smaller one is too near the accuracy of the solution to be a mistake
_ERROR_RATE = 0.001  # of the opponent, so that there are beliefs after a move that nash never makes


class SolvedMoveEvaluator:
    """Evaluates moves against `nash`, from what the player could know."""

    min_regret = MIN_REGRET

    def __init__(self, rules: Rules, solution: str | PathLike[str] | None = None) -> None:
        from ..solver.responder import create_nash_responder

        self._responder = create_nash_responder(load_nash(rules, solution), _ERROR_RATE)

    def evaluate_position(self, record: Record, turn: int) -> list[MoveEvaluation]:
        """Return the legal moves at `turn`, by decreasing win share. There must be several."""
        observation, mask = record.game(turn).observe(observation="history")
        (values,) = self._responder.evaluate_actions(observation[None])
        ranks = np.argsort(-values, kind="stable")[: mask.sum()].tolist()
        return [
            MoveEvaluation(
                rank, Estimate(*[values[rank]] * 3), Estimate(*[values.max() - values[rank]] * 3)
            )
            for rank in ranks
        ]

    def review_move(
        self, record: Record, turn: int, rng: np.random.Generator
    ) -> tuple[MoveEvaluation, MoveEvaluation]:
        """Return (played move, best move) at `turn`."""
        moves = {move.rank: move for move in self.evaluate_position(record, turn)}
        return moves[record.moves[turn] // NUM_SUITS], next(iter(moves.values()))
