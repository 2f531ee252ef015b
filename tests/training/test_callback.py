"""The callback of `train`, and the TensorBoard log of each update."""

import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from steal_pile_agents import load
from steal_pile_agents.training.ppo import METRIC_NAMES
from steal_pile_agents.training.run import Run
from steal_pile_agents.training.settings import Settings
from steal_pile_agents.training.trainer import train
from steal_pile_env import Rules

RULES = Rules(num_ranks=4)
SETTINGS = Settings(steps=800, envs=16, width=8, exploiters=1)


@pytest.fixture(scope="module")
def completed_run(tmp_path_factory):
    """Return an uninterrupted run, and the updates that its callback received."""
    run, updates = Run.new(tmp_path_factory.mktemp("run"), RULES, SETTINGS), []
    train(run, updates.append)
    return run, updates


def test_callback_receives_counters_of_each_update(completed_run):
    run, updates = completed_run
    state = run.load_checkpoint()[0]
    assert [update.updates for update in updates] == list(range(1, state.updates + 1))
    assert (updates[-1].steps, updates[-1].seconds) == (state.steps, state.seconds)
    assert all(update.progress == min(1, update.steps / 800) for update in updates)
    assert (np.diff([(update.steps, update.seconds) for update in updates], axis=0) > 0).all()


def test_callback_receives_latest_evaluation(completed_run):
    run, (*updates, last_update) = completed_run
    first_point, last_point = run.load_checkpoint()[0].curve
    assert {(x.evaluation, x.has_new_evaluation) for x in updates} == {(first_point, False)}
    assert (last_update.evaluation, last_update.has_new_evaluation) == (last_point, True)


def test_callback_receives_learner_weights_even_during_exploiter_updates(completed_run):
    run, updates = completed_run
    weights = [update.policy.weights["score.weight"] for update in updates]
    is_unchanged = (np.diff(weights, axis=0) == 0).all(axis=(1, 2)).tolist()
    assert is_unchanged == [update.is_exploiter for update in updates[1:]]
    assert any(is_unchanged)
    np.testing.assert_equal(updates[-1].policy.weights, load(run.directory, RULES).weights)


def test_tensorboard_has_losses_and_throughput_of_each_update(completed_run):
    run, updates = completed_run
    log = EventAccumulator(str(run.directory / "tensorboard")).Reload()
    for name in *METRIC_NAMES, "learning_rate", "ent_coef":
        for prefix, is_exploiter in ("train", False), ("exploiter", True):
            actual = [(event.step, event.value) for event in log.Scalars(f"{prefix}/{name}")]
            expected = [
                (x.steps, x.losses[name]) for x in updates if x.is_exploiter == is_exploiter
            ]
            np.testing.assert_allclose(actual, expected, rtol=1e-6)
    rates = log.Scalars("time/steps_per_second")
    assert [event.step for event in rates] == [update.steps for update in updates]
    steps, seconds = np.diff([(0, 0), *((x.steps, x.seconds) for x in updates)], axis=0).T
    assert [event.value for event in rates] == pytest.approx(steps / seconds)


@pytest.mark.parametrize("result", [False, np.False_, torch.tensor(False), 0], ids=repr)
def test_returning_false_stops_training_and_saves_weights(tmp_path, completed_run, result):
    policy = train(run := Run.new(tmp_path, RULES, SETTINGS), lambda update: result)
    assert run.load_checkpoint()[0].updates == 1
    for saved_policy in policy, load(tmp_path, RULES):
        np.testing.assert_equal(saved_policy.weights, completed_run[1][0].policy.weights)


def test_callback_that_is_not_callable_is_rejected_before_any_file_is_written(tmp_path):
    with pytest.raises(TypeError, match="callback must be a function"):
        train(Run.new(tmp_path / "run", RULES, SETTINGS), [print])
    assert not (tmp_path / "run").exists()


def test_stopped_run_resumes_to_weights_of_uninterrupted_run(tmp_path, completed_run):
    train(Run.new(tmp_path, RULES, SETTINGS), lambda update: update.updates < 2)
    train(Run.resume(tmp_path), lambda update: not update.is_exploiter)
    np.testing.assert_equal(
        train(Run.resume(tmp_path)).weights, completed_run[1][-1].policy.weights
    )


def test_callback_writing_to_its_policy_does_not_change_checkpoint(tmp_path, completed_run):
    def clear_weight(update):
        update.policy.weights["score.weight"][:] = 0
        return False

    train(run := Run.new(tmp_path, RULES, SETTINGS), clear_weight)
    expected = completed_run[1][0].policy.weights["score.weight"]
    np.testing.assert_equal(run.load_checkpoint()[1]["learner/score.weight"], expected)
