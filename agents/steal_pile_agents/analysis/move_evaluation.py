"""Estimates of the win share and regret of each move in a position or a recorded game."""

from typing import NamedTuple

import numpy as np

from steal_pile_env import Policy, Record, Rules
from steal_pile_env.cards import NUM_SUITS
from steal_pile_env.sampling import get_turns
from steal_pile_env.utils import Array, validate_option

from ..loading.loader import load_champion
from ..networks.serialization import RulesMismatchError
from ..policies.baselines import Counting
from ..search.empirical_beliefs import EmpiricalBeliefModel
from ..search.expert import BeliefWeightedSearch
from ..search.monte_carlo import SAMPLE_COUNT_RANGE
from ..utils.intervals import Estimate


class MoveEvaluation(NamedTuple):
    rank: int
    win_share: Estimate  # A tied win counts as a fraction.
    regret: Estimate  # The best move's win share minus this move's, paired by sample.


class TurnReview(NamedTuple):
    moves: list[MoveEvaluation]  # the best first
    beliefs: dict[int, Array]  # for each other seat, the probability that it holds each rank


class MoveEvaluator:
    """Evaluates moves by rollouts to the end of the game, with the champion in every seat.

    Under rules that have no champion, the rollout policy is `counting`. Pass
    `has_deal_history=False` for observations from `parse_position`, which do not record the
    current deal's earlier moves.
    """

    min_regret = 0.0  # of a mistake, at the lower end of its interval

    def __init__(self, rules: Rules, num_samples: int, has_deal_history: bool = True) -> None:
        self.rules = rules
        self.num_samples = validate_option("samples", num_samples, SAMPLE_COUNT_RANGE[29:])
        self.policy: Policy
        try:
            self.policy_name, self.policy = "champion", load_champion(rules)
        except RulesMismatchError:
            self.policy_name, self.policy = "counting", Counting(rules)
        self.method = f"{self.num_samples:,} games per move played out by {self.policy_name}"
        self.search = BeliefWeightedSearch(
            EmpiricalBeliefModel(rules, self.policy, has_deal_history), self.num_samples
        )

    def evaluate_moves(
        self, observations: Array, rng: np.random.Generator, reference_rank: int | None = None
    ) -> list[MoveEvaluation]:
        """Return the legal moves of one position, by decreasing win share.

        `observations` has one row, or one row per sample if the position is uncertain. Regret is
        relative to `reference_rank`, or to the best move if that is None.
        """
        search = (
            self.search
            if len(observations) == 1
            else BeliefWeightedSearch(self.search.empirical_beliefs, 1, "rollout")
        )
        win_shares = np.concatenate(list(search.sample_win_shares(observations, rng)), axis=1)
        means = win_shares.mean(axis=1)
        ranks = np.argsort(-means, kind="stable")[: np.count_nonzero(~np.isnan(means))]
        regrets = win_shares[ranks[0] if reference_rank is None else reference_rank] - win_shares
        return [
            MoveEvaluation(
                int(rank),
                Estimate.from_values(win_shares[rank]),
                Estimate.from_values(regrets[rank], -1),
            )
            for rank in ranks
        ]

    def is_exact(self, observations: Array) -> bool:
        """Return whether `evaluate_moves` solves this position exactly."""
        return len(observations) == 1 and bool(
            self.search.is_exact(get_turns(self.rules, observations[0]))
        )

    def review_turn(self, record: Record, turn: int, rng: np.random.Generator) -> TurnReview:
        """Evaluate the position at `turn`, using only that player's observation."""
        observation = record.game(turn).observe()[0]
        moves = self.evaluate_moves(observation[None], rng)
        played_ranks = [card // NUM_SUITS for card in record.moves[turn : turn + 1]]
        if any(move.regret.low > 0 for move in moves if move.rank in played_ranks):
            # Evaluate again on independent samples to remove the maximization bias.
            best_rank = moves[0].rank
            moves = self.evaluate_moves(observation[None], rng, best_rank)
            moves.sort(key=lambda move: move.rank != best_rank)
        beliefs = self.search.estimate_beliefs(observation, *rng.spawn(1))
        other_seats = self.rules.get_seats_from(self.rules.turn_order[turn])[1:]
        return TurnReview(moves, dict(zip(other_seats, beliefs, strict=True)))


def find_reviewable_turns(record: Record, viewer: int | None) -> list[int]:
    """Return the unforced turns whose entire hand `viewer` has seen by the end of `record`.

    `viewer` is a seat, or None for a spectator.
    """
    rules = record.rules
    remaining_hands = record.view(0).hands
    unfinished_deal_turns = rules.get_deal_turns(len(record.moves))
    return [
        turn
        for turn, seat in zip(range(len(record.moves)), rules.turn_order, strict=False)
        if viewer in (None, seat) or turn not in unfinished_deal_turns or not remaining_hands[seat]
        if record.game(turn).observe()[1].sum() > 1
    ]
