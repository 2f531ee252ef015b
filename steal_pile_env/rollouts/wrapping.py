"""Policy wrappers and per-seat policy copies."""

from contextlib import suppress
from copy import deepcopy
from typing import Any, Self

from ..policy import Policy, get_observation_type
from .copying import StateCopier


def copy_policy[Function](policy: Function) -> Function:
    """Return a copy of `policy` that shares its weights and clients, but no mutable state."""
    if isinstance(policy, type):
        raise ValueError(f"{policy.__name__} is a class: pass an instance of it as the policy")
    copier = StateCopier()
    clone = copier.copy(policy, is_policy=True)
    return _CopyOnWritePolicy(clone, policy) if copier.has_shared_arrays else clone  # type: ignore[return-value]


class PolicyWrapper:
    """A base class that keeps the wrapped policy's observation type, and is copied with it."""

    def __init__(self, policy: Policy) -> None:
        self.policy, self.observation = policy, get_observation_type(policy)

    def __copy__(self) -> Self:
        clone = object.__new__(type(self))
        vars(clone).update(vars(self), policy=copy_policy(self.policy))
        return clone


class _CopyOnWritePolicy(PolicyWrapper):
    """A policy copy that has read-only views of the original's large arrays.

    A write to one raises `ValueError`. This then replays the game's calls on a copy that has
    private arrays.
    """

    def __init__(self, policy: Any, original: Any) -> None:
        super().__init__(policy)
        self._original = original
        self._calls: tuple[Any, ...] | None = ()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._call_method("__call__", args, kwargs)

    @property
    def probabilities(self) -> Any:
        if callable(getattr(self.policy, "probabilities", None)):
            return lambda *args: self._call_method("probabilities", args, {})
        return None

    def _call_method(self, method_name: str, args: Any, kwargs: Any) -> Any:
        if (calls := self._calls) is not None:
            self._calls = (*calls, deepcopy((method_name, args, kwargs)))
            with suppress(ValueError):
                return getattr(self.policy, method_name)(*args, **kwargs)
            self.policy = StateCopier(share_arrays=False).copy(self._original, is_policy=True)
            self._calls = None
            for previous_call in deepcopy(calls):
                self._call_method(*previous_call)
        return getattr(self.policy, method_name)(*args, **kwargs)


def unwrap_policy(policy: object) -> object:
    """Return the policy inside all `PolicyWrapper` layers."""
    return unwrap_policy(policy.policy) if isinstance(policy, PolicyWrapper) else policy
