"""The exact posterior over hidden hands, given each player's policy and observed actions."""

import numpy as np

from steal_pile_env import Games, Policy, Rules
from steal_pile_env.cards import NUM_SUITS
from steal_pile_env.game import layout_of
from steal_pile_env.policy import get_observation_type
from steal_pile_env.utils import Array

from ..policies.probabilities import compute_action_probabilities
from .histories import Turn, iterate_deal_turns


class BayesianBeliefModel:
    """Weights sampled hands by the likelihood of the actions observed in the current deal.

    `players` lists each seat's policy, clockwise from the observer. `smoothing` is added to each
    action's probability, in case the actual policy differs from the assumed one.
    """

    def __init__(self, rules: Rules, players: list[Policy], smoothing: float) -> None:
        self.rules = rules
        self.lineup = players
        self.smoothing = smoothing

    def __copy__(self) -> BayesianBeliefModel:
        return self  # It has no per-game state, so all seats can share one instance.

    def compute_weights(self, histories: Array, candidates: Games) -> Array:
        """Return importance weights of the uniformly sampled `candidates`.

        The shape is (len(histories), candidates per history).
        """
        turns = list(iterate_deal_turns(self.rules, histories))
        num_histories = len(histories)
        candidates_per_history = candidates.num_games // num_histories
        all_hands = candidates.read_field("hands", 0)
        history_indices = np.arange(num_histories).repeat(candidates_per_history)
        weights = np.ones(candidates.num_games)
        other_seats = self.rules.get_seats_from(candidates.seat)[1:]
        for seat, policy in zip(other_seats, self.lineup[1:], strict=True):
            seat_turns = [turn for turn in turns if turn.games_before.seat == seat]
            if seat_turns and all_hands[seat, :, 0].any():
                # Many candidates repeat a (history, hand) pair, so evaluate each pair once.
                hands = all_hands[seat]
                hand_keys = (NUM_SUITS + 1) ** np.arange(len(hands)) @ hands
                keys = hand_keys * num_histories + history_indices
                _, unique_indices, inverse = np.unique(keys, return_index=True, return_inverse=True)
                likelihoods = self._compute_likelihoods(
                    policy, seat_turns, history_indices[unique_indices], hands[:, unique_indices].T
                )
                weights *= likelihoods[inverse]
        return weights.reshape(num_histories, candidates_per_history)

    def _compute_likelihoods(
        self, policy: Policy, turns: list[Turn], history_indices: Array, hands: Array
    ) -> Array:
        """Return the likelihood of the actions in `turns` for each row of `hands` (rows, ranks).

        Iterates over `turns` in reverse and adds each played card back to `hands`, in place.
        """
        rows = np.arange(len(history_indices))
        likelihoods = np.ones(len(history_indices))
        layout = layout_of(self.rules, get_observation_type(policy))
        for games_before, played_ranks in reversed(turns):
            ranks = played_ranks[history_indices]
            public_observation = games_before.unpack_observation(layout, games_before.seat)[0]
            observation = public_observation.T.take(history_indices, axis=1).T
            hands[rows, ranks] += 1
            layout.field(observation, "hand")[:] = hands
            probabilities = compute_action_probabilities(policy, observation, hands > 0)
            # Importance weight: the proposal reveals a uniformly random card, so it oversamples
            # a rank in proportion to its count in `hands`. Divide by that count.
            likelihoods *= (probabilities[rows, ranks] + self.smoothing) / hands[rows, ranks]
        return likelihoods
