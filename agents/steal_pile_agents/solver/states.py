"""The enumeration of all states between deals, with their probabilities under random play."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations_with_replacement
from math import comb
from typing import NamedTuple

import numpy as np

from steal_pile_env import Rules
from steal_pile_env.cards import NUM_SUITS
from steal_pile_env.compiled import NUM_PLAYERS, kernel, pack_rules, unpack_rules
from steal_pile_env.functional import compute_returns
from steal_pile_env.game import end_deal, find_stolen_piles, play_card
from steal_pile_env.utils import Array

from .keys import compute_key, compute_keys, create_key_weights
from .patterns import count_unseen, create_state, encode_rank, get_pile_size, write_pattern


class Level(NamedTuple):
    """The states at the start of one deal, or at the end of the game."""

    patterns: Array  # uint8 (patterns, items): normalized, in the order of their keys
    reach: Array  # (patterns, pile sizes): the probability under random play; 0 if impossible

    def average_bounds(self, bounds: Array) -> tuple[float, float]:
        """Return the mean of `bounds` (patterns, pile sizes, 2), weighted by `reach`."""
        lower, upper = np.einsum("ps,psb->b", self.reach, bounds)
        return float(lower), float(upper)


@dataclass(frozen=True)
class StateSpace:
    """The states of a game, merged as far as the policies in it allow.

    Args:
        rules: The rules of the game.
        is_symmetric: Whether to merge states that differ by a permutation of the ranks.
        keeps_capturer: Whether to keep the last capturer even if the score does not depend on it,
            because a policy observes it.
    """

    rules: Rules
    is_symmetric: bool = True
    keeps_capturer: bool = False

    @property
    def has_capturer(self) -> bool:
        return self.keeps_capturer or self.rules.awards_leftovers

    @cached_property
    def key_weights(self) -> Array:
        return create_key_weights(self.rules, self.is_symmetric, self.has_capturer)

    def sort_ranks(self, patterns: Array) -> Array:
        """Return the ranks of each pattern in the order of its normalized form."""
        return np.argsort(patterns[:, : self.rules.num_ranks] * self.is_symmetric, kind="stable")

    def normalize_patterns(self, patterns: Array) -> Array:
        """Return the representatives of `patterns`, in which interchangeable ranks are adjacent."""
        codes = np.take_along_axis(patterns, self.sort_ranks(patterns), axis=1)
        return np.hstack(
            [codes, patterns[:, codes.shape[1] : -1], patterns[:, -1:] * self.has_capturer]
        )

    def generate_levels(self) -> Iterator[Level]:
        """Yield the states at the start of each deal, and then at the end of the game."""
        patterns, reach = self._list_openings()
        for deal in self.rules.deal_turns:
            yield self._create_level(patterns, reach)
            for _ in deal:
                capacity = len(patterns) * self.rules.num_ranks  # unused pages cost no memory
                outputs = (
                    np.empty((capacity, patterns.shape[1]), np.uint8),
                    np.zeros((capacity, reach.shape[1] + (self.rules.num_players == 2))),
                )
                count = _expand_states(self.rules.num_players)(
                    pack_rules(self.rules), self.key_weights, patterns, reach, *outputs
                )
                patterns, reach = (output[:count] for output in outputs)
        yield self._create_level(patterns, reach)

    def compute_final_values(self, patterns: Array, pile_size_count: int) -> Array:
        """Return seat 0's win share (patterns, pile sizes) in the last level."""
        pile_sizes = np.indices((len(patterns), pile_size_count))[1]
        state = create_state(self.rules, patterns.T[..., None], pile_sizes)
        return np.asarray(compute_returns(self.rules, end_deal(self.rules, state))[..., 0] + 1) / 2

    def _create_level(self, patterns: Array, reach: Array) -> Level:
        order = np.argsort(compute_keys(self.key_weights, patterns))
        return Level(self.normalize_patterns(patterns[order]), reach[order])

    def _list_openings(self) -> tuple[Array, Array]:
        rank_count, table_size = self.rules.num_ranks, self.rules.table_size
        tables = np.array(list(combinations_with_replacement(range(rank_count), table_size)))
        counts = (tables[..., None] == np.arange(len(self.key_weights))).sum(axis=1)
        counts = counts[counts.max(axis=1) <= NUM_SUITS]
        weights = np.array([comb(NUM_SUITS, n) for n in range(NUM_SUITS + 1)])[counts].prod(axis=1)
        patterns = encode_rank(counts, counts, 0).astype(np.uint8)
        keys = compute_keys(self.key_weights, patterns)
        _, rows, inverse = np.unique(keys, return_index=True, return_inverse=True)
        reach = np.zeros((len(rows), 1 + table_size * (self.rules.num_players == 2)))
        reach[:, 0] = np.bincount(inverse, weights / weights.sum())
        return patterns[rows], reach


@kernel("i8(i8, i8[:, ::1], u1[:, ::1], f8[:, ::1], u1[:, ::1], f8[:, ::1])")
def _expand_states(
    packed_rules: int,
    key_weights: Array,
    patterns: Array,
    reach: Array,
    next_patterns: Array,
    next_reach: Array,
) -> int:
    """Write the states after one random move, and return the number of their patterns."""
    rules = unpack_rules(packed_rules, NUM_PLAYERS)
    rows = {-1: -1}  # the dummy item gives Numba the types
    for parent in range(len(patterns)):
        base_size = reach[parent].argmax()
        state = create_state(rules, patterns[parent], base_size)
        for rank in range(rules.num_cards // NUM_SUITS):
            probability = count_unseen(state, rank) / state.stock_size
            if not probability:
                continue
            child = play_card(rules, state, rank)
            key = compute_key(rules, key_weights, child)
            if key not in rows:
                rows[key] = len(rows) - 1
            row = rows[key]
            write_pattern(rules, child, next_patterns[row])
            # After a steal, the pile sizes do not depend on the previous ones.
            slope = find_stolen_piles(rules, state, rank) == 0
            offset = get_pile_size(rules, child) - slope * base_size
            for size in range(reach.shape[1]):
                if reach[parent, size]:
                    next_reach[row, offset + slope * size] += reach[parent, size] * probability
    return len(rows) - 1
