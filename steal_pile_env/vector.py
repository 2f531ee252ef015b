"""The Gymnasium vector environment."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorEnv
from gymnasium.vector.utils import batch_space
from numpy.typing import DTypeLike

from .game.options import Rules, resolve_rules
from .records.view import RENDER_METADATA
from .single_agent.adapter import SingleAgentAdapter
from .single_agent.base_envs import VectorEnvMixin, reset_sub_envs
from .single_agent.kernels import ILLEGAL, REWARD, TERMINATED, TRUNCATED, WIN_SHARE
from .single_agent.opponents import OpponentSpec
from .utils.arrays import Array


class StealPileVectorEnv(VectorEnvMixin, VectorEnv[Array, Array, Array]):
    """A compiled vector of `StealPile-v0` environments, with the interface of `SyncVectorEnv`.

    `gymnasium.make_vec("StealPile-v0")` creates one. `opponent`, `reward`, `on_illegal`,
    `render_mode`, `render_view`, `rules`, `observation` and `dtype` are as in `StealPileEnv`.

    Args:
        num_envs: The number of environments.
        autoreset_mode: An `AutoresetMode`, or "NextStep", "SameStep" or "Disabled".
        max_episode_steps: The number of learner steps after which an episode is truncated. None
            and -1 mean no limit.
        **options: Fields of `Rules`, such as `num_players`, which override those of `rules`.

    Raises:
        TypeError: If a keyword is unknown.
        ValueError: If an argument has an invalid value.
    """

    # These methods use only the sub-environments in `envs`.
    get_attr, set_attr = SyncVectorEnv.get_attr, SyncVectorEnv.set_attr
    render = SyncVectorEnv.render

    def __init__(
        self,
        num_envs: int = 1,
        opponent: OpponentSpec = None,
        reward: str = "win",
        on_illegal: str = "penalize",
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        render_mode: str | None = None,
        rules: Rules | None = None,
        *,
        observation: str = "summary",
        dtype: DTypeLike = np.float32,
        max_episode_steps: int | None = None,
        render_view: str = "learner",
        **options: Any,
    ) -> None:
        if autoreset_mode not in [*AutoresetMode, *(mode.value for mode in AutoresetMode)]:
            raise ValueError(
                "autoreset_mode must be 'NextStep', 'SameStep' or 'Disabled', "
                f"got {autoreset_mode!r}"
            )
        arguments = num_envs, opponent, reward, on_illegal, observation, dtype, max_episode_steps
        adapter = SingleAgentAdapter(resolve_rules(self, rules, **options), *arguments)
        first_env = self._attach_adapter(adapter, render_mode, render_view)
        self.num_envs = adapter.num_envs
        self.autoreset_mode = AutoresetMode(autoreset_mode)
        self.metadata = {**RENDER_METADATA, "autoreset_mode": self.autoreset_mode}
        self.single_observation_space = first_env.observation_space
        self.single_action_space = first_env.action_space
        self.single_state_space = first_env.state_space
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)
        self._full_mask = np.ones(self.num_envs, bool)
        self._is_rng_assigned = False

    @property
    def np_random(self) -> np.random.Generator:
        """The vector's generator. Assigning one seeds the games from the next `reset` on."""
        return super().np_random

    @np_random.setter
    def np_random(self, rng: np.random.Generator) -> None:
        self._np_random, self._np_random_seed = rng, -1
        self._is_rng_assigned = True

    def reset(
        self,
        *,
        seed: int | Sequence[int | None] | None = None,
        options: dict[str, Any] | None = None,
    ) -> tuple[Array, dict[str, Any]]:
        """Reset all environments, or those in `options["reset_mask"]`.

        Args:
            seed: An integer, which seeds environment i with `seed + i`, or a list with a seed or
                None for each environment.
            options: May contain `reset_mask`, bool (num_envs,), and the `seat` and `deck` for all
                the environments that are reset.

        Returns:
            The observations, `dtype` (num_envs, layout.size), and the infos.

        Raises:
            TypeError: If `reset_mask` is not a bool array.
            ValueError: If `seed` or an option is invalid.
        """
        mask = self._validate_reset_mask((options or {}).get("reset_mask", self._full_mask))
        indices = mask.nonzero()[0]
        seat, deck = self.adapter.validate_options(options)
        if seed is None and self._is_rng_assigned:
            seed = int(self.np_random.integers(2**62))
        elif isinstance(seed, int):
            super().reset(seed=seed)
        if seed is not None:
            self._seed_envs(indices, seed)
        self._is_rng_assigned = False
        self.adapter.reset(indices, seat, deck)
        self._render_if_human(indices)
        return self.adapter.observations, _select_infos(self._create_infos(), mask)

    def step(self, actions: Array) -> tuple[Array, Array, Array, Array, dict[str, Any]]:
        """Play each learner's move, then the opponents' moves until the learner's next turn.

        Args:
            actions: The ranks to play, an integer array (num_envs,).

        Returns:
            `(observations, rewards, terminations, truncations, infos)`. `observations` is `dtype`
            (num_envs, layout.size), `rewards` is float64 (num_envs,), and the flags are bool
            (num_envs,). `infos` has `action_mask`, `illegal_action` and `win_share`, and also
            `final_obs` and `final_info` when an episode ends under "SameStep".

        Raises:
            IllegalActionError: If an action is out of range, or illegal with `on_illegal="raise"`.
                No game changes.
            ValueError: If `actions` has the wrong dtype or shape.
            RuntimeError: If an environment requires a reset.
        """
        adapter = self.adapter
        if adapter.finished_count and self.autoreset_mode is AutoresetMode.DISABLED:
            raise RuntimeError(
                "an episode is over and autoreset_mode is 'Disabled': "
                "call reset(options={'reset_mask': mask}) first"
            )
        adapter.step(actions)
        self._render_if_human()
        rewards, flags = adapter.scores[REWARD], adapter.flags
        infos = self._create_infos()
        if adapter.finished_count and self.autoreset_mode is AutoresetMode.SAME_STEP:
            infos = self._reset_finished_envs(flags[TERMINATED] | flags[TRUNCATED], infos)
        return adapter.observations, rewards, flags[TERMINATED], flags[TRUNCATED], infos

    def call(self, name: str, *args: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Call the method `name` of each sub-environment, or read its attribute."""
        if name == "reset":
            return tuple(reset_sub_envs(self.envs, *args, **kwargs))
        return SyncVectorEnv.call(self, name, *args, **kwargs)  # type: ignore[arg-type]

    def _reset_finished_envs(self, is_over: Array, infos: dict[str, Any]) -> dict[str, Any]:
        """Reset the environments in the mask `is_over`, and return the infos for "SameStep"."""
        indices = is_over.nonzero()[0]
        final_observations = np.full(self.num_envs, None)
        final_observations[indices] = np.fromiter(
            self.adapter.observations[indices], object, len(indices)
        )
        self.adapter.reset(indices)
        self._render_if_human(indices)
        return self._create_infos() | {
            "illegal_action": infos["illegal_action"] & ~is_over,
            "final_obs": final_observations,
            "_final_obs": is_over,
            "final_info": _select_infos(infos, is_over),
            "_final_info": is_over.copy(),
        }

    def _create_infos(self) -> dict[str, Any]:
        """Return the infos. Gymnasium pairs each key with `_key`, a mask of the valid entries."""
        adapter, copy_full_mask = self.adapter, self._full_mask.copy
        return {
            "action_mask": adapter.masks.view(np.int8).copy(),
            "_action_mask": copy_full_mask(),
            "illegal_action": adapter.flags[ILLEGAL],
            "_illegal_action": copy_full_mask(),
            "win_share": adapter.scores[WIN_SHARE],
            "_win_share": copy_full_mask(),
        }

    def _validate_reset_mask(self, mask: Any) -> Array:
        if not isinstance(mask, np.ndarray) or mask.dtype != bool:
            raise TypeError(f"reset_mask must be a NumPy array of bool, got {mask!r}")
        if mask.shape != (self.num_envs,) or not mask.any():
            raise ValueError(
                f"reset_mask must have shape ({self.num_envs},) and at least one True, got {mask!r}"
            )
        return mask


def _select_infos(infos: dict[str, Array], mask: Array) -> dict[str, Array]:
    """Return `infos` with zeros outside `mask`, as in `SyncVectorEnv`."""
    return {key: (values.T * mask).T for key, values in infos.items()}
