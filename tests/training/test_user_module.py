"""Training and loading user-defined torch modules."""

import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from steal_pile_agents import EntrantError, arena, load
from steal_pile_agents.training.run import Run
from steal_pile_agents.training.settings import Settings
from steal_pile_agents.training.trainer import train
from steal_pile_env import Rules

RULES = Rules(num_ranks=4)
ARENA_FLAGS = "--ranks", 4, "--games", 60
TRAIN_FLAGS = *ARENA_FLAGS, "--steps", 200, "--envs", 8
# Each test saves this under a different module name, because imports are cached in sys.modules.
MODULE_SOURCE = """
import torch

class Net(torch.nn.Module):
    def __init__(self, layout, hidden=8):
        super().__init__()
        sizes = (layout.size, hidden), (hidden, layout.rules.num_ranks + 1)
        self.layers = torch.nn.Sequential(*(torch.nn.Linear(*size) for size in sizes))

    def forward(self, observations):
        outputs = self.layers(observations)
        return outputs[:, 1:], outputs[:, 0]

class PretrainedNet(Net):
    def __init__(self, layout, path=None):
        super().__init__(layout)
        if path:
            self.load_state_dict(torch.load(path))

class VisibleNet(Net):
    observation = "visible"

class SingleOutputNet(Net):
    def forward(self, observations):
        return self.layers(observations)
"""


class BatchNormDropoutNet(torch.nn.Module):
    def __init__(self, layout):
        super().__init__()
        self.body = torch.nn.Sequential(
            torch.nn.Linear(layout.size, 32),
            torch.nn.BatchNorm1d(32),
            torch.nn.ReLU(),
            torch.nn.Dropout(0.1),
        )
        self.register_buffer("causal_mask", torch.full((2,), -torch.inf))
        self.logits = torch.nn.Linear(32, layout.rules.num_ranks)
        self.value = torch.nn.Linear(32, 1)

    def forward(self, observations):
        hidden = self.body(observations)
        return self.logits(hidden), self.value(hidden)


class FunctionalDropoutNet(torch.nn.Module):
    def __init__(self, layout, path=None, offset=1.0):
        super().__init__()
        self.offset = offset

    def forward(self, observations):
        logits = torch.nn.functional.dropout(self.offset + observations[:, :13], 0.3)
        return logits, observations[:, 0]


@pytest.mark.slow
def test_trained_user_module_loads_in_every_command(cli):
    Path("user_net.py").write_text(MODULE_SOURCE)
    network_flags = "--network", "user_net:Net:hidden=5", "--observation", "visible"
    cli("train", *TRAIN_FLAGS, *network_flags, "--out", "a")
    name = "user_net:Net:path=a"
    expert_name = f"expert:guide={name},samples=2"
    assert "significant" in cli("arena", name, expert_name, *ARENA_FLAGS, "--jobs", 2)
    cli("exploit", name, "--start", name, *TRAIN_FLAGS, "--out", "b")
    cli("train", "--start", "a", "--network", "user_net:Net", *TRAIN_FLAGS, "--out", "c")

    for directory in "c", "b", "a":
        resume_command = "train", "--resume", "--out", directory
        assert "add --network user_net:Net" in cli(*resume_command, exit_code=1)
        opponent_flags = ["--opponent", name] if directory == "b" else []
        budget_flags = "--steps", 300, "--games", 60
        cli(*resume_command, *opponent_flags, "--network", "user_net:Net", *budget_flags)
        weights = load(f"user_net:Net:path={directory}", RULES).weights
        assert weights["layers.0.bias"].shape == (5,)

    # Keyword arguments must match the stored weights.
    output = cli("arena", f"{name},hidden=6", "greedy", *ARENA_FLAGS, exit_code=1)
    assert "incompatible with the network" in output
    output = cli(
        "train", "--resume", "--out", "a", "--network", "user_net:Net:hidden=6", exit_code=1
    )
    assert "started with network=user_net:Net:hidden=5" in output

    # An opponent's fingerprint includes its source file.
    Path("user_net.py").write_text(MODULE_SOURCE + "# changed")
    cli("exploit", name, *TRAIN_FLAGS, "--out", "d")
    Path("user_net.py").write_text(MODULE_SOURCE)
    assert "different opponents" in cli("exploit", name, "--resume", "--out", "d", exit_code=1)

    # The module named in a file's header is never imported.
    del sys.modules["user_net"]
    assert "load it as user_net:Net:path=a" in cli(
        "arena", "a", "greedy", *ARENA_FLAGS, exit_code=1
    )
    assert "user_net" not in sys.modules


def test_module_with_path_parameter_loads_weights_and_can_be_fine_tuned(cli):
    Path("pretrained_net.py").write_text(MODULE_SOURCE)
    shapes = {"0.weight": (8, 44), "0.bias": (8,), "1.weight": (5, 8), "1.bias": (5,)}
    torch.save({f"layers.{name}": torch.ones(shape) for name, shape in shapes.items()}, "a.pt")
    class_name = "pretrained_net:PretrainedNet"
    assert load(f"{class_name}:path=a.pt", RULES).weights["layers.1.bias"].sum() == 5
    cli("train", *TRAIN_FLAGS, "--start", f"{class_name}:path=a.pt", "--out", "tuned")
    Path("a.pt").unlink()
    assert load(f"{class_name}:path=tuned", RULES).weights["layers.1.bias"].sum() != 5


def test_class_attribute_selects_observation_type(cli):
    Path("visible_net.py").write_text(MODULE_SOURCE)
    cli("train", *TRAIN_FLAGS, "--network", "visible_net:VisibleNet", "--out", "run")
    assert load("visible_net:VisibleNet:path=run", RULES).observation == "visible"


def test_train_rejects_options_that_conflict_with_user_module(cli):
    Path("conflicting_net.py").write_text(MODULE_SOURCE)
    for flag, value in ("--observation", "history"), ("--width", 9):
        assert flag in cli(
            "train", "--network", "conflicting_net:VisibleNet", flag, value, exit_code=1
        )


def test_arena_rejects_user_module_without_weights(cli):
    Path("untrained_net.py").write_text(MODULE_SOURCE)
    assert "name its weights" in cli("arena", "untrained_net:Net", "greedy", exit_code=1)


def test_train_rejects_module_with_single_output(cli):
    Path("single_output_net.py").write_text(MODULE_SOURCE)
    output = cli("train", "--network", "single_output_net:SingleOutputNet", exit_code=1)
    assert "must return (logits, values)" in output


@pytest.mark.slow
def test_module_class_learns_and_resumes_deterministically(tmp_path):
    settings = Settings(steps=60_000, envs=512, batch_size=256, network=BatchNormDropoutNet)
    expected = train(run := Run.new(tmp_path / "uninterrupted", RULES, settings))
    first_point, *_, last_point = run.load_checkpoint()[0].curve
    assert first_point.high < last_point.low

    def raise_interrupt(state):
        raise KeyboardInterrupt

    directory = tmp_path / "interrupted"
    with pytest.raises(KeyboardInterrupt):
        train(Run.new(directory, RULES, settings), raise_interrupt)
    train(Run.resume(directory, network=BatchNormDropoutNet))
    actual = load(directory, RULES, network=BatchNormDropoutNet)
    np.testing.assert_equal(actual.weights, expected.weights)


@pytest.mark.parametrize("offset", ["nan", "inf"])
def test_non_finite_logits_are_rejected(offset):
    with pytest.raises(EntrantError, match="logits must be finite"):
        arena([f"{__file__}:FunctionalDropoutNet:offset={offset}", "random"], games=60)


def test_functional_dropout_is_deterministic_and_preserves_global_rng():
    original_rng_state = torch.get_rng_state()
    entrants = [f"{__file__}:FunctionalDropoutNet", "random"]
    first, second = (arena(entrants, games=600)["cross_table"] for _ in range(2))
    assert first == second
    assert torch.equal(torch.get_rng_state(), original_rng_state)
