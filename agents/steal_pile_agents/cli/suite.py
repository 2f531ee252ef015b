"""The `steal-pile suite` commands."""

import re
from pathlib import Path
from shlex import quote
from typing import Annotated

import typer

from .. import suite
from ..analysis.regret_report import REGRET_CAVEAT
from ..suite.runner import MAX_SEEDS
from ..utils.flags import format_rule_flags
from ..utils.locking import lock_output_directory
from ..utils.tables import TextTable
from .console import print_message, print_table, print_tables, track_progress
from .options import JobsOption

app = typer.Typer(help="Benchmark a learning algorithm over seeds.", no_args_is_help=True)


@app.command("list")
def list_tasks() -> None:
    """List the tasks."""
    rows = [
        [
            task.id,
            task.description,
            format_rule_flags(task.rules) or "standard",
            task.observation,
            f"{task.budget:,}",
            "; ".join(map(str, task.matches)) or "from the exact best responses",
        ]
        for task in suite.TASKS.values()
    ]
    header = ["task", "description", "rules", "observation", "decisions", "evaluation"]
    print_table(TextTable("Tasks", header, rows))
    print_message("veteran is the task's frozen reference network, and nash is the solution.")
    print_message(REGRET_CAVEAT)


@app.command()
def run(
    learner: Annotated[
        str,
        typer.Argument(help="A function that takes a Trial, such as mine.py:learn, or 'trainer'."),
    ],
    task: Annotated[
        list[str] | None,
        typer.Option(help="Task to run; repeat the option for several.  [default: all]"),
    ] = None,
    seeds: Annotated[int, typer.Option(min=1, max=MAX_SEEDS, help="Number of seeds.")] = 5,
    first_seed: Annotated[
        int, typer.Option(min=0, help="First seed. Use separate seeds for hyperparameter tuning.")
    ] = 0,
    name: Annotated[
        str | None, typer.Option(help="Name of the algorithm in reports.  [default: LEARNER]")
    ] = None,
    out: Annotated[
        Path, typer.Option(file_okay=False, help="Output directory for the results.")
    ] = Path("results"),
    resume: Annotated[
        bool, typer.Option("--resume", help="Keep the results in --out, and run the missing ones.")
    ] = False,
    jobs: JobsOption = -1,
) -> None:
    """Train a learner on each task and seed."""
    task_names = re.findall(r"[^\s,;]+", " ".join(task or ["all"]).lower())
    tasks = suite.TASKS if "all" in task_names else task_names
    seed_range = range(first_seed, first_seed + seeds)
    with track_progress("running the trials") as update_progress:
        results = suite.run(
            learner,
            tasks,
            seed_range,
            name=name,
            out=out,
            resume=resume,
            jobs=jobs,
            on_progress=update_progress,
        )
    # Only `suite report` lists the runs that earlier commands planned but did not complete.
    print_tables(suite.report(results, references=False).create_tables(include_missing=False))
    print_message(f"To compare, run: steal-pile suite report {quote(str(out))} --out report")


@app.command()
def report(
    results: Annotated[
        list[Path] | None, typer.Argument(help="Result files, or directories that contain them.")
    ] = None,
    references: Annotated[
        bool, typer.Option(help="Include the built-in reference results.")
    ] = True,
    out: Annotated[
        Path | None,
        typer.Option(file_okay=False, help="Output directory for the tables and learning curves."),
    ] = None,
    replace: Annotated[
        bool, typer.Option("--replace", help="Overwrite an existing report in --out.")
    ] = False,
) -> None:
    """Compare results over seeds, with 95% intervals."""
    suite_report = suite.report(*results or (), references=references)
    try:
        if out:  # Save before printing, which fails if stdout is a closed pipe.
            with lock_output_directory(out):
                suite_report.save(out, replace=replace)
    finally:
        print_tables(suite_report.create_tables())
    if out:
        print_message(f"Saved in {out}")
