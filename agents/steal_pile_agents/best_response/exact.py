"""Exact best responses and CFR, for the public API. The solver is imported on first use."""

from collections.abc import Sequence
from typing import Any, NamedTuple, cast

from steal_pile_env import Policy, Rules
from steal_pile_env.rollouts import copy_policy
from steal_pile_env.utils import validate_option

from ..loading.loader import PolicySpec, resolve_policy
from ..policies.probabilities import ProbabilitiesUnavailableError
from ..solver.limits import check_solvable
from ..utils.parallel import ProgressCallback
from .limits import NoExactResponseError, check_exact_limits
from .opponents import Profile


class Exploitability(NamedTuple):
    """The win shares of the exact best responses to a policy. In each, only one seat deviates.

    Args:
        share: The best response's win share, averaged over the seats.
        share_by_seat: The best response's win share in each seat.
        symmetric: Whether the policy was found to be symmetric under rank permutations.
        leaders_share: From `equilibrium`, the game value as seat 0's win share; otherwise None.
        policy_share_by_seat: Each seat's win share if all seats follow the policy. None from
            `equilibrium`.
        nash_conv: The win share that a best response gains over the policy, summed over the seats.
            It is 0 at an equilibrium.
    """

    share: float
    share_by_seat: tuple[float, ...]
    symmetric: bool
    leaders_share: float | None
    policy_share_by_seat: tuple[float, ...] | None
    nash_conv: float


def exploitability(
    policy: PolicySpec | Sequence[PolicySpec],
    rules: Rules,
    *,
    jobs: int | None = None,
    on_progress: ProgressCallback = lambda completed, total: None,
) -> Exploitability:
    """Compute the win shares of the exact best response to `policy` in each seat.

    Args:
        policy: A policy, or a name or path that `load` accepts; or a list with one for each seat.
            Each must be deterministic or have a `probabilities` method, or be a mixture of
            stateless policies that do.
        rules: The rules of the game.
        jobs: The number of worker processes, as joblib's `n_jobs`.
        on_progress: Called after each task with the completed and the total amount of work.

    Returns:
        The best response's win shares. `leaders_share` is None.

    Raises:
        ValueError: If `policy` does not meet these requirements, or the game is too large. The
            limit is 10 ranks for two players and 7 for more; 5 if `policy` is not symmetric under
            rank permutations; and 4 if it is a per-game mixture, has a memory or does not read the
            "summary" observation. The size of a hand is limited too.
    """
    return solve_profile(create_exact_profile(policy, rules), jobs=jobs, on_progress=on_progress)


def solve_profile(profile: Profile, **options: Any) -> Exploitability:
    from .induction import solve_best_response

    response = solve_best_response(profile, **options)
    shares, policy_shares = response.share_by_seat, response.policy_share_by_seat
    return Exploitability(
        response.share, shares, profile.is_symmetric, None, policy_shares, response.nash_conv
    )


def compute_best_response(
    policy: PolicySpec | Sequence[PolicySpec],
    rules: Rules,
    *,
    jobs: int | None = None,
    on_progress: ProgressCallback = lambda completed, total: None,
) -> Policy:
    """Compute the exact best response to `policy`, as a policy for any seat.

    Args:
        policy: As for `exploitability`. The response keeps a snapshot of it, with its weights and
            the global variables that it names.
        rules: The rules of the game.
        jobs: The number of worker processes, as joblib's `n_jobs`.
        on_progress: Called after each task with the completed and the total amount of work.

    Returns:
        A policy that reads the "history" observation and has `probabilities`. It has the attributes
        `share`, `share_by_seat`, `policy_share_by_seat` and `nash_conv` of `Exploitability`.

    Raises:
        ValueError: As `exploitability` does.
    """
    # The response queries the policy during play, when the original may have been trained further.
    profile = create_exact_profile(policy, rules, takes_snapshot=True)
    from .induction import solve_best_response

    return solve_best_response(profile, jobs, on_progress)


def create_best_response(rules: Rules, opponent: Policy | None = None) -> Policy:
    """Create the built-in policy `best_response`."""
    if opponent is None:
        raise ValueError("best_response needs an opponent, as in best_response:opponent=greedy")
    return compute_best_response(opponent, rules)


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
    rules = check_solvable(check_exact_limits(rules))
    from ..solver.equilibrium import solve_uniformly

    lower, upper = solve_uniformly(rules, rounds, jobs, on_progress).compute_game_bounds()
    share, value = (upper + 1 - lower) / 2, (lower + upper) / 2
    return Exploitability(share, (upper, 1 - lower), True, value, None, upper - lower)


def create_exact_profile(
    policy: PolicySpec | Sequence[PolicySpec], rules: Rules, takes_snapshot: bool = False
) -> Profile:
    """Return `policy` as a `Profile`. Raise `ValueError` unless it has an exact best response."""
    rules = check_exact_limits(rules)  # before a slow policy is loaded
    if not isinstance(policy, list | tuple):
        resolved: Policy | list[Policy] = resolve_policy(cast("PolicySpec", policy), rules)
    elif len(policy) == rules.num_players:
        resolved = [resolve_policy(spec, rules) for spec in policy]
    else:
        raise ValueError(
            f"expected one policy for each of the {rules.num_players} seats, got {len(policy)}: "
            "pass that many, or a single policy for all seats"
        )
    try:
        profile = Profile(copy_policy(resolved, "snapshot") if takes_snapshot else resolved, rules)
    except ProbabilitiesUnavailableError as error:
        raise NoExactResponseError(str(error)) from None
    profile.check_limits()
    return profile
