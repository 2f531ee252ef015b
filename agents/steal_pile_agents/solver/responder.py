"""Best responses within one deal, with given values for the states after it."""

from collections.abc import Callable
from functools import partial

import numpy as np

from steal_pile_env import Games
from steal_pile_env.utils import Array

from .deal import DealSolver
from .deal_policy import DealPolicy, DealStart
from .nash import Nash
from .opponents import Opponent
from .payoffs import Continuation, Payoffs
from .positions import Positions
from .states import StateSpace
from .strategies import StrategyReader
from .tree import Tree


class Responder(DealPolicy):
    """Plays the actions of highest value. Its scores are the actions' win shares.

    An action's win share assumes the best play in the rest of the deal, and is conditional on the
    player's hand and the opponent's moves.

    Args:
        space: The states.
        values: The values of each level: the lower ones for seat 1, and the upper for seat 0.
        get_strategy: Returns the opponent's strategy in a deal, for a `DealStart` with its seat.
    """

    depends_only_on_deal = True

    def __init__(
        self,
        space: StateSpace,
        values: list[Continuation],
        get_strategy: Callable[[Tree, DealStart], Array],
    ) -> None:
        super().__init__(space)
        self._values, self._get_strategy = values, get_strategy

    def solve_deal(self, tree: Tree, start: DealStart) -> tuple[Array, float]:
        seat, (level, continuation) = start.seat, self._values[start.deal : start.deal + 2]
        state_value = level.find_bounds(start.pattern, start.pile_size)[1 - seat]
        strategy, solver = self._get_strategy(tree, start._replace(seat=1 - seat)), DealSolver(tree)
        payoffs = Payoffs(self.rules, tree, start.pattern, start.pile_size, continuation)
        values = solver.evaluate_actions(payoffs, start.pile_size, strategy, (seat,))
        surplus = values.response_shares[0] - state_value
        return values.win_shares, -surplus if seat else surplus

    def evaluate_actions(self, observations: Array) -> Array:
        """Return each rank's win share (games, ranks), or -1 if it is illegal.

        The win share is 0 for the last card of a deal, and after moves that the opponent never
        makes.
        """
        return self._evaluate(Positions.from_observations(self.rules, observations))

    def sum_surpluses(self, dealt_games: Games, moves: Array, seat: int) -> Array:
        """Return each game's total surplus for `seat`, over the deals that `moves` lead to."""
        games, totals = dealt_games.copy(), np.zeros(len(moves))
        for turn, ranks in enumerate(moves.T):
            if turn == self.rules.get_deal_turns(turn).start + seat:
                observations = games.observe(observation="history")[0]
                totals += self.look_up(
                    Positions.from_observations(self.rules, observations)
                ).surpluses
            games.step(ranks)
        return totals

    def compute_position_probabilities(self, positions: Positions) -> Array:
        values = self._evaluate(positions)
        is_best = values == values.max(axis=1, keepdims=True)
        return np.asarray(is_best / is_best.sum(axis=1, keepdims=True))

    def _evaluate(self, positions: Positions) -> Array:
        scores = self.look_up(positions).scores
        return np.where(positions.hands > 0, np.nan_to_num(scores).clip(0, 1), -1)


def create_nash_responder(nash: Nash, error_rate: float = 0) -> Responder:
    """Return the responder to `nash`, which makes a random move with probability `error_rate`."""
    return Responder(
        nash.space, nash.table.midpoints, partial(_get_nash_strategy, nash, error_rate)
    )


def _get_nash_strategy(nash: Nash, error_rate: float, tree: Tree, start: DealStart) -> Array:
    solution, strategy = nash.get_solution(start, tree), error_rate * tree.uniform_strategy
    entries = slice(solution.layers[0].start, solution.layers[-1].stop)
    strategy[entries] += (1 - error_rate) * solution.action_scores
    return strategy


def create_responder(opponent: Opponent, values: list[Continuation]) -> Responder:
    """Return the responder to `opponent`, whose play depends only on the current deal."""
    space = StateSpace(opponent.rules, opponent.is_symmetric, keeps_capturer=True)
    return Responder(space, values, partial(_read_strategy, opponent))


def _read_strategy(opponent: Opponent, tree: Tree, start: DealStart) -> Array:
    reader = StrategyReader(opponent, tree, seats=(start.seat,))
    return np.asarray(reader.read_strategies(start.pattern[None], np.array([start.pile_size]))[0])
