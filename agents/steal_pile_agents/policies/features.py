"""Named fields and derived features of a batch of observations."""

from functools import cached_property, reduce
from operator import add, sub

import numpy as np

from steal_pile_env import Rules
from steal_pile_env.cards import NUM_SUITS
from steal_pile_env.game import compute_gain, extract_summary, layout_of
from steal_pile_env.utils import Array


class Features:
    """Provides access to observation fields by name, and caches derived features.

    Axes are reversed, as in (num_players, num_ranks, num_games), so that the batch axis is
    contiguous in memory. Seats are relative to the observer, which has index 0. The derived
    features use only operations that torch tensors have too.
    """

    def __init__(self, rules: Rules, observation: Array, observation_type: str = "summary") -> None:
        self.rules = rules
        self.layout = layout_of(rules, observation_type)
        self.observation = np.asarray(observation, np.int8)
        if self.observation.ndim != 2:
            raise ValueError(
                "a policy takes a batch: observation must be 2-D, got shape "
                f"{self.observation.shape}. Pass observation[None] and mask[None]"
            )
        if observation_type == "summary":
            self.observation = extract_summary(rules, self.observation)
        if self.observation.strides[0] != 1:
            self.observation = np.asfortranarray(self.observation)
        self._fields = self.layout.split_transposed(self.observation)

    def __getitem__(self, name: str) -> Array:
        return self._fields[name]

    @cached_property
    def unseen_counts(self) -> Array:
        """The number of cards per rank that may be in other hands or in the stock."""
        if "seen" in self.layout.fields:
            seen_counts = self["seen"]
        else:  # a pile's top card always covers a second card of the same rank
            seen_counts = self["table"] + 2 * sum_counts(self["tops"])
        unseen_counts: Array = NUM_SUITS - seen_counts - self["hand"]
        return unseen_counts

    @cached_property
    def gains(self) -> Array:
        """The number of cards that playing each rank would add to the observer's pile."""
        tops, pile_sizes = self["tops"], self["pile_sizes"]
        stolen_counts = reduce(
            add, (tops[seat] * pile_sizes[seat] for seat in self.rules.seats[1:])
        )
        gains: Array = compute_gain(self.rules, self["table"], stolen_counts, tops[0])
        return gains

    @cached_property
    def partner_losses(self) -> list[Array]:
        """The number of cards that playing each rank would steal, as one array per partner."""
        return [
            self["tops"][seat] * self["pile_sizes"][seat]
            for seat in self.rules.get_team_seats(0)[1:]
        ]

    @cached_property
    def team_gains(self) -> Array:
        """The net number of cards that playing each rank would add to the observer's team."""
        return reduce(sub, self.partner_losses, self.gains)

    @cached_property
    def hand_probabilities(self) -> Array:
        """The probability that a specific unseen card is in a hand of each player's hand size."""
        unseen_count = sum_counts(self.unseen_counts)
        return self["hand_sizes"] / self.to_float(unseen_count + (unseen_count < 1))

    @staticmethod
    def to_float(values: Array) -> Array:
        return values.astype(np.float32)

    @staticmethod
    def to_count(condition: Array) -> Array:
        """Return a boolean array as int8, which NumPy combines with counts faster."""
        return condition.view(np.int8)


def sum_counts(counts: Array) -> Array:
    """Sum counts over their first axis, without widening int8."""
    total: Array = counts.sum(0, dtype=counts.dtype)
    return total
