"""A wrapper for the dict observations that RLlib, Tianshou and TorchRL expect."""

from copy import copy, deepcopy
from typing import Any, Self

import gymnasium
from gymnasium import spaces
from gymnasium.utils import RecordConstructorArgs

from .spaces import create_mask_space

__all__ = ["WithMask"]


class WithMask(gymnasium.ObservationWrapper[Any, Any, Any], RecordConstructorArgs):
    """Wraps `StealPile-v0` so that each observation is a dict that includes the action mask.

    Args:
        env: A `StealPile-v0` environment, wrapped or not.
        key: The key of `env`'s observation.
        mask_key: The key of the action mask, bool (num_ranks,).

    Raises:
        ValueError: If `key` equals `mask_key`.
    """

    def __init__(
        self, env: gymnasium.Env[Any, Any], key: str = "observation", mask_key: str = "action_mask"
    ) -> None:
        if key == mask_key:
            raise ValueError(f"key and mask_key must differ, got {key!r} for both")
        RecordConstructorArgs.__init__(self, key=key, mask_key=mask_key)
        gymnasium.ObservationWrapper.__init__(self, env)
        self.key, self.mask_key = key, mask_key
        base_env: Any = env.unwrapped
        self._base_env = base_env
        mask_space = create_mask_space(base_env.rules.num_ranks)
        self.observation_space = spaces.Dict({key: env.observation_space, mask_key: mask_space})

    def __copy__(self) -> Self:
        return deepcopy(self, {id(self._base_env): copy(self._base_env)})

    @property
    def opponent(self) -> Any:
        """The base environment's `opponent`. An assignment takes effect at the next episode."""
        return self._base_env.opponent

    @opponent.setter
    def opponent(self, opponent: Any) -> None:
        self._base_env.opponent = opponent

    def observation(self, observation: Any) -> dict[str, Any]:
        """Return `{key: observation, mask_key: mask}` with the current action mask."""
        return {self.key: observation, self.mask_key: self._base_env.action_masks()}
