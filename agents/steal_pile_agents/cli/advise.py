"""The `steal-pile advise` command."""

from typing import Annotated

import numpy as np
import typer

from steal_pile_env import Rules
from steal_pile_env.cards import RANKS
from steal_pile_env.utils import Array

from ..analysis.move_evaluation import MoveEvaluation, MoveEvaluator
from ..analysis.position_parser import parse_position
from ..analysis.solved_moves import SolvedMoveEvaluator
from ..loading.solutions import has_solution
from ..utils.tables import TextTable
from .console import print_table
from .options import SeedOption, SolutionOption, add_rule_options

SOLUTION_TITLE = "From the game's solution, against perfect play"
_HEADER = ["play", "win share", "regret"]
SamplesOption = Annotated[
    int, typer.Option(help="Number of samples of the hidden cards, where moves are rolled out.")
]


def print_move_evaluations(
    evaluator: MoveEvaluator, observations: Array, rng: np.random.Generator
) -> None:
    moves = evaluator.evaluate_moves(observations, rng)
    if evaluator.is_exact(observations):
        print_exact_moves(
            "No card is hidden, so these values are exact against perfect play", moves
        )
        return
    title = f"{evaluator.num_samples:,} sampled games played out by {evaluator.policy_name}"
    regrets = ["-", *(f"{move.regret:.1%}" for move in moves[1:])]
    rows = [
        [RANKS[move.rank], f"{move.win_share:.1%}", regret]
        for move, regret in zip(moves, regrets, strict=True)
    ]
    print_table(TextTable(f"{title}; 95% intervals", _HEADER, rows))


def print_exact_moves(title: str, moves: list[MoveEvaluation]) -> None:
    rows = [[RANKS[x.rank], f"{x.win_share.value:.1%}", f"{x.regret.value:.1%}"] for x in moves]
    print_table(TextTable(title, _HEADER, rows))


@add_rule_options
def advise(
    rules: Rules,
    hand: Annotated[str, typer.Option(help="Your cards, such as '10 K 7 2' or '10h,Ks'.")],
    table: Annotated[str, typer.Option(help="The cards face up on the table.")] = "",
    piles: Annotated[
        str,
        typer.Option(
            help="Each pile's top card and size, yours first and then clockwise, with - for an "
            "empty pile: 'K:6 - 7:2'."
        ),
    ] = "",
    seen: Annotated[str, typer.Option(help="Cards known to be under the piles' top cards.")] = "",
    last_capturer: Annotated[
        int | None,
        typer.Option(help="The last player to capture: 0 for you, 1 for the next, and so on."),
    ] = None,
    samples: SamplesOption = 1500,
    seed: SeedOption = 0,
    solution: SolutionOption = None,
) -> None:
    """Rank the legal moves of a position by win share."""
    rng = np.random.default_rng(seed)
    evaluator = MoveEvaluator(rules, samples, has_deal_history=False)
    position = hand, table, piles, seen, last_capturer
    observations = parse_position(
        rules, *position, policy=evaluator.policy, num_samples=samples, rng=rng
    )
    moves = None
    if solution or (has_solution(rules) and len(observations) == 1):
        moves = SolvedMoveEvaluator(rules, solution).evaluate_summary(observations)
    if moves:
        print_exact_moves(SOLUTION_TITLE, moves)
    else:
        print_move_evaluations(evaluator, observations, rng)
