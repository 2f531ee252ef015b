"""The `steal-pile distill` command."""

from pathlib import Path
from shlex import quote
from typing import Annotated

import typer

from steal_pile_env import Rules

from ..loading.loader import POLICY_FILE_NAME
from ..training.settings import DISTILL_DEAL_COUNT, DISTILL_STEP_COUNT, DISTILL_WIDTH
from ..utils.flags import format_rule_flags
from .console import print_message, track_progress
from .options import JobsOption, SeedOption, SolutionOption, add_rule_options, parse_count


@add_rule_options
def distill(
    rules: Rules,
    out: Annotated[
        Path, typer.Option(file_okay=False, help="Output directory for the policy.")
    ] = Path("distilled"),
    deals: Annotated[
        int | None,
        typer.Option(
            parser=parse_count,
            metavar="COUNT",
            help=f"Number of deals to solve.  [default: {DISTILL_DEAL_COUNT}]",
        ),
    ] = None,
    positions: Annotated[
        Path | None, typer.Option(help="Train on this file from steal-pile dataset instead.")
    ] = None,
    steps: Annotated[
        int,
        typer.Option(parser=parse_count, metavar="COUNT", help="Number of decisions to train on."),
    ] = DISTILL_STEP_COUNT,
    width: Annotated[int, typer.Option(help="Hidden layer width, from 8 to 512.")] = DISTILL_WIDTH,
    seed: SeedOption = 0,
    jobs: JobsOption = -1,
    solution: SolutionOption = None,
) -> None:
    """Train a network to play like the solution of a two-player game."""
    from ..training.distillation import distill_solution

    path = out / POLICY_FILE_NAME
    try:
        with track_progress("solving") as update_progress:
            distill_solution(
                rules,
                deals=deals,
                positions=positions,
                steps=steps,
                width=width,
                seed=seed,
                jobs=jobs,
                solution=solution,
                out=out,
                on_progress=lambda stage, *work: update_progress(*work, stage),
            )
    except KeyboardInterrupt:
        print_message("Interrupted. Nothing was saved. steal-pile dataset can save the labels.")
        raise
    flags = [format_rule_flags(rules), f"--solution {quote(str(solution))}" if solution else ""]
    command = " ".join(filter(None, ["steal-pile analyze", quote(str(path)), *flags]))
    print_message(f"The policy is saved at {path}. To measure it, run: {command}")
