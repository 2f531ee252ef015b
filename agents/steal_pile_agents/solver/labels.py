"""Training labels from the solution: the equilibrium's probabilities and each action's regret."""

from collections.abc import Iterable
from itertools import groupby
from typing import NamedTuple

import numpy as np

from steal_pile_env import Games
from steal_pile_env.game import get_nibble
from steal_pile_env.utils import Array

from ..utils.sampling import sample_systematically
from .deal import ActionValues, DealSolver
from .nash import Nash
from .payoffs import Payoffs
from .shapes import Shape
from .strategies import create_games_at_deal
from .tree import Tree

_MAX_GAP, _MAX_ITERATIONS = 0.001, 200
_ERROR_RATE = 0.05  # of both seats, so that the labels cover the positions after a mistake
_SAMPLES_PER_TURN = 120  # before the forced moves are dropped


class SampledDeal(NamedTuple):
    """A state at the start of a deal."""

    shape: Shape
    deal: int
    pattern: Array  # normalized
    pile_size: int
    sample_count: int  # the number of times that it was sampled


class Labels(NamedTuple):
    """Sampled decisions, with one row each."""

    observations: Array  # "summary"
    probabilities: Array  # float16 (rows, ranks)
    regrets: Array  # float16 (rows, ranks): in win share; 0 for an illegal action
    win_shares: Array  # of the best action
    regret_scales: Array  # the mean regret of the worst action, in the row's deal


def concatenate_labels(parts: Iterable[Labels]) -> Labels:
    return Labels(*map(np.concatenate, zip(*parts, strict=True)))


def label_deals(nash: Nash, deals: list[SampledDeal], rng: np.random.Generator) -> Labels:
    """Solve `deals`, and sample their decisions. Adjacent deals of one shape share a tree."""
    parts = []
    for shape, group in groupby(deals, lambda deal: deal.shape):
        solver = DealSolver(Tree(shape))
        parts += [_label_deal(nash, solver, deal, rng) for deal in group]
    return concatenate_labels(parts)


def _label_deal(
    nash: Nash, solver: DealSolver, deal: SampledDeal, rng: np.random.Generator
) -> Labels:
    tree, continuation = solver.tree, nash.table.midpoints[deal.deal + 1]
    payoffs = Payoffs(nash.rules, tree, deal.pattern, deal.pile_size, continuation)
    payoffs.fill(deal.pile_size)
    solver.reset()
    solver.solve(payoffs, _MAX_GAP, _MAX_ITERATIONS)
    strategy = (1 - _ERROR_RATE) * solver.average + _ERROR_RATE * tree.uniform_strategy
    values = solver.evaluate_actions(payoffs, deal.pile_size, strategy, seats=(0, 1))
    start = create_games_at_deal(
        nash.rules, deal.pattern[None], np.array([deal.pile_size]), tree.shape.hand_size
    )
    labels = concatenate_labels(
        _label_turn(solver, values, start, depth, _SAMPLES_PER_TURN * deal.sample_count, rng)
        for depth in range(2 * tree.shape.hand_size - 2)
    )
    if len(labels.regret_scales):
        labels.regret_scales[:] = labels.regret_scales.mean()
    return labels


def _label_turn(
    solver: DealSolver,
    values: ActionValues,
    start: Games,
    depth: int,
    sample_count: int,
    rng: np.random.Generator,
) -> Labels:
    """Sample the entries at `depth` by their probability, and label those that have a choice.

    Each row's regret scale is its own worst regret, which the caller averages.
    """
    layer, entries = solver.tree.layers[depth % 2][depth], solver.tree.entries[depth % 2][depth]
    rows = sample_systematically(values.probabilities[entries.indices], sample_count, rng)
    rows = rows[layer.hands.copies[entries.hands[rows], 0] < layer.hands.size]
    nodes, hands = entries.nodes[rows], entries.hands[rows]
    cards = layer.hands.cards[hands]
    actions, rank_counts = layer.find_actions(nodes[:, None], hands[:, None], cards)
    win_shares = values.win_shares[actions]
    best_shares, indices = win_shares.max(axis=1), (np.arange(len(rows))[:, None], cards)
    probabilities, regrets = np.zeros((2, len(rows), layer.hands.rank_count), np.float16)
    probabilities[indices] = solver.average[actions] / rank_counts
    regrets[indices] = best_shares[:, None] - win_shares
    observations = _observe_moves(start, layer.nodes.moves[nodes], depth)
    start.layout.field(observations, "hand")[:] = layer.hands.counts[hands]
    return Labels(observations, probabilities, regrets, best_shares, np.ptp(win_shares, axis=1))


def _observe_moves(start: Games, moves: Array, move_count: int) -> Array:
    """Return the observation after each sequence in `Nodes.moves`, from the one game in `start`."""
    if not len(moves):
        return np.empty((0, start.layout.size), np.int8)
    games = start.take_unchecked(np.zeros(len(moves), np.intp))
    for index in reversed(range(move_count)):
        games.step_unchecked(get_nibble(moves, index))
    return np.ascontiguousarray(games.observe()[0])
