"""The `steal-pile play` command."""

import os
import sys
from collections.abc import Callable
from functools import cache, partial
from itertools import count
from pathlib import Path
from shlex import quote
from typing import Annotated, Any

import numpy as np
import typer

from steal_pile_env import Record, Rules, parse_cards
from steal_pile_env.cards import Card
from steal_pile_env.rollouts import PolicyRunner
from steal_pile_env.utils import escape_control_characters, validate_option

from ..analysis.move_evaluation import MoveEvaluator
from ..analysis.solved_moves import SolvedMoveEvaluator
from ..loading.loader import load
from ..loading.solutions import has_solution
from ..policies.errors import ErrorContextWrapper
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
    **options: Any,
) -> None:
    """Play against agents in the terminal."""
    policy_names = opponents or ["champion"]
    rules = Rules(len(policy_names) + 1).replace_options(**get_explicit_options(options))
    num_players = rules.num_players
    if len(policy_names) not in (1, num_players - 1):
        raise ValueError(
            f"a {num_players}-player game needs one opponent policy, or one per other seat "
            f"({num_players - 1}), got {len(policy_names)}"
        )
    policy_names = policy_names * ((num_players - 1) // len(policy_names))
    named_policies = [
        (f"{policy_name} {index}" if num_players > 2 else policy_name, load(policy_name, rules))
        for index, policy_name in enumerate(policy_names, 1)
    ]
    rng, hint_rng = np.random.default_rng(seed).spawn(2)
    deck = rng.permutation(rules.num_cards).tolist()
    random_seat = int(rng.integers(num_players))
    seat = random_seat if seat is None else validate_option("seat", seat, range(num_players))
    player_names = [escape_control_characters(name), *(label for label, _ in named_policies)]
    record = Record.of(rules, deck, dealer=(-1 - seat) % num_players, players=player_names)
    runner = PolicyRunner.from_opponents(
        record.game(),
        seat,
        [ErrorContextWrapper(label, policy, rules) for label, policy in named_policies],
        rng,
    )
    print_hint = _create_hint_printer(rules, solution, hint_rng)
    is_interrupted = False
    with lock_output_file(save):
        try:
            print_message(format_rules(rules))
            for partner in rules.get_team_seats(0)[1:]:
                print_message(
                    f"Your partner is {player_names[partner]}: your piles are scored together."
                )
            while not runner.game.done:
                if runner.step():
                    record = record.append_move(Card(int(runner.game.get_moves()[-1])))
                else:
                    print_view(record.view(seat))
                    card = _prompt_for_card(record, print_hint)
                    record = record.append_move(card)
                    runner.game.step(card.rank)
                print_cards(record.view(seat).story())
            print_view(record.view(seat))
        except EOFError, KeyboardInterrupt:
            is_interrupted = True
        finally:
            _save_record_on_exit(record, save, is_interrupted)


def _read_input(prompt: str) -> str:
    if sys.stdin is None:  # Treat a closed stdin as the end of input.
        raise EOFError
    return input(prompt)


def _create_hint_printer(
    rules: Rules, solution: Path | None, rng: np.random.Generator
) -> Callable[[Record], None]:
    if not (solution or has_solution(rules)):
        evaluator = MoveEvaluator(rules, 1000)
        return lambda record: print_move_evaluations(
            evaluator, record.game().observe()[0][None], rng
        )
    get_evaluator = cache(partial(SolvedMoveEvaluator, rules, solution))  # loading takes seconds
    if solution:
        get_evaluator()  # Fail before the game.
    return lambda record: print_exact_moves(
        SOLUTION_TITLE, get_evaluator().evaluate_turn(record, len(record.moves))
    )


def _print_help(rules: Rules) -> None:
    print_message(format_rules(rules))
    rows = [
        ["7, K, 10h, ...", "play that card"],
        ["hint", "rank your moves"],
        ["quit", "stop, and offer to save the game"],
    ]
    print_table(TextTable("Inputs", ["type", "to"], rows))


def _prompt_for_card(record: Record, print_hint: Callable[[Record], None]) -> Card:
    """Prompt until the user enters a legal card. Raise `EOFError` if the user quits."""
    while True:
        text = _read_input("Your card (or hint, help, quit): ").strip()
        if text.lower() in ("quit", "exit"):  # No "q" abbreviation: that is the queen.
            raise EOFError
        if text.lower() in ("hint", "h", "?"):
            print_hint(record)
            continue
        if text.lower() == "help":
            _print_help(record.rules)
            continue
        try:
            return _parse_legal_card(text, record)
        except ValueError as error:
            print_message(str(error), "red")


def _parse_legal_card(text: str, record: Record) -> Card:
    cards = parse_cards(text, record.rules.num_ranks)
    if len(cards) != 1:
        raise ValueError("Enter one card, such as 7, K or 10h.")
    seat = record.game().seat
    hand = record.view(seat).hands[seat]
    if not any(cards[0].matches(card) for card in hand if card is not None):
        raise ValueError(f"Your hand has no {cards[0]}.")
    return cards[0]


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
