import numpy as np
import pytest
import torch
from sb3_contrib import MaskablePPO
from stable_baselines3.common.vec_env import VecNormalize

from helpers import OBSERVATION_TYPES, create_batch_at_turn, create_untrained_policy
from steal_pile_agents import arena, from_sb3
from steal_pile_agents.networks.modules import RankNetwork, RankPolicy, set_weights
from steal_pile_env import Rules
from steal_pile_env.sb3 import StealPileVecEnv


@pytest.fixture
def env():
    return StealPileVecEnv(8, on_illegal="raise")


def train_rank_policy(env, layout):
    kwargs = {"n_steps": 24, "batch_size": 96, "n_epochs": 1, "policy_kwargs": {"layout": layout}}
    return MaskablePPO(RankPolicy, env, **kwargs).learn(1)


@pytest.mark.parametrize("observation_type", OBSERVATION_TYPES)
@pytest.mark.parametrize("architecture", ["ranks", "mlp"])
def test_torch_forward_matches_numpy(architecture, observation_type):
    policy = create_untrained_policy(Rules(3), architecture, observation_type)
    games = create_batch_at_turn(Rules(3), 13, num_games=1100)
    observations, mask = games.observe(None, observation_type)
    module = RankNetwork(policy.architecture.layout, 16, architecture)
    set_weights(module, policy.weights)
    logits, values = module(torch.tensor(observations).float())
    expected_logits, expected_values = policy.evaluate(observations)
    np.testing.assert_allclose(logits.detach()[mask], expected_logits[mask], atol=1e-5)
    np.testing.assert_allclose(values.detach(), expected_values, atol=1e-5)
    assert (expected_logits[~mask] == -np.inf).all()


def test_rank_policy_plays_identically_after_save_and_load(env, tmp_path):
    model = train_rank_policy(env, env.layout)
    model.save(tmp_path / "model")
    loaded_model = MaskablePPO.load(tmp_path / "model")
    entrants = {"original": from_sb3(model), "loaded": from_sb3(loaded_model)}
    assert arena(entrants, games=60)["cross_table"]["original"]["loaded"]["value"] == 0.5


def test_rank_policy_rejects_normalized_observations(env):
    with pytest.raises(ValueError, match="do not normalize"):
        train_rank_policy(VecNormalize(env), env.layout)


def test_rank_policy_requires_layout(env):
    with pytest.raises(ValueError, match="policy_kwargs"):
        MaskablePPO(RankPolicy, env)
