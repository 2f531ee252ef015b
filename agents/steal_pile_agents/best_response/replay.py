"""A recurrent policy as a stateless function of the "history" observation."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from steal_pile_env import Games, Policy, Rules
from steal_pile_env.cards import NUM_SUITS
from steal_pile_env.game import layout_of
from steal_pile_env.policy import call_policy, get_observation_type
from steal_pile_env.rollouts import copy_policy
from steal_pile_env.utils import Array

from ..policies.probabilities import StatefulPolicyError, query_probabilities
from ..policies.statistical_tests import samples_independently


class ReplayedPolicy:
    """Answers each batch with a new copy of `policy`, which first plays the seat's earlier turns.

    The earlier turns use fresh random numbers, so `probe_policy` detects a memory of them.
    """

    observation = "history"

    def __init__(self, policy: Policy, rules: Rules) -> None:
        self.policy, self.rules, self._layout = policy, rules, layout_of(rules, "history")

    def __copy__(self) -> ReplayedPolicy:
        return self

    def __call__(self, observation: Array, mask: Array, rng: np.random.Generator) -> Array:
        return self._replay_turns(observation, partial(call_policy, rng=rng))

    def probabilities(self, observation: Array, mask: Array) -> Array:
        return self._replay_turns(observation, query_probabilities)

    def check_sampling(self, observations: Array) -> None:
        """Raise `StatefulPolicyError` if an action depends on an earlier turn's random numbers."""
        for rows in self._group_by_turn(observations):
            first, inputs, mask = self._replay(observations[rows])
            second, *_ = self._replay(observations[rows])
            probabilities = self.probabilities(observations[rows], mask)
            if not samples_independently(first, second, inputs, mask, probabilities):
                raise StatefulPolicyError

    def _replay_turns(self, observations: Array, query: Callable[..., Array]) -> Array:
        groups = self._group_by_turn(observations)
        results = [query(*self._replay(observations[rows])) for rows in groups]
        return np.asarray(np.concatenate(results)[np.concatenate(groups).argsort()])

    def _group_by_turn(self, observations: Array) -> list[Array]:
        turns = self._layout.get_turn(observations)
        return [np.flatnonzero(turns == turn) for turn in np.unique(turns)]

    def _replay(self, observations: Array) -> tuple[Any, ...]:
        """Return a copy of the policy that has played up to their turn, and its inputs there."""
        rules, observation_type = self.rules, get_observation_type(self.policy)
        fields, turn = self._layout.split(observations), int(self._layout.get_turn(observations[0]))
        # The deck is dealt in the order of the moves. Cards hidden from the seat have no effect.
        ranks = np.zeros((len(observations), rules.num_cards), np.int8)
        ranks[:, : rules.table_size] = fields["opening"] - 1
        moves = ranks[:, rules.table_size :]
        moves[:, :turn] = fields["moves"][:, :turn] - 1
        hands = np.tile(np.arange(rules.num_ranks), len(ranks)).repeat(fields["hand"].ravel())
        own_turns = slice(turn, rules.get_deal_turns(turn).stop, rules.num_players)
        moves[:, own_turns] = hands.reshape(len(ranks), -1)
        games, policy = Games(rules, len(ranks)), copy_policy(self.policy)
        games.reset_unchecked(NUM_SUITS * ranks)
        for actions in moves.T[:turn].astype(np.int64, "C"):
            if games.seat == rules.turn_order[turn]:
                policy(*games.observe(observation=observation_type), games.rng)
            games.step_unchecked(actions)
        return policy, *games.observe(observation=observation_type)
