"""A lower bound on exploitability for any solved game, from best responses in sampled deals.

The responder plays each deal's exact best response, and assumes perfect play in the later deals.
The game's value plus a game's surpluses is an unbiased estimate of that responder's win share.
"""

from functools import partial
from os import PathLike
from typing import TYPE_CHECKING

import numpy as np

from steal_pile_env import Games, Rules
from steal_pile_env.game import validate_rules
from steal_pile_env.utils import Array

from ..loading.loader import PolicySpec, resolve_policy
from ..loading.solutions import load_nash
from ..policies.errors import EntrantError
from ..solver.opponents import AsymmetryError, Opponent
from ..tournament.arena import get_default_name
from ..tournament.match import Entrant, play_match
from ..utils.intervals import Estimate
from ..utils.parallel import ProgressCallback
from .shards import count_decks, map_shards, split_decks

if TYPE_CHECKING:
    from ..solver.nash import Nash

DEFAULT_GAME_COUNT = 200


def estimate_exploitability(
    policy: PolicySpec,
    rules: Rules | None = None,
    *,
    games: int = DEFAULT_GAME_COUNT,
    seed: int = 0,
    jobs: int | None = None,
    solution: str | PathLike[str] | None = None,
    on_progress: ProgressCallback = lambda completed, total: None,
) -> Estimate:
    """Estimate the win share of a per-deal best response to `policy`.

    Args:
        policy: A policy that `exploitability` accepts on 40 cards, or its name or path.
        rules: The rules of a two-player game. Defaults to `Rules()`.
        games: The number of games, up to 1,000,000. It is rounded up to an even number, and to 60.
        seed: The seed of the decks and of the policies' random generators.
        jobs: The number of worker processes, as joblib's `n_jobs`.
        solution: The output of `steal-pile solve`, for rules that `nash` has no table for.
        on_progress: Called with the completed and the total number of decks.

    Returns:
        The `value`, `low` and `high` of a 95% interval. The exact best response wins at least as
        much as this one.

    Raises:
        ValueError: If an argument is invalid, there is no solution for `rules`, or `policy` is
            stateful, depends on earlier deals' moves or is not symmetric under rank permutations.
    """
    nash = load_nash(rules := validate_rules(rules), solution)
    opponent = Opponent(resolve_policy(policy, rules), rules)
    if not opponent.is_symmetric:
        raise AsymmetryError(
            "the per-deal best response needs a policy that reads the summary, treats all ranks "
            "alike and is not a per-game mixture. steal-pile analyze measures any policy"
        )
    shards = split_decks(rules, count_decks(games))
    evaluate = partial(_respond_in_shard, get_default_name(policy), opponent, nash)
    shares = np.concatenate([*map_shards(evaluate, rules, shards, seed, jobs, on_progress)])
    # The sample may have missed a deck in which the policy loses a game that it should have won.
    return Estimate.from_values(shares, min(shares.min(), 0.5), max(shares.max(), 1))


def _respond_in_shard(name: str, opponent: Opponent, nash: Nash, dealt_games: Games) -> Array:
    """Return each deck's estimate of the responder's win share."""
    from ..solver.responder import Responder

    responder = Responder(opponent, nash.table.midpoints)
    shares = np.full(dealt_games.num_games, 0.5)
    entrants: list[Entrant] = [("the best response", responder), (name, opponent.policy)]
    for seat, seating in enumerate([(0, 1), (1, 0)]):
        try:
            moves = play_match(dealt_games, entrants, seating).games.get_moves()
        except EntrantError as error:
            if isinstance(error.__cause__, AsymmetryError):  # It showed only in a rare state.
                raise error.__cause__ from None
            raise
        shares += responder.sum_surpluses(dealt_games, moves, seat) / 2
    return shares
