"""The `steal-pile play` command."""

import os
import sys
from contextlib import suppress
from itertools import count
from pathlib import Path
from shlex import quote
from typing import Annotated, Any

import typer

from steal_pile_env import Record, Rules, parse_cards

from ..analysis.move_evaluation import MoveEvaluator
from ..playing.session import GameSession
from ..policies.prompts import format_rules
from ..utils.locking import lock_output_file
from ..utils.tables import TextTable
from .advise import SOLUTION_TITLE, print_exact_moves, print_move_evaluations
from .console import print_cards, print_message, print_table, print_view
from .options import SolutionOption, add_dataclass_options, get_explicit_options


@add_dataclass_options(Rules)
def play(
    opponents: Annotated[
        list[str] | None,
        typer.Argument(
            help="One policy for all other seats, or one per seat, clockwise.  [default: champion]"
        ),
    ] = None,
    seat: Annotated[
        int | None, typer.Option(help="Your seat; seat 0 moves first.  [default: random]")
    ] = None,
    name: Annotated[str, typer.Option(help="Your player name.")] = "human",
    seed: Annotated[
        int | None, typer.Option(min=0, help="Random seed. The same seed deals the same deck.")
    ] = None,
    save: Annotated[
        Path | None, typer.Option(help="Save the game record to this file without prompting.")
    ] = None,
    solution: SolutionOption = None,
    web: Annotated[bool, typer.Option("--web", help="Play in a browser.")] = False,
    port: Annotated[
        int, typer.Option(min=0, max=65535, help="The port of --web; 0 selects a free one.")
    ] = 0,
    **options: Any,
) -> None:
    """Play against agents, in the terminal or in a browser."""
    if web and save:
        raise ValueError("--save does not apply to --web: download the record when the game ends")
    if port and not web:
        raise ValueError("--port requires --web: add that option")
    opponents = opponents or ["champion"]
    rules = Rules(len(opponents) + 1).replace_options(**get_explicit_options(options))
    session = GameSession(rules, opponents, name, seat, seed, solution)
    if web:
        _serve(session, port)
        return
    is_interrupted = False
    with lock_output_file(save):
        try:
            _play_in_terminal(session)
        except EOFError, KeyboardInterrupt:
            is_interrupted = True
        finally:
            _save_record_on_exit(session.record, save, is_interrupted)


def _serve(session: GameSession, port: int) -> None:
    from ..playing.server import serve

    with suppress(KeyboardInterrupt):
        serve(session, port, lambda url: print_message(f"Open {url} in a browser. Ctrl-C stops."))


def _play_in_terminal(session: GameSession) -> None:
    print_message(format_rules(session.rules))
    for partner in session.rules.get_team_seats(0)[1:]:
        name = session.record.players[partner]
        print_message(f"Your partner is {name}: your piles are scored together.")
    while not session.is_over:
        if session.is_persons_turn:
            print_view(session.record.view(session.seat))
            _prompt_for_card(session)
        else:
            session.play_opponent()
        print_cards(session.record.view(session.seat).story())
    print_view(session.record.view(session.seat))


def _read_input(prompt: str) -> str:
    if sys.stdin is None:  # Treat a closed stdin as the end of input.
        raise EOFError
    return input(prompt)


def _print_hint(session: GameSession) -> None:
    evaluator, record, rng = session.evaluator, session.record, session.hint_rng
    if isinstance(evaluator, MoveEvaluator):
        print_move_evaluations(evaluator, record.game().observe()[0][None], rng)
    else:
        print_exact_moves(SOLUTION_TITLE, evaluator.review_turn(record, len(record.moves), rng)[0])


def _print_help(rules: Rules) -> None:
    print_message(format_rules(rules))
    rows = [
        ["7, K, 10h, ...", "play that card"],
        ["hint", "rank your moves"],
        ["quit", "stop, and offer to save the game"],
    ]
    print_table(TextTable("Inputs", ["type", "to"], rows))


def _prompt_for_card(session: GameSession) -> None:
    """Prompt until the user plays a legal card. Raise `EOFError` if the user quits."""
    while True:
        text = _read_input("Your card (or hint, help, quit): ").strip()
        if text.lower() in ("quit", "exit"):  # No "q" abbreviation: that is the queen.
            raise EOFError
        if text.lower() in ("hint", "h", "?"):
            _print_hint(session)
            continue
        if text.lower() == "help":
            _print_help(session.rules)
            continue
        try:
            if len(cards := parse_cards(text, session.rules.num_ranks)) != 1:
                raise ValueError("Enter one card, such as 7, K or 10h.")
            return session.play_card(cards[0])
        except ValueError as error:
            print_message(str(error), "red")


def _save_record_on_exit(record: Record, locked_path: Path | None, is_interrupted: bool) -> None:
    """Save `record` to `locked_path`. If that is None or saving fails, prompt for a path."""
    # Save before printing, which fails if stdout is a closed pipe.
    error_message = _try_saving(record, locked_path, is_locked=True) if locked_path else ""
    if is_interrupted:
        print_message("")
        print_message(f"Stopped at move {len(record.moves) + 1}.")
    path = locked_path
    while error_message or not path:
        if error_message:
            print_message(error_message, "red")
        if not (path := _prompt_for_path()):
            return
        error_message = _try_saving(record, path, is_locked=False)
    print_message(f"Saved. To review it, run: steal-pile replay {quote(str(path))} --review")


def _try_saving(record: Record, path: Path, is_locked: bool) -> str:
    """Save `record` to `path`, and return the error message, or "" on success."""
    try:
        with lock_output_file(None if is_locked else path):
            record.save(path)
    except (OSError, ValueError) as error:
        return str(error)
    return ""


def _prompt_for_path() -> Path | None:
    """Return the path at which to save the record, or None if the user declines."""
    try:
        if _read_input("Save the record? [y/N]: ").strip().lower() in ("y", "yes"):
            candidate_paths = (Path(f"game-{number}.json") for number in count(1))
            default_path = next(path for path in candidate_paths if not path.exists())
            text = _read_input(f"File [{default_path}]: ").strip()
            return Path(os.path.expanduser(text or default_path))  # noqa: PTH111
    except EOFError, KeyboardInterrupt:
        print_message("")
        print_message("Not saved. Pass --save FILE to save a game without a prompt.")
    return None
