"""The `steal-pile analyze` command."""

from functools import partial
from itertools import combinations
from pathlib import Path
from typing import Annotated, Any

import typer

from steal_pile_env import Policy, Rules
from steal_pile_env.utils import write_files

from ..analysis.labeled_positions import resolve_positions
from ..analysis.position_analysis import analyze_positions
from ..analysis.regret import DEFAULT_GAME_COUNT, DEFAULT_MISTAKE_COUNT, analyze_policy
from ..analysis.regret_report import OUTPUT_PATTERNS, REGRET_CAVEAT
from ..best_response.sampled import create_sampled_profile, estimate_exploitability
from ..loading.loader import load
from ..policies.probabilities import ProbabilitiesUnavailableError
from ..utils.locking import lock_output_directory
from ..utils.outputs import slugify
from ..utils.tables import TextTable
from .console import print_message, print_table, print_tables, track_progress
from .options import POLICIES_ARGUMENT, JobsOption, SeedOption, SolutionOption, add_rule_options


@add_rule_options
def analyze(
    rules: Rules,
    policies: Annotated[list[str], POLICIES_ARGUMENT],
    positions: Annotated[
        str | None,
        typer.Option(help="Score these positions instead of games: test-v1, or a data set's file."),
    ] = None,
    games: Annotated[
        int, typer.Option(help="Number of games for each policy.")
    ] = DEFAULT_GAME_COUNT,
    seed: SeedOption = 0,
    jobs: JobsOption = -1,
    out: Annotated[
        Path | None,
        typer.Option(file_okay=False, help="Output directory for a report, JSON and records."),
    ] = None,
    keep: Annotated[
        int, typer.Option(help="Number of worst decisions to list and save.")
    ] = DEFAULT_MISTAKE_COUNT,
    solution: SolutionOption = None,
    exploitability: Annotated[
        bool,
        typer.Option(
            "--exploitability",
            help="Also estimate a best response's win share, from as many games.",
        ),
    ] = False,
) -> None:
    """Measure the regret of each decision against the solution of a two-player game."""
    analyses: list[Any] = []
    run: Any = partial(analyze_policy, rules=rules, games=games, keep=keep, solution=solution)
    if positions is not None:
        if exploitability or (games, keep, solution) != (
            DEFAULT_GAME_COUNT,
            DEFAULT_MISTAKE_COUNT,
            None,
        ):
            raise ValueError(
                "--games, --keep, --solution and --exploitability do not apply to --positions: "
                "omit them"
            )
        run = partial(analyze_positions, positions=resolve_positions(positions, rules))
    run = partial(run, seed=seed, jobs=jobs)
    loaded_policies = [load(name, rules) for name in policies]  # fails before the first analysis
    for name, policy in zip(policies, loaded_policies, strict=True) if exploitability else ():
        try:
            create_sampled_profile(policy, rules)
        except ProbabilitiesUnavailableError as error:
            raise ValueError(
                f"{name!r}: {error}. Omit --exploitability, or use steal-pile exploit"
            ) from None
    directories = [f"{number}-{slugify(name)}" for number, name in enumerate(policies, 1)]
    directories = directories if len(policies) > 1 else ["."]
    patterns = [f"{directory}/{name}" for directory in directories for name in OUTPUT_PATTERNS]
    with lock_output_directory(out, patterns):
        try:
            for name, policy in zip(policies, loaded_policies, strict=True):
                with track_progress(name) as update_progress:
                    analyses.append(run(policy, name=name, on_progress=update_progress))
        finally:
            _save_and_print(dict(zip(directories, analyses, strict=False)), out)
    if len(analyses) > 1:
        _print_differences(analyses, "position" if positions else "deck")
    if exploitability:
        options = {"rules": rules, "games": games, "seed": seed, "jobs": jobs, "solution": solution}
        _print_exploitability(analyses, loaded_policies, options)
    else:
        print_message(REGRET_CAVEAT)
    if out:
        report = Path(out, directories[0], "report.html")
        print_message(f"Saved in {out}. To see the worst decisions, open {report}")


def _print_exploitability(
    analyses: list[Any], policies: list[Policy], options: dict[str, Any]
) -> None:
    rows = []
    for analysis, policy in zip(analyses, policies, strict=True):
        with track_progress(f"responding to {analysis.name}") as update_progress:
            share = estimate_exploitability(policy, on_progress=update_progress, **options)
        rows.append(
            [analysis.name, f"{analysis.regret:.4f}", f"{share:.4f}", f"{analysis.games:,}"]
        )
    header = ["policy", "regret per game", "per-deal best response's win share", "games"]
    print_table(TextTable("Regret and exploitability (95% intervals)", header, rows))


def _print_differences(analyses: list[Any], unit: str) -> None:
    rows = [
        [first.name, second.name, f"{first.estimate_difference(second):.4f}"]
        for first, second in combinations(analyses, 2)
    ]
    header = ["first", "second", "first minus second (95% interval)"]
    print_table(TextTable(f"Differences in win share, paired by {unit}", header, rows))


def _save_and_print(analyses: dict[str, Any], out: Path | None) -> None:
    """Save all analyses or none, so that a failed command can be repeated. Then print them."""
    try:
        if out:  # Save before printing, which fails if stdout is a closed pipe.
            contents = ((directory, x.create_files()) for directory, x in analyses.items())
            write_files(out, {Path(key, name): x[name] for key, x in contents for name in x})
    finally:
        print_tables(table for analysis in analyses.values() for table in analysis.create_tables())
