"""The policies or mixtures to respond to, as functions from information sets to probabilities."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from steal_pile_env import Games, Policy, Rules
from steal_pile_env.game import layout_of
from steal_pile_env.policy import bind_policy, get_observation_type
from steal_pile_env.utils import Array

from ..policies.mixture import Mixture, Team
from ..policies.probabilities import (
    ProbabilitiesUnavailableError,
    StatefulPolicyError,
    are_probabilities_close,
    compute_action_probabilities,
    probe_policy,
)
from .limits import NoExactResponseError, check_exact_limits
from .replay import ReplayedPolicy

if TYPE_CHECKING:
    from ..solver.deal_policy import DealPolicy

MIN_REACH = 1e-8  # A less likely decision changes no value by more than float32 rounding does.
_CHECK_INTERVAL = 32  # one observation in so many is queried again, with its ranks permuted
_PROBE_PERMUTATION_COUNT = 8
_MAX_HISTORY_RANKS = 4


class AsymmetryError(ValueError):
    """A policy's play depends on which rank is which, or on the moves of earlier deals."""


def _declares(policy: object, name: str) -> bool:
    """Return a flag of the policy's own class. A subclass or a proxy could play differently."""
    return bool(vars(type(policy)).get(name))


def _unwrap_unchanged(policy: Any) -> Any:
    """Return the policy inside the wrappers that pass its actions on unchanged."""
    return _unwrap_unchanged(policy.policy) if _declares(policy, "preserves_actions") else policy


class PolicyOracle:
    """Returns a policy's probabilities.

    Attributes:
        policy: The policy, as a `ReplayedPolicy` if it is recurrent.
        deal_policy: The policy if the solver computes it, so that it ignores earlier deals' moves.
        is_symmetric: Whether the policy has treated all ranks alike so far.
        checks_symmetry: Whether a query raises `AsymmetryError` on finding otherwise.

    Raises:
        ProbabilitiesUnavailableError: If its observations do not determine its probabilities.
    """

    checks_symmetry = True

    def __init__(self, policy: Policy, rules: Rules) -> None:
        bind_policy(policy, rules)
        inner = _unwrap_unchanged(policy)
        if isinstance(inner, Team):
            raise ProbabilitiesUnavailableError(
                "a team's members exchange seats: pass one policy for each seat instead"
            )
        if isinstance(inner, Mixture):
            raise ProbabilitiesUnavailableError(
                "a mixture's member is a mixture too: mix its members directly, with one resample"
            )
        is_deal_policy = _declares(inner, "depends_only_on_deal")
        self.deal_policy = cast("DealPolicy", inner) if is_deal_policy else None
        try:
            batches = [] if is_deal_policy else probe_policy(policy, rules)
        except StatefulPolicyError:
            policy = ReplayedPolicy(policy, rules)
            for batch in (batches := probe_policy(policy, rules)):
                policy.check_sampling(batch.observations)
        self.policy, self.layout = policy, layout_of(rules, get_observation_type(policy))
        self.reads_earlier_deals = self.layout.observation != "summary" and not is_deal_policy
        if self.deal_policy:
            self.is_symmetric = self.deal_policy.space.is_symmetric
        else:
            self.is_symmetric = not self.reads_earlier_deals and all(
                self._is_equivariant(*batch, seed)
                for batch in batches
                for seed in range(_PROBE_PERMUTATION_COUNT)
            )

    def query_hands(self, games: Games, hands: Array) -> Array:
        """Return the probabilities if each current player has `hands` (games, ranks)."""
        observation, mask = games.observe(observation=self.layout.observation)[0], hands > 0
        self.layout.field(observation, "hand")[:] = hands
        rows = slice(None, None, _CHECK_INTERVAL)
        # These are copies, because the policy may modify its inputs.
        sample = observation[rows].copy("F"), mask[rows].copy("F")
        probabilities = compute_action_probabilities(self.policy, observation, mask)
        is_checked = self.is_symmetric and self.checks_symmetry
        if is_checked and not self._is_equivariant(
            *sample, probabilities[rows], seed=int(sample[0].sum())
        ):
            raise AsymmetryError("the policy's probabilities change when the ranks are permuted")
        return probabilities

    def _is_equivariant(
        self, observation: Array, mask: Array, probabilities: Array, seed: int
    ) -> bool:
        """Return whether a random permutation of the ranks permutes the probabilities."""
        order = np.random.default_rng(seed).permutation(mask.shape[1])
        columns = np.arange(self.layout.size)
        self.layout.block(columns)[:] = self.layout.block(columns)[order]
        actual = compute_action_probabilities(
            self.policy, observation.T[columns].T, mask.T[order].T
        )
        return are_probabilities_close(self.policy, actual, probabilities[:, order])


class Opponent:
    """A `Mixture`, or a policy as a mixture with one member.

    Attributes:
        policy: The policy, in a form that can start at any deal.
        members: An oracle for each member with a positive weight.
        is_per_game: Whether one of several members is sampled for the whole game.
    """

    def __init__(self, policy: Policy, rules: Rules) -> None:
        mixture = _unwrap_unchanged(policy)
        if type(mixture) is not Mixture:
            mixture = Mixture([policy], np.ones(1), "deal")
        indices = np.flatnonzero(mixture.weights)
        self.members = [PolicyOracle(mixture.policies[index], rules) for index in indices]
        self.weights = mixture.weights[indices]
        self.policy = policy if len(indices) > 1 else self.members[0].policy
        self.is_per_game = mixture.resample == "game" and len(indices) > 1
        if len(indices) > 1 and any(type(x.policy) is ReplayedPolicy for x in self.members):
            raise ProbabilitiesUnavailableError(
                "a mixture's member has a memory: evaluate that member by itself"
            )


class Profile:
    """The `Opponent` in each seat, from one policy or a list with one for each seat.

    Attributes:
        members: The oracles of all seats.
        reads_earlier_deals: Whether play can depend on more than the state before a deal.
    """

    def __init__(self, policy: Policy | Sequence[Policy], rules: Rules) -> None:
        self.policy, self.rules = policy, rules
        if callable(policy):
            self.seats = [Opponent(policy, rules)] * rules.num_players
        else:
            self.seats = [Opponent(seat_policy, rules) for seat_policy in policy]
        self.members = [member for opponent in self.seats for member in opponent.members]
        self.is_per_game = any(opponent.is_per_game for opponent in self.seats)
        self.reads_earlier_deals = self.is_per_game or any(
            member.reads_earlier_deals for member in self.members
        )
        if self.reads_earlier_deals or not self.is_symmetric:
            self.disable_symmetry()

    @property
    def is_symmetric(self) -> bool:
        return all(member.is_symmetric for member in self.members)

    def disable_symmetry(self) -> None:
        for member in self.members:
            member.is_symmetric = False

    def check_limits(self) -> None:
        """Raise `ValueError` if the game is too large for an exact best response."""
        if self.reads_earlier_deals and self.rules.num_ranks > _MAX_HISTORY_RANKS:
            cause = "a policy that has a memory or does not read the 'summary' observation"
            raise NoExactResponseError(
                f"num_ranks={self.rules.num_ranks} exceeds the limit of {_MAX_HISTORY_RANKS} for "
                f"{'a per-game mixture' if self.is_per_game else cause}, which depends on earlier "
                f"deals' moves: use --ranks {_MAX_HISTORY_RANKS}"
                f"{" or resample='deal'" * self.is_per_game}"
            )
        check_exact_limits(self.rules, self.is_symmetric)
