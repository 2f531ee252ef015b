"""The `steal-pile exact` command."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from steal_pile_env import Rules
from steal_pile_env.game import ENVIRONMENT_VERSION
from steal_pile_env.utils import format_json, write_atomically

from ..analysis.exact import Exploitability, equilibrium, exploitability
from ..loading.loader import load
from ..policies.errors import EntrantError
from ..solver.limits import check_exact_limits
from ..solver.opponents import create_exact_opponent
from ..utils.locking import lock_output_file
from ..utils.tables import TextTable
from .console import print_message, print_table, track_progress
from .options import POLICIES_ARGUMENT, JobsOption, add_rule_options

FORMAT_VERSION = 1


@add_rule_options
def exact(
    rules: Rules,
    policies: Annotated[list[str] | None, POLICIES_ARGUMENT] = None,
    cfr: Annotated[
        int, typer.Option(min=0, help="Also solve the game with this many CFR iterations.")
    ] = 0,
    jobs: JobsOption = -1,
    out: Annotated[
        Path | None, typer.Option(dir_okay=False, help="JSON file in which to save the results.")
    ] = None,
) -> None:
    """Compute exact exploitability, for two players and up to 40 cards."""
    if not (policies or cfr):
        raise ValueError("expected at least one policy, or --cfr ITERATIONS, such as --cfr 40")
    check_exact_limits(rules)
    solvers = {}
    for name in policies or ():  # Reject an invalid policy before any solver runs.
        policy = load(name, rules)
        with _add_error_context(name):
            create_exact_opponent(policy, rules)
        solvers[name] = partial(exploitability, policy, rules)
    if cfr:
        solvers[f"CFR, {cfr} rounds"] = partial(equilibrium, rules, cfr)
    results: dict[str, Exploitability] = {}
    with lock_output_file(out):
        try:
            for name, solve in solvers.items():
                with track_progress(name) as update_progress, _add_error_context(name):
                    results[name] = solve(jobs=jobs, on_progress=update_progress)
                if out:  # Save after every result, since each may take minutes.
                    _save_results(out, rules, results)
        finally:
            if results:
                _print_results(results)


@contextmanager
def _add_error_context(policy_name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        cause = error if type(error) is ValueError else f"it failed with {error!r}"
        raise EntrantError(f"cannot solve for {policy_name!r}: {cause}") from error


def _save_results(path: Path, rules: Rules, results: dict[str, Exploitability]) -> None:
    content = {
        "format": "steal-pile-exact",
        "version": FORMAT_VERSION,
        "environment_version": ENVIRONMENT_VERSION,
        "rules": asdict(rules),
        "results": {name: result._asdict() for name, result in results.items()},
    }
    write_atomically(path, format_json(content))


def _print_results(results: dict[str, Exploitability]) -> None:
    rows = []
    for name, result in results.items():
        values = 2 * result.share - 1, result.share, *result.share_by_seat
        rows.append([name, *(f"{value:.5f}" for value in values)])
    header = [
        "policy",
        "exploitability (reward units)",
        "best response's win share",
        "seat 0",
        "seat 1",
    ]
    print_table(TextTable("Exact results", header, rows))
    for result in results.values():
        if result.leaders_share is not None:
            seat_0_win_share, seat_1_win_share = result.share_by_seat
            print_message(
                f"Game value (seat 0's win share): {result.leaders_share:.5f} "
                f"(at least {1 - seat_1_win_share:.5f}, and at most {seat_0_win_share:.5f})."
            )
