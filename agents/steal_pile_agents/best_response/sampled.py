"""A lower bound on exploitability for any solved game, from best responses in sampled deals.

The responder plays each deal's exact best response, and assumes perfect play in the later deals.
The game's value plus a game's surpluses is an unbiased estimate of that responder's win share.
A symmetric policy's surplus is computed over all the responder's hands, and any other policy's is
estimated from the dealt hand.
"""

from functools import partial
from os import PathLike
from typing import TYPE_CHECKING, cast

import numpy as np

from steal_pile_env import Games, Policy, Rules
from steal_pile_env.game import validate_rules
from steal_pile_env.rollouts import PolicyRunner
from steal_pile_env.utils import Array

from ..analysis.shards import count_decks, map_shards, split_decks
from ..loading.loader import PolicySpec, resolve_policy
from ..loading.solutions import load_nash
from ..policies.errors import LegalActionWrapper
from ..policies.probabilities import ProbabilitiesUnavailableError
from ..tournament.arena import get_default_name
from ..utils.intervals import Estimate
from ..utils.parallel import ProgressCallback
from .opponents import AsymmetryError, Profile

if TYPE_CHECKING:
    from ..solver.nash import Nash

DEFAULT_GAME_COUNT = 200
# The last deals have nearly all the variance and almost none of the cost, so they get more samples.
_BRANCHED_DEAL_COUNT, _BRANCH_COUNT = 2, 4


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
        policy: A policy that is deterministic or has `probabilities`, or its name or path. It may
            be recurrent, or be a per-deal mixture of stateless policies.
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
        ValueError: If an argument is invalid, there is no solution for `rules`, or the
            observations of `policy` do not determine its probabilities.
    """
    nash = load_nash(rules := validate_rules(rules), solution)
    profile = create_sampled_profile(resolve_policy(policy, rules), rules)
    shards = split_decks(rules, count_decks(games))
    evaluate = partial(_respond_in_shard, get_default_name(policy), profile, nash)
    run_shards = partial(map_shards, evaluate, rules, shards, seed, jobs, on_progress)
    try:
        shares = np.concatenate([*run_shards()])
    except AsymmetryError:  # It showed only in a rare state.
        profile.disable_symmetry()
        shares = np.concatenate([*run_shards()])
    # The sample may have missed a deck in which the policy loses a game that it should have won.
    lower_bound = min(shares.min(), 0.5 * profile.is_symmetric)
    return Estimate.from_values(shares, lower_bound, max(shares.max(), 1))


def create_sampled_profile(policy: Policy, rules: Rules) -> Profile:
    """Return `policy` as a `Profile`. Raise `ValueError` unless it has a per-deal best response."""
    if (profile := Profile(policy, rules)).is_per_game:
        raise ProbabilitiesUnavailableError(
            "the per-deal best response needs a mixture with resample='deal', got 'game'"
        )
    return profile


def _respond_in_shard(name: str, profile: Profile, nash: Nash, dealt_games: Games) -> Array:
    """Return each deck's estimate of the responder's win share."""
    opponent = LegalActionWrapper(name, profile.seats[0].policy, profile.rules)
    sum_surpluses = _sum_surpluses if profile.is_symmetric else _sum_hand_surpluses
    surpluses = [sum_surpluses(opponent, profile, nash, dealt_games, seat) for seat in (0, 1)]
    return np.asarray(0.5 + np.mean(surpluses, axis=0))


def _sum_surpluses(
    opponent: Policy, profile: Profile, nash: Nash, dealt_games: Games, seat: int
) -> Array:
    from .responder import TableResponder

    responder = TableResponder(profile, nash.table.midpoints)
    games = dealt_games.copy(shares_rng=True)
    PolicyRunner(games, [responder if x == seat else opponent for x in (0, 1)], games.rng).run()
    return responder.sum_surpluses(dealt_games, games.get_moves(), seat)


def _sum_hand_surpluses(
    opponent: Policy, profile: Profile, nash: Nash, dealt_games: Games, seat: int
) -> Array:
    from .dealt_hand import HandResponse

    games, total = dealt_games.copy(shares_rng=True), np.zeros(dealt_games.num_games)
    for turns in (deals := games.rules.deal_turns):
        if turns in deals[-_BRANCHED_DEAL_COUNT:]:
            games = _branch_games(games)
        response = HandResponse(nash, profile.seats[1 - seat], games, seat)
        total += response.surpluses.reshape(len(total), -1).mean(axis=1)
        runner = PolicyRunner.from_opponents(games, seat, [opponent], games.rng)
        for _ in turns:
            if not runner.step():
                games.step(response.select_actions(games))
    return total


def _branch_games(games: Games) -> Games:
    """Return several copies of each game at the start of a deal, each with a new shuffle."""
    decks = np.repeat(cast("Array", games.decks), _BRANCH_COUNT, axis=0)
    unseen = decks[:, games.rules.get_deal_slice(games.turn).start :]
    games.rng.permuted(unseen, axis=1, out=unseen)
    branches = Games(games.rules, len(decks), games.rng)
    branches.reset(decks)
    for actions in games.get_moves().repeat(_BRANCH_COUNT, axis=0).T:
        branches.step(actions)
    return branches
