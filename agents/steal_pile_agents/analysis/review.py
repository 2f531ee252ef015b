"""Hints and reviews of a game, from the solution or by sampling, and their form in a page."""

from collections.abc import Mapping
from os import PathLike
from typing import Any, NamedTuple

import numpy as np

from steal_pile_env import Record, Rules
from steal_pile_env.cards import NUM_SUITS, RANKS
from steal_pile_env.records import SPECTATOR, describe_game
from steal_pile_env.utils import Array

from ..loading.solutions import has_solution
from ..utils.parallel import ProgressCallback
from ..utils.tables import TextTable
from .move_evaluation import MoveEvaluation, MoveEvaluator, TurnReview, find_reviewable_turns
from .solved_moves import SolvedMoveEvaluator

type Evaluator = MoveEvaluator | SolvedMoveEvaluator


def create_evaluator(rules: Rules, samples: int, solution: str | PathLike[str] | None) -> Evaluator:
    if solution or has_solution(rules):
        return SolvedMoveEvaluator(rules, solution)
    return MoveEvaluator(rules, samples)


class GameReview(NamedTuple):
    record: Record
    evaluator: Evaluator
    turns: dict[int, TurnReview]

    @classmethod
    def compute(
        cls,
        record: Record,
        viewer: int | None,
        evaluator: Evaluator,
        rng: np.random.Generator,
        on_progress: ProgressCallback = lambda completed, total: None,
    ) -> GameReview:
        """Review each unforced move from a hand that the seat `viewer` has seen."""
        turns, reviews = find_reviewable_turns(record, viewer), {}
        for turn in turns:
            reviews[turn] = evaluator.review_turn(record, turn, rng)
            on_progress(len(reviews), len(turns))
        return cls(record, evaluator, reviews)

    def get_played_move(self, turn: int) -> MoveEvaluation:
        rank = self.record.moves[turn] // NUM_SUITS
        return next(move for move in self.turns[turn].moves if move.rank == rank)

    def list_mistakes(self) -> list[int]:
        """Return the turns whose regret is significant, by decreasing regret."""
        regrets = {turn: self.get_played_move(turn).regret for turn in self.turns}
        turns = [turn for turn in regrets if regrets[turn].low > self.evaluator.min_regret]
        return sorted(turns, key=lambda turn: -regrets[turn].value)

    def describe(self, seat: int | None, turn: int = 0) -> dict[str, Any]:
        """Return the game for `format_page`, with a note on each reviewed turn."""
        notes = {
            turn: describe_turn(self.record, turn, review) for turn, review in self.turns.items()
        }
        for index in self.list_mistakes():
            notes[index]["regret"] = self.get_played_move(index).regret.value
        game = describe_game(self.record.views(SPECTATOR), seat, turn)
        return game | {"method": self.evaluator.method, "notes": notes}


def describe_turn(
    record: Record, turn: int, review: TurnReview, probabilities: Mapping[str, Array] = {}
) -> dict[str, Any]:
    """Return a note of the page. `probabilities` has further columns, indexed by rank."""
    played_ranks, rows = [card // NUM_SUITS for card in record.moves[turn : turn + 1]], []
    for rank, share, _ in review.moves:
        cells = [f"{share:.1%}" if share.low < share.high else f"{share.value:.1%}"]
        cells += [f"{column[rank]:.1%}" for column in probabilities.values()]
        rows.append([RANKS[rank] + " (played)" * (rank in played_ranks), *cells])
    return {
        "shares": {RANKS[move.rank]: float(move.win_share.value) for move in review.moves},
        "table": TextTable(
            f"Move {turn + 1}", ["card", "win share", *probabilities], rows
        )._asdict(),
        "beliefs": {
            seat: [*zip(RANKS, values.round(3).tolist(), strict=False)]
            for seat, values in review.beliefs.items()
        },
    }
