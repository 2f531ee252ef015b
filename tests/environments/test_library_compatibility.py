"""Tests of compatibility with Gymnasium, Stable-Baselines3, Minari and TorchRL."""

import copy
import pickle

import gymnasium
import minari
import numpy as np
import pytest
from gymnasium import wrappers
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AutoresetMode
from sb3_contrib import MaskablePPO
from stable_baselines3.common import vec_env

from helpers import first_legal_policy, run_python
from steal_pile_env import Rules, env
from steal_pile_env.sb3 import StealPileVecEnv
from steal_pile_env.wrappers import WithMask

ENV_FACTORIES = {
    "single": lambda **options: gymnasium.make("StealPile-v0", **options),
    "vector": lambda **options: gymnasium.make_vec("StealPile-v0", 3, **options),
    "sb3": lambda **options: StealPileVecEnv(3, **options),
}
create_single_env, create_vector_env, create_sb3_env = ENV_FACTORIES.values()
SPEC_OPTIONS = {
    "rules": Rules(3),
    "hand_size": np.int64(2),
    "dtype": np.int8,
    "opponent": ["greedy", "counting"],
}


def play_episode(environment, num_steps=24, **reset_kwargs):
    """Play the learner's lowest card, and return the tuples `(observations, infos, rewards)`."""
    if isinstance(environment, vec_env.VecEnv):
        environment.seed(reset_kwargs.get("seed"))
        log = [(environment.reset(), {}, 0)]
    else:
        log = [(*environment.reset(**reset_kwargs), 0)]
    for _ in range(num_steps):
        observation, reward, *_, info = environment.step(
            environment.unwrapped.action_masks().argmax(axis=-1)
        )
        log.append((copy.deepcopy(observation), info, reward))
    return tuple(zip(*log, strict=True))


@pytest.mark.parametrize("env_type", ENV_FACTORIES)
def test_dtype_defaults_to_float32_and_does_not_change_values(env_type):
    environments = (
        ENV_FACTORIES[env_type](),
        ENV_FACTORIES[env_type](dtype=np.int8),
        ENV_FACTORIES[env_type](dtype="int8"),
    )
    episodes = [np.array(play_episode(environment, seed=0)[0]) for environment in environments]
    for environment, observations, dtype in zip(
        environments, episodes, [np.float32, np.int8, np.int8], strict=True
    ):
        assert (
            observations.dtype
            == environment.observation_space.dtype
            == environment.state().dtype
            == dtype
        )
        assert (observations == episodes[0]).all()


def test_aec_dtype_defaults_to_float32():
    aec = env()
    aec.reset()
    assert aec.last()[0]["observation"].dtype == aec.state().dtype == np.float32


@pytest.mark.parametrize("env_type", ENV_FACTORIES)
def test_normalization_wrappers_return_running_z_scores(env_type):
    wrapper_classes = {
        "single": wrappers.NormalizeObservation,
        "vector": wrappers.vector.NormalizeObservation,
        "sb3": vec_env.VecNormalize,
    }
    raw_observations = np.array(play_episode(ENV_FACTORIES[env_type](), 20, seed=0)[0], float)
    rows = raw_observations.reshape(-1, 125)
    expected = (raw_observations[-1] - rows.mean(axis=0)) / np.sqrt(rows.var(axis=0) + 1e-5)
    np.testing.assert_allclose(
        play_episode(wrapper_classes[env_type](ENV_FACTORIES[env_type]()), 20, seed=0)[0][-1],
        expected,
        atol=0.01,
    )


@pytest.mark.parametrize("env_type", ["single", "vector"])
def test_rescale_observation_divides_by_field_bounds(env_type):
    wrapper_module = wrappers if env_type == "single" else wrappers.vector
    environment = ENV_FACTORIES[env_type]()
    bounds = np.float32(0), np.float32(1)
    raw_observations = np.array(play_episode(environment, seed=0)[0])
    scaled = play_episode(wrapper_module.RescaleObservation(environment, *bounds), seed=0)[0]
    np.testing.assert_allclose(scaled, raw_observations / environment.layout.high, atol=1e-6)


def test_gymnasium_frame_stack_returns_latest_observations():
    raw_observations = play_episode(create_single_env(), 5, seed=0)[0]
    assert (
        play_episode(wrappers.FrameStackObservation(create_single_env(), 3), 5, seed=0)[0][-1]
        == raw_observations[-3:]
    ).all()


def test_sb3_frame_stack_returns_latest_observations():
    raw_observations = play_episode(create_sb3_env(), 5, seed=0)[0]
    assert (
        play_episode(vec_env.VecFrameStack(create_sb3_env(), 3), 5, seed=0)[0][-1]
        == np.hstack(raw_observations[-3:])
    ).all()


@pytest.mark.slow
def test_sb3_model_trains_on_normalized_values_and_loads_without_package(tmp_path):
    model = MaskablePPO(
        "MlpPolicy", vec_env.VecNormalize(create_sb3_env()), n_steps=8, batch_size=24
    )
    assert (model.learn(1).rollout_buffer.observations % 1 != 0).mean() > 0.5
    model.save(tmp_path / "model")
    code = f"""import sys; sys.modules['steal_pile_env'] = None; from sb3_contrib import MaskablePPO
print(MaskablePPO.load({str(tmp_path / "model")!r}).action_space)"""
    assert run_python(code).stdout.strip() == "Discrete(13)"


@pytest.mark.parametrize("env_type", ["single", "vector"])
def test_info_keys_are_constant_across_steps(env_type):
    assert len({tuple(info) for info in play_episode(ENV_FACTORIES[env_type](), seed=0)[1]}) == 1


@pytest.mark.filterwarnings("ignore::UserWarning:minari")
def test_minari_records_infos_and_recovers_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    collector = minari.DataCollector(create_single_env(opponent="greedy"), record_infos=True)
    observations = play_episode(collector, seed=0)[0]
    dataset = collector.create_dataset("steal-pile/test-v0")
    assert dataset[0].infos["action_mask"].shape == (25, 13)
    np.testing.assert_equal(play_episode(dataset.recover_environment(), seed=0)[0], observations)


def test_env_spec_round_trips_through_json():
    single = WithMask(create_single_env(**SPEC_OPTIONS), "obs", "mask")
    restored = gymnasium.make(EnvSpec.from_json(single.spec.to_json()))
    np.testing.assert_equal(play_episode(restored, 16, seed=0), play_episode(single, 16, seed=0))


def test_vector_spec_round_trips_through_json():
    vector = create_vector_env(autoreset_mode=AutoresetMode.SAME_STEP, **SPEC_OPTIONS)
    restored = gymnasium.make_vec(EnvSpec.from_json(vector.spec.to_json()))
    np.testing.assert_equal(play_episode(restored, 9, seed=0), play_episode(vector, 9, seed=0))


def test_with_mask_preserves_wrapped_space_and_opponent():
    for inner_env in (
        create_single_env(dtype=np.int8),
        wrappers.NormalizeObservation(create_single_env()),
        wrappers.FrameStackObservation(create_single_env(), 2),
    ):
        wrapped = WithMask(inner_env)
        wrapped.opponent = first_legal_policy
        assert inner_env.unwrapped.opponent is wrapped.opponent is first_legal_policy
        assert wrapped.observation_space["observation"] == inner_env.observation_space
        assert all(
            observation in wrapped.observation_space for observation in play_episode(wrapped)[0]
        )


@pytest.mark.parametrize("env_type", ["single", "vector"])
def test_assigned_np_random_determines_next_episodes(env_type):
    episodes = []
    for seed, jump_count in (0, 1), (1, 1), (0, 2):
        environment = ENV_FACTORIES[env_type]()
        environment.reset(seed=seed)
        environment.np_random = np.random.Generator(np.random.PCG64(5).jumped(jump_count))
        episodes.append(np.array([play_episode(environment)[0] for _ in range(2)]))
    assert (episodes[0] == episodes[1]).all() and (episodes[0] != episodes[2]).any()
    assert (episodes[0][0] != episodes[0][1]).any()


@pytest.mark.parametrize("create_env", [*ENV_FACTORIES.values(), env])
def test_unknown_keyword_raises_type_error(create_env):
    with pytest.raises(
        TypeError, match=r"got an unexpected keyword argument 'frameskip'.*num_players"
    ):
        create_env(frameskip=1)


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize(("limit", "flag_index"), [(5, 1), (24, 0), (99, 0)])
def test_vector_ends_episodes_like_sync_vector_env(mode, limit, flag_index):
    native = create_vector_env(max_episode_steps=limit, autoreset_mode=mode)
    sync = create_vector_env(
        max_episode_steps=limit, vectorization_mode="sync", vector_kwargs={"autoreset_mode": mode}
    )
    logs = [], []
    for vector, log in zip((native, sync), logs, strict=True):
        info = vector.reset(seed=0)[1]
        for _ in range(52):
            step = vector.step(info["action_mask"].argmax(axis=1))
            info = step[4]
            log.append((*step[2:4], sorted(info)))
            if mode is AutoresetMode.DISABLED and (dones := step[2] | step[3]).any():
                info = vector.reset(options={"reset_mask": dones})[1]
    np.testing.assert_equal(*logs)
    assert native.autoreset_mode is mode
    assert logs[0][min(limit, 24) - 1][flag_index].all()


@pytest.mark.parametrize("env_type", ENV_FACTORIES)
def test_opponent_assignment_takes_effect_only_if_valid(env_type):
    environment = ENV_FACTORIES[env_type]()
    if env_type == "sb3":
        environment.set_attr("opponent", first_legal_policy)
    else:
        environment.opponent = first_legal_policy
    np.testing.assert_equal(
        play_episode(environment, seed=0),
        play_episode(ENV_FACTORIES[env_type](opponent=first_legal_policy), seed=0),
    )
    with pytest.raises(ValueError, match="unknown policy"):
        environment.opponent = "nobody"
    assert environment.opponent is first_legal_policy


@pytest.mark.parametrize(
    "copy_env", [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))]
)
def test_copied_env_samples_same_actions(copy_env):
    mask = np.ones(13, np.int8)
    for environment, get_action_space in (
        (create_single_env(), lambda environment: environment.action_space),
        (env(), lambda environment: environment.action_space("player_1")),
    ):
        get_action_space(environment).sample(mask)
        first, second = (
            [get_action_space(instance).sample(mask) for _ in range(99)]
            for instance in (copy_env(environment), environment)
        )
        assert first == second


def test_sb3_monitor_and_video_recorder_record_episodes(tmp_path):
    monitored = vec_env.VecMonitor(
        create_sb3_env(render_mode="rgb_array"), info_keywords=("win_share", "illegal_action")
    )
    video = vec_env.VecVideoRecorder(
        monitored, str(tmp_path), lambda step: step == 0, video_length=2
    )
    _, infos, rewards = play_episode(video, seed=0)
    video.close()
    assert [2 * info["episode"]["win_share"] - 1 for info in infos[-1]] == rewards[-1].tolist()
    assert not any(info["episode"]["illegal_action"] for info in infos[-1])
    assert next(tmp_path.glob("*.mp4")).stat().st_size > 10_000
