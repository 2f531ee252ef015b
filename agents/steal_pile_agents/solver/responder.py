"""Best responses within one deal, with given values for the states after it."""

import numpy as np

from steal_pile_env.utils import Array

from .deal import DealSolver
from .deal_policy import DealPolicy, DealStart, compute_surpluses
from .opponents import Opponent
from .payoffs import Continuation, Payoffs
from .solution import DealSolution, Lookup
from .states import StateSpace
from .strategies import StrategyReader


class Responder(DealPolicy):
    """Plays the actions of highest value. Its scores are the actions' win shares.

    An action's win share assumes the best play in the rest of the deal, and is conditional on the
    player's hand and the opponent's moves.

    Args:
        opponent: An opponent whose play depends only on the current deal.
        values: The values of each level: the lower ones for seat 1, and the upper for seat 0.
    """

    depends_only_on_deal = True

    def __init__(self, opponent: Opponent, values: list[Continuation]) -> None:
        super().__init__(StateSpace(opponent.rules, opponent.is_symmetric, keeps_capturer=True))
        self._opponent, self._values = opponent, values

    def solve_deal(self, start: DealStart) -> DealSolution:
        tree, pattern, pile_size = self.create_tree(start), start.pattern, start.pile_size
        reader = StrategyReader(self._opponent, tree, seats=(1 - start.seats[0],))
        (strategy,) = reader.read_strategies(pattern[None], np.array([pile_size]))
        payoffs = Payoffs(self.rules, tree, pattern, pile_size, self._values[start.deal + 1])
        payoffs.fill(pile_size)
        win_shares, shares = DealSolver(tree).evaluate_actions(payoffs, strategy, start.seats)
        surpluses = compute_surpluses(start, shares, self._values[start.deal])
        return DealSolution.from_tree(tree, (np.nan_to_num(win_shares).clip(0, 1),), surpluses)

    def compute_weights(self, lookup: Lookup) -> Array:
        return np.asarray(lookup.scores[0] == np.nanmax(lookup.scores[0], axis=1, keepdims=True))
