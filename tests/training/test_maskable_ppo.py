"""`train --algorithm maskable-ppo`."""

import warnings
from dataclasses import replace

import numpy as np
import pytest
import torch

from helpers import create_untrained_policy, estimate_win_share, first_legal_policy
from steal_pile_agents import load
from steal_pile_agents.training.factories import create_learner
from steal_pile_agents.training.league import League, LeagueOpponent
from steal_pile_agents.training.run import Run
from steal_pile_agents.training.settings import Settings
from steal_pile_agents.training.trainer import train
from steal_pile_env import Rules

RULES = Rules(num_ranks=4)
SETTINGS = Settings(algorithm="maskable-ppo", steps=100, envs=16)


class DropoutNet(torch.nn.Module):
    def __init__(self, layout):
        super().__init__()
        self.dropout = torch.nn.Dropout(0.1)
        self.linear = torch.nn.Linear(layout.size, layout.rules.num_ranks + 1)

    def forward(self, observations):
        outputs = self.linear(self.dropout(observations))
        return outputs[:, 1:], outputs[:, 0]


@pytest.mark.slow
def test_win_share_improves(tmp_path):
    settings = replace(SETTINGS, steps=15_000, envs=256, batch_size=256, width=16)
    train(run := Run.new(tmp_path, RULES, settings))
    first_point, *_, last_point = run.load_checkpoint()[0].curve
    assert first_point.high < last_point.low


def test_command_writes_same_files_as_default_algorithm(cli, tmp_path):
    flags = "--ranks", 4, "--steps", 1, "--envs", 8, "--games", 60
    cli("train", *flags, "--out", "a")
    cli("train", *flags, "--out", "b", "--algorithm", "maskable-ppo")
    expected, actual = ({path.name for path in (tmp_path / x).iterdir()} for x in "ab")
    assert actual == expected
    assert Run.resume("b").settings.algorithm == "maskable-ppo"
    assert load("b", RULES).trained_against == ("self",)
    assert 0 < estimate_win_share("b", "a", RULES, 60)["value"] < 1


@pytest.mark.parametrize(
    "options",
    [
        {"opponent": ("self", "greedy"), "exploiters": 1, "steps": 700},
        {"network": "mlp", "opponent": ("random", "greedy"), "optimizer": "adam", "steps": 250},
        {"network": DropoutNet, "steps": 250},
    ],
    ids=["league", "mlp", "user network"],
)
@pytest.mark.slow
def test_resumed_run_has_same_weights(tmp_path, options):
    settings = replace(SETTINGS, **options)
    expected = train(run := Run.new(tmp_path / "uninterrupted", RULES, settings))
    state = run.load_checkpoint()[0]
    assert state.exploiters == settings.exploiters
    run = Run.new(tmp_path / "stopped", RULES, settings)
    train(run, lambda update: update.updates < state.updates - 2)
    train(Run.resume(run.directory, network=settings.network))
    actual = load(run.directory, RULES, network=settings.user_module)
    np.testing.assert_equal(actual.weights, expected.weights)


def test_update_records_win_share_against_each_opponent():
    weak = LeagueOpponent("weak", first_legal_policy, 0)
    strong = LeagueOpponent("strong", load("greedy", Rules()), 0)
    league = League([weak], fixed_fraction=0.4, pool_fraction=0.7, pool=[strong])
    learner = create_learner(create_untrained_policy(Rules()), league, replace(SETTINGS, envs=400))
    learner.update(np.random.SeedSequence(0), 0)
    assert 0 < strong.learner_win_share / 0.2 < 0.35 < weak.learner_win_share / 0.2 < 0.65


@pytest.mark.parametrize("network", ["ranks", DropoutNet])
def test_training_preserves_global_generators(tmp_path, network):
    numpy_state, torch_state = np.random.get_state(), torch.get_rng_state()  # noqa: NPY002
    train(Run.new(tmp_path, RULES, replace(SETTINGS, network=network)))
    np.testing.assert_equal(np.random.get_state(), numpy_state)  # noqa: NPY002
    assert torch.equal(torch.get_rng_state(), torch_state)


@pytest.mark.parametrize(("envs", "batch_size"), [(1, None), (1, 5), (7, 10)])
@pytest.mark.slow
def test_training_raises_no_warning(tmp_path, envs, batch_size):
    settings = replace(SETTINGS, steps=20, envs=envs, batch_size=batch_size)
    with warnings.catch_warnings(action="error"):
        train(Run.new(tmp_path, RULES, settings))
