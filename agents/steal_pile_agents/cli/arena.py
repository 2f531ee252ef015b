"""The `steal-pile arena` command."""

from pathlib import Path
from typing import Annotated, Any

import typer

from steal_pile_env import Rules

from ..tournament import report
from ..tournament.arena import arena as run_arena
from ..utils.locking import lock_output_directory
from .console import print_message, print_tables, track_progress
from .options import (
    POLICIES_ARGUMENT,
    BackendOption,
    JobsOption,
    SeedOption,
    add_rule_options,
    use_backend,
)


@add_rule_options
def arena(
    rules: Rules,
    entrants: Annotated[list[str], POLICIES_ARGUMENT],
    games: Annotated[
        int | None, typer.Option(help="Number of games per lineup.  [default: 10000]")
    ] = None,
    precision: Annotated[
        float | None,
        typer.Option(help="Play until every win share's interval has at most this half-width."),
    ] = None,
    seed: SeedOption = 0,
    jobs: JobsOption = -1,
    backend: BackendOption = "local",
    tables: Annotated[
        str,
        typer.Option(
            metavar="all|first", help="Lineups to play: all, or only those of the first entrant."
        ),
    ] = "all",
    out: Annotated[
        Path | None,
        typer.Option(
            file_okay=False, help="Output directory for JSON, CSV, Markdown and a heat map."
        ),
    ] = None,
    keep: Annotated[
        int, typer.Option(help="Number of each entrant's worst losses to save in --out.")
    ] = 0,
) -> None:
    """Compare policies on the same decks in every seat, with 95% intervals."""
    if keep and not out:
        raise ValueError(f"--keep {keep} requires --out, the directory in which to save the games")
    with use_backend(backend), lock_output_directory(out, report.OUTPUT_PATTERNS):
        with track_progress("playing") as update_progress:
            options: dict[str, Any] = {"tables": tables, "seed": seed, "jobs": jobs, "keep": keep}
            result = run_arena(
                entrants,
                rules,
                games=games,
                precision=precision,
                on_progress=update_progress,
                **options,
            )
        try:
            if out:  # Save before printing, which fails if stdout is a closed pipe.
                report.save(result, out)
        finally:
            print_tables(report.create_tables(result))
    if out:
        print_message(
            f"Saved in {out}" + (f", with the worst losses in {out / 'games'}" if keep else "")
        )
