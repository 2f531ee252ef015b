"""The `steal-pile exact` command."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from steal_pile_env import Rules
from steal_pile_env.game import ENVIRONMENT_VERSION
from steal_pile_env.utils import format_json, write_atomically

from ..best_response.exact import Exploitability, create_exact_profile, equilibrium, solve_profile
from ..best_response.limits import NoExactResponseError, check_exact_limits
from ..loading.loader import load
from ..policies.errors import EntrantError
from ..solver.limits import check_solvable
from ..utils.locking import lock_output_file
from ..utils.tables import TextTable
from .console import print_message, print_table, track_progress
from .options import POLICIES_ARGUMENT, JobsOption, add_rule_options

FORMAT_VERSION = 1


@add_rule_options
def exact(
    rules: Rules,
    policies: Annotated[list[str] | None, POLICIES_ARGUMENT] = None,
    by_seat: Annotated[
        bool, typer.Option("--by-seat", help="Seat the policies in one game, from seat 0.")
    ] = False,
    cfr: Annotated[
        int, typer.Option(min=0, help="Also solve the game with this many CFR iterations.")
    ] = 0,
    jobs: JobsOption = -1,
    out: Annotated[
        Path | None, typer.Option(dir_okay=False, help="JSON file in which to save the results.")
    ] = None,
) -> None:
    """Compute exact exploitability, up to 40 cards with two players and 28 with more."""
    if not (policies or cfr):
        raise ValueError("expected at least one policy, or --cfr ITERATIONS, such as --cfr 40")
    check_exact_limits(rules)
    if cfr:
        check_solvable(rules)
    if by_seat and len(policies or ()) != rules.num_players:
        raise ValueError(
            f"--by-seat needs one policy for each of the {rules.num_players} seats, got "
            f"{len(policies or ())}: pass that many, or change --players"
        )
    profiles: dict[str, Any] = {name: load(name, rules) for name in policies or ()}
    for name, policy in profiles.items():  # Reject an invalid policy before any solver runs.
        with _add_error_context(name):
            profiles[name] = create_exact_profile(policy, rules)
    if by_seat and policies:
        seat_policies = [profiles[name].policy for name in policies]
        profiles = {", ".join(policies): create_exact_profile(seat_policies, rules)}
    solvers = {name: partial(solve_profile, profile) for name, profile in profiles.items()}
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
                _print_results(rules, results)


@contextmanager
def _add_error_context(policy_name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        cause = (
            error
            if type(error) in (ValueError, NoExactResponseError)
            else f"it failed with {error!r}"
        )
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


def _print_results(rules: Rules, results: dict[str, Exploitability]) -> None:
    rows, policy_rows = [], []
    seat_names = [f"seat {seat}" for seat in rules.seats]
    for name, result in results.items():
        reward_gain = rules.compute_win_reward(result.share)  # The policy's rewards sum to 0.
        rows.append(
            [name, *(f"{x:.5f}" for x in (reward_gain, result.share, *result.share_by_seat))]
        )
        if shares := result.policy_share_by_seat:
            policy_rows.append([name, *(f"{x:.5f}" for x in (result.nash_conv, *shares))])
    header = ["policy", "exploitability (reward units)", "best response's win share", *seat_names]
    print_table(TextTable("Exact results", header, rows))
    if policy_rows:
        header = ["policy", "NashConv (win shares)", *seat_names]
        print_table(TextTable("Win shares when all seats follow the policy", header, policy_rows))
    if rules.teams == "partners":
        print_message("Only one seat deviates: the best response's partner follows the policy.")
    for result in results.values():
        if result.leaders_share is not None:
            seat_0_win_share, seat_1_win_share = result.share_by_seat
            print_message(
                f"Game value (seat 0's win share): {result.leaders_share:.5f} "
                f"(at least {1 - seat_1_win_share:.5f}, and at most {seat_0_win_share:.5f})."
            )
