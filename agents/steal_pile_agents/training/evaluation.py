"""Evaluating policies during a run, on decks that neither training nor the arena uses."""

from time import monotonic

import numpy as np

from steal_pile_env import Policy
from steal_pile_env.utils import Array

from ..networks.policy import NetworkPolicy
from ..policies.probabilities import ProbabilitiesUnavailableError
from ..search.expert import Expert, get_default_sample_count
from ..tournament.match import Entrant, compute_win_shares, create_dealt_games
from ..utils.intervals import Estimate
from ..utils.parallel import limit_blas_threads
from ..utils.seeds import SeedNamespace, create_seed_sequence
from .run import TrainingState

EVALUATION_GAME_COUNT = 2400
_TIMING_DECK_COUNT = 32


def evaluate_policy(
    policy: NetworkPolicy, opponent: Entrant, num_games: int, seed: int
) -> Estimate:
    """Estimate the win share of `policy` against `opponent`."""
    rules = policy.architecture.layout.rules
    seed_sequence = create_seed_sequence(seed, SeedNamespace.PROGRESS)
    games = create_dealt_games(rules, num_games // len(rules.team_seats), seed_sequence)
    return Estimate.from_values(compute_win_shares(games, ("learner", policy), opponent))


def choose_evaluation_game_count(policy: NetworkPolicy, opponent: Entrant) -> int:
    """Return fewer games for a slow opponent such as search, or evaluation would dominate a run."""
    reduced_game_count = EVALUATION_GAME_COUNT // 40
    evaluate_policy(policy, opponent, len(policy.rules.team_seats), seed=0)  # may compile kernels
    start_time = monotonic()
    evaluate_policy(policy, opponent, reduced_game_count, seed=0)
    return reduced_game_count if monotonic() - start_time > 1 else EVALUATION_GAME_COUNT


def create_search_response(
    response: NetworkPolicy, opponent: Policy, state: TrainingState
) -> Expert:
    """Return a search against `opponent`, guided by the trained best response `response`."""
    if state.curve[-1].games < EVALUATION_GAME_COUNT:
        raise ProbabilitiesUnavailableError(
            "the policy is too slow to compute its action probabilities for every possible hand"
        )
    return Expert(state.rules, get_default_sample_count(state.rules), response, opponent)


def estimate_game_count(seconds: float, expert: Expert, opponent: Entrant) -> int:
    """Estimate how many games the arena plays in `seconds`, to one significant digit."""
    from joblib import cpu_count

    seed_sequence = create_seed_sequence(0, SeedNamespace.PROGRESS)
    games = create_dealt_games(expert.rules, _TIMING_DECK_COUNT, seed_sequence)
    start_time = monotonic()
    with limit_blas_threads():
        compute_win_shares(games, ("search", expert), opponent)
    num_games = _TIMING_DECK_COUNT * len(expert.rules.team_seats)
    num_workers = min(8, cpu_count())  # the arena uses at most eight cores per lineup
    games_per_second = num_games * num_workers / (monotonic() - start_time)
    return max(1, int(float(f"{games_per_second * seconds:.1g}")))


def select_best_policy(
    candidates: list[NetworkPolicy],
    weighted_opponents: list[tuple[Entrant, float]],
    num_decks: int,
    seed: int,
) -> NetworkPolicy:
    """Return the first candidate, unless another has a significantly higher weighted win share."""
    best, *other_candidates = candidates
    seed_sequence = create_seed_sequence(seed, SeedNamespace.SELECTION)
    games = create_dealt_games(best.architecture.layout.rules, num_decks, seed_sequence)
    opponent_weights = [weight for _, weight in weighted_opponents]

    def compute_scores(policy: NetworkPolicy) -> Array:
        win_shares = [
            compute_win_shares(games, ("candidate", policy), opponent)
            for opponent, _ in weighted_opponents
        ]
        return np.asarray(np.average(win_shares, axis=0, weights=opponent_weights))

    best_scores = compute_scores(best) if other_candidates else 0.0
    for candidate in other_candidates:
        scores = compute_scores(candidate)
        if Estimate.from_values(scores - best_scores, -1).low > 0:
            best, best_scores = candidate, scores
    return best
