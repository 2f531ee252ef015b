"""The choice of the tightest method that applies to a policy."""

from dataclasses import replace
from os import PathLike
from tempfile import TemporaryDirectory
from typing import Any

from steal_pile_env import Policy, Rules
from steal_pile_env.game import validate_rules
from steal_pile_env.utils import validate_option

from ..analysis.shards import count_decks
from ..loading.loader import PolicySpec, resolve_policy
from ..loading.solutions import has_solution
from ..policies.probabilities import ProbabilitiesUnavailableError
from ..tournament.arena import get_default_name
from ..training.run import Run
from ..training.settings import Settings
from ..utils.intervals import Estimate
from ..utils.parallel import ProgressCallback
from .exact import exploitability
from .limits import NoExactResponseError
from .sampled import DEFAULT_GAME_COUNT, estimate_exploitability
from .trained import TRAINING_DEFAULTS, ExploitResult, evaluate_response

METHODS = "auto", "exact", "per-deal", "trained"


def exploit(
    policy: PolicySpec,
    rules: Rules | None = None,
    *,
    method: str = "auto",
    games: int | None = None,
    seed: int = 0,
    jobs: int | None = None,
    solution: str | PathLike[str] | None = None,
    settings: Settings | None = None,
    on_progress: ProgressCallback = lambda completed, total: None,
) -> ExploitResult:
    """Measure the win share of the strongest response to `policy` that can be computed.

    Args:
        policy: Any policy, or a name or path that `load` accepts. It fills all opposing teams.
        rules: The rules of the game. Defaults to `Rules()`.
        method: "exact" as in `exploitability`, "per-deal" as in `estimate_exploitability`,
            "trained" for a network with search, or "auto" for the first of those that applies.
        games: The number of games, unless the method is exact.
        seed: The seed of the decks and of the training.
        jobs: The number of worker processes, as joblib's `n_jobs`.
        solution: The output of `steal-pile solve`, for rules that `nash` has no table for.
        settings: The settings of the training, except `opponent` and `seed`. It takes three
            minutes by default, and needs the train extra.
        on_progress: Called with the completed and the total amount of work of each stage.

    Returns:
        The `method` that was used, and the response's `share`.

    Raises:
        ValueError: If an argument is invalid, or `method` does not apply to `policy` and `rules`.
    """
    name, rules = get_default_name(policy), validate_rules(rules)
    opponent = resolve_policy(policy, rules)
    options: dict[str, Any] = {"jobs": jobs, "on_progress": on_progress}
    result, notes = solve_response(opponent, rules, method, games, seed, solution, **options)
    if result:
        return result
    from ..training.trainer import train

    settings = replace(settings or Settings(**TRAINING_DEFAULTS), opponent=("policy",), seed=seed)
    with TemporaryDirectory() as directory:
        run = replace(Run.new(directory, rules, settings), policies={"policy": opponent})
        response = train(run, lambda update: on_progress(update.progress, 1))
        *_, result = evaluate_response(run, response, (name, opponent), games, games, **options)
    return result._replace(notes=notes + result.notes)


def solve_response(
    policy: Policy,
    rules: Rules,
    method: str,
    games: int | None,
    seed: int,
    solution: str | PathLike[str] | None,
    **options: Any,
) -> tuple[ExploitResult | None, tuple[str, ...]]:
    """Return the result of a method that needs no training, or None, and the notes so far."""
    method, notes = validate_option("method", method, METHODS), tuple[str, ...]()
    try:
        if method in ("auto", "exact"):
            if rules.teams == "partners":
                raise NoExactResponseError("it controls one seat, and not a team of partners")
            share = exploitability(policy, rules, **options).share
            return ExploitResult("exact", Estimate(share, share, share), 0), notes
    except NoExactResponseError as error:
        if method == "exact":
            raise
        notes += (f"No exact best response was computed: {error.cause}.",)
    try:
        if method == "per-deal" or (
            method == "auto" and games != 0 and (solution or has_solution(rules))
        ):
            games = DEFAULT_GAME_COUNT if games is None else games
            options |= {"games": games, "seed": seed, "solution": solution}
            estimate = estimate_exploitability(policy, rules, **options)
            return ExploitResult("per-deal", estimate, 2 * count_decks(games), notes), notes
    except ProbabilitiesUnavailableError as error:
        if method == "per-deal":
            raise
        notes += (f"No per-deal best response was computed: {error}.",)
    return None, notes
