"""Exact best responses and CFR, for the public API. The solver is imported on first use."""

from typing import NamedTuple

from steal_pile_env import Policy, Rules
from steal_pile_env.rollouts import copy_policy
from steal_pile_env.utils import validate_option

from ..loading.loader import PolicySpec, resolve_policy
from ..solver.limits import check_exact_limits
from ..solver.opponents import Opponent, create_exact_opponent
from ..utils.parallel import ProgressCallback


class Exploitability(NamedTuple):
    """The win share of the exact best response to a policy. It is 0.5 at an equilibrium.

    Args:
        share: The best response's win share, averaged over both seats.
        share_by_seat: The best response's win share in seat 0 and in seat 1.
        symmetric: Whether the policy was found to be symmetric under rank permutations.
        leaders_share: From `equilibrium`, the game value as seat 0's win share; otherwise None.
    """

    share: float
    share_by_seat: tuple[float, float]
    symmetric: bool
    leaders_share: float | None = None


def exploitability(
    policy: PolicySpec,
    rules: Rules,
    *,
    jobs: int | None = None,
    on_progress: ProgressCallback = lambda completed, total: None,
) -> Exploitability:
    """Compute the win shares of the exact best response to `policy` in each seat.

    Args:
        policy: A policy, or a name or path that `load` accepts. It must be stateless, and
            be deterministic or have a `probabilities` method; or be a mixture of such policies.
        rules: The rules of a two-player game.
        jobs: The number of worker processes, as joblib's `n_jobs`.
        on_progress: Called after each task with the completed and the total amount of work.

    Returns:
        The best response's win shares. `leaders_share` is None.

    Raises:
        ValueError: If `policy` does not meet these requirements, or `rules` has more than two
            players, more than 1,000,000 action sequences per deal, or more than 10 ranks. The limit
            is 5 ranks if `policy` is not symmetric under rank permutations, and 4 if it is a
            per-game mixture or does not read the "summary" observation.
    """
    opponent = _load_opponent(policy, rules)
    from ..solver.best_response import solve_best_response

    response = solve_best_response(opponent, jobs, on_progress)
    return Exploitability(response.share, response.share_by_seat, opponent.is_symmetric)


def compute_best_response(
    policy: PolicySpec,
    rules: Rules,
    *,
    jobs: int | None = None,
    on_progress: ProgressCallback = lambda completed, total: None,
) -> Policy:
    """Compute the exact best response to `policy`, as a policy for either seat.

    Args:
        policy: As for `exploitability`. The response keeps a snapshot of it, with its weights and
            the global variables that it names.
        rules: The rules of a two-player game.
        jobs: The number of worker processes, as joblib's `n_jobs`.
        on_progress: Called after each task with the completed and the total amount of work.

    Returns:
        A policy that reads the "history" observation and has `probabilities`. Its attribute `share`
        is its win share against `policy`.

    Raises:
        ValueError: As `exploitability` does.
    """
    # The response queries the policy during play, when the original may have been trained further.
    opponent = _load_opponent(copy_policy(resolve_policy(policy, rules), "snapshot"), rules)
    from ..solver.best_response import solve_best_response

    return solve_best_response(opponent, jobs, on_progress)


def equilibrium(
    rules: Rules,
    rounds: int = 200,
    *,
    jobs: int | None = None,
    on_progress: ProgressCallback = lambda completed, total: None,
) -> Exploitability:
    """Approximate an equilibrium with counterfactual regret minimization (CFR).

    Args:
        rules: The rules of a two-player game.
        rounds: The most CFR iterations for one deal, 1 to 1,000,000.
        jobs: The number of worker processes, as joblib's `n_jobs`.
        on_progress: Called after each task with the completed and the total amount of work.

    Returns:
        The win shares of the exact best response to the solution. `leaders_share` is the midpoint
        of the bounds on the game value that they imply.

    Raises:
        ValueError: If `rounds` is out of range, or `rules` has more than two players, more than
            10 ranks or more than 1,000,000 action sequences per deal.
    """
    rounds = validate_option("rounds", rounds, range(1, 10**6 + 1))
    rules = check_exact_limits(rules)
    from ..solver.equilibrium import solve_uniformly

    lower, upper = solve_uniformly(rules, rounds, jobs, on_progress).compute_game_bounds()
    return Exploitability((upper + 1 - lower) / 2, (upper, 1 - lower), True, (lower + upper) / 2)


def _load_opponent(policy: PolicySpec, rules: Rules) -> Opponent:
    rules = check_exact_limits(rules)
    return create_exact_opponent(resolve_policy(policy, rules), rules)
