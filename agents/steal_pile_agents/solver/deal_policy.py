"""The base class of the policies that solve each deal, from the public state at its start."""

from abc import ABC, abstractmethod
from collections import OrderedDict, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from threading import RLock
from typing import Any, NamedTuple, Self

import numpy as np

from steal_pile_env import Games
from steal_pile_env.game import layout_of
from steal_pile_env.utils import Array

from ..policies.action_sampling import sample_from_probabilities
from .payoffs import Continuation, Payoffs
from .positions import Positions
from .shapes import compute_shapes
from .solution import DealSolution, Lookup, MissingNodeError, Query
from .states import StateSpace
from .tree import Tree

_MAX_RECENT_BYTES, _MAX_RESTRICTED_BYTES = 2**27, 3 * 2**27
_MAX_RESTRICTION_ROWS = 16  # More games with one start share the cost of solving it again.
_cache_lock = RLock()  # copies of a policy share its cache, and may run in several threads


class DealStart(NamedTuple):
    """The state at the start of a deal, and the seats for which to solve it."""

    seats: tuple[int, ...]
    deal: int
    pile_size: int  # as `patterns` defines it
    codes: tuple[int, ...]  # the normalized pattern

    @property
    def pattern(self) -> Array:
        return np.array(self.codes, np.uint8)


def compute_surpluses(
    start: DealStart, shares: dict[int, float], level: Continuation
) -> dict[int, float]:
    """Return what each seat gains over the state's value, from seat 0's win share in `shares`."""
    bounds = level.find_bounds(start.pattern, start.pile_size)
    return {seat: (share - bounds[1 - seat]) * (1 - 2 * seat) for seat, share in shares.items()}


class _Cache:
    """Solutions in the order of their last use, each with its last query."""

    def __init__(self) -> None:
        self.entries, self.byte_count = OrderedDict[DealStart, tuple[DealSolution, Any]](), 0

    def pop(self, start: DealStart) -> DealSolution | None:
        solution, _ = self.entries.pop(start, (None, None))
        self.byte_count -= solution.byte_count if solution else 0
        return solution

    def add(
        self, start: DealStart, solution: DealSolution, query: Any, max_bytes: int
    ) -> list[Any]:
        """Add an entry, and return the entries that it evicts."""
        evicted = []
        while self.entries and self.byte_count + solution.byte_count > max_bytes:
            oldest, entry = next(iter(self.entries.items()))
            evicted.append((oldest, entry))
            self.pop(oldest)
        self.entries[start] = solution, query
        self.byte_count += solution.byte_count
        return evicted


class DealPolicy(ABC):
    """A stateless policy. Its copies share a cache of solutions.

    When a solution is no longer recent, the cache keeps only the part that its last games can still
    reach, so that a large batch solves each deal once.
    """

    observation = "history"
    solves_both_seats = False

    def __init__(self, space: StateSpace) -> None:
        self.space, self.rules = space, space.rules
        self._recent, self._restricted = _Cache(), _Cache()

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: Any) -> Self:
        return self

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_recent": _Cache(), "_restricted": _Cache()}

    @abstractmethod
    def solve_deal(self, start: DealStart) -> DealSolution: ...

    @abstractmethod
    def compute_weights(self, lookup: Lookup) -> Array:
        """Return the unnormalized probabilities (games, ranks)."""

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

    def compute_position_probabilities(self, positions: Positions) -> Array:
        """Return the probabilities (games, ranks) in `positions`, which are not forced."""
        weights = np.empty(positions.hands.shape)
        for start, rows in self.group_rows(positions):
            weights[rows] = self.compute_weights(self.look_up_scores(start, positions.take(rows)))
        return np.asarray(weights / weights.sum(axis=1, keepdims=True))

    def sum_surpluses(self, dealt_games: Games, moves: Array, seat: int) -> Array:
        """Return each game's total surplus for `seat`, over the deals that `moves` lead to."""
        games, totals = dealt_games.copy(), np.zeros(len(moves))
        for turn, ranks in enumerate(moves.T):
            if turn == self.rules.get_deal_turns(turn).start + seat:
                observations = games.observe(observation="history")[0]
                positions = Positions.from_observations(self.rules, observations)
                for start, rows in self.group_rows(positions):
                    with _cache_lock:
                        solution = self._pop_solution(start)
                        self._store_solution(start, solution, None)
                    totals[rows] += solution.surpluses[seat]
            games.step(ranks)
        return totals

    def group_rows(self, positions: Positions) -> Iterator[tuple[DealStart, Array]]:
        """Yield the rows of each start and turn. Those of one start are consecutive."""
        groups = defaultdict[DealStart, dict[int, list[int]]](lambda: defaultdict(list))
        patterns = self.space.normalize_patterns(positions.patterns)
        keys = np.column_stack([positions.turns, positions.pile_sizes, patterns]).tolist()
        for row, (turn, pile_size, *codes) in enumerate(keys):
            seats = (0, 1) if self.solves_both_seats else (self.rules.turn_order[turn],)
            deal = turn // len(self.rules.deal_turns[0])
            groups[DealStart(seats, deal, pile_size, (*codes,))][turn].append(row)
        # Cached solutions go first, since a large batch would otherwise evict each before its use.
        caches = self._recent.entries, self._restricted.entries
        for start in sorted(groups, key=lambda start: [start not in cache for cache in caches]):
            yield from ((start, np.array(rows)) for _, rows in sorted(groups[start].items()))

    def look_up_scores(self, start: DealStart, positions: Positions) -> Lookup:
        """Return the scores in `positions`: a group of `group_rows`, before the forced moves."""
        moves = positions.moves[:, : positions.turns[0] % len(self.rules.deal_turns[0])]
        labels = self.space.sort_ranks(positions.patterns).argsort()
        with _cache_lock:
            solution = self._pop_solution(start)
            query = Query.create(solution.shape, labels, moves, positions.hands)
            with suppress(MissingNodeError):
                lookup = solution.look_up_scores(query)
                self._store_solution(start, solution, query.copy_first_rows(_MAX_RESTRICTION_ROWS))
                return lookup
            return self.look_up_scores(start, positions)  # solves the deal again

    def create_tree(self, start: DealStart) -> Tree:
        shapes, _ = compute_shapes(
            self.rules, start.deal, start.pattern[None], self.space.is_symmetric
        )
        return Tree(shapes[0])

    def create_payoffs(self, start: DealStart, tree: Tree, levels: list[Continuation]) -> Payoffs:
        payoffs = Payoffs(self.rules, tree, start.pattern, start.pile_size, levels[start.deal + 1])
        payoffs.fill(start.pile_size)
        return payoffs

    def _pop_solution(self, start: DealStart) -> DealSolution:
        return self._recent.pop(start) or self._restricted.pop(start) or self.solve_deal(start)

    def _store_solution(self, start: DealStart, solution: DealSolution, query: Any) -> None:
        evictions = self._recent.add(start, solution, query, _MAX_RECENT_BYTES)
        for key, (evicted, last_query) in evictions:
            if last_query:
                restricted = evicted.restrict_nodes(last_query)
                self._restricted.add(key, restricted, None, _MAX_RESTRICTED_BYTES)
