"""The exact best response with one dealt hand, in one deal of a solved game.

It merges no ranks and steps real games, so the opponent may be any policy with probabilities.
"""

from collections import defaultdict
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.special import binom

from steal_pile_env import Games
from steal_pile_env.cards import NUM_SUITS
from steal_pile_env.game import get_nibble, pack_nibble
from steal_pile_env.utils import Array

from ..solver.deal import DealSolver
from ..solver.deal_policy import DealStart, compute_surpluses
from ..solver.hands import Hands, get_hands
from ..solver.nash import Nash
from ..solver.positions import Positions, play_moves
from .opponents import Opponent
from .reach import advance_reach

_MAX_REACH_ELEMENTS = 2**16  # of the nodes that are expanded together
_BASELINE_ITERATIONS = 4


class _Nodes(NamedTuple):
    games: Games
    keys: Array  # the index of the game and then the deal's moves, one per nibble
    reach: Array  # (nodes, members, the opponent's remaining hands), including chance


class HandResponse:
    """The response of `seat` in `games`, at the start of a deal. It reads no hidden card.

    Attributes:
        surpluses: For each game, an unbiased estimate of the response's win share over all its
            hands, minus the state's value.
    """

    def __init__(self, nash: Nash, opponent: Opponent, games: Games, seat: int) -> None:
        self._nash, self._opponent, self._seat, self._rules = nash, opponent, seat, nash.rules
        self._turns = games.rules.get_deal_turns(games.turn)
        start = Positions.from_observations(games.rules, games.observe(None, "history")[0])
        self._start = start._replace(hands=games.read_field("hand", seat).T)
        self._decisions = defaultdict[int, list[tuple[Array, Array]]](list)
        available = NUM_SUITS - games.read_field("seen", seat).T - self._start.hands
        hands = get_hands(games.rules.num_ranks, len(self._turns) // 2)
        ways = binom(available[:, None], hands.counts).prod(axis=2)
        reach = (ways / ways.sum(axis=1, keepdims=True))[:, None] * opponent.weights[:, None]
        values = self._evaluate(_Nodes(games, np.arange(games.num_games), reach))
        self.surpluses = values - self._look_up_baselines(hands)

    def select_actions(self, games: Games) -> Array:
        """Return the actions in `games`, which continue the games that it was created for."""
        keys, actions = np.arange(games.num_games), games.get_action_mask().argmax(axis=1)
        for ranks in games.get_moves().T[self._turns.start :]:
            keys = pack_nibble(keys, 1) | ranks
        # A forced move has no node, and neither has a move after a very unlikely one.
        for node_keys, best_ranks in self._decisions[games.turn]:
            _, rows, nodes = np.intersect1d(keys, node_keys, return_indices=True)
            actions[rows] = best_ranks[nodes]
        return np.asarray(actions)

    def _evaluate(self, nodes: _Nodes) -> Array:
        """Return the responder's counterfactual value at each node."""
        games, keys, reach = nodes
        if reach.size > _MAX_REACH_ELEMENTS and len(keys) > 1:
            halves = np.array_split(np.arange(len(keys)), 2)
            parts = (_Nodes(games.take_unchecked(rows), keys[rows], reach[rows]) for rows in halves)
            return np.concatenate([*map(self._evaluate, parts)])
        if games.seat == self._seat:
            is_child = games.get_action_mask()
            child_reach = np.broadcast_to(reach[:, None], (*is_child.shape, *reach.shape[1:]))
        else:
            hand_size = self._rules.get_hand_sizes(games.turn)[games.seat]
            hands = get_hands(self._rules.num_ranks, hand_size)
            child_reach = advance_reach(self._opponent, games, hands, reach)
            is_child = child_reach.any(axis=(2, 3))
        parents, ranks = map(np.ascontiguousarray, is_child.nonzero())
        values = np.where(is_child | (games.seat != self._seat), 0.0, -1.0)
        child_keys, child_reach = pack_nibble(keys[parents], 1) | ranks, child_reach[parents, ranks]
        if games.turn + 1 == self._turns.stop:
            values[parents, ranks] = child_reach.sum(axis=(1, 2)) * self._look_up_shares(child_keys)
        elif len(parents):
            (children := games.take_unchecked(parents)).step_unchecked(ranks)
            values[parents, ranks] = self._evaluate(_Nodes(children, child_keys, child_reach))
        if games.seat != self._seat:
            return np.asarray(values.sum(axis=1))
        if games.turn + 2 < self._turns.stop:
            self._decisions[games.turn].append((keys, values.argmax(axis=1)))
        return np.asarray(values.max(axis=1))

    def _look_up_shares(self, keys: Array) -> Array:
        """Return the responder's win share after the deal's moves in `keys`."""
        move_count, start = len(self._turns), self._start
        rows, moves = keys >> 4 * move_count, get_nibble(keys[:, None], np.arange(move_count)[::-1])
        patterns, pile_sizes = play_moves(
            self._rules, start.patterns[rows], start.pile_sizes[rows], moves, 0 * rows + move_count
        )
        index, midpoints = self._nash.table.midpoints[1 + self._rules.deal_turns.index(self._turns)]
        return np.asarray(abs(self._seat - midpoints[index.find_rows(patterns), pile_sizes, 0]))

    def _look_up_baselines(self, hands: Hands) -> Array:
        """Return each state's value plus its hand's luck, whose mean over the hands is 0."""
        baselines, positions = np.empty(len(self._start.hands)), self._start
        labels = self._nash.space.sort_ranks(positions.patterns).argsort()
        indices = hands.find_words(pack_nibble(positions.hands, labels).sum(axis=1))
        for start, rows in self._nash.group_rows(positions):
            baselines[rows] = _compute_baselines(self._nash, start)[self._seat, indices[rows]]
        return baselines


@lru_cache(maxsize=1024)
def _compute_baselines(nash: Nash, start: DealStart) -> Array:
    """Return the baseline of each seat and hand, from its win share against a rough equilibrium."""
    tree, levels = nash.create_tree(start), nash.table.midpoints
    payoffs = nash.create_payoffs(start, tree, levels)
    (solver := DealSolver(tree)).reset()
    solver.solve(payoffs, 1e-6, _BASELINE_ITERATIONS)
    win_shares, shares = solver.evaluate_actions(payoffs, solver.average, start.seats)
    surpluses = compute_surpluses(start, shares, levels[start.deal])
    hands = np.arange(len(tree.layers[0][0].hands))
    entries = (layers[0].find_entries(0 * hands, hands) for layers in tree.layers)
    return np.array([win_shares[x] - surpluses[seat] for seat, x in enumerate(entries)])
