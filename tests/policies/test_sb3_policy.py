"""Tests that a policy from `from_sb3` selects the same actions as `model.predict`."""

from copy import deepcopy

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import wrappers
from sb3_contrib import ARS, QRDQN, TRPO, MaskablePPO, RecurrentPPO
from stable_baselines3 import A2C, DQN, PPO
from stable_baselines3.common.vec_env import (
    DummyVecEnv,
    VecExtractDictObs,
    VecFrameStack,
    VecMonitor,
    VecNormalize,
)

from helpers import create_batch_at_turn
from steal_pile_agents import arena, from_sb3
from steal_pile_env import Rules
from steal_pile_env.gym import StealPileEnv
from steal_pile_env.rollouts.wrapping import copy_policy
from steal_pile_env.sb3 import StealPileVecEnv
from steal_pile_env.wrappers import WithMask

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
ALGORITHM_KWARGS = {
    DQN: {"buffer_size": 99},
    QRDQN: {"buffer_size": 99},
    ARS: {"n_delta": 1, "zero_policy": False},
    A2C: {},
    TRPO: {"n_steps": 8},
}


class ScalingWrapper(gymnasium.ObservationWrapper):
    def observation(self, observation):
        return observation / 2


class EnvDependentWrapper(gymnasium.ObservationWrapper):
    def observation(self, observation):
        return observation + self.env.unwrapped.seat


class StatefulWrapper(gymnasium.ObservationWrapper):
    call_count = 0

    def observation(self, observation):
        self.call_count += 1
        return observation + self.call_count


def create_dummy_vec_env(*wrapper_factories):
    env = StealPileEnv()
    for wrapper in wrapper_factories:
        env = wrapper(env)
    return DummyVecEnv([lambda: env])


def create_frame_stack_factory(padding_type):
    return lambda env: wrappers.FrameStackObservation(env, 3, padding_type=padding_type)


def create_native_vec_env(**kwargs):
    return StealPileVecEnv(1, **kwargs)


ENV_FACTORIES = {
    "unwrapped": create_native_vec_env,
    "int8": lambda: create_native_vec_env(dtype=np.int8),
    "visible": lambda: create_native_vec_env(observation="visible", num_players=3),
    "history": lambda: create_native_vec_env(observation="history", table_size=2),
    "VecNormalize": lambda: VecMonitor(VecNormalize(create_native_vec_env())),
    "normalized rewards": lambda: VecNormalize(create_native_vec_env(), norm_obs=False),
    "VecFrameStack": lambda: VecFrameStack(create_native_vec_env(), 3),
    "stack, then normalize": lambda: VecNormalize(VecFrameStack(create_native_vec_env(), 2)),
    "normalize, then stack": lambda: VecFrameStack(VecNormalize(create_native_vec_env()), 2),
    "WithMask": lambda: create_dummy_vec_env(lambda env: WithMask(env, "z", "a")),
    "WithMask, stacked": lambda: VecFrameStack(create_dummy_vec_env(WithMask), 2),
    "WithMask, flat": lambda: create_dummy_vec_env(WithMask, wrappers.FlattenObservation),
    "WithMask, extracted": lambda: VecExtractDictObs(create_dummy_vec_env(WithMask), "observation"),
    "NormalizeObservation": lambda: create_dummy_vec_env(wrappers.NormalizeObservation, WithMask),
    "FrameStackObservation": lambda: create_dummy_vec_env(
        create_frame_stack_factory("reset"), wrappers.FlattenObservation
    ),
    "zero padding": lambda: create_dummy_vec_env(
        create_frame_stack_factory("zero"), wrappers.RecordEpisodeStatistics
    ),
    "custom wrapper": lambda: create_dummy_vec_env(ScalingWrapper),
}
ENVS_INFERABLE_FROM_SPACE = (
    "unwrapped",
    "int8",
    "visible",
    "history",
    "normalized rewards",
    "VecFrameStack",
    "WithMask",
    "WithMask, stacked",
)


def train_model(algorithm, env):
    kwargs = ALGORITHM_KWARGS.get(algorithm, {"n_steps": 8, "batch_size": 8, "n_epochs": 1})
    policy_type = (
        "MultiInputPolicy"
        if isinstance(env.observation_space, gymnasium.spaces.Dict)
        else "MlpPolicy"
    )
    model = algorithm(
        "MlpLstmPolicy" if algorithm is RecurrentPPO else policy_type, env, seed=0, **kwargs
    )
    model.learn(30)
    for weight in model.policy.parameters():  # Make the actions sensitive to every input.
        torch.nn.init.normal_(weight, std=0.3)
    return model


def assert_actions_match_predict(model, policy, env):
    if normalizer := model.get_vec_normalize_env():
        normalizer.training = False
    if isinstance(base_env := env.unwrapped, DummyVecEnv):
        base_env.envs[0].set_wrapper_attr("update_running_mean", False)
        base_env = base_env.envs[0].unwrapped
    wrapped_observation = env.reset()
    actions = []
    for _ in range(2):
        episode_policy = copy_policy(policy)
        lstm_states = None
        done = False
        while not done:
            observation, mask = base_env.adapter.observe()
            observation = observation.astype(np.int8)
            mask_kwargs = {"action_masks": mask} if isinstance(model, MaskablePPO) else {}
            expected, lstm_states = model.predict(
                wrapped_observation, lstm_states, deterministic=True, **mask_kwargs
            )
            actions.append(
                episode_policy(observation, mask if mask_kwargs else mask | True, None)[0]
            )
            assert actions[-1] == expected[0]
            wrapped_observation, _, (done,), _ = env.step(expected)
    assert len(set(actions)) > 1


@pytest.mark.parametrize("algorithm", [PPO, A2C, DQN, QRDQN, TRPO, ARS, RecurrentPPO])
@pytest.mark.slow
def test_from_sb3_supports_algorithm(algorithm):
    model = train_model(algorithm, env := VecNormalize(create_native_vec_env()))
    assert_actions_match_predict(model, from_sb3(model), env)
    entrants = [from_sb3(model), from_sb3(model, deterministic=False)]
    assert arena(entrants, games=60)["tables"][0]["games"] == 60


@pytest.mark.parametrize("env_name", ENV_FACTORIES)
@pytest.mark.slow
def test_from_sb3_reproduces_wrappers_or_requires_env_after_loading(env_name, tmp_path):
    model = train_model(MaskablePPO, env := ENV_FACTORIES[env_name]())
    model.save(tmp_path / "model")
    loaded_model = MaskablePPO.load(tmp_path / "model")
    assert_actions_match_predict(model, from_sb3(model), env)
    if env_name in ENVS_INFERABLE_FROM_SPACE:
        assert_actions_match_predict(model, from_sb3(loaded_model), env)
    elif env_name != "WithMask, extracted":
        with pytest.raises(ValueError, match="env="):
            from_sb3(loaded_model)


@pytest.mark.slow
def test_loaded_model_needs_saved_statistics_to_match_original_in_workers(tmp_path):
    model = train_model(MaskablePPO, env := VecNormalize(create_native_vec_env()))
    model.save(tmp_path / "model")
    env.save(path := tmp_path / "statistics.pkl")
    loaded_model = MaskablePPO.load(tmp_path / "model", create_native_vec_env())
    for invalid_env, message in (
        (None, "normalized"),
        (path, "pickle"),
        (VecNormalize(create_native_vec_env()), "unfitted normalization statistics"),
        (VecFrameStack(create_native_vec_env(), 2), "does not match"),
    ):
        with pytest.raises(ValueError, match=message):
            from_sb3(loaded_model, env=invalid_env)
    entrants = {
        "live": from_sb3(model),
        "saved": from_sb3(loaded_model, env=VecNormalize.load(path, create_native_vec_env())),
    }
    assert arena(entrants, games=60, jobs=2)["cross_table"]["live"]["saved"]["value"] == 0.5


@pytest.mark.parametrize(
    "wrapper",
    [
        EnvDependentWrapper,
        StatefulWrapper,
        lambda env: wrappers.DelayObservation(env, 1),
        lambda env: wrappers.StickyAction(env, 0.5),
    ],
)
def test_from_sb3_rejects_unsupported_wrapper(wrapper):
    with pytest.raises(ValueError, match="does not support the wrapper"):
        from_sb3(PPO("MlpPolicy", create_dummy_vec_env(wrapper)))


@pytest.mark.parametrize(
    ("env_id", "message"),
    [("CartPole-v1", "no unwrapped Steal Pile"), ("Pendulum-v1", "action_space must be Discrete")],
)
def test_from_sb3_rejects_model_for_other_environment(env_id, message):
    with pytest.raises(ValueError, match=message):
        from_sb3(PPO("MlpPolicy", env_id))


def test_from_sb3_rejects_path_as_model():
    with pytest.raises(ValueError, match="must be an SB3 model"):
        from_sb3("model.zip")


def test_policy_rejects_mismatched_player_count():
    with pytest.raises(ValueError, match="same rules"):
        create_batch_at_turn(Rules(3), 0).ask(
            from_sb3(PPO("MlpPolicy", create_native_vec_env())), None
        )


def test_deep_copy_is_unaffected_by_further_training():
    model = MaskablePPO("MlpPolicy", VecNormalize(StealPileVecEnv(4)), n_steps=16, n_epochs=1)
    snapshot = deepcopy(from_sb3(model.learn(1)))
    inputs = *create_batch_at_turn(Rules(), 5, num_games=200).observe(), None
    expected = from_sb3(model)(*inputs)
    model.learn(200)
    assert (snapshot(*inputs) == expected).all()
    assert (from_sb3(model)(*inputs) != expected).any()


def test_arena_rejects_model_trained_for_other_rules(tmp_path):
    model = MaskablePPO("MlpPolicy", StealPileVecEnv(1), n_steps=64)
    with pytest.raises(ValueError, match="created for capture=all"):
        arena([from_sb3(model), "random"], Rules(capture="one"))
    model.save(tmp_path / "model")
    with pytest.raises(ValueError, match="created for hand_size=4"):
        arena([from_sb3(MaskablePPO.load(tmp_path / "model")), "random"], Rules(hand_size=2))
