"""The `steal-pile solve` command."""

from math import ceil, floor
from pathlib import Path
from shlex import quote
from typing import TYPE_CHECKING, Annotated

import numpy as np
import typer

from steal_pile_env import Rules

from ..loading.solutions import load_nash
from ..solver.limits import TABLE_NAME, check_solvable
from ..solver.shapes import count_information_sets
from ..utils.locking import lock_output_directory
from ..utils.parallel import count_workers
from .console import print_message, track_progress
from .options import BackendOption, JobsOption, add_rule_options, use_backend

if TYPE_CHECKING:
    from ..solver.table import ValueTable


_DEFAULT_DIRECTORY = Path("solution")


@add_rule_options
def solve(
    rules: Rules,
    out: Annotated[
        Path | None,
        typer.Option(
            file_okay=False,
            help="Output directory. An interrupted run resumes from it.  [default: solution]",
        ),
    ] = None,
    tolerance: Annotated[
        float | None,
        typer.Option(
            help="How much more than 0.5 a best response should win at most.  "
            "[default: 0.0002, or 0.002 for a game near the standard size]"
        ),
    ] = None,
    check: Annotated[
        int | None,
        typer.Option(
            min=1,
            max=100_000,
            help="Instead of solving, check this many random states of each deal in the table "
            "at --out, or else in the one that nash uses.",
        ),
    ] = None,
    jobs: JobsOption = -1,
    backend: BackendOption = "local",
) -> None:
    """Solve a two-player game, and save the value table for the policy nash."""
    check_solvable(rules)
    if check:
        nash = load_nash(rules, out)
        nash.check_table(check, np.random.default_rng())
        print_message(f"Checked {check * len(rules.deal_turns):,} states: all bounds hold.")
        _print_bounds(nash.table)
        return
    out = out or _DEFAULT_DIRECTORY
    with use_backend(backend), lock_output_directory(out):
        table = _solve_or_resume(rules, tolerance, jobs, backend, out)
    _print_bounds(table)
    print_message(f"Saved in {out}. Play it as the policy {quote(f'nash:path={out}')}")


def _solve_or_resume(
    rules: Rules, tolerance: float | None, jobs: int, backend: str, out: Path
) -> ValueTable:
    from ..solver.run import CHECKPOINT_NAME, SolverRun
    from ..solver.table import load_table

    paths = [path for path in (out / TABLE_NAME, out / CHECKPOINT_NAME) if path.exists()]
    if saved := load_table(paths[0]) if paths else None:
        _check_same_run(saved, rules, tolerance, out)
        if saved.completed_tasks is None:
            return saved
    job_count = count_workers(jobs)
    run = SolverRun(rules, saved.tolerance if saved else tolerance)
    if saved:
        run.restore(saved)
    if jobs < 0 and backend == "local":
        job_count = min(job_count, run.max_local_jobs)
    print_message(
        f"{'Resuming' if saved else 'Solving'} {count_information_sets(rules):.2g} information "
        f"sets as {run.state_count:,} states, with tolerance {run.tolerance:g}. Estimated time in "
        f"all: {ceil(run.core_seconds / 60 / job_count)} min with --jobs {job_count}."
    )
    with track_progress("solving") as update_progress:
        for progress in run.run_tasks(job_count, out):
            update_progress(progress.completed_work, progress.total_work)
    return run.create_table()


def _check_same_run(saved: ValueTable, rules: Rules, tolerance: float | None, out: Path) -> None:
    difference = saved.rules.format_differences(rules)
    if not difference and tolerance not in (None, saved.tolerance):
        difference = f"tolerance={saved.tolerance:g}"
    if difference:
        raise FileExistsError(
            f"{out} has a run with {difference}: repeat its options, or choose another --out"
        )


def _print_bounds(table: ValueTable) -> None:
    """Print the bounds, rounded outward."""
    lower, upper = floor(table.lower * 1e5) / 1e5, ceil(table.upper * 1e5) / 1e5
    share = ceil(table.best_response_share * 1e5) / 1e5
    print_message(f"The leader's win share with perfect play is from {lower:.5f} to {upper:.5f}.")
    print_message(f"A best response to the solution wins at most {share:.5f}, over both seats.")
    if table.best_response_share > 0.5 + table.tolerance:
        print_message(f"That misses the target of {0.5 + table.tolerance:g}, but the bounds hold.")
