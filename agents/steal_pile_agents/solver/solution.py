"""A policy's scores for the actions of one deal, stored without the deal's tree."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from steal_pile_env.game import NIBBLE_ONES, get_nibble, pack_nibble
from steal_pile_env.utils import Array

from .hands import compute_run_starts, get_hands
from .layers import Layer, Nodes
from .shapes import Shape
from .tree import Tree

_BYTES_PER_NODE, _BYTES_PER_DEPTH = 32, 1500  # of the index; of Python objects and a cached query


class MissingNodeError(LookupError):
    """A restricted solution lacks the node of a query."""


class Query(NamedTuple):
    """Positions at one depth of a deal, in the ranks of its tree."""

    depth: int
    labels: Array  # (games, ranks): the tree's rank for each rank of the game
    moves: Array  # as `Nodes.moves`
    hands: Array  # (games, ranks), by the ranks of the game
    unseen: Array
    run_masks: Array

    @classmethod
    def create(cls, shape: Shape, labels: Array, moves: Array, hands: Array) -> Self:
        """Relabel `moves` (games, depth). `labels` maps the ranks to the normalized pattern's."""
        games, run_starts = np.arange(len(labels)), compute_run_starts(shape.rank_count)
        words, unseen, run_masks = np.tile([[0], [shape.unseen], [shape.run_mask]], len(games))
        for ranks in moves.T:
            # The tree plays the first rank of the run, so the two exchange their labels.
            played = labels[games, ranks]
            first = run_starts[run_masks, played]
            labels = np.where(labels == first[:, None], played[:, None], labels)
            labels[games, ranks] = first
            words, unseen = pack_nibble(words, 1) | first, unseen - pack_nibble(1, first)
            run_masks = run_masks & ~(2 << first)
        return cls(moves.shape[1], labels, words, hands, unseen, run_masks)

    def copy_first_rows(self, count: int) -> Query:
        return Query(self.depth, *(column[:count].copy() for column in self[1:]))


class Lookup(NamedTuple):
    """The scores for a `Query`."""

    scores: Array  # (score types, games, ranks): of the merged action; NaN unless it is in the hand
    rank_counts: Array  # (games, ranks): the ranks that the merged action stands for


@dataclass(frozen=True)
class _Decisions:
    """The scores of the current player's actions at one depth."""

    moves: Array  # of each node
    sizes: Array  # the number of entries of each node
    scores: Array  # (score types, slots, entries)

    @cached_property
    def _index(self) -> tuple[Array, Array]:
        order = np.argsort(self.moves)
        return self.moves[order], (self.sizes.cumsum() - self.sizes)[order]

    def find_first_entries(self, moves: Array) -> Array:
        sorted_moves, starts = self._index
        indices = np.searchsorted(sorted_moves, moves)
        if indices.max() == len(starts) or (sorted_moves[indices] != moves).any():
            raise MissingNodeError
        return np.asarray(starts[indices])

    def select_nodes(self, is_kept: Array) -> _Decisions:
        scores = self.scores.compress(is_kept.repeat(self.sizes), axis=-1)
        return _Decisions(self.moves[is_kept], self.sizes[is_kept], scores)


@dataclass(frozen=True)
class DealSolution:
    """What a policy computed in one deal, for one seat or both."""

    shape: Shape
    decisions: dict[int, _Decisions]  # by depth. The last card of a hand is forced
    surpluses: dict[int, float]  # by seat: its best response's win share minus the state's value

    @classmethod
    def from_tree(
        cls, tree: Tree, seats: tuple[int, ...], scores: list[Array], surpluses: dict[int, float]
    ) -> Self:
        """Extract the actions of `seats` from each array (tree.size,)."""
        decisions, player_count = {}, tree.shape.player_count
        for depth in range(player_count * (tree.shape.hand_size - 1)):
            if depth % player_count in seats:
                layer = tree.layers[depth % player_count][depth]
                slots = [array[layer.action_slice].reshape(-1, layer.size) for array in scores]
                sizes = np.diff(layer.node_starts)
                entries = np.array([array[:, : sizes.sum()] for array in slots])
                decisions[depth] = _Decisions(layer.nodes.moves, sizes, entries)
        return cls(tree.shape, decisions, surpluses)

    @cached_property
    def byte_count(self) -> int:
        parts = (x.scores.nbytes + _BYTES_PER_NODE * len(x.moves) for x in self.decisions.values())
        return sum(parts) + _BYTES_PER_DEPTH * self.shape.hand_size * 2

    def look_up_scores(self, query: Query) -> Lookup:
        """Return the scores of the queried hands, or raise `MissingNodeError`."""
        decisions = self.decisions[query.depth]
        first_entries = decisions.find_first_entries(query.moves)
        # A layer with a node for each game has the same order of hands as the tree's.
        unseen, first, groups = np.unique(query.unseen, return_index=True, return_inverse=True)
        nodes = Nodes(groups, groups, query.moves, groups, unseen, query.run_masks[first])
        hands = get_hands(self.shape.rank_count, int(query.hands[0].sum()))
        layer = Layer(nodes, hands, hands.size, 0, 1)
        indices = hands.find_words(pack_nibble(query.hands, query.labels).sum(axis=1))
        games, ranks = query.hands.nonzero()
        actions, counts = layer.find_actions(games, indices[games], query.labels[games, ranks])
        slots, entries = np.divmod(actions - layer.size, layer.size)
        entries += first_entries[games] - layer.node_starts[games]
        scores = np.full((len(decisions.scores), *query.hands.shape), np.nan)
        result = Lookup(scores, np.ones(query.hands.shape, int))
        result.scores[:, games, ranks] = decisions.scores[:, slots, entries]
        result.rank_counts[games, ranks] = counts
        return result

    def restrict_nodes(self, query: Query) -> Self:
        """Keep only the nodes that the queried games have passed, or can reach with their hands."""
        runs = compute_run_starts(self.shape.rank_count)[self.shape.run_mask]
        hands = pack_nibble(query.hands, runs[query.labels]).sum(axis=1, keepdims=True)
        guard_bits = 8 * NIBBLE_ONES
        restricted = {}
        for depth, decisions in self.decisions.items():
            later_count = depth - min(depth, query.depth)
            prefixes = query.moves[:, None] >> 4 * max(query.depth - depth, 0)
            own_indices = range(later_count)[:: -self.shape.player_count]
            own_moves = (get_nibble(decisions.moves, index) for index in own_indices)
            # A nibble borrows its guard bit if the hand has too few cards in that run.
            remainders = (hands | guard_bits) - sum(pack_nibble(1, runs[x]) for x in own_moves)
            is_kept = decisions.moves >> 4 * later_count == prefixes
            is_kept &= remainders & guard_bits == guard_bits
            restricted[depth] = decisions.select_nodes(is_kept.any(axis=0))
        return replace(self, decisions=restricted)
