"""The nodes of a deal's tree at one depth, and the hands that a seat can hold there.

A *node* is a sequence of moves that plays only the first rank of each run. A played rank leaves
its run. An *entry* is a node and one of the distinct hands there, or an action of such an entry.
"""

from typing import NamedTuple, Self

import numpy as np

from steal_pile_env.game import NIBBLE_ONES, get_nibble, pack_nibble
from steal_pile_env.utils import Array

from .hands import Hands, compute_run_starts
from .intrinsics import WIDTH
from .shapes import Shape


class Nodes(NamedTuple):
    """The nodes at one depth. Those whose moves are permutations of each other form a group."""

    parents: Array
    ranks: Array  # of the last move
    moves: Array  # the ranks of all moves, one per nibble, with the last in the lowest
    groups: Array  # ascending
    group_unseen: Array
    group_run_masks: Array

    @classmethod
    def create_root(cls, shape: Shape) -> Self:
        return cls(*np.array([[0], [0], [0], [0], [shape.unseen], [shape.run_mask]]))

    def get_run_masks(self, nodes: Array) -> Array:
        return np.asarray(self.group_run_masks[self.groups[nodes]])

    def expand(self, rank_count: int) -> Nodes:
        """Return the nodes after one more move."""
        unseen, run_masks = self.group_unseen[self.groups], self.group_run_masks[self.groups]
        all_ranks = np.arange(rank_count)
        is_first = (run_masks[:, None] >> all_ranks & 1) == 0
        parents, ranks = np.nonzero(is_first & (get_nibble(unseen[:, None], all_ranks) > 0))
        group_unseen, first, groups = np.unique(
            unseen[parents] - pack_nibble(1, ranks), return_index=True, return_inverse=True
        )
        order = np.argsort(groups, kind="stable")
        group_run_masks = run_masks[parents[first]] & ~(2 << ranks[first])
        parents, ranks = parents[order], ranks[order]
        moves = pack_nibble(self.moves[parents], 1) | ranks
        return Nodes(parents, ranks, moves, groups[order], group_unseen, group_run_masks)


class Entries(NamedTuple):
    """A layer's entries, without the padding and the actions."""

    indices: Array
    nodes: Array
    hands: Array


class Layer:
    """One seat's entries at one depth, followed by their actions if that seat decides there.

    Args:
        nodes: The nodes at that depth.
        hands: All hands of the size that the seat holds.
        slot_count: The number of actions of an entry.
        start: The index of the first entry.
        alignment: Each node is padded to a multiple of this many entries.

    Attributes:
        size: The number of entries with their padding, and without the actions.
        node_starts: Each node's first entry, and then the end of the last node.
        positions: For each group and hand, the offset of its entry from the node's first.
    """

    def __init__(
        self, nodes: Nodes, hands: Hands, slot_count: int, start: int, alignment: int
    ) -> None:
        self.nodes, self.hands, self.slot_count, self.start = nodes, hands, slot_count, start
        run_masks = nodes.group_run_masks.tolist()
        self._representatives = np.array([*map(hands.find_representatives, run_masks)])
        guard_bits = 8 * NIBBLE_ONES  # a nibble borrows its guard bit if too few cards are unseen
        remainders = (nodes.group_unseen | guard_bits)[:, None] - hands.words
        is_possible = remainders & guard_bits == guard_bits
        self._is_listed = is_possible & (self._representatives == np.arange(len(hands)))
        counts = self._is_listed.cumsum(axis=1, dtype=np.int16)
        self.positions = np.take_along_axis(counts - 1, self._representatives, axis=1)
        self.node_starts = start + np.append(
            0, _round_up(counts[nodes.groups, -1], alignment).cumsum()
        )
        self.size = int(_round_up(self.node_starts[-1] - start, WIDTH))
        self.stop = start + (1 + slot_count) * self.size
        self.entry_slice = slice(start, start + self.size)
        self.action_slice = slice(start + self.size, self.stop)

    def list_entries(self) -> Entries:
        group_counts, group_hands = self._is_listed.sum(axis=1), self._is_listed.nonzero()[1]
        counts = group_counts[self.nodes.groups]
        offsets = np.arange(counts.sum()) - (counts.cumsum() - counts).repeat(counts)
        first_hands = (group_counts.cumsum() - group_counts)[self.nodes.groups].repeat(counts)
        indices = self.node_starts[:-1].repeat(counts) + offsets
        return Entries(
            indices, np.arange(len(counts)).repeat(counts), group_hands[first_hands + offsets]
        )

    def find_entries(self, nodes: Array, hands: Array) -> Array:
        """Return the entry of each possible hand at each node."""
        rows = self.nodes.groups.take(nodes) * len(self.hands)
        return np.asarray(self.node_starts.take(nodes) + self.positions.take(rows + hands))

    def get_actions(self, entries: Array, slots: Array | int) -> Array:
        return np.asarray(entries + (1 + slots) * self.size)

    def find_actions(self, nodes: Array, hands: Array, ranks: Array) -> tuple[Array, Array]:
        """Return the action that plays each rank, and the number of ranks that it stands for.

        Equivalent actions are merged into the first of their slots.
        """
        run_masks, copies = self.nodes.get_run_masks(nodes), self.hands.counts[hands, ranks]
        runs = compute_run_starts(self.hands.rank_count)[run_masks, ranks]
        representatives = self._representatives[self.nodes.groups[nodes], hands]
        classes = self.hands.classify_cards(run_masks, representatives)
        is_match = classes == (runs * self.hands.size + copies - 1)[..., None]
        actions = self.get_actions(self.find_entries(nodes, hands), is_match.argmax(axis=-1))
        return actions, is_match.sum(axis=-1) // copies


def _round_up(count: Array, multiple: int) -> Array:
    return np.asarray(-(-count // multiple) * multiple)
