"""What the CPU can verify of training on an accelerator."""

from unittest.mock import Mock

import numpy as np
import pytest
import torch

from helpers import StatefulPolicy, create_untrained_policy
from steal_pile_agents.networks.serialization import save_policy
from steal_pile_agents.training.factories import create_learner
from steal_pile_agents.training.league import League
from steal_pile_agents.training.ppo import METRIC_NAMES, compute_loss
from steal_pile_agents.training.run import Run
from steal_pile_agents.training.settings import Settings
from steal_pile_agents.training.trainer import train
from steal_pile_env import Rules

RULES = Rules(num_ranks=3, hand_size=2)
TINY_RULES = Rules(num_ranks=2, hand_size=2)
stateful_policy = StatefulPolicy(RULES)


@pytest.mark.parametrize("reward", ["win", "cards"])
def test_rollout_loss_and_backward_pass_read_nothing_on_host(reward):
    """A meta tensor has no data, so reading it or copying it to the host raises an exception."""
    learner = create_learner(create_untrained_policy(TINY_RULES), League([], 0), Settings())
    learner.device, learner.settings = torch.device("meta"), Settings(reward=reward)
    learner.optimizer_class = Mock()  # Adam's constructor reads the learning rate
    learner._build(create_untrained_policy(TINY_RULES))
    batch, decision_count = learner.collect_rollouts(8, np.random.default_rng(0))
    loss, metrics = compute_loss(learner.module, batch, torch.ones(3, device="meta"))
    loss.backward()
    gradients = [parameter.grad for parameter in learner.module.parameters()]
    assert all(tensor.is_meta for tensor in (*batch, decision_count, metrics, *gradients))
    assert metrics.shape == (len(METRIC_NAMES),)


@pytest.mark.slow
def test_each_compiled_function_has_no_graph_break(monkeypatch):
    compile_function, names = torch.compile, set()

    def compile_full_graph(function, **options):
        names.add(function.__name__)
        return compile_function(function, fullgraph=True, backend="eager", **options)

    monkeypatch.setattr(torch, "compile", compile_full_graph)
    settings = Settings(envs=8, compile="on")
    learner = create_learner(create_untrained_policy(TINY_RULES), League([], 0), settings)
    try:
        learner.update(np.random.SeedSequence(0), 0)
    finally:
        torch.compiler.reset()
    engine_names = {"_init_words", "_observe", "_step", "_compute_returns"}
    assert names == {*engine_names, "sample_actions", "compute_loss"}


@pytest.mark.slow
def test_tensor_engine_trains_against_league_and_resumes_exactly(tmp_path, monkeypatch):
    monkeypatch.setattr(torch, "compile", lambda function, **options: function)
    save_policy(
        path := tmp_path / "a.safetensors", create_untrained_policy(RULES, "mlp", "visible")
    )
    opponents = "self", path, f"{__file__}:stateful_policy"
    settings = Settings(
        steps=600, envs=16, width=8, compile="on", opponent=opponents, pool_share=0.5
    )
    expected = train(run := Run.new(tmp_path / "uninterrupted", RULES, settings))
    state = run.load_checkpoint()[0]
    assert 0.5 not in (*state.fixed, state.pool[0][1])  # each opponent has played
    train(run := Run.new(tmp_path / "stopped", RULES, settings), lambda x: x.updates < 11)
    assert run.load_checkpoint()[0].updates == 11 < state.updates
    actual = train(Run.resume(run.directory, opponent=opponents))
    np.testing.assert_equal(actual.weights, expected.weights)


@pytest.mark.parametrize("algorithm", ["self-play-ppo", "maskable-ppo"])
@pytest.mark.parametrize("device", ["cuda", "cuda:7", "mps", "meta", "gpu"])
def test_absent_device_is_an_error_that_creates_no_directory(cli, tmp_path, device, algorithm):
    device_type, _, index = device.partition(":")
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    if str(accelerator) == device_type and int(index or 0) < torch.accelerator.device_count():
        pytest.skip(f"{device} is present")
    output = cli("train", "--device", device, "--algorithm", algorithm, "--steps", 1, exit_code=1)
    assert f"device '{device}' is not available" in output
    assert "use 'cpu'" in " ".join(output.split()) and "Traceback" not in output
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, (32_768, 160_000)),
        ({"device": " CUDA:1"}, (32_768, 160_000)),
        ({"steps": 1000}, (1024, 5000)),
        ({"steps": 50_000_000}, (10_240, 50_000)),
        ({"width": 512}, (6144, 30_000)),
        ({"opponent": ("self", "greedy")}, (4096, 20_000)),
        ({"network": "mine:Net"}, (4096, 20_000)),
        ({"envs": 64}, (64, 5000)),
        ({"algorithm": "maskable-ppo"}, (1024, 5000)),
    ],
    ids=str,
)
def test_default_batch_sizes_on_cuda_are_constant(settings, expected):
    settings = Settings(**{"device": "cuda"} | settings)
    assert settings.get_batch_sizes(0) == settings.get_batch_sizes(10**10) == expected


@pytest.mark.slow
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize(
    "options", [{"envs": 1000}, {"pool_share": 0.3}, {"opponent": ("self", "greedy")}], ids=str
)
def test_gpu_trains_odd_batch_sizes_with_callers_precision(tmp_path, monkeypatch, options):
    monkeypatch.setattr(torch.backends.cuda.matmul, "fp32_precision", "tf32")
    settings = Settings(steps=300_000, device="cuda", **{"envs": 1024} | options)
    train(run := Run.new(tmp_path, Rules(), settings))
    train(Run.resume(tmp_path, steps=400_000))
    assert run.load_checkpoint()[0].steps >= 400_000
    assert torch.backends.cuda.matmul.fp32_precision == "tf32"
