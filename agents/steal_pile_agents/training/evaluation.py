"""Evaluating policies during a run, on decks that training does not use."""

from functools import partial
from time import monotonic

import numpy as np

from steal_pile_env import Rules
from steal_pile_env.utils import Array

from ..loading.loader import CHAMPIONS, load_champion
from ..networks.policy import NetworkPolicy
from ..policies.baselines import Greedy
from ..tournament.match import Entrant, compute_win_shares, create_dealt_games
from ..utils.intervals import Estimate
from ..utils.seeds import SeedNamespace, create_seed_sequence
from .league import League
from .learning_curve import CurvePoint
from .run import TrainingState
from .settings import SELF, Settings

EVALUATION_GAME_COUNT = 2400


class CurveEvaluator:
    """Plays greedy, or without self-play the first opponent, and any champion."""

    def __init__(self, rules: Rules, settings: Settings, league: League) -> None:
        self.seed = settings.seed
        self.partner = league.partner.entrant if league.partner else None
        self.opponent: Entrant = "greedy", Greedy(rules)
        if SELF not in settings.opponent:
            self.opponent = league.fixed_opponents[0].entrant
        self.champion = ("champion", load_champion(rules)) if rules in CHAMPIONS else None

    def evaluate(self, policy: NetworkPolicy, state: TrainingState) -> CurvePoint:
        """Return the point at `state`. The game count is that of the run's earlier points."""
        name, partner = self.opponent[0], self.partner
        num_games = (
            state.curve[-1].games
            if state.curve
            else choose_evaluation_game_count(policy, self.opponent, partner)
        )
        play = partial(
            evaluate_policy, policy, num_games=num_games, seed=self.seed, partner=partner
        )
        share, champion_share = play(self.opponent), play(self.champion) if self.champion else ()
        return CurvePoint(
            state.steps, state.seconds, name, num_games, *share, state.steps, *champion_share
        )


def evaluate_policy(
    policy: NetworkPolicy,
    opponent: Entrant,
    num_games: int,
    seed: int,
    partner: Entrant | None = None,
    namespace: SeedNamespace = SeedNamespace.PROGRESS,
) -> Estimate:
    """Estimate the win share of `policy` against `opponent`."""
    rules = policy.architecture.layout.rules
    seed_sequence = create_seed_sequence(seed, namespace)
    deck_count = num_games // (rules.num_players if partner else rules.num_teams)
    games = create_dealt_games(rules, deck_count, seed_sequence)
    return Estimate.from_values(compute_win_shares(games, ("learner", policy), opponent, partner))


def choose_evaluation_game_count(
    policy: NetworkPolicy, opponent: Entrant, partner: Entrant | None = None
) -> int:
    """Return fewer games for a slow opponent such as search, or evaluation would dominate a run."""
    reduced_game_count = EVALUATION_GAME_COUNT // 40
    evaluate_policy(policy, opponent, policy.rules.num_players, 0, partner)  # may compile kernels
    start_time = monotonic()
    evaluate_policy(policy, opponent, reduced_game_count, 0, partner)
    return reduced_game_count if monotonic() - start_time > 1 else EVALUATION_GAME_COUNT


def select_best_policy(
    candidates: list[NetworkPolicy],
    weighted_opponents: list[tuple[Entrant, float]],
    num_decks: int,
    seed: int,
    partner: Entrant | None = None,
) -> NetworkPolicy:
    """Return the first candidate, unless another has a significantly higher weighted win share."""
    best, *other_candidates = candidates
    seed_sequence = create_seed_sequence(seed, SeedNamespace.SELECTION)
    games = create_dealt_games(best.architecture.layout.rules, num_decks, seed_sequence)
    opponent_weights = [weight for _, weight in weighted_opponents]

    def compute_scores(policy: NetworkPolicy) -> Array:
        win_shares = [
            compute_win_shares(games, ("candidate", policy), opponent, partner)
            for opponent, _ in weighted_opponents
        ]
        return np.asarray(np.average(win_shares, axis=0, weights=opponent_weights))

    best_scores = compute_scores(best) if other_candidates else 0.0
    for candidate in other_candidates:
        scores = compute_scores(candidate)
        if Estimate.from_values(scores - best_scores, -1).low > 0:
            best, best_scores = candidate, scores
    return best
