from dataclasses import replace

import numpy as np
import pytest
from safetensors.numpy import save_file

from steal_pile_agents import load
from steal_pile_agents.networks.serialization import save_policy
from steal_pile_env import Rules


@pytest.fixture
def champion():
    return load("champion")


@pytest.fixture
def policy_path(tmp_path, champion):
    path = tmp_path / "agent.safetensors"
    save_policy(path, champion)
    return path


def test_weights_round_trip(policy_path, champion):
    np.testing.assert_equal(load(policy_path).weights, champion.weights)


def test_load_rejects_mismatched_rules(policy_path):
    with pytest.raises(ValueError, match="trained with num_players=2, not num_players=3"):
        load(policy_path, Rules(3))


def test_load_rejects_corrupt_file(policy_path):
    content = policy_path.read_bytes()
    for corrupt in content[:-9], content[:-1] + b"!", content.replace(b"summary", b"history"), b"":
        policy_path.write_bytes(corrupt)
        with pytest.raises(ValueError, match="is corrupt"):
            load(policy_path)


def test_load_rejects_file_without_header(policy_path, champion):
    save_file(champion.weights, policy_path)
    with pytest.raises(ValueError, match="no header"):
        load(policy_path)


def test_load_rejects_missing_weights(policy_path, champion):
    save_policy(policy_path, replace(champion, weights={}))
    with pytest.raises(ValueError, match="incompatible with the network"):
        load(policy_path)
