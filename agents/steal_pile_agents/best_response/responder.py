"""The policies that compute a best response for each deal that they play."""

import numpy as np

from steal_pile_env.utils import Array

from ..solver.deal import DealSolver
from ..solver.deal_policy import DealPolicy, DealStart, compute_surpluses
from ..solver.payoffs import Continuation
from ..solver.solution import DealSolution, Lookup
from ..solver.states import StateSpace
from ..solver.tree import Tree
from .leaves import Leaves
from .opponents import Profile
from .passes import respond_to_strategies
from .strategies import StrategyReader


class Responder(DealPolicy):
    """Plays the actions of highest counterfactual value.

    Args:
        profile: Policies whose play depends only on the current deal.
        values: The values of each level, as `respond_to_strategies` defines them.
    """

    depends_only_on_deal = True

    def __init__(self, profile: Profile, values: list[Continuation]) -> None:
        super().__init__(StateSpace(profile.rules, profile.is_symmetric, keeps_capturer=True))
        self._profile, self._values = profile, values

    def solve_deal(self, start: DealStart) -> DealSolution:
        tree, states = self.create_tree(start), (start.pattern[None], np.array([start.pile_size]))
        seats = [seat for seat in self.rules.seats if seat not in start.seats]
        strategies = StrategyReader(self._profile, tree, seats).read_strategies(*states)
        return self._respond(start, tree, strategies)

    def compute_weights(self, lookup: Lookup) -> Array:
        return np.asarray(lookup.scores[0] == np.nanmax(lookup.scores[0], axis=1, keepdims=True))

    def _respond(self, start: DealStart, tree: Tree, strategies: Array) -> DealSolution:
        leaves, after = Leaves(self.rules, tree), self._values[start.deal + 1]
        successors = leaves.find_successors(start.pattern[None], np.array([start.pile_size]), after)
        _, values = respond_to_strategies(leaves, strategies, *successors)
        return DealSolution.from_tree(tree, start.seats, [values], surpluses={})


class TableResponder(Responder):
    """Responds within each deal, and assumes perfect play afterwards. `values` are a table's."""

    def _respond(self, start: DealStart, tree: Tree, strategies: Array) -> DealSolution:
        payoffs = self.create_payoffs(start, tree, self._values)
        win_shares, shares = DealSolver(tree).evaluate_actions(payoffs, strategies[0], start.seats)
        surpluses = compute_surpluses(start, shares, self._values[start.deal])
        scores = np.nan_to_num(win_shares).clip(0, 1)
        return DealSolution.from_tree(tree, start.seats, [scores], surpluses)
