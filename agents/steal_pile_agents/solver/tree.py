"""The information sets of one deal, with interchangeable ranks merged, as flat arrays.

The tree ends at the *leaf nodes*, where the last seat has the deal's last decision. Every entry
has one parent and a weight, so a pass down or up the tree is a loop over arrays. An entry's reach
is that of one unmerged hand, and its value is the sum over all the hands that it merges.
"""

from itertools import pairwise

import numpy as np

from steal_pile_env.utils import Array

from .hands import compute_run_starts, get_hands
from .intrinsics import WIDTH
from .layers import Entries, Layer, Nodes
from .shapes import Shape


class Tree:
    """The tree of the deals of one shape. The first 8 entries are dummy parents.

    Attributes:
        layers: The `Layer` of each seat at each depth.
        entries: The `Entries` of each layer.
        size: The number of entries, with the padding and the actions.
        parents: The parent of each entry. Padding has different dummy parents, because repeated
            additions to one element would be slow.
        weights: The factor from the reach of each entry's parent to its own.
        uniform_strategy: Equal probabilities for the actions, and 0 for merged slots.
        nodes: The `Nodes` at each depth.
        leaf_columns: For each group of leaf nodes and each order of the last seat's last two
            ranks, the column in a payoff block, times 2, plus 1 if it stands for both orders.
    """

    def __init__(self, shape: Shape) -> None:
        self.shape, self.leaf_depth = shape, max(shape.player_count * (shape.hand_size - 1) - 1, 0)
        self.nodes = [Nodes.create_root(shape)]
        for _ in range(self.leaf_depth):
            self.nodes.append(self.nodes[-1].expand(shape.rank_count))
        self.layers = [self._create_layers(0, WIDTH)]
        for seat in range(1, shape.player_count):
            self.layers.append(self._create_layers(seat, self.layers[-1][-1].stop))
        self.entries = [[layer.list_entries() for layer in layers] for layers in self.layers]
        self.size = self.layers[-1][-1].stop
        self.parents = np.tile(np.arange(WIDTH, dtype=np.int32), self.size // WIDTH)
        self.weights, self.uniform_strategy = np.zeros((2, self.size), np.float32)
        for layers, (first, *later) in zip(self.layers, self.entries, strict=True):
            self.weights[first.indices] = layers[0].hands.order_counts[first.hands]
            for (layer, child), entries in zip(pairwise(layers), later, strict=True):
                (self._link_actions if layer.slot_count else self._link_hands)(
                    layer, child, entries
                )
        self.leaf_columns = self._assign_columns(self.layers[-1][-1], self.entries[-1][-1])
        segments = [[(x.start, x.size, x.slot_count) for x in layers] for layers in self.layers]
        leaf_starts = np.array([layers[-1].node_starts for layers in self.layers])
        self.kernel_arrays = np.array(segments), self.parents, self.weights, leaf_starts

    def _create_layers(self, seat: int, start: int) -> list[Layer]:
        (player_count, rank_count, hand_size, *_), layers = self.shape, []
        for depth, nodes in enumerate(self.nodes):
            hands = get_hands(rank_count, hand_size - len(range(seat, depth, player_count)))
            if depth < self.leaf_depth:
                slot_count, alignment = hands.size * (depth % player_count == seat), 1
            else:  # Two slots even for a deal of one card, so that kernels have one case.
                slot_count, alignment = (2, WIDTH) if seat == player_count - 1 else (0, 1)
            layers.append(Layer(nodes, hands, slot_count, start, alignment))
            start = layers[-1].stop
        return layers

    def _link_hands(self, layer: Layer, child: Layer, entries: Entries) -> None:
        """Link the `entries` of `child` to the same hands before a move by another seat."""
        nodes = child.nodes.parents.take(entries.nodes)
        self.parents[entries.indices] = layer.find_entries(nodes, entries.hands)
        self.weights[entries.indices] = 1

    def _link_actions(self, layer: Layer, child: Layer, entries: Entries) -> None:
        """Link the `entries` of `child` to the actions that lead to them."""
        nodes, ranks = child.nodes.parents[entries.nodes], child.nodes.ranks[entries.nodes]
        actions, rank_counts = layer.find_actions(
            nodes, child.hands.with_rank[entries.hands, ranks], ranks
        )
        self.parents[entries.indices], self.weights[entries.indices] = actions, 1 / rank_counts
        offsets = (actions - layer.start) % layer.size
        self.uniform_strategy[actions] = 1 / np.bincount(offsets)[offsets]

    def _assign_columns(self, layer: Layer, entries: Entries) -> Array:
        """Return `leaf_columns`, and set the uniform strategy of the last decision."""
        rank_count = self.shape.rank_count
        runs = compute_run_starts(rank_count)[layer.nodes.group_run_masks]
        low_runs, high_runs = (runs[:, layer.hands.cards[:, slot]] for slot in (0, -1))
        has_choice = (low_runs != high_runs)[layer.nodes.groups[entries.nodes], entries.hands]
        self.uniform_strategy[layer.get_actions(entries.indices, 0)] = 1 - has_choice / 2
        self.uniform_strategy[layer.get_actions(entries.indices, 1)] = has_choice / 2
        columns = layer.positions + layer.positions // WIDTH * WIDTH
        if not self.leaf_depth:
            return np.asarray(2 * columns[:, None]).repeat(rank_count, axis=1)
        columns = columns[:, get_hands(rank_count, 1).with_rank]
        run_offsets = runs[:, :, None] - runs[:, None]
        is_merged = (run_offsets == 0) & ~np.eye(rank_count, dtype=bool)
        return np.ascontiguousarray(2 * (columns + WIDTH * (run_offsets > 0)) + is_merged, np.int16)
