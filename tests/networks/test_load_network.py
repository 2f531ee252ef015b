"""`load_network`, and the outputs of stored weights."""

import numpy as np
import pytest
import torch

from helpers import PARTNERS, STORED_DIRECTORY, create_batch_at_turn, first_legal_policy
from steal_pile_agents import load, load_network
from steal_pile_agents.networks.modules import RankNetwork
from steal_pile_agents.networks.policy import NetworkPolicy
from steal_pile_agents.networks.serialization import save_policy
from steal_pile_agents.networks.user_module import UserModuleArchitecture
from steal_pile_env import Layout, Rules

# (name, rules, turn, the logits of the legal ranks, the value), recorded with release 0.2.0
RECORDED_OUTPUTS = {
    "2": (
        STORED_DIRECTORY / "champion-2-0.2.0.safetensors",
        Rules(2),
        17,
        [-6.0064, -3.5423, -3.6109, -6.0064],
        0.0036,
    ),
    "3": ("champion", Rules(3), 25, [14.1826, 46.346, 20.6094, 25.6312], 0.2728),
    "4": ("champion", Rules(4), 33, [18.6912, 1.8468, 7.4064, -11.5193], -0.2496),
    "partners": ("champion", PARTNERS, 33, [5.1437, 5.9537, 4.1193, -7.3871], 0.0568),
    "run": (STORED_DIRECTORY / "run-2", Rules(num_ranks=3), 1, [-0.0158, -0.0115], -0.1112),
}


class LinearNetwork(torch.nn.Module):
    def __init__(self, layout):
        super().__init__()
        self.linear = torch.nn.Linear(layout.size, layout.rules.num_ranks + 1)

    def forward(self, observations):
        outputs = self.linear(observations)
        return outputs[:, 1:], outputs[:, 0]


@pytest.fixture
def user_policy_path(tmp_path):
    architecture = UserModuleArchitecture(Layout(Rules()), LinearNetwork)
    policy = NetworkPolicy(architecture, architecture.init_weights(np.random.default_rng(1)))
    save_policy(path := tmp_path / "user.safetensors", policy)
    return path


@pytest.mark.parametrize(
    ("name", "rules", "turn", "expected_logits", "expected_value"),
    RECORDED_OUTPUTS.values(),
    ids=RECORDED_OUTPUTS,
)
def test_stored_weights_give_recorded_outputs(name, rules, turn, expected_logits, expected_value):
    observations, masks = create_batch_at_turn(rules, turn, 1, policy=first_legal_policy).observe()
    with torch.no_grad():
        torch_outputs = load_network(name, rules)(torch.tensor(observations))
    for logits, values in torch_outputs, load(name, rules).evaluate(observations):
        np.testing.assert_allclose(np.asarray(logits)[masks], expected_logits, atol=3e-4)
        np.testing.assert_allclose(values, [expected_value], atol=1e-4)


def test_champion_loads_as_trainable_module_in_evaluation_mode():
    module = load_network("champion")
    assert isinstance(module, RankNetwork) and not module.training
    assert all(parameter.requires_grad for parameter in module.parameters())


def test_load_network_preserves_global_rng_state():
    expected = torch.get_rng_state()
    load_network("champion")
    assert torch.equal(torch.get_rng_state(), expected)


def test_user_network_loads_as_its_class_with_stored_weights(user_policy_path):
    module = load_network(user_policy_path, network=LinearNetwork)
    assert isinstance(module, LinearNetwork) and not module.training
    expected = load(user_policy_path, network=LinearNetwork).weights["linear.weight"]
    np.testing.assert_array_equal(module.linear.weight.detach(), expected)


def test_user_network_requires_its_class(user_policy_path):
    with pytest.raises(ValueError, match="LinearNetwork"):
        load_network(user_policy_path)


@pytest.mark.parametrize("name", ["greedy", "expert"])
def test_load_network_rejects_policy_that_is_not_network(name):
    with pytest.raises(ValueError, match=f"must be a trained network.*got '{name}'"):
        load_network(name)
