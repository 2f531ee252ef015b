"""The exact best response to an opponent whose play depends on the moves of earlier deals.

No states can be merged then, so this walks all sequences of moves. A *node* is one such sequence.
"""

from functools import partial
from itertools import product
from typing import NamedTuple, Self

import numpy as np

from steal_pile_env import Games, Rules
from steal_pile_env.cards import NUM_SUITS
from steal_pile_env.game import layout_of, pack_nibble
from steal_pile_env.utils import Array

from ..utils.parallel import PickledByValue, ProgressCallback, map_parallel
from .hands import Hands, get_hands
from .opponents import Opponent

_MAX_REACH_ELEMENTS = 2**19  # of the nodes that are expanded together
_TASKS_PER_SEAT = 8

type _Decisions = dict[int, list[tuple[Array, Array]]]  # by turn: keys, and each hand's best rank


class _Nodes(NamedTuple):
    games: Games  # without cards in the hands
    keys: Array  # the opening table and the moves, as digits
    reach: Array  # (nodes, members, the opponent's remaining hands), including chance


class HistoryResponse:
    """Looks up its action by the sequence of cards and the hand.

    After a move that the opponent never makes, it plays its lowest rank.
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
            hands = _get_hands(self.rules, turn, turn % 2).find_words(words)
            actions[rows] = np.where(keys[nodes] == row_keys, ranks[nodes, hands], actions[rows])
        return np.asarray(actions)


def respond_to_histories(
    opponent: Opponent, jobs: int | None, on_progress: ProgressCallback
) -> tuple[HistoryResponse, tuple[float, float]]:
    """Return the best response, and its win share in each seat."""
    rules = opponent.rules
    is_ordered = any(
        x.reads_earlier_deals and x.layout.observation == "history" for x in opponent.members
    )
    openings, chances = _list_openings(rules, is_ordered)
    chunks = np.array_split(np.arange(len(openings)), min(len(openings), _TASKS_PER_SEAT))
    tasks = [(seat, openings[rows], chances[rows]) for seat in rules.seats for rows in chunks]
    shares = [0.0, 0.0]
    decisions: _Decisions = {}
    results = map_parallel(
        partial(_run_task, PickledByValue(opponent)), tasks, jobs if rules.num_ranks > 3 else 1
    )
    for number, (task, (share, task_decisions)) in enumerate(zip(tasks, results, strict=True), 1):
        shares[task[0]] += share
        for turn, parts in task_decisions.items():
            decisions.setdefault(turn, []).extend(parts)
        on_progress(number, len(tasks))
    return HistoryResponse(rules, decisions, is_ordered), (shares[0], shares[1])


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


def _index_actions(hands: Hands) -> tuple[Array, Array]:
    """Return the hand and the rank of the move that leaves each smaller hand: (hands, ranks)."""
    return get_hands(hands.rank_count, hands.size - 1).with_rank, np.arange(hands.rank_count)


def _run_task(
    opponent: PickledByValue[Opponent], task: tuple[int, Array, Array]
) -> tuple[float, _Decisions]:
    (seat, openings, chances), rules = task, opponent.value.rules
    decks = np.full((len(openings), rules.num_cards), -1, np.int8)
    decks[:, : rules.table_size] = NUM_SUITS * openings
    games = Games(rules, len(decks), seed=0)
    games.reset_unchecked(decks)
    walker = _Walker(opponent.value, seat)
    reach = np.outer(chances, opponent.value.weights)[..., None]
    values = walker.evaluate_deal(_Nodes(games, _compute_keys(rules, openings), reach))
    return float(values.sum()), walker.decisions


class _Walker:
    """Computes the values (nodes, the responder's remaining hands), depth first."""

    def __init__(self, opponent: Opponent, seat: int) -> None:
        self.opponent, self.rules, self.seat = opponent, opponent.rules, seat
        self.decisions: _Decisions = {}

    def evaluate_deal(self, nodes: _Nodes) -> Array:
        """Return the values of nodes at which both hands are empty."""
        games, reach = nodes.games, nodes.reach
        if games.done:
            return np.asarray(reach.sum(axis=1) * games.win_shares[:, [self.seat]])
        if not self.opponent.is_per_game:
            reach = reach.sum(axis=1, keepdims=True) * self.opponent.weights[:, None]
        hand_count = len(_get_hands(self.rules, games.turn, 0))
        reach = np.broadcast_to(reach, (*reach.shape[:2], hand_count))
        return np.asarray(self._evaluate(nodes._replace(reach=reach)).sum(axis=1, keepdims=True))

    def _evaluate(self, nodes: _Nodes) -> Array:
        games, keys, reach = nodes
        if reach.size > _MAX_REACH_ELEMENTS:
            halves = np.array_split(np.arange(len(keys)), 2)
            parts = (_Nodes(games.take_unchecked(rows), keys[rows], reach[rows]) for rows in halves)
            return np.vstack([*map(self._evaluate, parts)])
        hands = _get_hands(self.rules, games.turn, games.seat)
        values = self._evaluate_children(nodes, self._compute_child_reach(nodes, hands))
        if games.seat != self.seat:
            return np.asarray(values.sum(axis=1))
        action_values = np.full((len(keys), len(hands), hands.rank_count), -1.0)
        action_values[:, *_index_actions(hands)] = values.swapaxes(1, 2)
        if hands.size > 1:
            best_ranks = action_values.argmax(axis=2).astype(np.int8)
            self.decisions.setdefault(games.turn, []).append((keys, best_ranks))
        return np.asarray(action_values.max(axis=2))

    def _compute_child_reach(self, nodes: _Nodes, hands: Hands) -> Array:
        """Return the reach (nodes, ranks, members, hands) after the player of `hands` moves."""
        games, reach = nodes.games, nodes.reach[:, None]
        unseen = NUM_SUITS - games.read_field("seen", games.seat).T
        if games.seat != self.seat:
            action_reach = nodes.reach[..., None] * self._query(nodes, hands, unseen)
            reach = np.moveaxis(action_reach[:, :, *_index_actions(hands)], -1, 1)
        # The product of these factors over a deal is the probability of its hands.
        copies = 1 + games.read_field("played", games.seat)[0].T
        return np.asarray(reach * (unseen / copies * hands.size / unseen[0].sum())[..., None, None])

    def _evaluate_children(self, nodes: _Nodes, reach: Array) -> Array:
        """Return the values (nodes, ranks, hands) after each move that has any `reach`."""
        rules, games = self.rules, nodes.games
        hand_size = rules.get_hand_sizes(games.turn)[self.seat] - (games.seat == self.seat)
        values = np.zeros((*reach.shape[:2], len(get_hands(rules.num_ranks, hand_size))))
        parents, ranks = map(np.ascontiguousarray, reach.any(axis=(2, 3)).nonzero())
        if len(parents):
            children, keys = games.take_unchecked(parents), nodes.keys[parents]
            children.step_unchecked(ranks)
            evaluate = (
                self.evaluate_deal if rules.is_deal_end_by_turn[games.turn] else self._evaluate
            )
            values[parents, ranks] = evaluate(
                _Nodes(children, keys * rules.num_ranks + ranks, reach[parents, ranks])
            )
        return values

    def _query(self, nodes: _Nodes, hands: Hands, unseen: Array) -> Array:
        """Return the probabilities (nodes, members, hands, ranks), where the reach is positive."""
        is_forced = hands.counts == hands.size
        probabilities = np.tile(is_forced.astype(float), (*nodes.reach.shape[:2], 1, 1))
        is_decision = (hands.counts <= unseen[:, None]).all(axis=2) & ~is_forced.any(axis=1)
        for member, oracle in enumerate(self.opponent.members):
            rows, held = (is_decision & (nodes.reach[:, member] > 0)).nonzero()
            if len(rows):
                games = nodes.games.take_unchecked(rows.copy())
                probabilities[rows, member, held] = oracle.query_hands(games, hands.counts[held])
        return probabilities
