"""The creation of mixtures from policies or their names."""

from collections.abc import Sequence

import numpy as np

from steal_pile_env import Policy, Rules
from steal_pile_env.policy import bind_policy
from steal_pile_env.utils import Array, validate_option

from ..policies.mixture import Mixture
from .loader import PolicySpec, resolve_policy


def mix_policies(
    policies: Sequence[PolicySpec],
    weights: Sequence[float] | Array | None = None,
    resample: str = "game",
    *,
    rules: Rules | None = None,
) -> Policy:
    """Create a policy that plays as one of `policies`, sampled separately for each game.

    Args:
        policies: The members: policies, or names or paths that `load` accepts. A member that is
            itself a mixture with the same `resample` contributes its members.
        weights: A non-negative number for each member. They are normalized, and equal by default.
        resample: "game" to keep the member for the whole game, or "deal" to sample for each deal.
        rules: The rules for which to load the names. Defaults to `Rules()`.

    Returns:
        A stateful policy.

    Raises:
        ValueError: If an argument is invalid, or only some members read the "visible" observation.
    """
    resample = validate_option("resample", resample, ("game", "deal"))
    if isinstance(policies, str) or not len(policies):
        raise ValueError(f"policies must be a list of at least one policy, got {policies!r}")
    shares = np.ones(len(policies)) if weights is None else np.array(weights, float)
    if shares.shape != (len(policies),) or not (shares.min() >= 0 and 0 < shares.sum() < np.inf):
        raise ValueError(
            f"weights must be {len(policies)} non-negative numbers with a positive sum, one for "
            f"each policy, got {weights!r}"
        )
    members, member_weights = [], []
    for spec, share in zip(policies, shares / shares.sum(), strict=True):
        policy = resolve_policy(spec, rules)
        if not (type(policy) is Mixture and policy.resample == resample):
            policy = Mixture([policy], np.ones(1), resample)
        members += policy.policies
        member_weights.append(share * policy.weights)
    mixture = Mixture(members, np.concatenate(member_weights), resample)
    if rules:
        bind_policy(mixture, rules)
    return mixture
