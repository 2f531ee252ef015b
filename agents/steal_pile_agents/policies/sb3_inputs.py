"""Observation transforms that reproduce the wrappers of an SB3 model's training environment."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from copy import copy, deepcopy
from functools import partial
from itertools import product
from os import PathLike
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces, wrappers
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector.utils import batch_space, concatenate, create_empty_array, iterate
from sb3_contrib.common.wrappers import ActionMasker
from stable_baselines3.common import vec_env
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env.stacked_observations import StackedObservations

from steal_pile_env import Layout, Rules
from steal_pile_env.game import OBSERVATION_TYPES, layout_of
from steal_pile_env.policy import PartialRules
from steal_pile_env.spaces import create_mask_space, create_observation_space
from steal_pile_env.utils import Array
from steal_pile_env.wrappers import WithMask

type ObservationTransform = Callable[[Any, Array], Any]
"""A batched `(observations, mask) -> observations` function. Each seat uses a separate copy."""

# fmt: off
_PASSTHROUGH_WRAPPERS = (  # These change neither observations nor actions.
    vec_env.VecMonitor, vec_env.VecCheckNan, vec_env.VecVideoRecorder, Monitor, ActionMasker,
    gymnasium.RewardWrapper, wrappers.NormalizeReward, wrappers.TimeLimit, wrappers.OrderEnforcing,
    wrappers.PassiveEnvChecker, wrappers.RecordEpisodeStatistics, wrappers.RecordVideo,
    wrappers.RenderCollection,
)
# fmt: on
_INTEGER_PRESERVING_WRAPPERS = WithMask, vec_env.VecFrameStack, wrappers.FrameStackObservation
_PASS_ENV_HINT = "pass from_sb3 an env= that is wrapped as in training"


def infer_model_inputs(model: Any, env: Any) -> tuple[Layout, list[ObservationTransform]]:
    """Return a layout with the bounds that `model` was trained on, and its input transforms."""
    if not isinstance(model.action_space, spaces.Discrete):
        raise ValueError(
            f"model.action_space must be Discrete(num_ranks), got {model.action_space}"
        )
    num_ranks = int(model.action_space.n)
    space = model.observation_space
    if isinstance(env, str | PathLike):
        raise ValueError(
            "env must be an environment, got a path. Saved statistics are a pickle, which can "
            "execute arbitrary code when loaded. If you trust the file, pass "
            f"env=VecNormalize.load({str(env)!r}, StealPileVecEnv(1))"
        )
    if env is not None and not _are_spaces_compatible(env.observation_space, space):
        raise ValueError(
            "env.observation_space does not match model.observation_space (shapes "
            f"{env.observation_space.shape} and {space.shape}): {_PASS_ENV_HINT}"
        )
    env_wrappers = list(_iterate_wrappers(env))[::-1]
    transforms = [_create_transform(wrapper) for wrapper, _ in env_wrappers]
    layout, base_transforms = _infer_inputs_from_space(
        env_wrappers[0][1] if env_wrappers else space, num_ranks
    )
    if model.num_timesteps and any(
        _has_unfitted_statistics(wrapper) for wrapper, _ in env_wrappers
    ):
        raise ValueError(
            "env has unfitted normalization statistics, but model is trained: pass "
            "env=VecNormalize.load(...), or the NormalizeObservation wrapper from training"
        )
    if all(isinstance(wrapper, _INTEGER_PRESERVING_WRAPPERS) for wrapper, _ in env_wrappers):
        _check_unnormalized_training(model)
    return layout, base_transforms + transforms


def infer_rules(model: Any, layout: Layout) -> Rules | PartialRules:
    """Return the rules of the model's training, or the options that its input space reveals."""
    if isinstance(policy_layout := model.policy_kwargs.get("layout"), Layout):
        return policy_layout.rules
    env = model.get_env()
    if env is not None and not getattr(env.unwrapped, "closed", False) and env.has_attr("rules"):
        rules: Rules = env.get_attr("rules", 0)[0]
        return rules
    option_names = "num_players", "num_ranks", "hand_size"
    return PartialRules({name: getattr(layout.rules, name) for name in option_names})


def _iterate_wrappers(env: Any) -> Iterator[tuple[Any, Any]]:
    """Yield each wrapper that is not a passthrough with its input space, outermost first."""
    while env is not None:
        if isinstance(env, vec_env.DummyVecEnv):
            env = env.envs[0]
        elif isinstance(env, vec_env.SubprocVecEnv):
            return _check_subprocess_wrappers(env)
        elif isinstance(env, vec_env.VecEnvWrapper | gymnasium.Wrapper):
            inner_env = env.env if isinstance(env, gymnasium.Wrapper) else env.venv
            if not isinstance(env, _PASSTHROUGH_WRAPPERS):
                # A `VecNormalize` that was unpickled directly has no inner environment.
                yield env, (env if inner_env is None else inner_env).observation_space
            env = inner_env
        else:
            return None


def _check_subprocess_wrappers(env: vec_env.SubprocVecEnv) -> None:
    """Reject unsupported wrappers by class name, which is all that a subprocess exposes."""
    supported_names = {WithMask.__name__, *(wrapper.__name__ for wrapper in _PASSTHROUGH_WRAPPERS)}
    names = [] if env.closed else re.findall(r"<(\w+)", env.env_method("__str__", indices=0)[0])
    base_index = next((i for i, name in enumerate(names) if name.startswith("StealPile")), -1)
    if unsupported_names := set(names[:base_index]) - supported_names:
        raise ValueError(
            f"from_sb3 cannot inspect the wrapper {min(unsupported_names)} in a SubprocVecEnv: "
            f"{_PASS_ENV_HINT}, using DummyVecEnv"
        )


def _create_transform(wrapper: Any) -> ObservationTransform:
    match wrapper:
        case vec_env.VecNormalize():
            return partial(_normalize_observations, wrapper)
        case vec_env.VecFrameStack():
            return _VecFrameStackTransform(
                wrapper.stacked_obs.n_stack, wrapper.venv.observation_space
            )
        case vec_env.VecExtractDictObs():
            return partial(_extract_key, wrapper.key)
        case WithMask():
            return partial(_add_mask, wrapper.key, wrapper.mask_key)
        case wrappers.FrameStackObservation():
            return _FrameStackTransform(wrapper)
        case wrappers.NormalizeObservation():
            frozen_wrapper = copy(wrapper)
            frozen_wrapper.env = None  # type: ignore[assignment]
            frozen_wrapper.update_running_mean = False
            return lambda observations, mask: frozen_wrapper.observation(observations)
        case gymnasium.ObservationWrapper() if _has_default_reset_and_step(wrapper):
            return _create_per_game_transform(wrapper)
    raise _create_unsupported_wrapper_error(wrapper)


def _create_unsupported_wrapper_error(wrapper: Any) -> ValueError:
    return ValueError(
        f"from_sb3 does not support the wrapper {type(wrapper).__name__}. If it changes neither "
        f"observations nor actions, {_PASS_ENV_HINT} but without that wrapper; otherwise, write a "
        "custom policy"
    )


def _normalize_observations(normalizer: Any, observations: Any, mask: Array) -> Any:
    return normalizer.normalize_obs(observations)


def _extract_key(key: str, observations: dict[str, Array], mask: Array) -> Array:
    return observations[key]


def _add_mask(key: str, mask_key: str, observations: Any, mask: Array) -> dict[str, Any]:
    return {key: observations, mask_key: np.asarray(mask, bool)}


def _has_default_reset_and_step(wrapper: Any) -> bool:
    return all(
        getattr(type(wrapper), name) is getattr(gymnasium.ObservationWrapper, name)
        for name in ("reset", "step")
    )


def _create_per_game_transform(wrapper: Any) -> ObservationTransform:
    """Return a transform that applies `wrapper.observation` to each game in a batch.

    Raise `ValueError` unless a copy without its environment gives repeatable outputs.
    """
    input_space = deepcopy(wrapper.env.observation_space)
    output_space = wrapper.observation_space
    samples = [input_space.sample() for _ in range(3)]
    try:
        detached_wrapper = deepcopy(wrapper, {id(wrapper.env): None, id(wrapper.unwrapped): None})
        detached_wrapper.observation_space = output_space
        outputs, repeated_outputs = (
            [deepcopy(detached_wrapper.observation(sample)) for sample in samples] for _ in range(2)
        )
    except Exception as error:
        raise _create_unsupported_wrapper_error(wrapper) from error
    if not data_equivalence(outputs, repeated_outputs):
        raise _create_unsupported_wrapper_error(wrapper)

    def transform(observations: Any, mask: Array) -> Any:
        rows = iterate(batch_space(input_space, len(mask)), observations)
        transformed_rows = [detached_wrapper.observation(row) for row in rows]
        batch: Any = create_empty_array(output_space, len(mask))
        return concatenate(output_space, transformed_rows, batch)

    return transform


class _VecFrameStackTransform:
    """Reproduces SB3's `VecFrameStack`. Each copy starts with an empty stack."""

    def __init__(self, num_frames: int, space: Any) -> None:
        self.num_frames = num_frames
        self.space = space
        self.frames: StackedObservations[Any] | None = None

    def __copy__(self) -> _VecFrameStackTransform:
        return _VecFrameStackTransform(self.num_frames, self.space)

    def __call__(self, observations: Any, mask: Array) -> Any:
        self.frames = self.frames or StackedObservations(len(mask), self.num_frames, self.space)
        return self.frames.update(observations, np.zeros(0, bool), [])[0]


class _FrameStackTransform:
    """Reproduces Gymnasium's `FrameStackObservation`. The default padding is the first frame."""

    def __init__(self, wrapper: Any) -> None:
        if not isinstance(wrapper.env.observation_space, spaces.Box):
            raise _create_unsupported_wrapper_error(wrapper)
        self.num_frames = wrapper.stack_size
        self.padding = None if wrapper.padding_type == "reset" else wrapper.padding_value
        self.frames: list[Array] = []

    def __call__(self, observations: Array, mask: Array) -> Array:
        padding = (
            observations
            if self.padding is None
            else np.broadcast_to(self.padding, observations.shape)
        )
        self.frames = [*(self.frames or [padding] * self.num_frames)[1:], observations]
        return np.stack(self.frames, axis=1)


def _infer_inputs_from_space(
    space: Any, num_ranks: int
) -> tuple[Layout, list[ObservationTransform]]:
    """Infer the layout, and any `WithMask` or `VecFrameStack` transform, from `space` alone."""
    subspaces: dict[str, Any] = (
        dict(space.spaces) if isinstance(space, spaces.Dict) else {"": space}
    )
    mask_keys = [
        key
        for key, subspace in subspaces.items()
        if key and np.all(getattr(subspace, "high", 0) == 1)
    ]
    candidates = [item for item in subspaces.items() if item[0] not in mask_keys]
    (key, box), *other_candidates = candidates or [("", space)]
    is_supported = (
        isinstance(box, spaces.Box) and not other_candidates and len(mask_keys) == bool(key)
    )
    if not (is_supported and (inferred := _infer_layout(box.high, num_ranks))):
        raise ValueError(
            "the model's observation space matches no unwrapped Steal Pile environment: "
            f"{_PASS_ENV_HINT}"
        )
    layout, num_frames = inferred
    transforms: list[ObservationTransform] = [partial(_cast_observations, layout, box.dtype)]
    frame_space: Any = create_observation_space(layout, box.dtype)
    if key:
        transforms.append(partial(_add_mask, key, mask_keys[0]))
        frame_space = spaces.Dict({key: frame_space, mask_keys[0]: create_mask_space(num_ranks)})
    if num_frames > 1:
        transforms.append(_VecFrameStackTransform(num_frames, frame_space))
    return layout, transforms


def _cast_observations(layout: Layout, dtype: Any, observations: Array, mask: Array) -> Array:
    layout.block(observations)  # Raises if the observation is for other rules.
    return observations.astype(dtype)


def _infer_layout(high: Array, num_ranks: int) -> tuple[Layout, int] | None:
    """Return the layout with upper bounds `high` and the number of stacked frames, or None."""
    # Try the default table and hand sizes first.
    option_combinations = product((4, *range(9)), (4, *range(1, 7)), OBSERVATION_TYPES, (2, 3, 4))
    for table_size, hand_size, observation_type, num_players in option_combinations:
        with suppress(ValueError):  # This combination of options is invalid.
            layout = layout_of(
                Rules(num_players, num_ranks, hand_size, table_size), observation_type
            )
            num_frames = max(1, high.size // layout.size)
            if np.array_equal(layout.high.repeat(num_frames), high):
                return layout, num_frames
    return None


def _are_spaces_compatible(first: Any, second: Any) -> bool:
    """Compare spaces ignoring dtype, so that an int8 model matches a float32 environment."""
    if isinstance(first, spaces.Box) and isinstance(second, spaces.Box):
        return np.array_equal(first.high, second.high)
    return bool(first == second)


def _has_unfitted_statistics(wrapper: Any) -> bool:
    statistics = vars(wrapper).get("obs_rms") or {}
    running_stats = statistics.values() if isinstance(statistics, dict) else [statistics]
    return any(stats.count < 1 + getattr(wrapper, "num_envs", 1) for stats in running_stats)


def _check_unnormalized_training(model: Any) -> None:
    """Raise `ValueError` if `model` was trained on non-integer observations.

    `VecNormalize` does not change the space, so this inspects the model's last observation.
    """
    last_observation = model._last_obs
    if last_observation is None:
        # Loading with an env clears `_last_obs`, but keeps `_last_original_obs`.
        is_normalized = model._last_original_obs is not None and not hasattr(model, "replay_buffer")
    else:
        is_dict = isinstance(last_observation, dict)
        arrays = last_observation.values() if is_dict else [last_observation]
        is_normalized = any((array % 1).any() for array in arrays)
    if is_normalized:
        raise ValueError(
            f"the model was trained on normalized or scaled observations: {_PASS_ENV_HINT}, "
            "such as env=VecNormalize.load(path, StealPileVecEnv(1))"
        )
