"""The `steal-pile replay` command."""

from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from steal_pile_env import Record
from steal_pile_env.cards import RANKS
from steal_pile_env.records import SPECTATOR, format_page
from steal_pile_env.utils import write_atomically

from ..analysis.move_evaluation import MoveEvaluator
from ..analysis.review import GameReview, create_evaluator
from ..utils.locking import lock_output_file
from ..utils.tables import TextTable
from .advise import SamplesOption
from .console import print_cards, print_message, print_table, print_view, track_progress
from .options import SeedOption, SolutionOption

_MAX_MISTAKE_COUNT = 5


def replay(
    file: Annotated[Path, typer.Argument(help="Path of a game record.")],
    seat: Annotated[
        str, typer.Option(help="Whose hand to show: a seat number, a player name or 'spectator'.")
    ] = "seat:0",
    gif: Annotated[Path | None, typer.Option(help="Write an animation to this .gif file.")] = None,
    html: Annotated[
        Path | None, typer.Option(help="Write an interactive page to this .html file.")
    ] = None,
    review: Annotated[
        bool, typer.Option("--review", help="Mark the moves with the highest regret.")
    ] = False,
    samples: SamplesOption = 600,
    seed: SeedOption = 0,
    solution: SolutionOption = None,
) -> None:
    """Print a recorded game move by move."""
    for option, path in {"gif": gif, "html": html}.items():
        if path and path.suffix.lower() != f".{option}":
            raise ValueError(f"--{option} must end in .{option}, got {path}")
    record = Record.load(file)
    viewer = _resolve_viewer(record, seat)
    seat_index, result = record.view(viewer).viewer, None
    with lock_output_file(gif), lock_output_file(html):
        if review:
            evaluator = create_evaluator(record.rules, samples, solution)
            with track_progress("reviewing") as update_progress:
                rng = np.random.default_rng(seed)
                result = GameReview.compute(record, seat_index, evaluator, rng, update_progress)
        if gif:  # Save before printing, which fails if stdout is a closed pipe.
            write_atomically(gif, record.to_gif(viewer))
        if html:
            page = format_page(game=result.describe(seat_index)) if result else None
            write_atomically(html, page or record.to_html(viewer))
    _print_game(record, viewer, result)
    if result:
        _print_mistakes(result)
    for path in filter(None, [gif, html]):
        print_message(f"Saved {path}")


def _print_game(record: Record, viewer: int | str, review: GameReview | None) -> None:
    notes = {}
    if review:
        for turn in review.list_mistakes()[:_MAX_MISTAKE_COUNT]:
            regret, best = review.get_played_move(turn).regret, review.turns[turn].moves[0]
            notes[turn + 1] = f"  ? regret {regret.value:.0%}, best move {RANKS[best.rank]}"
    for turn, view in enumerate(record.views(viewer)):
        if turn:
            style = "yellow" if turn in notes else ""
            print_cards(f"{turn:2}. {view.story()}{notes.get(turn, '')}", style)
        if turn in (record.rules.get_deal_turns(turn).start, len(record.moves)):
            print_view(view)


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


def _print_mistakes(review: GameReview) -> None:
    record, method, rows = review.record, review.evaluator.method, []
    is_sampled = isinstance(review.evaluator, MoveEvaluator)
    for turn in review.list_mistakes()[:_MAX_MISTAKE_COUNT]:
        played, best = review.get_played_move(turn), review.turns[turn].moves[0]
        name = record.seat_names[record.rules.turn_order[turn]]
        regret = f"{played.regret if is_sampled else played.regret.value:.1%}"
        rows.append([str(turn + 1), name, RANKS[played.rank], RANKS[best.rank], regret])
    print_message("")
    if rows:
        header = ["move", "player", "played", "best", "regret" + " (95% interval)" * is_sampled]
        print_table(TextTable(f"Moves with the highest regret, from {method}", header, rows))
    else:
        print_message(f"No move had significant regret, according to {method}.")
