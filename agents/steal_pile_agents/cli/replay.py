"""The `steal-pile replay` command."""

from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from steal_pile_env import Record, Rules
from steal_pile_env.cards import RANKS
from steal_pile_env.records import SPECTATOR
from steal_pile_env.utils import write_atomically

from ..analysis.move_evaluation import MoveEvaluation, MoveEvaluator, find_reviewable_turns
from ..analysis.solved_moves import SolvedMoveEvaluator
from ..loading.solutions import has_solution
from ..utils.locking import lock_output_file
from ..utils.tables import TextTable
from .advise import SamplesOption
from .console import print_cards, print_message, print_table, print_view, track_progress
from .options import SeedOption, SolutionOption

_MAX_MISTAKE_COUNT = 5
type _Evaluator = MoveEvaluator | SolvedMoveEvaluator


def replay(
    file: Annotated[Path, typer.Argument(help="Path of a game record.")],
    seat: Annotated[
        str, typer.Option(help="Whose hand to show: a seat number, a player name or 'spectator'.")
    ] = "seat:0",
    gif: Annotated[Path | None, typer.Option(help="Write an animation to this .gif file.")] = None,
    review: Annotated[
        bool, typer.Option("--review", help="Mark the moves with the highest regret.")
    ] = False,
    samples: SamplesOption = 600,
    seed: SeedOption = 0,
    solution: SolutionOption = None,
) -> None:
    """Print a recorded game move by move."""
    if gif and gif.suffix.lower() != ".gif":
        raise ValueError(f"--gif must end in .gif, got {gif}")
    record = Record.load(file)
    rng = np.random.default_rng(seed)
    viewer = _resolve_viewer(record, seat)
    views = list(record.views(viewer))
    evaluator = _create_evaluator(record.rules, samples, solution) if review else None
    if gif:  # Save before printing, which fails if stdout is a closed pipe.
        with lock_output_file(gif):
            write_atomically(gif, record.to_gif(viewer))
    mistakes = _find_mistakes(record, views[0].viewer, evaluator, rng) if evaluator else {}
    for turn, view in enumerate(views):
        if turn:
            annotation = ""
            if mistake := mistakes.get(turn - 1):
                played, best = mistake
                annotation = f"  ? regret {played.regret.value:.0%}, best move {RANKS[best.rank]}"
            print_cards(f"{turn:2}. {view.story()}{annotation}", "yellow" if mistake else "")
        if turn == record.rules.get_deal_turns(turn).start or view is views[-1]:
            print_view(view)
    if evaluator:
        _print_mistakes(record, evaluator, mistakes)
    if gif:
        print_message(f"Saved {gif}")


def _create_evaluator(rules: Rules, samples: int, solution: Path | None) -> _Evaluator:
    if solution or has_solution(rules):
        return SolvedMoveEvaluator(rules, solution)
    return MoveEvaluator(rules, samples)


def _resolve_viewer(record: Record, seat_option: str) -> int | str:
    """Return the seat index or `SPECTATOR` that the value of `--seat` identifies.

    The forms `seat:1` and `seat:spectator` take precedence over player names.
    """
    query = seat_option.strip().lower()
    names = [name.strip().lower() for name in record.seat_names]
    viewers: list[int | str] = [*record.rules.seats, SPECTATOR]
    matches = [viewer for viewer in viewers if query == f"seat:{viewer}"] or [
        viewer
        for viewer, name in zip(viewers, [*names, SPECTATOR], strict=True)
        if query in (str(viewer), name)
    ]
    if len(matches) == 1:
        return matches[0]
    seat_list = ", ".join(f"{seat} ({name})" for seat, name in enumerate(record.seat_names))
    if matches:
        choices = " or ".join(f"seat:{viewer}" for viewer in matches)
        raise ValueError(
            f"--seat {seat_option} is ambiguous, since the seats are {seat_list}; pass {choices}"
        )
    raise ValueError(f"--seat must be {seat_list} or {SPECTATOR}, got {seat_option!r}")


def _find_mistakes(
    record: Record, viewer: int | None, evaluator: _Evaluator, rng: np.random.Generator
) -> dict[int, tuple[MoveEvaluation, MoveEvaluation]]:
    """Return {turn: (played move, best move)} for the highest regrets, in decreasing order.

    A move whose regret is not significant is omitted.
    """
    turns = find_reviewable_turns(record, viewer)
    reviews = {}
    with track_progress("reviewing") as update_progress:
        for turn in turns:
            reviews[turn] = evaluator.review_move(record, turn, rng)
            update_progress(len(reviews), len(turns))
    significant_turns = [
        turn for turn in turns if reviews[turn][0].regret.low > evaluator.min_regret
    ]
    significant_turns.sort(key=lambda turn: -reviews[turn][0].regret.value)
    return {turn: reviews[turn] for turn in significant_turns[:_MAX_MISTAKE_COUNT]}


def _print_mistakes(
    record: Record,
    evaluator: _Evaluator,
    mistakes: dict[int, tuple[MoveEvaluation, MoveEvaluation]],
) -> None:
    seat_names, method = record.seat_names, "the game's solution"
    if is_sampled := isinstance(evaluator, MoveEvaluator):
        method = f"{evaluator.num_samples:,} games per move played out by {evaluator.policy_name}"
    rows = [
        [
            str(turn + 1),
            seat_names[record.rules.turn_order[turn]],
            RANKS[played.rank],
            RANKS[best.rank],
            f"{played.regret if is_sampled else played.regret.value:.1%}",
        ]
        for turn, (played, best) in mistakes.items()
    ]
    print_message("")
    if rows:
        header = ["move", "player", "played", "best", "regret" + " (95% interval)" * is_sampled]
        print_table(TextTable(f"Moves with the highest regret, from {method}", header, rows))
    else:
        print_message(f"No move had significant regret, according to {method}.")
