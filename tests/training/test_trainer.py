import csv
from dataclasses import replace

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from steal_pile_agents import arena, load
from steal_pile_agents.training import evaluation
from steal_pile_agents.training.evaluation import evaluate_policy
from steal_pile_agents.training.run import Run
from steal_pile_agents.training.settings import Settings
from steal_pile_agents.training.trainer import train
from steal_pile_env import Rules

RULES = Rules(3, num_ranks=4)


@pytest.mark.slow
def test_self_play_learns_to_beat_greedy(tmp_path, restore_plotting):
    restore_plotting()
    run = Run.new(tmp_path, Rules(), Settings(steps=450_000, envs=512))
    train(run)
    result = arena({"agent": run.policy_path, "greedy": "greedy"}, games=6000)
    assert result["cross_table"]["agent"]["greedy"]["low"] > 0.6
    assert result["entrants"][0]["trained_against"] == ["self"]
    rows = list(csv.DictReader((tmp_path / "progress.csv").read_text().splitlines()))
    assert float(rows[0]["win_share"]) < 0.5 < float(rows[-1]["win_share"])
    assert (tmp_path / "curve.png").exists() and any((tmp_path / "tensorboard").iterdir())


@pytest.mark.slow
def test_seed_determines_weights_across_interrupts(tmp_path):
    settings = Settings(steps=4000, envs=24, width=8, opponent=("self", "greedy"), exploiters=1)
    expected = train(Run.new(tmp_path / "uninterrupted", RULES, settings))
    reseeded = train(Run.new(tmp_path / "reseeded", RULES, replace(settings, seed=1)))
    assert (expected.weights["score.weight"] != reseeded.weights["score.weight"]).all()
    run = Run.new(tmp_path / "interrupted", RULES, settings)
    for update_limit in 5, 18, 25:

        def interrupt_at_limit(update, update_limit=update_limit):
            if update.updates >= update_limit:
                raise KeyboardInterrupt

        with pytest.raises(KeyboardInterrupt):
            train(run, interrupt_at_limit)
        run = Run.resume(run.directory)
    pool = run.load_checkpoint()[0].pool
    assert {name.split("-")[0] for name, _ in pool} == {"snapshot", "exploiter"}
    np.testing.assert_equal(train(run).weights, expected.weights)


@pytest.mark.parametrize("seed", [0, 1])
def test_keep_saves_evaluated_policies_at_fixed_steps(tmp_path, seed):
    learning_rate = np.logspace(-3, -2, 2)[seed]  # a NumPy scalar, as in a hyperparameter sweep
    settings = Settings(
        steps=55_000, envs=512, width=8, seed=seed, keep=True, learning_rate=learning_rate
    )
    train(run := Run.new(tmp_path, RULES, settings))
    curve = run.load_checkpoint()[0].curve
    assert [point.steps for point in curve] == [0, 20_000, 30_000, 50_000, 55_000]
    assert all(0 <= point.learned_from - point.steps < 7000 for point in curve)
    policies = [load(run.get_policy_path(point.steps), RULES) for point in curve]
    opponent = "greedy", load("greedy", RULES)
    assert evaluate_policy(policies[2], opponent, curve[2].games, seed).value == curve[2].win_share
    np.testing.assert_equal(policies[-1].weights, load(run.policy_path, RULES).weights)


@pytest.mark.parametrize(
    ("rules", "entropy", "temperature"),
    [(Rules(), 0.25, 0.2), (Rules(2, 10, 3), 0.25, 1), (Rules(3), 0.05, 0.1)],
)
def test_default_entropy_and_temperature_depend_on_rules(rules, entropy, temperature, tmp_path):
    run = Run.new(tmp_path, rules, Settings(steps=1, envs=2, width=8))
    assert (run.settings.entropy, train(run).temperature) == (entropy, temperature)
    assert load(tmp_path, rules).temperature == temperature


def test_exception_in_callback_saves_latest_weights(tmp_path):
    def raise_after_1000_steps(update):
        if update.steps > 1000:
            raise ZeroDivisionError(update.steps)

    run = Run.new(tmp_path, Rules(num_ranks=4), Settings(steps=10**6, envs=32))
    with pytest.raises(ZeroDivisionError) as exception_info:
        train(run, raise_after_1000_steps)
    state, tensors = run.load_checkpoint()
    assert state.steps == exception_info.value.args[0]
    saved_weight = load(tmp_path, run.rules).weights["score.weight"]
    assert (saved_weight == tensors["learner/score.weight"]).all()


def test_tensorboard_logs_evaluations_at_actual_step_count(tmp_path):
    run = Run.new(tmp_path, Rules(num_ranks=4), Settings(steps=500, envs=32))
    train(run)
    events = EventAccumulator(str(tmp_path / "tensorboard")).Reload().Scalars("eval/win_share")
    assert [event.step for event in events] == [0, run.load_checkpoint()[0].steps] != [0, 500]


def test_curve_has_win_share_against_champion_if_there_is_one(
    tmp_path, monkeypatch, restore_plotting
):
    restore_plotting()
    monkeypatch.setattr(evaluation, "EVALUATION_GAME_COUNT", 400)
    points = []
    for rules in Rules(), Rules(num_ranks=4):
        settings = Settings(steps=1, envs=8, start="champion" if rules == Rules() else None)
        train(run := Run.new(tmp_path / str(rules.num_ranks), rules, settings))
        points.append(run.load_checkpoint()[0].curve[0])
    assert points[0].champion_low < 0.5 < points[0].champion_high < points[0].low
    assert points[1].champion_win_share is None
