"""The choice of the tightest method that applies to a policy."""

from dataclasses import replace
from os import PathLike
from tempfile import TemporaryDirectory
from typing import Any

from steal_pile_env import Policy, Rules
from steal_pile_env.game import validate_rules
from steal_pile_env.utils import validate_option

from ..analysis.shards import count_decks
from ..loading.solutions import has_solution, load_nash
from ..policies.probabilities import ProbabilitiesUnavailableError
from ..tournament.arena import EntrantSpec, get_default_name, load_entrant
from ..training.run import Run
from ..training.settings import Settings
from ..utils.intervals import Estimate
from ..utils.parallel import ProgressCallback
from ..utils.seeds import SEED_RANGE
from .exact import exploitability
from .limits import NoExactResponseError
from .sampled import DEFAULT_GAME_COUNT, estimate_exploitability
from .trained import ExploitResult, add_training_defaults, evaluate_response

METHODS = "auto", "exact", "per-deal", "trained"


def exploit(
    policy: EntrantSpec,
    rules: Rules | None = None,
    *,
    method: str = "auto",
    games: int | None = None,
    seed: int = 0,
    jobs: int | None = None,
    solution: str | PathLike[str] | None = None,
    on_progress: ProgressCallback = lambda completed, total: None,
    **settings: Any,
) -> ExploitResult:
    """Measure the win share of the strongest response to `policy` that can be computed.

    Args:
        policy: Any entrant of the arena. It fills all opposing teams.
        rules: The rules of the game. Defaults to `Rules()`.
        method: "exact" as in `exploitability`, "per-deal" as in `estimate_exploitability`,
            "trained" for a network with search, or "auto" for the first of those that applies.
        games: The number of games, unless the method is exact.
        seed: The seed of the decks and of the training.
        jobs: The number of worker processes, as joblib's `n_jobs`.
        solution: The output of `steal-pile solve`, for rules that `nash` has no table for.
        on_progress: Called with the completed and the total amount of work of each stage.
        **settings: Fields of `Settings`, such as `minutes=1`. Any of them selects "trained", which
            takes three minutes by default and needs the train extra.

    Returns:
        The `method` that was used, and the response's `share`.

    Raises:
        ValueError: If an argument is invalid, or `method` does not apply to `policy` and `rules`.
    """
    name, rules = get_default_name(policy), validate_rules(rules)
    opponent, seed = load_entrant(policy, rules), validate_option("seed", seed, SEED_RANGE)
    games = games if games is None else validate_option("games", games, range(1, 10**6 + 1))
    options: dict[str, Any] = {"jobs": jobs, "on_progress": on_progress}
    methods = list_untrained_methods(method, bool(settings))
    result, notes = try_methods(opponent, rules, methods, games, seed, solution, **options)
    if result:
        return result
    from ..training.trainer import train

    settings = add_training_defaults(settings) | {"opponent": "policy", "seed": seed}
    with TemporaryDirectory() as directory:
        run = replace(
            Run.new(directory, rules, Settings(**settings)), policies={"policy": opponent}
        )
        response = train(run, lambda update: on_progress(update.progress, 1))
        *_, result = evaluate_response(run, response, (name, opponent), games, games, **options)
    return result._replace(notes=notes + result.notes)


def list_untrained_methods(method: str, has_training_options: bool) -> dict[str, bool]:
    """Return the methods to try before training, and whether each is required to apply."""
    method = validate_option("method", method, METHODS)
    if method == "trained" or (method == "auto" and has_training_options):
        return {}
    if has_training_options:
        raise ValueError(f"the method {method!r} trains nothing: omit the training options")
    return {"exact": False, "per-deal": False} if method == "auto" else {method: True}


def try_methods(
    policy: Policy,
    rules: Rules,
    methods: dict[str, bool],
    games: int | None,
    seed: int,
    solution: str | PathLike[str] | None,
    **options: Any,
) -> tuple[ExploitResult | None, tuple[str, ...]]:
    """Return the result of the first method that applies, and why the earlier ones did not."""
    notes, games = tuple[str, ...](), games or DEFAULT_GAME_COUNT
    if solution:
        load_nash(rules, solution)  # A wrong path is an error with any method.
    for method, is_required in methods.items():
        try:
            if method == "exact":
                return _compute_exact_result(policy, rules, **options), notes
            if is_required or solution or has_solution(rules):
                share = estimate_exploitability(
                    policy, rules, games=games, seed=seed, solution=solution, **options
                )
                return ExploitResult(method, share, 2 * count_decks(games), notes), notes
        except (NoExactResponseError, ProbabilitiesUnavailableError) as error:
            cause = error.args[0] if error.args else error
            if is_required:
                raise ValueError(
                    f"{cause}. The method 'auto' accepts any policy and game"
                ) from None
            notes += (f"No {method} best response was computed: {cause}.",)
    return None, notes


def _compute_exact_result(policy: Policy, rules: Rules, **options: Any) -> ExploitResult:
    if rules.teams == "partners":
        raise NoExactResponseError("the exact method controls one seat, and not a team of partners")
    share = exploitability(policy, rules, **options).share
    return ExploitResult("exact", Estimate(share, share, share), 0)
