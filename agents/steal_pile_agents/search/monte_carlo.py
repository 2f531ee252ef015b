"""Determinized Monte Carlo search: sample the hidden cards and roll out every legal action."""

from collections.abc import Iterator
from copy import copy
from math import ceil
from typing import Self

import numpy as np

from steal_pile_env import Games, Policy, Rules
from steal_pile_env.policy import check_policy_rules, get_observation_type
from steal_pile_env.rollouts import PolicyRunner
from steal_pile_env.sampling import get_turns, sample_games
from steal_pile_env.utils import Array, validate_option

from ..policies.action_sampling import sample_uniform_action, select_unforced_actions
from ..policies.baselines import Greedy
from ..utils.parallel import split_chunks
from .endgame import expand_legal_actions, solve_endgame
from .greedy_rollouts import run_greedy_rollouts

SAMPLE_COUNT_RANGE = range(1, 100_001)
TIE_BREAK_WEIGHT = 1e-6  # Win share added to an action's score per card of lead.
_BATCH_SIZE = 4096  # Sampled games per batch, before their legal actions are expanded.
_LATE_GAME_MOVE_COUNT = 16
# The lead at the horizon has lower variance than the final result, so it needs fewer samples.
_TRUNCATED_SAMPLE_DIVISOR = 4
# Rollouts break ties between solved actions. Their weight is below 0.5, the value of a draw.
_ENDGAME_ROLLOUT_SAMPLE_COUNT = 16
_ENDGAME_ROLLOUT_WEIGHT = 0.1


class Search:
    """A policy that selects actions by Monte Carlo rollouts on samples of the hidden cards.

    In the last 16 moves of a game it selects the action with the highest mean win share. The final
    result depends only weakly on earlier actions, so those maximize the mean lead in cards after
    `horizon` moves per player, on a quarter of the samples.

    Args:
        rules: The rules of the game.
        samples: The number of uniform samples of the hidden cards per decision, from 1 to 100,000.
        rollout: The policy of every seat during rollouts. Defaults to the greedy baseline.
        endgame: `"exact"` solves a two-player game by minimax once the stock is empty, since no
            card is then hidden. `"rollout"` always uses rollouts.
        horizon: The depth of early rollouts in moves per player, below `rules.num_cards`. If 0,
            every rollout runs to the end of the game.

    Attributes:
        observation: The observation type that the policy takes: `"summary"`, or `"history"` if
            `rollout` takes a type other than `"summary"`.

    Raises:
        ValueError: If `samples`, `endgame` or `horizon` is invalid, or `rollout` is not callable
            or was created for other rules.
    """

    def __init__(
        self,
        rules: Rules,
        samples: int = 500,
        rollout: Policy | None = None,
        endgame: str = "exact",
        horizon: int = 2,
    ) -> None:
        self.rules = rules
        self.samples = validate_option("samples", samples, SAMPLE_COUNT_RANGE)
        self.rollout = rollout or Greedy(rules)
        self.endgame = validate_option("endgame", endgame, ("exact", "rollout"))
        self.horizon = validate_option("horizon", horizon, range(rules.num_cards))
        self._max_rollout_length = rules.num_moves
        if not callable(self.rollout):
            raise ValueError(f"rollout must be a policy, such as load('greedy'), got {rollout!r}")
        check_policy_rules(self.rollout, rules)
        # A sampled game needs the move history to produce any observation type but `summary`.
        self.observation = (
            "summary" if get_observation_type(self.rollout) == "summary" else "history"
        )

    def __call__(self, observation: Array, mask: Array, rng: np.random.Generator) -> Array:
        """Return a legal action per game as integers (games,). See `values` for the arguments."""
        return select_unforced_actions(self._select_actions, observation, mask, rng)

    def values(self, observation: Array, mask: Array, rng: np.random.Generator) -> Array:
        """Estimate the win share of each action. Rollouts are not truncated at `horizon`.

        Args:
            observation: The current player's observations, of the type `self.observation`, as
                int8 (games, size). The rows may be at different turns.
            mask: The legal actions as bool (games, ranks). It is accepted to match the policy
                signature; the legal actions are derived from `observation`.
            rng: The generator for sampling hidden cards and for rollouts.

        Returns:
            The win shares as float64 (games, ranks), with NaN for illegal actions.

        Raises:
            ValueError: If an observation is invalid, is not the current player's, or is from a
                terminated game.
        """
        return np.asarray(self._estimate_mean_outcomes(observation, rng)[0])

    def sample_win_shares(self, observation: Array, rng: np.random.Generator) -> Array:
        """Return the win share of each action in each sample: (games, ranks, samples)."""
        win_shares = np.empty((len(observation), self.rules.num_ranks, self.samples))
        for rows, outcomes in self._iterate_outcome_batches(observation, rng):
            win_shares[rows] = outcomes[0]
        return win_shares

    def is_exact(self, turn: Array | int) -> Array:
        """Return whether the game is solved exactly at each `turn`, instead of by rollouts."""
        rules = self.rules
        deals_all_cards = rules.table_size + rules.num_moves == rules.num_cards
        is_solvable = self.endgame == "exact" and rules.num_players == 2 and deals_all_cards
        return np.asarray(is_solvable & (np.asarray(turn) >= rules.deal_turns[-1].start))

    def _select_actions(self, observation: Array, mask: Array, rng: np.random.Generator) -> Array:
        scores = np.where(mask, self._score_actions(observation, rng), -np.inf)
        return sample_uniform_action(scores == scores.max(axis=1, keepdims=True), rng)

    def _score_actions(self, observation: Array, rng: np.random.Generator) -> Array:
        """Return scores as (games, ranks). They are comparable only within a row."""
        scores = np.empty((len(observation), self.rules.num_ranks))
        is_full_rollout = self._is_late_game(observation) | (self.horizon == 0)
        for rows, compute_scores in (
            (~is_full_rollout, self._estimate_leads_at_horizon),
            (is_full_rollout, self._score_by_final_outcome),
        ):
            if rows.any():
                scores[rows] = compute_scores(observation[rows], rng)
        return scores

    def _estimate_leads_at_horizon(self, observation: Array, rng: np.random.Generator) -> Array:
        """Return each action's mean lead once every seat has made `horizon` moves."""
        rollout_length = self.horizon * self.rules.num_players - 1
        num_samples = ceil(self.samples / _TRUNCATED_SAMPLE_DIVISOR)
        truncated_search = self._copy_with_budget(num_samples, rollout_length)
        return np.asarray(truncated_search._estimate_mean_outcomes(observation, rng)[1])

    def _score_by_final_outcome(self, observation: Array, rng: np.random.Generator) -> Array:
        win_shares, leads = self._estimate_mean_outcomes(observation, rng)
        if (is_exact := self.is_exact(get_turns(self.rules, observation))).any():
            # Among actions of equal minimax value, prefer the best against imperfect play.
            rollout_search = self._copy_with_budget(
                _ENDGAME_ROLLOUT_SAMPLE_COUNT, self._max_rollout_length
            )
            rollout_outcomes = rollout_search._estimate_mean_outcomes(observation[is_exact], rng)
            win_shares[is_exact] += _ENDGAME_ROLLOUT_WEIGHT * rollout_outcomes[0]
        return np.asarray(win_shares + TIE_BREAK_WEIGHT * leads)

    def _copy_with_budget(self, num_samples: int, max_rollout_length: int) -> Self:
        """Return a shallow copy with these limits and with the exact endgame solver disabled."""
        clone = copy(self)
        clone.samples = num_samples
        clone.endgame = "rollout"
        clone._max_rollout_length = max_rollout_length
        return clone

    def _is_late_game(self, observation: Array) -> Array:
        return get_turns(self.rules, observation) >= self.rules.num_moves - _LATE_GAME_MOVE_COUNT

    def _estimate_mean_outcomes(self, observation: Array, rng: np.random.Generator) -> Array:
        """Return each action's mean win share and mean tie-break value: (2, games, ranks)."""
        means = np.empty((2, len(observation), self.rules.num_ranks))
        for rows, outcomes in self._iterate_outcome_batches(observation, rng):
            means[:, rows] = np.add.reduce(outcomes, -1) / outcomes.shape[-1]
        return np.asarray(means)

    def _iterate_outcome_batches(
        self, observation: Array, rng: np.random.Generator
    ) -> Iterator[tuple[Array, Array]]:
        """Yield (row indices, outcomes) for batches of `observation` that are at the same turn."""
        turns = get_turns(self.rules, observation)
        for turn in sorted(set(turns.tolist())):
            is_exact = bool(self.is_exact(turn))
            turn_rows = (turns == turn).nonzero()[0]
            rows_per_batch = max(1, _BATCH_SIZE // (1 if is_exact else self.samples))
            for rows in split_chunks(turn_rows, rows_per_batch):
                yield rows, self._simulate_actions(observation[rows], is_exact, rng)

    def _simulate_actions(
        self, observation: Array, is_exact: bool, rng: np.random.Generator
    ) -> Array:
        """Return win shares and tie-break values as (2, games, ranks, samples), NaN if illegal."""
        num_samples = 1 if is_exact else self.samples
        games = self._sample_games(observation, num_samples, rng)
        seat = games.seat
        if games.done or (games.layout.field(observation, "seat") != seat).any():
            received = "a terminated game" if games.done else f"a seat other than {seat}"
            raise ValueError(f"observation must be the current player's, got one from {received}")
        children, parent_indices, actions = expand_legal_actions(games)
        if is_exact:
            child_outcomes = self._solve_endgame(children, seat)
        else:
            child_outcomes = self._compute_rollout_outcomes(children, seat, rng)
        outcomes = np.full((2, len(observation), self.rules.num_ranks, num_samples), np.nan)
        rows, sample_indices = np.divmod(parent_indices, num_samples)
        flat_indices = (rows * self.rules.num_ranks + actions) * num_samples + sample_indices
        outcomes.reshape(2, -1)[:, flat_indices] = child_outcomes
        return outcomes

    def _sample_games(
        self, observation: Array, num_samples: int, rng: np.random.Generator
    ) -> Games:
        return sample_games(self.rules, observation, num_samples, rng)

    def _solve_endgame(self, games: Games, seat: int) -> tuple[Array, Array]:
        """Return the exact win shares of `seat`, and its leads as tie-break values."""
        leads, win_shares = solve_endgame(games, seat)
        return win_shares, leads

    def _compute_rollout_outcomes(
        self, games: Games, seat: int, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """Advance `games` in place; return the win shares of `seat` and its leads."""
        move_count = min(self._max_rollout_length, self.rules.num_moves - games.turn)
        if type(self.rollout) is Greedy:
            run_greedy_rollouts(games, move_count, rng)
        else:
            runner = PolicyRunner(games, [self.rollout] * self.rules.num_players, rng)
            for _ in range(move_count):
                runner.step()
        win_shares, leads, _ = games.compute_scores()[:, seat]
        return win_shares, leads
