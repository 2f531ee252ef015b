"""The Stable-Baselines3 vector environment."""

from itertools import repeat
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from .game.options import Rules, resolve_rules
from .records.view import RENDER_METADATA
from .single_agent.adapter import SingleAgentAdapter
from .single_agent.base_envs import SubEnv, VectorEnvMixin, reset_sub_envs
from .single_agent.kernels import ILLEGAL, REWARD, TERMINATED, TRUNCATED, WIN_SHARE
from .single_agent.opponents import OpponentSpec
from .utils.arrays import Array
from .utils.extras import require_extra

with require_extra("train"):
    from stable_baselines3.common.vec_env.base_vec_env import VecEnv, VecEnvIndices

__all__ = ["StealPileVecEnv"]

_DEFAULT_INFO = {"TimeLimit.truncated": False}


class StealPileVecEnv(VectorEnvMixin, VecEnv):
    """A compiled vector of `StealPile-v0` environments, with the interface of `DummyVecEnv`.

    `opponent`, `reward`, `on_illegal`, `rules`, `observation`, `dtype`, `render_mode` and
    `render_view` are as in `StealPileEnv`. `action_masks()` returns the masks for `MaskablePPO`.

    An info has `illegal_action` after an illegal action. At the end of an episode it always has
    that key, with `terminal_observation` and `win_share`.

    Args:
        num_envs: The number of environments.
        max_episode_steps: The number of learner steps after which an episode is truncated. None
            and -1 mean no limit.
        **options: Fields of `Rules`, such as `num_players`, which override those of `rules`.

    Raises:
        TypeError: If a keyword is unknown.
        ValueError: If an argument has an invalid value.
    """

    def __init__(
        self,
        num_envs: int,
        opponent: OpponentSpec = None,
        reward: str = "win",
        on_illegal: str = "penalize",
        rules: Rules | None = None,
        *,
        observation: str = "summary",
        dtype: DTypeLike = np.float32,
        render_mode: str | None = None,
        render_view: str = "learner",
        max_episode_steps: int | None = None,
        **options: Any,
    ) -> None:
        arguments = num_envs, opponent, reward, on_illegal, observation, dtype, max_episode_steps
        adapter = SingleAgentAdapter(resolve_rules(self, rules, **options), *arguments)
        first_env = self._attach_adapter(adapter, render_mode, render_view)
        self.state_space = first_env.state_space
        super().__init__(adapter.num_envs, first_env.observation_space, first_env.action_space)
        self.metadata["render_fps"] = RENDER_METADATA["render_fps"]

    def reset(self) -> Array:
        """Reset all environments, with any seeds from `seed` and options from `set_options`.

        Returns:
            The observations, `dtype` (num_envs, layout.size).

        Raises:
            ValueError: If a seed, or the option `seat` or `deck`, is invalid.
        """
        adapter, indices = self.adapter, np.arange(self.num_envs)
        options = [*map(adapter.validate_options, self._options)] if any(self._options) else []
        if options and len(options) != self.num_envs:
            raise ValueError(
                f"set_options requires num_envs={self.num_envs} dicts, got {len(options)}"
            )
        self._seed_envs(indices, self._seeds)
        for index, (seat, deck) in enumerate(options):
            adapter.deal_games(indices[index : index + 1], seat, deck)
        if not options:
            adapter.deal_games(indices)
        self._reset_seeds()
        self._reset_options()
        adapter.start_games(indices)
        self._render_if_human()
        return adapter.observations

    def step_async(self, actions: Array) -> None:
        self._actions = actions

    def step_wait(self) -> tuple[Array, Array, Array, list[dict[str, Any]]]:
        """Play the actions passed to `step_async`, and reset the environments that finish.

        Returns:
            `(observations, rewards, dones, infos)`: `dtype` (num_envs, layout.size), float32
            (num_envs,), bool (num_envs,) and a dict for each environment.

        Raises:
            IllegalActionError: If an action is out of range, or illegal with `on_illegal="raise"`.
                No game changes.
            ValueError: If the actions are not an integer array (num_envs,).
            RuntimeError: If the environments require a reset.
        """
        adapter = self.adapter
        adapter.step(self._actions)
        self._render_if_human()
        scores, flags = adapter.scores, adapter.flags
        dones = flags[TERMINATED]
        infos: list[dict[str, Any]] = [*map(dict.copy, repeat(_DEFAULT_INFO, self.num_envs))]
        if adapter.finished_count:
            indices = adapter.find_finished_indices()
            final_values = adapter.observations[indices], scores[WIN_SHARE, indices].tolist()
            for index, observation, win_share in zip(indices.tolist(), *final_values, strict=True):
                info = infos[index]
                info["terminal_observation"], info["win_share"] = observation, win_share
                info["illegal_action"] = False
            for index in np.flatnonzero(flags[TRUNCATED] > dones).tolist():
                infos[index]["TimeLimit.truncated"] = dones[index] = True
            adapter.reset(indices)
            self._render_if_human(indices)
        for index in flags[ILLEGAL].nonzero()[0].tolist():
            infos[index]["illegal_action"] = True
        return adapter.observations, scores[REWARD].astype(np.float32), dones, infos

    def get_images(self) -> list[Array]:
        return [env.get_view().picture() for env in self.envs]

    def env_method(
        self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any
    ) -> Any:
        if method_name in ("action_masks", "state") and indices is None:  # one batched array
            return getattr(self, method_name)(*args, **kwargs)
        if method_name == "reset":
            return reset_sub_envs(self._get_envs(indices), *args, **kwargs)
        return [getattr(env, method_name)(*args, **kwargs) for env in self._get_envs(indices)]

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        # `VecEnv.__init__` reads `render_mode`, which should not create the sub-environments.
        if attr_name == "render_mode" and "envs" not in vars(self):
            return [self.render_mode for _ in self._get_indices(indices)]
        return [getattr(env, attr_name) for env in self._get_envs(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        for env in self._get_envs(indices):
            setattr(env, attr_name, value)

    def env_is_wrapped(self, wrapper_class: Any, indices: VecEnvIndices = None) -> list[bool]:
        return [False for _ in self._get_indices(indices)]

    def close(self) -> None:
        """Do nothing, since the environment has no resources to release."""

    def _get_envs(self, indices: VecEnvIndices) -> list[SubEnv]:
        return [self.envs[index] for index in self._get_indices(indices)]
