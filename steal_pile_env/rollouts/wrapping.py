"""Policy wrappers and per-seat policy copies."""

import warnings
from pickle import PicklingError
from time import perf_counter
from typing import Any, Self

from ..policy import Policy, get_observation_type
from .copying import Copier, CopyMode

_MAX_SECONDS_PER_COPY, _MAX_SECONDS_PER_BATCH = 0.02, 1.0
_SHARING_REMEDY = (
    "to share a part that holds no cards, keep it in a global dict or list, or share it in __copy__"
)
_slow_policy_names: set[str] = set()  # those that have caused a warning


def copy_policy[Function](policy: Function, mode: CopyMode = "new_game") -> Function:
    """Return a copy of `policy` that shares no memory with it. See `Copier` for `mode`."""
    return copy_policy_per_game(policy, 1, mode)[0]


def copy_policy_per_game[Function](
    policy: Function, num_games: int, mode: CopyMode = "new_game"
) -> list[Function]:
    """Return `num_games` copies of `policy`. If that is slow, warn first."""
    if isinstance(policy, type):
        raise ValueError(f"{policy.__name__} is a class: pass an instance of it as the policy")
    first_copy, seconds = _copy_and_time(policy, mode)
    max_seconds = min(_MAX_SECONDS_PER_COPY, _MAX_SECONDS_PER_BATCH / max(num_games, 1))
    if mode == "new_game" and seconds > max_seconds and _get_name(policy) not in _slow_policy_names:
        seconds = _copy_and_time(policy, mode)[1]  # The first copy may have been interrupted.
        if seconds > max_seconds:
            _slow_policy_names.add(name := _get_name(policy))
            warnings.warn(
                f"the policy {name!r} is copied for each seat of each game or batch, which takes "
                f"{1000 * seconds:.1f} ms: {_SHARING_REMEDY}",
                stacklevel=3,
            )
    if first_copy is policy:
        return [policy] * num_games
    return [Copier(mode).copy(policy) if index else first_copy for index in range(num_games)]


def _copy_and_time(policy: Any, mode: CopyMode) -> tuple[Any, float]:
    start_time = perf_counter()
    try:
        return Copier(mode).copy(policy), perf_counter() - start_time
    except (TypeError, RuntimeError, PicklingError) as error:
        remedy = f"create that part in the policy's first call; or, {_SHARING_REMEDY}"
        if mode == "snapshot":
            remedy = "share that part in the __deepcopy__ method of an object that holds it"
        raise ValueError(
            f"the policy {_get_name(policy)!r} cannot be copied ({error}): {remedy}"
        ) from error


def _get_name(policy: object) -> str:
    policy = unwrap_policy(policy)
    return getattr(policy, "__qualname__", type(policy).__qualname__)


class PolicyWrapper:
    """A base class that keeps the wrapped policy's observation type, and is copied with it."""

    def __init__(self, policy: Policy) -> None:
        self.policy, self.observation = policy, get_observation_type(policy)

    def __copy__(self) -> Self:
        clone = object.__new__(type(self))
        vars(clone).update(vars(self), policy=copy_policy(self.policy))
        return clone


def unwrap_policy(policy: object) -> object:
    """Return the policy inside all `PolicyWrapper` layers."""
    return unwrap_policy(policy.policy) if isinstance(policy, PolicyWrapper) else policy
