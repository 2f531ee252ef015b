"""Sampling of the unknown cards under the piles' top cards.

A rank enters a pile as a pair or more, and a steal moves an entire pile, so a pile contains 0, 2, 3
or 4 cards of each rank, and at least 2 of its top rank. Every sample matches the pile sizes
exactly. A rank's allocation to the piles is weighted by its frequency at that turn of self-play.
"""

from itertools import product
from math import comb
from typing import NamedTuple

import numpy as np

from steal_pile_env import Games, Policy, Rules
from steal_pile_env.cards import NUM_SUITS, RANKS
from steal_pile_env.rollouts import PolicyRunner
from steal_pile_env.utils import Array

from ..policies.action_sampling import sample_from_logits
from ..policies.features import Features

_CALIBRATION_GAME_COUNT = 4096
_MISMATCH_WEIGHT = 0.02  # The weight of a calibration game with a different set of empty piles.
_PSEUDOCOUNT = 0.001  # Keeps feasible allocations that self-play never produced.


class KnownCards(NamedTuple):
    """What a human player knows about a position. The first three fields are counts by rank."""

    hand: Array
    table: Array
    known_hidden_counts: Array  # Cards known to be under the top cards.
    top_ranks: list[int | None]  # None for an empty pile.
    pile_sizes: list[int]
    turn: int


class _RankAllocations(NamedTuple):
    """The feasible allocations of one rank's cards to the piles."""

    counts: Array  # (allocations, piles)
    weights: Array  # (allocations,), unnormalized


def sample_pile_contents(
    rules: Rules, known: KnownCards, policy: Policy, num_samples: int, rng: np.random.Generator
) -> Array:
    """Return each rank's card count over all piles as (num_samples, ranks).

    Returns a single row if `known` determines the counts.
    """
    frequencies = _count_self_play_frequencies(rules, known, policy)
    allocations_by_rank = [
        _enumerate_allocations(rules, known, rank, frequencies) for rank in range(rules.num_ranks)
    ]
    suffix_weights = _compute_suffix_weights(allocations_by_rank, known.pile_sizes)
    if not suffix_weights[0][tuple(known.pile_sizes)]:
        raise ValueError(
            f"no game leads to pile sizes {known.pile_sizes} with the listed cards, since a rank "
            "enters a pile in pairs or more; check --piles and --seen"
        )
    is_unique = _has_unique_rank_totals(allocations_by_rank, suffix_weights, known.pile_sizes)
    remaining_sizes = np.tile(known.pile_sizes, (1 if is_unique else num_samples, 1))
    rank_totals = []
    for allocations, next_weights in zip(allocations_by_rank, suffix_weights[1:], strict=True):
        completion_weights = _get_completion_weights(remaining_sizes, allocations, next_weights)
        with np.errstate(divide="ignore"):
            logits = np.log(allocations.weights * completion_weights)
        sampled_counts = allocations.counts[sample_from_logits(logits, rng)]
        remaining_sizes = remaining_sizes - sampled_counts
        rank_totals.append(sampled_counts.sum(axis=1))
    return np.stack(rank_totals, axis=1)


def _count_self_play_frequencies(rules: Rules, known: KnownCards, policy: Policy) -> Array:
    """Return a histogram over a rank's (hand count, table count, top code, count in piles).

    The top code is 1 + the index of the pile with that top rank, or 0 for none. Games with the
    same empty piles as `known` weigh most: an empty pile suggests a steal, which adds one card.
    """
    games = Games(rules, _CALIBRATION_GAME_COUNT, seed=0)
    games.reset()
    runner = PolicyRunner(games, [policy] * rules.num_players, games.rng)
    for _ in range(known.turn):
        runner.step()
    features = Features(rules, games.observe()[0])
    is_matching = ((features["pile_sizes"].T > 0) == np.greater(known.pile_sizes, 0)).all(axis=1)
    top_codes = np.tensordot(np.arange(rules.num_players) + 1, features["tops"], 1)
    indices = features["hand"], features["table"], top_codes, features["seen"] - features["table"]
    frequencies = np.full(
        (NUM_SUITS + 1, NUM_SUITS + 1, rules.num_players + 1, NUM_SUITS + 1), _PSEUDOCOUNT
    )
    np.add.at(frequencies, indices, np.where(is_matching, 1, _MISMATCH_WEIGHT))
    return frequencies


def _enumerate_allocations(
    rules: Rules, known: KnownCards, rank: int, frequencies: Array
) -> _RankAllocations:
    hand_count = known.hand[rank]
    table_count = known.table[rank]
    known_hidden_count = known.known_hidden_counts[rank]
    top_mask = np.array([top_rank == rank for top_rank in known.top_ranks])
    top_count = int(top_mask.any())
    min_count = known_hidden_count + top_count
    max_count = NUM_SUITS - hand_count - table_count
    if table_count > 1 and rules.capture == "all":  # Playing this rank would have captured them.
        max_count = 0
    # Until a player has moved twice, each pile contains a single rank.
    can_mix_ranks = known.turn > rules.num_players
    counts_by_pile = [
        (2, 3, 4) if is_top else (0, 2, 3, 4) if can_mix_ranks else (0,) for is_top in top_mask
    ]
    allocations = [
        counts for counts in product(*counts_by_pile) if min_count <= sum(counts) <= max_count
    ]
    if not allocations:
        raise ValueError(
            _format_infeasibility_reason(rank, hand_count + table_count, min_count, max_count)
        )
    size_fractions = np.array(known.pile_sizes) / max(1, sum(known.pile_sizes))
    weights = [
        frequencies[hand_count, table_count, top_count * (1 + top_mask.argmax()), sum(counts)]
        # The more cards are in the piles, the more subsets of them the player could remember.
        * comb(sum(counts) - top_count, known_hidden_count)
        * _compute_capture_probability(np.array(counts) // 2 - top_mask, size_fractions)
        for counts in allocations
    ]
    return _RankAllocations(np.array(allocations), np.array(weights))


def _compute_capture_probability(gains: Array, size_fractions: Array) -> float:
    """Return the multinomial probability of `gains`, with piles weighted by size."""
    return float(np.prod(size_fractions**gains) * max(1, np.count_nonzero(gains)))


def _format_infeasibility_reason(
    rank: int, hand_and_table_count: int, min_count: int, max_count: int
) -> str:
    """Explain why the piles cannot contain `min_count` to `max_count` cards of `rank`."""
    prefix = f"rank {RANKS[rank]} cannot be"
    if max(2, min_count) + hand_and_table_count > NUM_SUITS:
        return f"{prefix} in a pile: it enters as a pair, which would make five of that rank"
    if not max_count:
        return f"{prefix} in a pile while two are on the table: playing it would capture them"
    return f"{prefix} under another rank before any player has moved twice"


def _compute_suffix_weights(
    allocations_by_rank: list[_RankAllocations], pile_sizes: list[int]
) -> list[Array]:
    """Return one table per rank, and a final one for the empty suffix.

    `tables[rank][sizes]` is the total weight of the allocations of ranks `rank` and above that
    sum to the pile sizes `sizes`.
    """
    tables = [np.zeros([size + 1 for size in pile_sizes])]
    tables[0].flat[0] = 1
    for allocations in reversed(allocations_by_rank):
        next_weights = tables[0]
        weights = np.zeros_like(next_weights)
        for counts, weight in zip(*allocations, strict=True):
            shifted_view = weights[tuple(slice(count, None) for count in counts)]
            shifted_view += weight * next_weights[tuple(map(slice, shifted_view.shape))]
        tables.insert(0, weights)
    return tables


def _get_completion_weights(
    remaining_sizes: Array, allocations: _RankAllocations, next_weights: Array
) -> Array:
    """Return the weight of completing the piles with higher ranks, as (rows, allocations)."""
    sizes_after = remaining_sizes[:, None] - allocations.counts
    return np.asarray(next_weights[tuple(sizes_after.clip(0).T)].T * (sizes_after >= 0).all(axis=2))


def _has_unique_rank_totals(
    allocations_by_rank: list[_RankAllocations], suffix_weights: list[Array], pile_sizes: list[int]
) -> bool:
    """Return whether all feasible allocations agree on each rank's count over all piles."""

    remaining_sizes = np.array([pile_sizes])
    for allocations, next_weights in zip(allocations_by_rank, suffix_weights[1:], strict=True):
        weights = _get_completion_weights(remaining_sizes, allocations, next_weights)
        rows, feasible_indices = np.nonzero(weights)
        feasible_counts = allocations.counts[feasible_indices]
        if len(set(feasible_counts.sum(axis=1))) > 1:
            return False
        remaining_sizes = np.unique(remaining_sizes[rows] - feasible_counts, axis=0)
    return True
