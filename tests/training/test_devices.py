"""What the CPU can verify of training on an accelerator."""

from unittest.mock import Mock

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from helpers import PARTNERS, StatefulPolicy, create_untrained_policy
from steal_pile_agents import load
from steal_pile_agents.networks.serialization import save_policy
from steal_pile_agents.training import collector, trainer
from steal_pile_agents.training.factories import create_learner
from steal_pile_agents.training.league import League, LeagueOpponent
from steal_pile_agents.training.ppo import METRIC_NAMES, compute_loss
from steal_pile_agents.training.run import Run
from steal_pile_agents.training.settings import Settings
from steal_pile_agents.training.trainer import train
from steal_pile_env import Rules

RULES = Rules(num_ranks=3, hand_size=2)
TINY_RULES = Rules(num_ranks=2, hand_size=2)
stateful_policy = StatefulPolicy(RULES)


def play_first_legal(observation, mask, rng):
    return mask.argmax(axis=1)


class LinearNetwork(torch.nn.Module):
    def __init__(self, layout):
        super().__init__()
        self.head = torch.nn.Linear(layout.size, layout.rules.num_ranks + 1)

    def forward(self, observations):
        outputs = self.head(observations)
        return outputs[:, 1:], outputs[:, 0]


class HostTensorDetector(TorchDispatchMode):
    """A CUDA graph cannot contain a copy from the host."""

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
        assert all(tensor.is_meta or not tensor.ndim for tensor in tensors), function
        return function(*args, **kwargs or {})


def create_league(rules, *names):
    opponents = [LeagueOpponent(name, load(name, rules), 0.5) for name in names]
    return League(
        opponents, 0.25, 0.5, [LeagueOpponent("old", create_untrained_policy(rules), 0.5)]
    )


@pytest.mark.parametrize(("reward", "opponent"), [("win", "counting"), ("cards", "random")])
def test_rollout_loss_and_backward_pass_read_nothing_on_host(monkeypatch, reward, opponent):
    """A meta tensor has no data, so reading it or copying it to the host raises an exception."""

    def capture_graph(function):
        def replay_graph(*inputs):
            with HostTensorDetector():
                return function(*inputs)

        return replay_graph

    monkeypatch.setattr(collector, "CudaGraphFunction", capture_graph)
    monkeypatch.setattr(collector.Lineup, "compute_mean_return", lambda *arguments: 0.0)
    policy = create_untrained_policy(TINY_RULES)
    learner = create_learner(policy, create_league(TINY_RULES, opponent), Settings(reward=reward))
    learner.device = torch.device("meta")
    learner.module.to("meta")
    monkeypatch.setattr(collector, "set_weights", Mock())
    rollouts = collector.RolloutCollector(learner, lambda function: function, uses_graphs=True)
    batch, decision_count = rollouts.collect_rollouts(8, np.random.default_rng(0))
    assert len(rollouts._graphs) == 1
    loss, metrics = compute_loss(learner.module, batch, torch.ones(3, device="meta"))
    loss.backward()
    gradients = [parameter.grad for parameter in learner.module.parameters()]
    assert all(tensor.is_meta for tensor in (*batch, decision_count, metrics, *gradients))
    assert metrics.shape == (len(METRIC_NAMES),)


@pytest.mark.slow
def test_league_compiles_each_function_ahead_without_graph_break(tmp_path, monkeypatch):
    compile_function, names, graphs, graph_counts = torch.compile, set(), [], []

    def record_graph(graph, inputs):
        graphs.append(graph)
        return graph

    def compile_full_graph(function, **options):
        names.add(function.__name__)
        return compile_function(function, fullgraph=True, backend=record_graph, **options)

    monkeypatch.setattr(torch, "compile", compile_full_graph)
    opponents, statuses = ("self", "greedy", "counting"), []
    settings = Settings(steps=1200, envs=24, compile="on", opponent=opponents, exploiters=1)
    compile_ahead = trainer.compile_ahead
    monkeypatch.setattr(
        trainer, "compile_ahead", lambda *x: (compile_ahead(*x), graph_counts.append(len(graphs)))
    )
    try:
        train(run := Run.new(tmp_path, TINY_RULES, settings), on_status=statuses.append)
    finally:
        torch.compiler.reset()
    assert graph_counts == [len(graphs)] and len(run.load_checkpoint()[0].pool) > 2
    assert "compiling step" in statuses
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
        ({"network": "mine:Net"}, (4096, 20_000)),
        ({"envs": 64}, (64, 5000)),
        ({"algorithm": "maskable-ppo"}, (1024, 5000)),
    ],
    ids=str,
)
def test_default_batch_sizes_on_cuda_are_constant(settings, expected):
    settings = Settings(**{"device": "cuda"} | settings)
    assert settings.get_batch_sizes(0) == settings.get_batch_sizes(10**10) == expected


@pytest.mark.parametrize(("name", "expected"), [("champion", 32_768), ("search", 4096)])
def test_opponent_on_host_reduces_default_batch_size_on_cuda(name, expected):
    learner = create_learner(load("champion", Rules()), create_league(Rules(), name), Settings())
    assert Settings(device="cuda").get_batch_sizes(0, learner._uses_host)[0] == expected


@pytest.mark.slow
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize(
    "options",
    [
        {"envs": 1000},
        {"envs": 1001, "batch_size": 777, "jobs": 2},
        {"opponent": ("self", "random", "greedy", "counting", "champion"), "exploiters": 1},
        {"opponent": ("self", f"{__file__}:play_first_legal")},
        {"opponent": "greedy", "network": f"{__file__}:LinearNetwork"},
        {"opponent": ("self", "counting"), "partner": "greedy"},
    ],
    ids=["odd size", "two processes", "league", "host opponent", "custom network", "partner"],
)
def test_gpu_learns_and_resumes_with_callers_precision(tmp_path, monkeypatch, options):
    monkeypatch.setattr(torch.backends.cuda.matmul, "fp32_precision", "tf32")
    settings = Settings(steps=1_000_000, device="cuda", **{"envs": 1024} | options)
    rules = PARTNERS if settings.partner else Rules()
    train(run := Run.new(tmp_path, rules, settings), lambda update: update.progress < 0.5)
    train(Run.resume(tmp_path, **options))
    state = run.load_checkpoint()[0]
    assert state.steps >= settings.steps and state.curve[-1].low > state.curve[0].high
    assert torch.backends.cuda.matmul.fp32_precision == "tf32"
