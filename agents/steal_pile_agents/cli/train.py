"""The `steal-pile train` command."""

import os
from dataclasses import replace
from functools import partial
from math import ceil
from pathlib import Path
from shlex import quote
from typing import Annotated, Any

import typer

from steal_pile_env import Rules
from steal_pile_env.utils import require_extra

from ..loading.loader import BUILTIN_POLICIES, CHAMPIONS, check_builtin_name_conflict, load
from ..networks.policy import NetworkPolicy
from ..policies.baselines import Random
from ..tournament.arena import MIN_DECK_COUNT, estimate_win_share
from ..tournament.match import Entrant
from ..training.config import read_config
from ..training.evaluation import (
    EVALUATION_GAME_COUNT,
    choose_evaluation_game_count,
    evaluate_policy,
)
from ..training.run import Run
from ..training.settings import MAX_DEFAULT_JOBS, SELF, Settings
from ..utils.parallel import count_workers
from ..utils.seeds import SeedNamespace
from ..utils.tables import TextTable
from ..utils.torchrun import get_torchrun_size
from .console import print_message, print_table, track_progress
from .options import add_dataclass_options, get_explicit_options

EVALUATION_HEADER = ["opponent", "win share (95% interval)", "games", "trained against"]
RunDirectoryOption = Annotated[
    Path | None, typer.Option(file_okay=False, help="Run directory.  [default: runs/DATE-TIME]")
]
ResumeOption = Annotated[
    bool, typer.Option("--resume", help="Resume the run in --out, or else the latest run.")
]
ConfigOption = Annotated[
    Path | None,
    typer.Option(help="A TOML file of the options below. The command line overrides it."),
]
EvaluationGamesOption = Annotated[
    int | None,
    typer.Option(
        min=1,
        help="Number of held-out games per opponent in the final evaluation.  "
        "[default: 10000, or 200 against a slow opponent]",
    ),
]


@add_dataclass_options(Rules, Settings, defaults={"jobs": "one per core up to 4, or 1 on a GPU"})
def train(
    out: RunDirectoryOption = None,
    resume: ResumeOption = False,
    games: EvaluationGamesOption = None,
    config: ConfigOption = None,
    **options: Any,
) -> None:
    """Train an agent by self-play, for one minute by default."""
    options = merge_config(config, options)
    if options["opponent"] and SELF in options["opponent"]:
        check_builtin_name_conflict(SELF)
    if process_count := get_torchrun_size(options["jobs"]):
        options["jobs"] = process_count
    if process_count and os.environ["RANK"] != "0":
        _train_replica()
        return
    run = create_or_resume_run(out, resume, options)
    keeps_jobs = resume and not options["device"] and run.settings.jobs <= count_workers(-1)
    if options["jobs"] is None and not keeps_jobs:
        run = replace(run, settings=replace(run.settings, jobs=_count_default_jobs(run.settings)))
    _print_final_evaluation(run, train_with_progress(run), games)


def _count_default_jobs(settings: Settings) -> int:
    if settings.algorithm == "maskable-ppo" or not settings.uses_cpu:
        return 1
    return max(1, min(count_workers(-1) // settings.threads, MAX_DEFAULT_JOBS))


def _train_replica() -> None:
    """Process 0 sends its settings, so no other one needs the run's directory."""
    with require_extra("train"):
        from ..training.launching import join_torchrun
        from ..training.replicas import train_replica
    with join_torchrun() as group:
        train_replica(group)


def merge_config(path: Path | None, options: dict[str, Any]) -> dict[str, Any]:
    """Return the command line's `options`, with the file's values for those that are None."""
    config = read_config(path, options.keys()) if path else {}
    if options["minutes"] is not None or options["steps"] is not None:
        config |= {"minutes": None, "steps": None}  # a budget replaces the file's, of either kind
    return {name: config.get(name) if value is None else value for name, value in options.items()}


def create_or_resume_run(run_directory: Path | None, resume: bool, options: dict[str, Any]) -> Run:
    if resume:
        return Run.resume(run_directory, **get_explicit_options(options))
    return Run.new(
        run_directory,
        Rules(**get_explicit_options(options, Rules)),
        Settings(**get_explicit_options(options, Settings)),
    )


def train_with_progress(run: Run) -> NetworkPolicy:
    from ..training.trainer import TrainingUpdate, train

    status = "The run was already complete"

    def report_update(update: TrainingUpdate) -> None:
        nonlocal status
        status = f"{update.steps:,} steps at {update.steps / update.seconds:,.0f}/s"
        status += f" in {run.settings.jobs} processes" * (run.settings.jobs > 1)
        point = update.evaluation
        evaluation = f"{point.win_share:.2f} against {point.against}"
        if point.champion_win_share is not None:
            evaluation += f", {point.champion_win_share:.2f} against champion"
        update_progress(update.progress, 1, f"{status}, {evaluation}")

    try:
        with track_progress("starting") as update_progress:
            policy = train(run, report_update, on_status=partial(update_progress, 0, None))
    except KeyboardInterrupt, ChildProcessError:
        if run.checkpoint_path.exists():
            print_message(f"Saved. To resume, add: --resume --out {quote(str(run.directory))}")
        raise
    print_message(f"{status}. The policy is saved at {run.policy_path}")
    return policy


def _print_final_evaluation(run: Run, policy: NetworkPolicy, num_games: int | None) -> None:
    """Evaluate `policy` against the baselines, any champion and the run's fixed opponents."""
    names = ["random", "greedy", "counting", *["champion"] * (run.rules in CHAMPIONS)]
    names += run.settings.opponent
    rows, partner = [], None
    if partner_name := run.settings.partner:
        partner = partner_name, load(disambiguate_builtin_name(partner_name), run.rules)
    for name in dict.fromkeys(_normalize_builtin_name(name) for name in names if name != SELF):
        opponent = name, load(disambiguate_builtin_name(name), run.rules)
        is_slow = (
            not (num_games or isinstance(opponent[1], Random))
            and choose_evaluation_game_count(policy, opponent, partner) < EVALUATION_GAME_COUNT
        )
        cells = _evaluate_against_opponent(
            policy, opponent, partner, run, num_games or (200 if is_slow else 10_000)
        )
        # An opponent that was moved before a resume has its new name only in the settings.
        training_names = *policy.trained_against, *run.settings.opponent
        is_training_opponent = name in map(_normalize_builtin_name, training_names)
        rows.append([name, *cells, "yes" if is_training_opponent else "no"])
    title = f"Evaluation on held-out games, {run.rules.num_players} players"
    title += f", with the partner {partner_name}" * bool(partner)
    print_table(TextTable(title, EVALUATION_HEADER, rows))


def _evaluate_against_opponent(
    policy: NetworkPolicy, opponent: Entrant, partner: Entrant | None, run: Run, num_games: int
) -> list[str]:
    """Return the win share and the game count, formatted as table cells."""
    seed = run.settings.seed
    if partner:  # The arena's teams cannot combine every pair of observation types.
        game_count = 4 * max(ceil(num_games / 4), MIN_DECK_COUNT)
        share = evaluate_policy(policy, opponent, game_count, seed, partner, SeedNamespace.ARENA)
    else:
        with track_progress("playing") as update_progress:
            options = {"games": num_games, "seed": seed, "jobs": 1, "on_progress": update_progress}
            share, game_count = estimate_win_share(policy, opponent, run.rules, **options)
    return [f"{share}", f"{game_count:,}"]


def disambiguate_builtin_name(name: str) -> str:
    """Append a colon to a built-in name, since the run directory may now have the same name."""
    normalized_name = _normalize_builtin_name(name)
    return f"{normalized_name}:" if normalized_name in BUILTIN_POLICIES else name


def _normalize_builtin_name(name: str) -> str:
    """Map `Greedy` and `greedy:` to `greedy`. Return a name that is not built in unchanged."""
    normalized_name = name.strip().lower().removesuffix(":")
    return normalized_name if normalized_name in BUILTIN_POLICIES else name
