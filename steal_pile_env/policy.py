"""The policy protocol, helpers that inspect a policy, and the uniform random policy."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict
from functools import partial
from types import MethodType
from typing import Any

import numpy as np

from .compiled.moves import sample_masked_ranks
from .game.actions import validate_actions
from .game.fields import OBSERVATION_TYPES
from .game.options import Rules
from .utils.arrays import Array
from .utils.validation import validate_option

__all__ = [
    "PartialRules",
    "RulesAwarePolicy",
    "bind_policy",
    "call_policy",
    "check_policy_rules",
    "get_observation_type",
    "sample_legal_actions",
]

_MAX_INSPECTED_ITEMS = 32  # per list or tuple attribute of a policy

type Policy = Callable[[Array, Array, np.random.Generator], Any]
"""A function `(observations, masks, rng) -> actions` on a batch of N games.

`observations` is (N, size), `masks` is bool (N, num_ranks) and `actions` is integers (N,). It may
also return `(actions, extras)`, where `extras` maps names to arrays (N, ...) for `trajectories`.
"""


def get_observation_type(policy: object) -> str:
    """Return the observation type in `policy.observation`, or "summary" if there is none."""
    observation_type = getattr(policy, "observation", None)
    if isinstance(observation_type, str):  # the attribute could also be a stored observation
        return validate_option("policy.observation", observation_type, OBSERVATION_TYPES)
    if isinstance(policy, partial):
        return get_observation_type(policy.func)
    return get_observation_type(policy.__self__) if isinstance(policy, MethodType) else "summary"


class RulesAwarePolicy:
    """Base class of a policy that works under any rules: `bind_policy` assigns its `rules`."""

    rules: Rules


class PartialRules(dict[str, int]):
    """A value for `policy.rules` that contains only the rule options known for the policy."""


def check_policy_rules(policy: object, rules: Rules) -> None:
    """Raise `ValueError` if `policy`, or a policy that it wraps, declares other `rules`."""
    for wrapped in _iterate_wrapped(policy, set()):
        declared = (
            None if isinstance(wrapped, RulesAwarePolicy) else getattr(wrapped, "rules", None)
        )
        if isinstance(declared, Rules) and declared is not rules and declared != rules:
            declared = PartialRules(asdict(declared))
        if isinstance(declared, PartialRules):
            names = [name for name, value in declared.items() if getattr(rules, name) != value]
            if names:
                expected = ", ".join(f"{name}={declared[name]}" for name in names)
                actual = ", ".join(f"{name}={getattr(rules, name)}" for name in names)
                raise ValueError(
                    f"the policy was created for {expected}, but the game has {actual}: load or "
                    "create it with the same rules"
                )


def bind_policy(policy: object, rules: Rules) -> None:
    """Call `check_policy_rules`, then assign `rules` to each `RulesAwarePolicy` in `policy`."""
    check_policy_rules(policy, rules)
    for wrapped in _iterate_wrapped(policy, set()):
        if isinstance(wrapped, RulesAwarePolicy):
            wrapped.rules = rules


def _iterate_wrapped(policy: object, visited: set[int]) -> Iterator[object]:
    """Yield `policy`, and the callables in its attributes or in short lists there, recursively."""
    visited.add(id(policy))
    yield policy
    if isinstance(policy, partial | MethodType):
        yield from _iterate_wrapped(
            policy.func if isinstance(policy, partial) else policy.__self__, visited
        )
    for value in [*getattr(policy, "__dict__", {}).values()]:
        for item in value[:_MAX_INSPECTED_ITEMS] if type(value) in (list, tuple) else (value,):
            if callable(item) and not isinstance(item, type) and id(item) not in visited:
                yield from _iterate_wrapped(item, visited)


def unpack_policy_output(policy_output: Any) -> tuple[Any, Mapping[str, Any]]:
    """Return `(actions, extras)`, with empty `extras` if the policy returned only actions."""
    if (
        type(policy_output) is tuple
        and len(policy_output) == 2
        and isinstance(policy_output[1], Mapping)
    ):
        return policy_output
    return policy_output, {}


def call_policy(policy: Policy, observation: Array, mask: Array, rng: Any) -> Array:
    """Return the actions of `policy`, with their shape and dtype checked, and drop its extras."""
    return validate_actions(unpack_policy_output(policy(observation, mask, rng))[0], len(mask))


def random_policy(observation: Array | None, mask: Array, rng: np.random.Generator) -> Array:
    """Sample a legal action uniformly at random for each game.

    Args:
        observation: Ignored.
        mask: The action masks, bool (num_games, num_ranks).
        rng: The random generator.

    Returns:
        The actions, int64 (num_games,).

    Raises:
        ValueError: If `mask` is not 2-D, or a game has no legal action.
    """
    actions, is_every_action_legal = sample_legal_actions(mask, rng)
    if not is_every_action_legal:
        raise ValueError(
            f"row {np.any(mask, axis=1).argmin()} of mask has no legal action, because its game is "
            "over or it is another seat's turn: pass only the rows where mask.any(axis=1)"
        )
    return actions


def sample_legal_actions(mask: Array, rng: np.random.Generator) -> tuple[Array, bool]:
    """Return the actions of `random_policy`, and whether every game has a legal one."""
    masks = np.asarray(mask).T
    masks = (masks if masks.itemsize == 1 else masks != 0).copy().view(np.uint8)
    if masks.ndim != 2:
        raise ValueError(
            f"mask must have shape (num_games, num_ranks), got {np.shape(mask)}: "
            "for one game, pass observation[None] and mask[None]"
        )
    actions = np.empty(masks.shape[1], np.int64)
    return actions, sample_masked_ranks()(masks, rng.random(len(actions)), actions)
