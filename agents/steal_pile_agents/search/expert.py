"""Search that infers hidden hands from observed actions, and its network-guided variant."""

import numpy as np

from steal_pile_env import Games, Policy, Rules
from steal_pile_env.rollouts import PolicyRunner
from steal_pile_env.sampling import get_turns
from steal_pile_env.utils import Array

from ..networks.policy import NetworkPolicy
from ..policies.probabilities import probe_policy
from ..utils.sampling import sample_systematically
from .bayesian_beliefs import BayesianBeliefModel
from .critic import Critic
from .empirical_beliefs import EmpiricalBeliefModel, get_opponent_hands
from .endgame import solve_endgame
from .histories import convert_observations
from .monte_carlo import TIE_BREAK_WEIGHT, Search

_FULL_DECK_SAMPLE_COUNT = 64
_CANDIDATES_PER_SAMPLE = 8  # Uniform proposals drawn for each sample that resampling keeps.
_PRIOR_LOGIT_WEIGHT = 0.005  # Win share added to an action's score per logit of the guide.
_UNKNOWN_OPPONENT_SMOOTHING = 0.05
_KNOWN_OPPONENT_SMOOTHING = 1e-4


class BeliefWeightedSearch(Search):
    """Search with importance resampling of the hidden cards under `empirical_beliefs`."""

    def __init__(
        self, empirical_beliefs: EmpiricalBeliefModel, samples: int, endgame: str = "exact"
    ) -> None:
        super().__init__(empirical_beliefs.rules, samples, empirical_beliefs.policy, endgame)
        self.empirical_beliefs = empirical_beliefs

    def estimate_beliefs(self, observation: Array, rng: np.random.Generator) -> Array:
        """Return the probability that each next seat holds each rank, in one position."""
        games = self._sample_games(observation[None], self.samples, rng)
        return np.asarray((get_opponent_hands(games) > 0).mean(axis=-1))

    def _sample_games(
        self, observation: Array, num_samples: int, rng: np.random.Generator
    ) -> Games:
        turn = int(get_turns(self.rules, observation[0]))
        if not turn or self.is_exact(turn):  # No action has been observed, or no card is hidden.
            return super()._sample_games(observation, num_samples, rng)
        candidates = super()._sample_games(observation, num_samples * _CANDIDATES_PER_SAMPLE, rng)
        weights = self._compute_weights(observation, candidates)
        return candidates.take_unchecked(sample_systematically(weights, num_samples, rng))

    def _compute_weights(self, observation: Array, candidates: Games) -> Array:
        return self.empirical_beliefs.compute_weights(observation, candidates)


def get_default_sample_count(rules: Rules) -> int:
    """Return the default `samples` of `Expert`, which is larger where shorter games cost less."""
    return round(_FULL_DECK_SAMPLE_COUNT * min(Rules().num_cards / rules.num_cards, 2) ** 2)


class Expert(BeliefWeightedSearch):
    """A policy that improves on a trained network by search.

    It samples hidden hands from their posterior, rolls out each legal action to the next deal, and
    bootstraps from the value head of `guide`. If those values do not predict wins, rollouts run to
    the end of the game and only the last 16 moves are searched. The logits of `guide` act as a
    prior, so that sampling noise does not decide between actions of similar value.

    It takes the `history` observation. It is called like `Search`, and also has `values`.

    Args:
        rules: The rules of the game.
        samples: The number of samples of the hidden cards per decision, from 1 to 100,000.
        guide: A `NetworkPolicy` trained for `rules`, such as `load("champion", rules)`.
        rival: The opponents' policy, if known. The result is then a local best response (Lisý and
            Bowling 2017). If None, the other seats are modeled by `guide`; since that model may
            be wrong, only the last 16 moves are searched and `guide` selects the earlier ones.

    Raises:
        ValueError: If `guide` is not a network, `guide` or `rival` was created for other rules,
            `samples` is out of range, or the action probabilities of `rival` cannot be computed,
            for example because it is stateful.
    """

    def __init__(
        self, rules: Rules, samples: int, guide: Policy, rival: Policy | None = None
    ) -> None:
        if not isinstance(guide, NetworkPolicy):
            raise ValueError(
                f"guide must be a trained network, got {type(guide).__name__}; pass a checkpoint"
            )
        if (guide_rules := guide.architecture.layout.rules) != rules:
            raise ValueError(
                f"guide was trained for {guide_rules.format_differences(rules)}; pass a guide "
                "trained for the rules of this game"
            )
        if rival:
            probe_policy(rival, rules)
        super().__init__(EmpiricalBeliefModel(rules, rival or guide), samples)
        self.guide = guide
        self.rival = rival
        self.observation = "history"
        smoothing = _KNOWN_OPPONENT_SMOOTHING if rival else _UNKNOWN_OPPONENT_SMOOTHING
        self.bayesian_beliefs = BayesianBeliefModel(rules, self._create_lineup(0), smoothing)
        self.critic = Critic(guide, self._create_lineup(0))

    def _select_actions(self, observation: Array, mask: Array, rng: np.random.Generator) -> Array:
        if self.rival and self.critic.is_predictive:
            return super()._select_actions(observation, mask, rng)
        actions = self.guide(self._to_guide_observation(observation), mask, rng)
        if (is_late := self._is_late_game(observation)).any():
            actions[is_late] = super()._select_actions(observation[is_late], mask[is_late], rng)
        return actions

    def _score_actions(self, observation: Array, rng: np.random.Generator) -> Array:
        is_exact = self.is_exact(get_turns(self.rules, observation))[:, None]
        logits = self.guide.evaluate(self._to_guide_observation(observation))[0]
        prior_logits = np.where(is_exact, 0, logits)
        win_shares, tie_breaks = self._estimate_mean_outcomes(observation, rng)
        return np.asarray(
            win_shares + TIE_BREAK_WEIGHT * tie_breaks + _PRIOR_LOGIT_WEIGHT * prior_logits
        )

    def _compute_weights(self, observation: Array, candidates: Games) -> Array:
        has_history = candidates.layout.observation == "history"
        belief_model = self.bayesian_beliefs if has_history else self.empirical_beliefs
        return belief_model.compute_weights(observation, candidates)

    def _solve_endgame(self, games: Games, seat: int) -> tuple[Array, Array]:
        """Without `rival`, use minimax results and break ties by win share against `guide`."""
        leads, win_shares = solve_endgame(games, seat, self.rollout)
        return win_shares if self.rival else (np.sign(leads) + 1) / 2, win_shares

    def _compute_rollout_outcomes(
        self, games: Games, seat: int, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        rules = self.rules
        runner = PolicyRunner(games, self._create_lineup(seat), rng)
        later_deal_turns = range(rules.get_deal_turns(games.turn - 1).stop, rules.num_moves)
        # With at most one card per player left to deal, all later moves are forced.
        if not (self.critic.is_predictive and len(later_deal_turns) > rules.num_players):
            runner.run()
            win_shares, leads, _ = games.compute_scores()[:, seat]
            return win_shares, leads
        while games.turn not in later_deal_turns or games.seat != seat:
            runner.step()
        return self.critic.estimate_win_shares(games), games.leads[:, seat]

    def _create_lineup(self, seat: int) -> list[Policy]:
        """Return each seat's policy: `guide` for the team of `seat`, `rollout` for the others."""
        team_seats = self.rules.get_team_seats(seat)
        return [self.guide if index in team_seats else self.rollout for index in self.rules.seats]

    def _to_guide_observation(self, observation: Array) -> Array:
        return convert_observations(self.rules, observation, self.guide.observation)
