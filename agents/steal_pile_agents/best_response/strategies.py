"""A profile's strategies in the deals of one tree, from queries of its probabilities."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from steal_pile_env import Games, Rules
from steal_pile_env.compiled import kernel
from steal_pile_env.functional import observe
from steal_pile_env.game import get_nibble, layout_of, pack_byte
from steal_pile_env.utils import Array

from ..policies.statistical_tests import BATCH_SIZES
from ..solver.layers import Layer
from ..solver.patterns import create_state
from ..solver.positions import Positions
from ..solver.tree import Tree
from ..utils.parallel import split_chunks
from .opponents import MIN_REACH, PolicyOracle, Profile

_HASH_MULTIPLIER = np.uint32(0x9E37_79B1)


class _Decisions(NamedTuple):
    """The entries of a layer whose hands have more than one rank."""

    layer: Layer
    entries: Array
    nodes: Array
    counts: Array  # (ranks, entries): the hands
    slots: Array  # (entries, slots, 2): the rank, and the ranks that it stands for (0 if merged)


class _Deals(NamedTuple):
    """Some states, and a game for each of their nodes at one depth."""

    patterns: Array
    pile_sizes: Array
    games: Games
    depth: int
    is_open: Array | None


class StrategyReader:
    """Queries the policies in `seats`, at each information set that their own moves can reach."""

    def __init__(self, profile: Profile, tree: Tree, seats: Sequence[int]) -> None:
        self.profile, self.tree, turn_order = profile, tree, profile.rules.turn_order
        depths = range(tree.shape.player_count * (tree.shape.hand_size - 1))
        self._decisions = {x: self._list_decisions(x) for x in depths if turn_order[x] in seats}

    def read_strategies(
        self, patterns: Array, pile_sizes: Array, is_open: Array | None = None
    ) -> Array:
        """Return the strategy (states, tree size), which is arbitrary where not `is_open`."""
        tree, profile = self.tree, self.profile
        shape = max(len(opponent.members) for opponent in profile.seats), len(patterns), tree.size
        strategies, reach = np.empty(shape, np.float32), np.ones(shape, np.float32)
        strategies[:] = tree.uniform_strategy
        games = create_games_at_deal(profile.rules, patterns, pile_sizes, tree.shape.hand_size)
        for depth in range(max(self._decisions, default=-1) + 1):
            if depth:
                games = self._expand_games(games, depth, reach)
            if depth in self._decisions:
                deals = _Deals(patterns, pile_sizes, games, depth, is_open)
                opponent = profile.seats[games.seat]
                for member in zip(opponent.members, strategies, reach, strict=False):
                    self._read_layer(deals, *member)
                if len(opponent.members) > 1:
                    _mix_members(
                        self._decisions[depth].layer, opponent.weights, reach, strategies[0]
                    )
        return np.asarray(strategies[0])

    def _expand_games(self, games: Games, depth: int, reach: Array) -> Games:
        """Return the games at `depth` from those before it, and pass `reach` down to it."""
        nodes, state_count = self.tree.nodes[depth], reach.shape[1]
        offsets = np.arange(state_count)[:, None] * len(self.tree.nodes[depth - 1].parents)
        games = games.take_unchecked((offsets + nodes.parents).ravel())
        games.step_unchecked(np.tile(nodes.ranks, state_count))
        for layers in self.tree.layers:
            entries = layers[depth].entry_slice
            reach[..., entries] = reach.take(self.tree.parents[entries], axis=-1)
        return games

    def _read_layer(
        self, deals: _Deals, oracle: PolicyOracle, strategies: Array, reach: Array
    ) -> None:
        """Write the probabilities and the reach of one member's actions at one depth."""
        decisions, layer = self._decisions[deals.depth], self._decisions[deals.depth].layer
        # Each decision of each state has an index. Those with equal observations share a query.
        sources = np.arange(len(reach) * len(decisions.entries)).reshape(len(reach), -1)
        if not oracle.deal_policy:
            sources += _find_duplicate_offsets(deals.games, decisions)
        is_queried = np.zeros(sources.size, bool)
        is_needed = reach.take(decisions.entries, axis=1) > MIN_REACH
        if deals.is_open is not None:
            is_needed &= deals.is_open.take(decisions.entries, axis=1)
        is_queried[sources[is_needed]] = True
        queries = np.flatnonzero(is_queried)
        answers = np.zeros((layer.slot_count, sources.size), np.float32)
        answers[0] = 1
        for chunk in split_chunks(queries, BATCH_SIZES[-1]):
            probabilities = self._query(deals, oracle, *np.divmod(chunk, len(decisions.entries)))
            _merge_ranks()(probabilities, chunk, decisions.slots, answers)
        for slot, slot_answers in enumerate(answers):
            strategies[:, layer.get_actions(decisions.entries, slot)] = slot_answers.take(sources)
        entry_reach = np.tile(reach[:, layer.entry_slice], layer.slot_count)
        reach[:, layer.action_slice] = entry_reach * strategies[:, layer.action_slice]

    def _query(self, deals: _Deals, oracle: PolicyOracle, states: Array, rows: Array) -> Array:
        """Return the probabilities at the decisions `rows`, in the deals of `states`."""
        decisions, depth = self._decisions[deals.depth], deals.depth
        nodes, hands = decisions.nodes.take(rows), decisions.counts.take(rows, axis=1).T
        if oracle.deal_policy:
            moves = get_nibble(self.tree.nodes[depth].moves[nodes, None], np.arange(depth)[::-1])
            turns = np.full(len(rows), deals.games.turn)
            positions = Positions(
                deals.patterns[states], deals.pile_sizes[states], turns, moves, hands
            )
            return oracle.deal_policy.compute_position_probabilities(positions)
        indices = states * len(self.tree.nodes[depth].parents) + nodes
        return oracle.query_hands(deals.games.take_unchecked(indices), hands)

    def _list_decisions(self, depth: int) -> _Decisions:
        seat = self.profile.rules.turn_order[depth]
        layer, entries = self.tree.layers[seat][depth], self.tree.entries[seat][depth]
        has_choice = layer.hands.copies[entries.hands, 0] < layer.hands.size
        indices, nodes, hands = (array[has_choice] for array in entries)
        counts, cards = layer.hands.counts[hands].T.astype(np.int8, "C"), layer.hands.cards[hands]
        actions = layer.get_actions(indices[:, None], np.arange(layer.slot_count))
        merged_actions, rank_counts = layer.find_actions(nodes[:, None], hands[:, None], cards)
        slots = np.stack([cards, rank_counts * (merged_actions == actions)], axis=-1)
        return _Decisions(layer, indices, nodes, counts, np.ascontiguousarray(slots))


def _mix_members(layer: Layer, weights: Array, reach: Array, output: Array) -> None:
    """Write the strategy in `layer` of sampling one member for the deal, from their reach."""
    entry_reach, action_reach = (
        np.tensordot(weights, reach[: len(weights), :, entries], 1)
        for entries in (layer.entry_slice, layer.action_slice)
    )
    totals = np.tile(np.where(entry_reach > 0, entry_reach, 1), layer.slot_count)
    output[:, layer.action_slice] = action_reach / totals


def _find_duplicate_offsets(games: Games, decisions: _Decisions) -> Array:
    """Return the offset (states, decisions) to the first decision with the same observation.

    Nodes that look alike have the same cards played, and so the same list of hands.
    """
    first_nodes, node_count = find_duplicate_games(games), len(decisions.layer.nodes.parents)
    state_starts = np.arange(games.num_games // node_count)[:, None] * len(decisions.nodes)
    starts = state_starts + np.searchsorted(decisions.nodes, np.arange(node_count))
    offsets = starts.take(first_nodes).reshape(starts.shape) - starts
    return np.asarray(offsets.take(decisions.nodes, axis=1))


def find_duplicate_games(games: Games, observation_type: str = "summary") -> Array:
    """Return the index of a game with the same observation for each game, usually the first."""
    observations = games.observe(None, observation_type)[0]
    indices = np.empty(games.num_games, np.int64)
    _find_first_duplicates()(np.ascontiguousarray(observations.T), indices)
    return indices


@kernel("void(i1[:, ::1], i8[::1])")
def _find_first_duplicates(array: Array, first_columns: Array) -> None:
    """Write the index of an equal column for each column, which is nearly always the first."""
    hashes = np.zeros(array.shape[1], np.uint32)
    for row in range(len(array)):
        for column in range(len(hashes)):
            hashes[column] = (hashes[column] + np.uint32(array[row, column])) * _HASH_MULTIPLIER
    buckets = np.full(4 * len(hashes), -1, np.int32)
    for column in range(len(hashes)):
        bucket = np.int64(hashes[column]) * len(buckets) >> 32
        if buckets[bucket] < 0:
            buckets[bucket] = column
        first_columns[column] = buckets[bucket]
    for row in range(len(array)):  # A collision only costs a query.
        for column in range(len(hashes)):
            if array[row, column] != array[row, np.uint64(first_columns[column])]:
                first_columns[column] = column


@kernel("void(f8[:, :], i8[::1], i8[:, :, ::1], f4[:, ::1])")
def _merge_ranks(probabilities: Array, queries: Array, slots: Array, answers: Array) -> None:
    """Write the normalized probability of each slot's action, from those of the ranks."""
    for row in range(len(queries)):
        decision, total = queries[row] % len(slots), 0.0
        for slot in range(slots.shape[1]):
            total += probabilities[row, slots[decision, slot, 0]] * slots[decision, slot, 1]
        for slot in range(slots.shape[1]):
            weight = probabilities[row, slots[decision, slot, 0]] * slots[decision, slot, 1]
            answers[slot, queries[row]] = weight / total


def create_games_at_deal(rules: Rules, patterns: Array, pile_sizes: Array, hand_size: int) -> Games:
    """Return games at the start of a deal, with hands of `hand_size` but no cards in them."""
    state = create_state(rules, patterns.T, pile_sizes)
    state = state._replace(
        hand_sizes=state.hand_sizes + sum(pack_byte(hand_size, seat) for seat in rules.seats),
        stock_size=state.stock_size - rules.num_players * hand_size,
    )
    games, observations = Games(rules, len(patterns), seed=0), observe(rules, state, 0)
    games.restore_unchecked(
        layout_of(rules), np.ascontiguousarray(observations), int(state.turn[0])
    )
    return games
