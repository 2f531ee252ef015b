"""The `steal-pile dataset` command."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from steal_pile_env import Rules

from ..analysis.labeling import DEFAULT_GAME_COUNT, generate_positions
from .console import print_message, track_progress
from .options import JobsOption, SeedOption, SolutionOption, add_rule_options, parse_count


@add_rule_options
def dataset(
    rules: Rules,
    policy: Annotated[str, typer.Argument(help="The policy that plays both seats.")] = "counting",
    out: Annotated[
        Path, typer.Option(help="Output file: .npz for networks, or .jsonl with prompts.")
    ] = Path("positions.npz"),
    games: Annotated[
        int, typer.Option(parser=parse_count, metavar="COUNT", help="Number of games.")
    ] = DEFAULT_GAME_COUNT,
    deals: Annotated[
        str | None,
        typer.Option(help="Deals to keep, from 1, such as 4-6 or 3,5.  [default: all]"),
    ] = None,
    min_spread: Annotated[
        float, typer.Option(help="Least difference between the best and worst action's win share.")
    ] = 0,
    random_rate: Annotated[float, typer.Option(help="Probability of a random move.")] = 0,
    replays: Annotated[
        int, typer.Option(help="How often nash replays each kept deal with other hands.")
    ] = 0,
    seed: SeedOption = 0,
    jobs: JobsOption = -1,
    solution: SolutionOption = None,
) -> None:
    """Write positions of a two-player game, labeled by its solution."""
    try:
        with track_progress("labeling") as update_progress:
            positions = generate_positions(
                policy,
                rules,
                games=games,
                deals=None if deals is None else _parse_deals(deals),
                min_spread=min_spread,
                random_rate=random_rate,
                replays=replays,
                seed=seed,
                jobs=jobs,
                solution=solution,
                out=out,
                on_progress=update_progress,
            )
    except KeyboardInterrupt:
        print_message("Interrupted. To resume, repeat the command.")
        raise
    print_message(f"Saved {len(positions):,} positions in {out}")


def _parse_deals(text: str) -> Iterator[int]:
    for item in re.split(r"[\s,;]+", re.sub(r"\s*[-\u2013]\s*", "-", text).strip(" ,;")):
        first, _, last = item.partition("-")
        if not re.fullmatch(r"\d+(-\d+)?", item) or int(first) > int(last or first):
            raise ValueError(f"--deals must be numbers or ranges, such as 4-6 or 3,5, got {text!r}")
        yield from range(int(first), int(last or first) + 1)
