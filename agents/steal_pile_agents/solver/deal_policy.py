"""The base class of the policies that solve each deal, from the public state at its start."""

from abc import ABC, abstractmethod
from collections import OrderedDict, defaultdict
from threading import RLock
from typing import Any, NamedTuple, Self

import numpy as np

from steal_pile_env.game import layout_of, pack_nibble
from steal_pile_env.utils import Array

from ..policies.action_sampling import sample_from_probabilities
from .hands import compute_run_starts
from .layers import Layer
from .positions import Positions
from .shapes import compute_shapes
from .states import StateSpace
from .tree import Tree

_MAX_CACHED_BYTES = 2**29
_BYTES_PER_LAYER = 2000  # of Python objects
_cache_lock = RLock()  # copies of a policy share its cache, and may run in several threads


class DealStart(NamedTuple):
    """A seat and the state at the start of a deal."""

    seat: int
    deal: int
    pile_size: int  # of seat 0
    codes: tuple[int, ...]  # the normalized pattern

    @property
    def pattern(self) -> Array:
        return np.array(self.codes, np.uint8)


class DealSolution(NamedTuple):
    """What a policy computed for one seat in one deal."""

    layers: list[Layer]  # of that seat
    action_scores: Array  # for the entries of `layers`
    surplus: float  # the seat's win share minus the state's value, if the policy computes it

    def count_bytes(self) -> int:
        index_bytes = (60 * len(x.node_starts) + 3 * x.positions.nbytes for x in self.layers)
        return self.action_scores.nbytes + sum(index_bytes) + _BYTES_PER_LAYER * len(self.layers)


class Lookup(NamedTuple):
    """The parts of the solutions that apply to some positions."""

    scores: Array  # (games, ranks): of the merged action; 0 for a rank that is not in the hand
    rank_counts: Array  # (games, ranks): the ranks that the merged action stands for
    surpluses: Array  # (games,)


class DealPolicy(ABC):
    """A stateless policy. It keeps recent solutions in a cache, which its copies share."""

    observation = "history"

    def __init__(self, space: StateSpace) -> None:
        self.space, self.rules = space, space.rules
        self._cache = OrderedDict[DealStart, DealSolution]()
        self._cached_bytes = 0

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: Any) -> Self:
        return self

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_cache": OrderedDict(), "_cached_bytes": 0}

    @abstractmethod
    def solve_deal(self, tree: Tree, start: DealStart) -> tuple[Array, float]:
        """Return a score for each action of `start.seat`, of shape (tree.size,), and a surplus."""

    @abstractmethod
    def compute_position_probabilities(self, positions: Positions) -> Array:
        """Return the probabilities (games, ranks)."""

    def __call__(self, observation: Array, mask: Array, rng: np.random.Generator) -> Array:
        return sample_from_probabilities(self.probabilities(observation, mask), rng)

    def probabilities(self, observation: Array, mask: Array) -> Array:
        """Return the probabilities (games, ranks) for "history" observations (games, size)."""
        probabilities = np.asarray(mask, bool).astype(float)
        if probabilities.ndim != 2:
            raise ValueError(
                f"a policy takes a batch: mask must be 2-D, got shape {probabilities.shape}. "
                "Pass observation[None] and mask[None]"
            )
        layout_of(self.rules, self.observation).block(observation)  # checks the shape
        if (has_choice := probabilities.sum(axis=1) > 1).any():
            positions = Positions.from_observations(self.rules, observation[has_choice])
            probabilities[has_choice] = self.compute_position_probabilities(positions)
        return probabilities

    def look_up(self, positions: Positions) -> Lookup:
        """Solve the deals of `positions`, and return the results for their actions."""
        deals, depths = np.divmod(positions.turns, len(self.rules.deal_turns[0]))
        patterns = self.space.normalize_patterns(positions.patterns)
        groups = defaultdict[tuple[int, DealStart], list[int]](list)
        keys = np.column_stack([depths, deals, positions.pile_sizes, patterns]).tolist()
        for row, (depth, deal, pile_size, *codes) in enumerate(keys):
            groups[depth, DealStart(depth % 2, deal, pile_size, (*codes,))].append(row)
        labels = self.space.sort_ranks(positions.patterns).argsort()
        shape = positions.hands.shape
        result = Lookup(np.zeros(shape), np.ones(shape, int), np.zeros(shape[0]))
        # Cached solutions go first, since a large batch would otherwise evict each before its use.
        for depth, start in sorted(groups, key=lambda key: key[1] not in self._cache):
            rows, solution = np.array(groups[depth, start]), self.get_solution(start)
            result.surpluses[rows] = solution.surplus
            if depth < len(self.rules.deal_turns[start.deal]) - 2:  # the last cards are forced
                games, ranks = positions.hands[rows].nonzero()
                actions, result.rank_counts[rows[games], ranks] = _find_actions(
                    solution.layers,
                    labels[rows],
                    positions.moves[rows, :depth],
                    positions.hands[rows],
                )
                result.scores[rows[games], ranks] = solution.action_scores[
                    actions - solution.layers[0].start
                ]
        return result

    def get_solution(self, start: DealStart, tree: Tree | None = None) -> DealSolution:
        """Return the solution from the cache, or compute it. Passing its `tree` saves time."""
        with _cache_lock:
            if (solution := self._cache.pop(start, None)) is None:
                tree = tree or self.create_tree(start)
                layers, (scores, surplus) = tree.layers[start.seat], self.solve_deal(tree, start)
                solution = DealSolution(
                    layers, scores[layers[0].start : layers[-1].stop].copy(), surplus
                )
                self._cached_bytes += solution.count_bytes()
                while self._cache and self._cached_bytes > _MAX_CACHED_BYTES:
                    self._cached_bytes -= self._cache.popitem(last=False)[1].count_bytes()
            self._cache[start] = solution
        return solution

    def create_tree(self, start: DealStart) -> Tree:
        hand_size = len(self.rules.deal_turns[start.deal]) // 2
        return Tree(compute_shapes(start.pattern[None], hand_size, self.space.is_symmetric)[0])


def _find_actions(
    layers: list[Layer], labels: Array, moves: Array, hands: Array
) -> tuple[Array, Array]:
    """Return `Layer.find_actions` for the ranks in `hands`. `labels` maps ranks to the tree's."""
    games, nodes = np.arange(len(labels)), np.zeros(len(labels), np.intp)
    layer, run_starts = layers[0], compute_run_starts(labels.shape[1])
    for ranks, child in zip(moves.T, layers[1:], strict=False):
        # The tree plays the first rank of the run, so the two exchange their labels.
        played = labels[games, ranks]
        first = run_starts[layer.nodes.get_run_masks(nodes), played]
        labels = np.where(labels == first[:, None], played[:, None], labels)
        labels[games, ranks] = first
        layer, nodes = child, child.nodes.find_children(nodes, first)
    indices = layer.hands.find_words(pack_nibble(hands, labels).sum(axis=1))
    games, ranks = hands.nonzero()
    return layer.find_actions(nodes[games], indices[games], labels[games, ranks])
