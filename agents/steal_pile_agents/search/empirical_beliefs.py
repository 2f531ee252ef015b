"""Approximate beliefs about hidden hands, from frequencies counted in self-play."""

from functools import cached_property

import numpy as np

from steal_pile_env import Games, Policy, Rules
from steal_pile_env.rollouts import PolicyRunner
from steal_pile_env.utils import Array

from ..policies.features import Features

_FEATURE_CODE_COUNT = 128  # 7 binary features
_CALIBRATION_GAME_COUNT = 2048
_PSEUDOCOUNT = 10  # Shrinks the odds ratio of a rare feature code toward 1.


def get_opponent_hands(games: Games) -> Array:
    """Return the other seats' hands, clockwise from the current seat: (opponents, ranks, games)."""
    return games.read_field("hands", games.seat)[1:]


class EmpiricalBeliefModel:
    """Weights sampled hands by how often `policy` holds such cards in self-play.

    If `has_deal_history` is False, the fields `played` and `passed` are ignored: their zeros then
    mean "unknown", not "did not happen".
    """

    def __init__(self, rules: Rules, policy: Policy, has_deal_history: bool = True) -> None:
        self.rules = rules
        self.policy = policy
        self.has_deal_history = has_deal_history

    def __copy__(self) -> EmpiricalBeliefModel:
        return self  # It has no per-game state, so all seats can share the cached table.

    def compute_weights(self, observation: Array, candidates: Games) -> Array:
        """Return importance weights of the uniformly sampled `candidates`.

        The shape is (len(observation), candidates per observation).
        """
        log_odds_ratios = self.get_log_odds_ratios(observation, candidates.turn)
        hands = get_opponent_hands(candidates).reshape(*log_odds_ratios.shape, -1)
        return np.asarray(np.exp(np.einsum("org,orgc->gc", log_odds_ratios, hands), dtype=float))

    def get_log_odds_ratios(self, observation: Array, turn: int) -> Array:
        """Return the log odds that an opponent holds an unseen card, relative to a uniform deal.

        The shape is (opponents, ranks, games).
        """
        codes = self._encode_features(Features(self.rules, observation))
        return np.asarray(self._log_odds_table[turn][np.arange(len(codes))[:, None, None], codes])

    @cached_property
    def _log_odds_table(self) -> Array:
        """Log odds ratios as (turns, opponents, codes), since a code's meaning varies by turn."""
        games = Games(self.rules, _CALIBRATION_GAME_COUNT, seed=0)
        games.reset()
        runner = PolicyRunner(games, [self.policy] * self.rules.num_players, games.rng)
        ratios_by_turn = []
        while not games.done:
            ratios_by_turn.append(self._estimate_log_odds_ratios(games))
            runner.step()
        return np.array(ratios_by_turn)

    def _encode_features(self, features: Features) -> Array:
        """Pack 7 observable binary features into each code: (opponents, ranks, games)."""
        passed = features["passed"][1:] * self.has_deal_history
        played = (features["played"][1:] > 0) * self.has_deal_history
        tops, unseen = features["tops"], features.unseen_counts
        bits = passed, played, tops[1:], tops[0], features["table"] > 0, unseen > 1, unseen > 2
        return np.asarray(sum(bit * np.int8(1 << shift) for shift, bit in enumerate(bits)))

    def _estimate_log_odds_ratios(self, games: Games) -> Array:
        """Return the log odds ratios at the current turn of `games`: (opponents, codes)."""
        features = Features(self.rules, games.observe()[0])
        priors = np.clip(features.hand_probabilities[1:, 0], 0.01, 0.99)
        odds_ratios = []
        for codes, hand, prior in zip(
            self._encode_features(features), get_opponent_hands(games), priors, strict=True
        ):
            held_counts, other_counts = (
                np.bincount(codes.ravel(), rank_counts.ravel(), _FEATURE_CODE_COUNT)
                for rank_counts in (hand, features.unseen_counts - hand)
            )
            odds_ratios.append(
                (held_counts / prior + _PSEUDOCOUNT) / (other_counts / (1 - prior) + _PSEUDOCOUNT)
            )
        return np.log(odds_ratios, dtype=np.float32)
