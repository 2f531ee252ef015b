"""Heuristic baseline policies. Checkpoints depend on the class names: see `compute_fingerprint`.

The scores use only operations that torch tensors have too, since the trainer runs them on a GPU.
"""

import numpy as np

from steal_pile_env import Rules
from steal_pile_env.utils import Array

from .action_sampling import sample_uniform_action
from .features import Features

# Weights of the `Counting` score, which is measured in cards.
_IMMEDIATE_RISK_WEIGHT = 1
_FUTURE_RISK_WEIGHT = 0.1
_PAIR_DISCARD_BONUS = 0.5
_DISCARD_RISK_WEIGHT = 0.2
_SCORE_OFFSET = 1000  # keeps every score positive


class Random:
    """Plays a uniformly random legal action. Subclasses override `get_candidate_actions`."""

    def __init__(self, rules: Rules) -> None:
        self.rules = rules

    def __call__(self, observation: Array, mask: Array, rng: np.random.Generator) -> Array:
        return sample_uniform_action(self.get_candidate_actions(observation, mask), rng)

    def get_candidate_actions(self, observation: Array, mask: Array) -> Array:
        """Return a mask (num_games, num_ranks) of the actions to sample from."""
        return mask

    def score_legal_actions(self, features: Features) -> Array:
        """Return `compute_action_scores`, with 0 for each illegal action."""
        return self.compute_action_scores(features) * features.to_count(features["hand"] > 0)

    def compute_action_scores(self, features: Features) -> Array:
        """Return a positive score for each action, with shape (num_ranks, num_games)."""
        return features.to_count(features["hand"] > 0)

    def probabilities(self, observation: Array, mask: Array) -> Array:
        candidates = self.get_candidate_actions(observation, mask)
        return np.asarray(candidates / candidates.sum(axis=1, keepdims=True))


class Greedy(Random):
    """Maximizes the number of cards that its team gains this turn, and breaks ties at random."""

    def get_candidate_actions(self, observation: Array, mask: Array) -> Array:
        scores = self.score_legal_actions(Features(self.rules, observation))
        return np.asarray(scores == scores.max(axis=0)).T

    def compute_action_scores(self, features: Features) -> Array:
        return features.team_gains + 1


class Counting(Greedy):
    """Counts cards to trade off the size of a capture against the risk of losing its pile."""

    def compute_action_scores(self, features: Features) -> Array:
        unseen_counts = features.unseen_counts
        pile_size = features["pile_sizes"][0]
        has_pair = features.to_count(features["hand"] > 1)
        is_capture = features.to_count(features.gains > 0)
        # An opponent who declined to capture a rank probably holds no card of that rank.
        candidate_opponent_count = sum(
            1 - features["passed"][seat] for seat in self.rules.get_opponent_seats(0)
        )
        # A pair halves the risk, because the second card can steal the pile back.
        steal_risk = (unseen_counts * (2 - has_pair)) * (
            candidate_opponent_count * features.hand_probabilities[1] * _IMMEDIATE_RISK_WEIGHT
            + _FUTURE_RISK_WEIGHT
        )
        current_expected_loss = (steal_risk * features["tops"][0]).sum(axis=0) * pile_size
        capture_score = (
            features.team_gains + current_expected_loss - steal_risk * (pile_size + features.gains)
        )
        # Cards captured from a partner were already exposed to the same risk.
        for partner_loss in features.partner_losses:
            capture_score += steal_risk * partner_loss
        # Prefer to discard from a pair, or a rank with few unseen cards that could capture it.
        discard_score = features.to_float(has_pair) * _PAIR_DISCARD_BONUS
        discard_score -= features.to_float(unseen_counts) * _DISCARD_RISK_WEIGHT
        scores: Array = (
            _SCORE_OFFSET + capture_score * is_capture + discard_score * (1 - is_capture)
        )
        return scores
