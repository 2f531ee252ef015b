"""The evaluation of a trained response, alone and as the guide of a local best response."""

from collections.abc import Iterator
from time import monotonic
from typing import Any, NamedTuple

from ..networks.policy import NetworkPolicy
from ..policies.probabilities import ProbabilitiesUnavailableError
from ..search.expert import Expert, get_default_sample_count
from ..tournament.arena import estimate_win_share
from ..tournament.match import Entrant, compute_win_shares, create_dealt_games
from ..training.evaluation import EVALUATION_GAME_COUNT
from ..training.run import Run
from ..utils.intervals import Estimate
from ..utils.parallel import count_workers, limit_blas_threads
from ..utils.seeds import SeedNamespace, create_seed_sequence

TRAINING_DEFAULTS: dict[str, Any] = {
    "minutes": 3,
    "entropy": 0.03,
    "gae_lambda": 0.5,
    "temperature": 0.1,
}
_TIMING_DECK_COUNT = 32


class ExploitResult(NamedTuple):
    """The win share of a response to a policy.

    Args:
        method: "exact", "per-deal", "trained" or "trained with search". All but the first give a
            lower bound on the best response's win share.
        share: The `value`, `low` and `high` of a 95% interval. They are equal if it is exact.
        game_count: The number of games behind `share`, or 0 if it is exact.
        notes: Why each tighter method did not apply.
    """

    method: str
    share: Estimate
    game_count: int
    notes: tuple[str, ...] = ()


def add_training_defaults(options: dict[str, Any]) -> dict[str, Any]:
    return TRAINING_DEFAULTS | ({"minutes": None} if "steps" in options else {}) | options


def evaluate_response(
    run: Run,
    response: NetworkPolicy,
    opponent: Entrant,
    games: int | None,
    search_games: int | None,
    **options: Any,
) -> Iterator[ExploitResult]:
    """Yield the result of `response`, then with search if possible. `options` are the arena's."""
    rules, state, notes = run.rules, run.load_checkpoint()[0], []
    expert, options = None, options | {"seed": run.settings.seed}
    if search_games != 0 and state.curve[-1].games < EVALUATION_GAME_COUNT:
        notes.append("No search was run, so the bound is looser: the policy is too slow for it.")
    elif search_games != 0:
        try:
            expert = Expert(rules, get_default_sample_count(rules), response, opponent[1])
        except ProbabilitiesUnavailableError as error:
            notes.append(f"No search was run, so the bound is looser: {error}.")
    games = games or 40 * state.curve[-1].games
    share = estimate_win_share(response, opponent, rules, games=games, **options)
    yield ExploitResult("trained", *share, (*notes,))
    if expert:
        if not expert.critic.is_predictive:
            notes.append(
                "The network's values do not predict wins, so only the last moves were searched."
            )
        games = search_games or _estimate_game_count(
            state.seconds, expert, opponent, options["jobs"]
        )
        share = estimate_win_share(expert, opponent, rules, games=games, **options)
        yield ExploitResult("trained with search", *share, (*notes,))


def _estimate_game_count(
    seconds: float, expert: Expert, opponent: Entrant, jobs: int | None
) -> int:
    """Estimate how many games the arena plays in `seconds`, to one significant digit."""
    seed_sequence = create_seed_sequence(0, SeedNamespace.PROGRESS)
    games = create_dealt_games(expert.rules, _TIMING_DECK_COUNT, seed_sequence)
    start_time = monotonic()
    with limit_blas_threads():
        compute_win_shares(games, ("search", expert), opponent)
    num_games = _TIMING_DECK_COUNT * len(expert.rules.team_seats)
    num_workers = min(8, count_workers(jobs))  # the arena uses at most eight cores per lineup
    games_per_second = num_games * num_workers / (monotonic() - start_time)
    return max(1, int(float(f"{games_per_second * seconds:.1g}")))
