"""The suite's `trainer:key=value` learner."""

from dataclasses import fields
from functools import partial

import pytest

from steal_pile_agents import suite
from steal_pile_agents.suite import TASKS, Trial
from steal_pile_agents.suite.learners import LearnerSpec
from steal_pile_agents.suite.tasks import EVALUATION_POLICY_DIRECTORY
from steal_pile_agents.training import factories
from steal_pile_agents.training.settings import Settings

TRIAL_SETTINGS = "minutes", "steps", "seed", "observation", "keep", "jobs"
NON_DEFAULT_SETTINGS = {
    "opponent": ("self", "greedy"),
    "fixed_share": 0.3,
    "exploiters": 1,
    "start": "Runs/a",
    "network": "mlp",
    "width": 8,
    "reward": "cards",
    "learning_rate": 1e-5,
    "entropy": 0.5,
    "gae_lambda": 0.9,
    "envs": 16,
    "batch_size": 32,
    "epochs": 2,
    "device": "cuda:1",
    "threads": 2,
    "pool_share": 0.4,
    "entropy_fall": 2,
    "optimizer": "adam",
    "temperature": 0.7,
    "algorithm": "maskable-ppo",
    "clip_range": 0.1,
    "vf_coef": 0.5,
    "compile": "off",
    "partner": "greedy",
}


def run_trial(learner, task_name):
    spec, trial = LearnerSpec.from_learner(learner), Trial(TASKS[task_name], 3)
    trial.run_learner(partial(spec.load_function(), **spec.kwargs))


def test_every_allowed_setting_reaches_trainer(small_tasks, monkeypatch):
    def raise_settings(rules, settings):
        raise LookupError(settings)

    assert {*NON_DEFAULT_SETTINGS, *TRIAL_SETTINGS} == {field.name for field in fields(Settings)}
    monkeypatch.setattr(factories, "create_initial_policy", raise_settings)
    values = NON_DEFAULT_SETTINGS | {"opponent": "self+greedy"}
    with pytest.raises(LookupError) as error_info:
        run_trial("trainer:" + ",".join(f"{k}={v}" for k, v in values.items()), "memory")
    trial_settings = {"steps": 3000, "seed": 3, "observation": TASKS["memory"].observation}
    assert error_info.value.args[0] == Settings(**NON_DEFAULT_SETTINGS, **trial_settings)


@pytest.mark.parametrize(
    ("algorithm", "class_name"),
    [("self-play-ppo", "SelfPlayPPO"), ("maskable-ppo", "MaskablePPOLearner")],
)
@pytest.mark.slow
def test_algorithm_trains_against_league_within_budget(
    algorithm, class_name, small_tasks, tmp_path, monkeypatch
):
    create_learner, learners = factories.create_learner, []

    def record_learner(*args):
        learners.append(create_learner(*args))
        return learners[-1]

    monkeypatch.setattr(factories, "create_learner", record_learner)
    name = f"trainer:opponent=self+greedy,exploiters=1,algorithm={algorithm},envs=8,width=8"
    (result,) = suite.run(name, "duel", 1, out=tmp_path)
    (learner,) = learners
    assert type(learner).__name__ == class_name
    assert learner.league.fixed_opponents[0].learner_win_share != 0.5
    assert any(opponent.name.startswith("exploiter") for opponent in learner.league.pool)
    assert len(result.points) == 2 and 2600 < result.decisions <= 3000


def test_keys_accept_hyphens_and_any_letter_case():
    assert LearnerSpec.from_learner("Trainer:Clip-Range=0.1").kwargs == {"clip_range": 0.1}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        *((f"{name}=1", f"cannot set {name}") for name in TRIAL_SETTINGS),
        ("widht=8", "unknown setting 'widht': did you mean width"),
        ("players=3", "unknown setting 'players'"),
        ("width=wide", "invalid setting width=wide"),
        ("clip_range=2", "clip_range must be"),
    ],
)
def test_invalid_setting_is_rejected_by_name(text, message):
    with pytest.raises(ValueError, match=message):
        LearnerSpec.from_learner(f"trainer:{text}")


def test_setting_with_two_spellings_and_values_is_rejected():
    with pytest.raises(ValueError, match=r"clip.range"):
        LearnerSpec.from_learner("trainer:clip_range=0.1,clip-range=0.3")


@pytest.mark.parametrize(
    "text",
    [
        "opponent=counting",
        "opponent=self+Counting",
        "opponent=search:samples=2,rollout=counting",
        "start={veteran}",
        "opponent={veteran}",
    ],
)
def test_held_out_opponent_or_start_is_rejected(text, small_tasks):
    veteran_path = EVALUATION_POLICY_DIRECTORY / "veteran-2.safetensors"
    with pytest.raises(ValueError, match="is held out"):
        run_trial(f"trainer:{text.format(veteran=veteran_path)}", "duel")
