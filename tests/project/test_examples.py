import os
from pathlib import Path
from runpy import run_path

import jax
import optuna
import pytest
import torch

from helpers import estimate_win_share, run_python
from steal_pile_env import Rules

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.filterwarnings("ignore::UserWarning:minari")
@pytest.mark.parametrize(
    ("name", "training_budget"),
    [("ppo", 8), ("deep_monte_carlo", 8), ("recurrent_ppo", 8), ("clone_with_minari", 30)],
)
@pytest.mark.slow
def test_single_file_example_learns_to_beat_random(name, training_budget, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", "")  # so that monkeypatch restores it afterward
    original_thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    with torch.random.fork_rng([]):
        policy = run_path(str(EXAMPLES / f"{name}.py"))["train"](0, training_budget)
    assert estimate_win_share(policy, "random", Rules(), 2000)["low"] > 0.55
    torch.set_num_threads(original_thread_count)


@pytest.mark.slow
def test_jax_ppo_example_learns_to_beat_random():
    example = run_path(str(EXAMPLES / "jax_ppo.py"))
    params, decision_counts = example["train"](jax.random.key(0), 4)
    assert decision_counts.shape == (4,)
    policy = example["create_policy"](params)
    assert estimate_win_share(policy, "random", Rules(), 1000)["low"] > 0.55


@pytest.mark.slow
def test_jax_ppo_example_trains_one_policy_on_all_devices():
    code = f"""
import jax, numpy as np, runpy
example = runpy.run_path({str(EXAMPLES / "jax_ppo.py")!r})
params, (decision_count,) = example["train"](jax.random.key(0), 1)
assert decision_count > 2 * example["NUM_GAMES"] * example["RULES"].num_moves
for leaf in jax.tree.leaves(params):
    first, _, last = leaf.addressable_shards
    np.testing.assert_array_equal(first.data, last.data)
example["create_policy"](params)(np.zeros((5, 125), np.int8), np.ones((5, 13), bool), None)"""
    environment = os.environ | {"XLA_FLAGS": "--xla_force_host_platform_device_count=3"}
    result = run_python(code, env=environment)
    assert result.returncode == 0, result.stderr


@pytest.mark.slow
def test_optuna_example_scores_trial_by_last_evaluation():
    (trial,) = run_path(str(EXAMPLES / "optuna_sweep.py"))["run_study"](1, 2000).trials
    assert trial.params.keys() == {"learning_rate", "entropy", "gae_lambda"}
    assert trial.last_step >= 2000
    assert 0 < trial.value == trial.intermediate_values[trial.last_step] < 1


def test_optuna_example_stops_pruned_trial_at_first_evaluation():
    run_trial = run_path(str(EXAMPLES / "optuna_sweep.py"))["run_trial"]
    study = optuna.create_study(pruner=optuna.pruners.ThresholdPruner(lower=1.0))
    study.optimize(lambda trial: run_trial(trial, 2000), n_trials=1)
    assert study.trials[0].state == optuna.trial.TrialState.PRUNED
    assert len(study.trials[0].intermediate_values) == 1


def test_psro_example_lowers_exploitability():
    first_share, *_, last_share = run_path(str(EXAMPLES / "psro.py"))["run_psro"](3, 1000)
    assert 0.5 < last_share < first_share - 0.02
