"""The exact best response to a profile whose play depends on the moves of earlier deals.

No states can be merged then, so this walks all sequences of moves. A *node* is one such sequence.
"""

from functools import partial
from itertools import product
from math import prod
from typing import NamedTuple, Self

import numpy as np

from steal_pile_env import Games, Rules
from steal_pile_env.cards import NUM_SUITS
from steal_pile_env.game import layout_of, pack_nibble
from steal_pile_env.utils import Array

from ..solver.hands import Hands, get_hands
from ..utils.parallel import PickledByValue, ProgressCallback, map_parallel
from .opponents import Profile
from .reach import advance_reach, index_actions

_MAX_REACH_ELEMENTS = 2**19  # of the nodes that are expanded together
_MAX_TASK_COUNT = 16

type _Decisions = dict[int, list[tuple[Array, Array]]]  # by turn: keys, and each hand's best rank


class _Nodes(NamedTuple):
    games: Games  # without cards in the hands
    keys: Array  # the opening table and the moves, as digits
    chances: Array
    reach: tuple[Array, ...]  # by seat: (nodes, members, the seat's remaining hands)

    def take(self, rows: Array) -> _Nodes:
        reach = tuple(array[rows] for array in self.reach)
        return _Nodes(self.games.take_unchecked(rows), self.keys[rows], self.chances[rows], reach)


class HistoryResponse:
    """Looks up its action by the sequence of cards and the hand.

    After a move that an opponent never makes, it plays its lowest rank.
    """

    observation = "history"

    def __init__(self, rules: Rules, decisions: _Decisions, is_opening_ordered: bool) -> None:
        self.rules, self._is_opening_ordered, self._tables = rules, is_opening_ordered, {}
        for turn, parts in decisions.items():
            keys, ranks = map(np.concatenate, zip(*parts, strict=True))
            self._tables[turn] = np.sort(keys), ranks[keys.argsort()]

    def __copy__(self) -> Self:
        return self

    def __call__(self, observation: Array, mask: Array, rng: np.random.Generator) -> Array:
        layout, actions = layout_of(self.rules, "history"), np.argmax(mask, axis=1)
        turns = layout.get_turn(observation)
        fields = layout.split(np.asarray(observation, np.int64))
        opening = fields["opening"] if self._is_opening_ordered else np.sort(fields["opening"])
        cards = np.hstack([opening, fields["moves"]]) - 1
        for turn in self._tables.keys() & set(turns.tolist()):
            keys, ranks = self._tables[turn]
            rows = np.flatnonzero((turns == turn) & np.any(mask, axis=1))
            row_keys = _compute_keys(self.rules, cards[rows, : self.rules.table_size + turn])
            nodes = np.searchsorted(keys, row_keys).clip(max=len(keys) - 1)
            words = pack_nibble(fields["hand"][rows], np.arange(self.rules.num_ranks)).sum(axis=1)
            hands = _get_hands(self.rules, turn, self.rules.turn_order[turn]).find_words(words)
            actions[rows] = np.where(keys[nodes] == row_keys, ranks[nodes, hands], actions[rows])
        return np.asarray(actions)


def respond_to_histories(
    profile: Profile, jobs: int | None, on_progress: ProgressCallback
) -> tuple[HistoryResponse, Array]:
    """Return the best response, and the game's values as `respond_to_strategies` defines them."""
    rules = profile.rules
    is_ordered = any(
        x.reads_earlier_deals and x.layout.observation == "history" for x in profile.members
    )
    openings, chances = _list_openings(rules, is_ordered)
    chunks = np.array_split(np.arange(len(openings)), min(len(openings), _MAX_TASK_COUNT))
    tasks = [(openings[rows], chances[rows]) for rows in chunks]
    values = np.zeros(2 * rules.num_players)
    decisions: _Decisions = {}
    results = map_parallel(
        partial(_run_task, PickledByValue(profile)), tasks, jobs if rules.num_ranks > 3 else 1
    )
    for number, (task_values, task_decisions) in enumerate(results, 1):
        values += task_values
        for turn, parts in task_decisions.items():
            decisions.setdefault(turn, []).extend(parts)
        on_progress(number, len(tasks))
    return HistoryResponse(rules, decisions, is_ordered), values


def _list_openings(rules: Rules, is_ordered: bool) -> tuple[Array, Array]:
    """Return the ranks of each opening table, and its probability."""
    openings = np.array([*product(range(rules.num_ranks), repeat=rules.table_size)], np.int64)
    earlier_counts = np.tril(openings[:, :, None] == openings[:, None], -1).sum(axis=2)
    weights = (NUM_SUITS - earlier_counts).prod(axis=1)
    openings, weights = openings[weights > 0], weights[weights > 0]
    openings = openings if is_ordered else np.sort(openings)
    _, rows, inverse = np.unique(
        _compute_keys(rules, openings), return_index=True, return_inverse=True
    )
    return openings[rows], np.bincount(inverse, weights / weights.sum())


def _compute_keys(rules: Rules, ranks: Array) -> Array:
    return np.asarray(ranks @ rules.num_ranks ** np.arange(ranks.shape[1])[::-1])


def _get_hands(rules: Rules, turn: int, seat: int) -> Hands:
    return get_hands(rules.num_ranks, rules.get_hand_sizes(turn)[seat])


def _run_task(
    profile: PickledByValue[Profile], task: tuple[Array, Array]
) -> tuple[Array, _Decisions]:
    (openings, chances), rules = task, profile.value.rules
    decks = np.full((len(openings), rules.num_cards), -1, np.int8)
    decks[:, : rules.table_size] = NUM_SUITS * openings
    games = Games(rules, len(decks), seed=0)
    games.reset_unchecked(decks)
    walker = _Walker(profile.value)
    reach = tuple(np.tile(x.weights[:, None], (len(decks), 1, 1)) for x in profile.value.seats)
    values = walker.evaluate_deal(_Nodes(games, _compute_keys(rules, openings), chances, reach))
    return np.hstack(values).sum(axis=0), walker.decisions


class _Walker:
    """Computes values depth first, as a list of arrays.

    Each seat's best response has an array (nodes, the seat's remaining hands). The last array is
    for all seats following their policies: (nodes, seats).
    """

    def __init__(self, profile: Profile) -> None:
        self.profile, self.rules = profile, profile.rules
        self.decisions: _Decisions = {}

    def evaluate_deal(self, nodes: _Nodes) -> list[Array]:
        """Return the values of nodes at which all hands are empty."""
        games, totals = nodes.games, [array.sum(axis=1) for array in nodes.reach]
        if games.done:
            shares = nodes.chances[:, None] * games.win_shares
            values = [shares[:, [x]] * prod(totals[:x] + totals[x + 1 :]) for x in self.rules.seats]
            return [*values, shares * prod(totals)]
        ones = np.ones(len(_get_hands(self.rules, games.turn, 0)))
        reach = tuple(
            ones * (array if opponent.is_per_game else total[:, None] * opponent.weights[:, None])
            for opponent, array, total in zip(self.profile.seats, nodes.reach, totals, strict=True)
        )
        *values, shares = self._evaluate(nodes._replace(reach=reach))
        return [*(array.sum(axis=1, keepdims=True) for array in values), shares]

    def _evaluate(self, nodes: _Nodes) -> list[Array]:
        if sum(array.size for array in nodes.reach) > _MAX_REACH_ELEMENTS and len(nodes.keys) > 1:
            halves = map(nodes.take, np.array_split(np.arange(len(nodes.keys)), 2))
            return [*map(np.vstack, zip(*map(self._evaluate, halves), strict=True))]
        games, node_count = nodes.games, len(nodes.keys)
        parents, ranks, children = self._create_children(nodes)
        is_deal_end = self.rules.is_deal_end_by_turn[games.turn]
        child_values = (self.evaluate_deal if is_deal_end else self._evaluate)(children)
        # Each node has a child, and the children of a node are adjacent.
        first_children = np.searchsorted(parents, np.arange(node_count))
        values = [np.add.reduceat(array, first_children) for array in child_values]
        hands = _get_hands(self.rules, games.turn, games.seat)
        action_values = np.full((node_count, len(hands), hands.rank_count), -1.0)
        hand_indices, all_ranks = index_actions(hands)
        action_values[:, hand_indices, all_ranks] = 0
        action_values[parents, hand_indices[:, ranks], ranks] = child_values[games.seat].T
        values[games.seat] = action_values.max(axis=2)
        if hands.size > 1:
            best_ranks = action_values.argmax(axis=2).astype(np.int8)
            self.decisions.setdefault(games.turn, []).append((nodes.keys, best_ranks))
        return values

    def _create_children(self, nodes: _Nodes) -> tuple[Array, Array, _Nodes]:
        """Return the parents, ranks and nodes of the moves that at most one seat deviates for."""
        games, seat = nodes.games, nodes.games.seat
        hands = _get_hands(self.rules, games.turn, seat)
        unseen = NUM_SUITS - games.read_field("seen", seat).T
        is_possible = (hands.counts <= unseen[:, None]).all(axis=2)[:, None]
        reach = advance_reach(
            self.profile.seats[seat], games, hands, nodes.reach[seat] * is_possible
        )
        is_deviating = [~array.any(axis=(1, 2))[:, None] for array in nodes.reach]
        is_deviating[seat] = ~reach.any(axis=(2, 3))
        is_child = (unseen > 0) & (sum(is_deviating) <= 1)
        is_child[np.arange(len(unseen)), unseen.argmax(axis=1)] |= ~is_child.any(axis=1)
        parents, ranks = map(np.ascontiguousarray, is_child.nonzero())
        # The product of these factors over a deal is the probability of its hands.
        copies = 1 + games.read_field("played", seat)[0].T
        factors = (unseen / copies * hands.size / unseen[0].sum())[parents, ranks]
        children, keys, chances, all_reach = nodes.take(parents)
        children.step_unchecked(ranks)
        all_reach = (*all_reach[:seat], reach[parents, ranks], *all_reach[seat + 1 :])
        keys = keys * self.rules.num_ranks + ranks
        return parents, ranks, _Nodes(children, keys, chances * factors, all_reach)
