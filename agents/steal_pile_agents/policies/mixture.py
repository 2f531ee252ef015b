"""Policies that give each game of a batch to one of several policies."""

from typing import Self

import numpy as np

from steal_pile_env import Policy, Rules
from steal_pile_env.game import extract_summary, layout_of
from steal_pile_env.policy import RulesAwarePolicy, bind_policy, call_policy, get_observation_type
from steal_pile_env.rollouts import copy_policy
from steal_pile_env.utils import Array


class Mixture(RulesAwarePolicy):
    """Plays each game of a batch with a sampled member, which starts with an empty memory.

    Attributes:
        policies: The members.
        weights: The probability of each member.
        resample: "game" or "deal".
    """

    def __init__(self, policies: list[Policy], weights: Array, resample: str) -> None:
        self.policies, self.weights, self.resample = policies, weights, resample
        types = {*map(get_observation_type, policies)}
        if "visible" in types and len(types) > 1:
            raise ValueError(
                f"the policies read the observations {' and '.join(map(repr, sorted(types)))}: "
                "mix policies that read 'visible' only with each other"
            )
        self.observation = "history" if "history" in types else types.pop()
        self._assignments: list[tuple[Policy, Array]] = []  # a copy of a member, and its games

    def __copy__(self) -> Self:
        clone = object.__new__(type(self))
        vars(clone).update(vars(self), _assignments=[])
        return clone

    def __call__(self, observation: Array, mask: Array, rng: np.random.Generator) -> Array:
        if not hasattr(self, "rules"):
            raise ValueError("the mixture does not know the rules: pass rules= to mix_policies")
        turn = int(layout_of(self.rules, self.observation).get_turn(observation[0]))
        first_turn = self.rules.get_deal_turns(turn).start if self.resample == "deal" else 0
        if turn - first_turn < self.rules.num_players or not self._assignments:
            self._assign_members(self.choose_members(observation, rng))
        actions = np.zeros(len(mask), np.int64)
        for policy, rows in self._assignments:
            inputs = observation[rows]
            if get_observation_type(policy) != self.observation:
                inputs = extract_summary(self.rules, inputs)
            actions[rows] = call_policy(policy, inputs, mask[rows], rng)
        return actions

    def choose_members(self, observation: Array, rng: np.random.Generator) -> Array:
        return np.asarray(rng.choice(len(self.policies), len(observation), p=self.weights))

    def _assign_members(self, members: Array) -> None:
        self._assignments = [
            (copy_policy(self.policies[member]), np.flatnonzero(members == member))
            for member in np.unique(members)
        ]
        for policy, _ in self._assignments:
            bind_policy(policy, self.rules)


class Team(Mixture):
    """Two partners. They exchange seats in every other game of a batch, since seats are unequal."""

    def __init__(
        self, rules: Rules, first: Policy | None = None, second: Policy | None = None
    ) -> None:
        if first is None or second is None:
            raise ValueError("a team needs two policies, as in team:first=greedy,second=counting")
        if rules.teams != "partners":
            raise ValueError("a team needs teams='partners': add --teams partners")
        super().__init__([first, second], np.full(2, 0.5), "game")
        bind_policy(self, rules)

    def choose_members(self, observation: Array, rng: np.random.Generator) -> Array:
        seats = layout_of(self.rules, self.observation).field(observation, "seat").astype(int)
        return np.asarray((seats // 2 + np.arange(len(seats))) % 2)
