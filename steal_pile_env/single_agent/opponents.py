"""Resolution of each environment's `opponent` setting to policies."""

from collections.abc import Sequence
from operator import is_
from os import PathLike
from typing import Any

import numpy as np

from ..game.options import Rules
from ..policy import Policy, check_policy_rules, random_policy

type _Opponent = Policy | str | PathLike[str]
type OpponentSpec = _Opponent | Sequence[_Opponent] | None


class Opponents:
    """Each environment's opponents. Those with the same opponents form a group, for batching."""

    def __init__(self, rules: Rules, num_envs: int, spec: OpponentSpec) -> None:
        self.rules = rules
        self.group_indices = np.zeros(num_envs, np.int64)
        self.policy_cache: dict[str, Policy] = {}  # by name; cleared at each step
        self.groups = {0: (spec, self._load_policies(spec))}

    def assign_spec(self, indices: slice, spec: OpponentSpec) -> None:
        """Assign `spec` to the environments at `indices`, and delete the groups that become empty.

        `set_attr` assigns to each environment in turn, so a name is loaded only for the first.
        """
        if not indices.start:
            self.policy_cache.clear()
        policies = self._load_policies(spec)
        matches = (
            key
            for key, (other_spec, other_policies) in reversed(self.groups.items())
            if type(other_spec) is type(spec)
            and all(map(is_, other_policies, policies, strict=True))
        )
        if (group := next(matches, None)) is None:
            self.groups[group := max(self.groups) + 1] = spec, policies
        previous_groups = set(self.group_indices[indices].tolist())
        self.group_indices[indices] = group
        for key in previous_groups:
            if key not in self.group_indices:
                del self.groups[key]

    def get_spec(self, index: int) -> OpponentSpec:
        return self.groups[self.group_indices[index]][0]

    def get_policies(self, index: int) -> list[Policy]:
        """Return an environment's opponents, clockwise from the learner."""
        return self.groups[self.group_indices[index]][1]

    def list_policies(self) -> list[Policy]:
        return [policy for _, policies in self.groups.values() for policy in policies]

    def _load_policies(self, spec: OpponentSpec) -> list[Policy]:
        num_opponents = self.rules.num_players - 1
        items = (
            spec
            if isinstance(spec, list | tuple)
            else [random_policy if spec is None else spec] * num_opponents
        )
        policies = [*map(self._load_policy, items)]
        if len(policies) != num_opponents or not all(map(callable, policies)):
            raise ValueError(
                f"opponent must be a policy, a policy name, or a list of {num_opponents} of these, "
                f"clockwise from the learner, got {spec!r}"
            )
        for policy in policies:
            check_policy_rules(policy, self.rules)
        return policies

    def _load_policy(self, item: Any) -> Any:
        """Return the policy for a name or a path, and any other `item` unchanged.

        The loader is an entry point, so that this package does not import `steal_pile_agents`.
        """
        if not isinstance(item, str | PathLike):
            return item
        if (key := repr(item)) not in self.policy_cache:
            from importlib.metadata import entry_points

            self.policy_cache[key] = entry_points(group="steal_pile")["load"].load()(
                item, self.rules
            )
        return self.policy_cache[key]
