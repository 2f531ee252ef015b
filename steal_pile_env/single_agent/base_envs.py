"""Base classes of the Gymnasium environment, the vector environments and sub-environments."""

from collections.abc import Sequence
from copy import copy, deepcopy
from dataclasses import replace
from enum import Enum
from functools import cached_property
from os import PathLike, fspath
from typing import Any, Self

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec
from gymnasium.utils.seeding import np_random

from ..game.encoding import Layout, layout_of
from ..game.options import Rules
from ..records.record import Record
from ..records.view import RENDER_METADATA, SPECTATOR, View, validate_render_mode
from ..spaces import RankSpace, create_observation_space
from ..utils.arrays import Array
from ..utils.validation import validate_option
from .adapter import SingleAgentAdapter
from .kernels import ILLEGAL, WIN_SHARE
from .opponents import OpponentSpec


class AdapterEnvMixin:
    """The members common to all classes that expose the adapter's environments at `_indices`."""

    adapter: SingleAgentAdapter
    _indices: slice = slice(0, None)
    _spec: EnvSpec | None = None

    def __copy__(self) -> Self:
        """Return an independent environment, whose opponents share the original's weights."""
        return deepcopy(self, self.adapter.create_copy_memo())

    @property
    def rules(self) -> Rules:
        return self.adapter.rules

    @property
    def layout(self) -> Layout:
        return self.adapter.layout

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.adapter.dtype

    @property
    def opponent(self) -> OpponentSpec:
        """The opponent, as passed to the constructor or last assigned.

        An assignment takes effect at the next episode, since a policy may need the full history.
        """
        return self.adapter.opponents.get_spec(self._indices.start)

    @opponent.setter
    def opponent(self, opponent: OpponentSpec) -> None:
        self.adapter.opponents.assign_spec(self._indices, opponent)
        if self._spec:
            self._spec.kwargs["opponent"] = _convert_to_json_types(opponent)

    @property
    def spec(self) -> EnvSpec | None:
        return self._spec

    @spec.setter
    def spec(self, spec: EnvSpec | None) -> None:
        # Minari stores the spec as JSON.
        self._spec = spec and replace(spec, kwargs=_convert_to_json_types(spec.kwargs))


class SingleAgentEnv(AdapterEnvMixin, gymnasium.Env[Array, np.int64]):
    """One environment of an adapter, with all of `StealPile-v0` except `reset` and `step`."""

    metadata = RENDER_METADATA

    def __init__(
        self, adapter: SingleAgentAdapter, index: int, render_mode: str | None, render_view: str
    ) -> None:
        self.adapter = adapter
        self._index, self._indices = index, slice(index, index + 1)
        self.render_mode = validate_render_mode(render_mode)
        self.render_view = validate_option("render_view", render_view, ("learner", SPECTATOR))
        self.action_space = RankSpace(self.rules.num_ranks)

    @cached_property
    def observation_space(self) -> Any:  # type: ignore[override]
        return create_observation_space(self.layout, self.dtype)

    @cached_property
    def state_space(self) -> Any:
        return create_observation_space(layout_of(self.rules, state=True), self.dtype)

    @property
    def seat(self) -> int:
        """The learner's seat in the current episode."""
        return int(self.adapter.seats[self._index])

    def render_and_get_observation_and_info(self) -> tuple[Array, dict[str, Any]]:
        """Render in "human" mode, and return the latest step's or reset's observation and info."""
        adapter, index = self.adapter, self._index
        if self.render_mode == "human":
            self.render()
        return adapter.observations[index], {
            "action_mask": adapter.masks[index].view(np.int8).copy(),
            "illegal_action": adapter.flags.item(ILLEGAL, index),
            "win_share": adapter.scores.item(WIN_SHARE, index),
        }

    def action_masks(self) -> Array:
        """Return the learner's legal actions, bool (num_ranks,)."""
        self.adapter.check_ready()
        mask: Array = self.adapter.masks[self._index].copy()
        return mask

    def state(self) -> Array:
        """Return the learner's summary observation with the hidden cards, for a centralized critic.

        Returns:
            An array of `dtype` in `state_space`, which `Layout(rules, state=True)` describes.
        """
        return self.adapter.read_state(self._index)

    def record(self) -> Record:
        """Return the record of the current game, to save or replay."""
        return self.adapter.get_record(self._index)

    def get_view(self) -> View:
        """Return the view that `render_view` selects."""
        return self.record().view(SPECTATOR if self.render_view == SPECTATOR else self.seat)

    def render(self) -> Any:
        """Return text for "ansi" or a uint8 RGB image for "rgb_array". Print text for "human"."""
        return self.get_view().render(self.render_mode)


class SubEnv(SingleAgentEnv):
    """One environment of a vector environment."""

    @property
    def np_random_seed(self) -> int:
        return int(self.adapter.get_seeds()[self._index])

    @property
    def np_random(self) -> np.random.Generator:
        """The environment's generator. Assigning one seeds the games from the next episode on."""
        if self._np_random is None or self._np_random_seed != self.np_random_seed:
            self._np_random, self._np_random_seed = np_random(self.np_random_seed)
        return self._np_random

    @np_random.setter
    def np_random(self, rng: np.random.Generator) -> None:
        self.adapter.seed_envs(np.array([self._index]), rng.integers(2**62, size=1))
        self._np_random, self._np_random_seed = rng, self.np_random_seed

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Array, dict[str, Any]]:
        """Reset only this environment. `options` may contain `seat` and `deck`."""
        return reset_sub_envs([self], seed=seed, options=options)[0]

    def step(self, action: Any) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        raise RuntimeError(
            "a sub-environment cannot be stepped separately: call the vector environment's step()"
        )


def reset_sub_envs(
    envs: list[SubEnv], *, seed: int | None = None, options: dict[str, Any] | None = None
) -> list[tuple[Array, dict[str, Any]]]:
    """Reset `envs` as one batch, since each call to the adapter costs time for all environments."""
    if envs:
        adapter, indices = envs[0].adapter, np.unique([env._index for env in envs])
        seat, deck = adapter.validate_options(options)
        if seed is not None:
            adapter.seed_envs(indices, validate_seeds([seed]))
        adapter.reset(indices, seat, deck)
    results = (env.render_and_get_observation_and_info() for env in envs)
    return [(observation.copy(), info) for observation, info in results]  # A view retains all rows.


class VectorEnvMixin(AdapterEnvMixin):
    """The members common to the Gymnasium and Stable-Baselines3 vector environments."""

    def _attach_adapter(
        self, adapter: SingleAgentAdapter, render_mode: str | None, render_view: str
    ) -> SubEnv:
        """Store the arguments and return the first sub-environment, whose spaces all share."""
        self.adapter = adapter
        first_env = SubEnv(adapter, 0, render_mode, render_view)
        self.render_mode, self.render_view = first_env.render_mode, first_env.render_view
        return first_env

    @cached_property
    def envs(self) -> list[SubEnv]:
        """The sub-environments, which `get_attr`, `set_attr` and per-environment calls use."""
        envs = [
            SubEnv(self.adapter, index, self.render_mode, self.render_view)
            for index in range(self.adapter.num_envs)
        ]
        for env in envs:
            env._spec = self._spec and replace(self._spec, kwargs=copy(self._spec.kwargs))
        return envs

    def action_masks(self) -> Array:
        """Return the learners' legal actions, bool (num_envs, num_ranks)."""
        self.adapter.check_ready()
        return self.adapter.masks.copy()

    def state(self) -> Array:
        """Return the learners' summary observations with the hidden cards.

        Returns:
            An array of `dtype` (num_envs, size), which `Layout(rules, state=True)` describes.
        """
        self.adapter.check_ready()
        return self.adapter.observe(layout_of(self.rules, state=True))[0]

    def record(self, index: int) -> Record:
        """Return the record of the current game in environment `index`.

        Raises:
            ValueError: If `index` is not in `range(num_envs)`.
        """
        return self.adapter.get_record(index)

    def _seed_envs(self, indices: Array, seeds: int | Sequence[int | None]) -> None:
        """Seed each environment `i` in `indices` with `seeds[i]`, or with `seeds + i`."""
        if isinstance(seeds, Sequence | np.ndarray):
            if len(seeds) != self.adapter.num_envs:
                raise ValueError(
                    f"seed must have num_envs={self.adapter.num_envs} items, got {len(seeds)}"
                )
            indices = indices[[seeds[index] is not None for index in indices]]
            values = validate_seeds([seeds[index] for index in indices])
        else:
            values = validate_seeds([seeds]) + indices
        self.adapter.seed_envs(indices, values)
        if len(values) == self.adapter.num_envs:
            # Spawn a child generator, since the caller may also use `default_rng(seed)`.
            (self.adapter.rng,) = np.random.default_rng(values[0]).spawn(1)

    def _render_if_human(self, indices: Array | None = None) -> None:
        if self.render_mode == "human":
            for index in range(self.adapter.num_envs) if indices is None else indices:
                self.envs[index].render()


def validate_seeds(seeds: Sequence[Any]) -> Array:
    """Return `seeds` as int64, reduced modulo a multiple of every valid `num_players`."""
    return np.array(
        [validate_option("seed", seed, range(2**128)) % (3 << 61) for seed in seeds], np.int64
    )


def _convert_to_json_types(value: Any) -> Any:
    match value:
        case dict():
            return {key: _convert_to_json_types(item) for key, item in value.items()}
        case list() | tuple():
            return [*map(_convert_to_json_types, value)]
        case np.generic():
            return value.item()
        case Enum():
            return value.value
        case PathLike():
            return fspath(value)
    is_dtype = isinstance(value, np.dtype) or value is np.int8 or value is np.float32
    return np.dtype(value).name if is_dtype else value
