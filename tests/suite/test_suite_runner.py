import importlib
import json
from dataclasses import replace
from functools import partial
from hashlib import sha256
from pathlib import Path

import pytest

from helpers import first_legal_policy
from steal_pile_agents import EntrantError, exploitability, load, mix_policies, suite
from steal_pile_env import Game, random_policy, trajectories
from steal_pile_env.sb3 import StealPileVecEnv

EXAMPLES_DIRECTORY = Path(__file__).parents[2] / "examples"
RUN_COMMAND = "suite", "run", "mine.py:learn:name=greedy"


def submit_greedy(trial):
    """Submit the greedy policy, and spend the budget on random games."""
    games = trial.games(8)
    trial.submit(load("greedy", trial.rules))
    for _ in trial.progress():
        trajectories(games, random_policy)


@pytest.fixture
def learner_file(cli):
    """Write mine.py in the working directory of `cli`."""
    Path("mine.py").write_text(
        "from steal_pile_agents import load\n"
        "def learn(trial, name='random'): return load(name, trial.rules)\n"
    )


@pytest.mark.parametrize(
    ("task", "learn", "message"),
    [
        ("duel", lambda trial: None, "call trial.submit"),
        ("duel", lambda trial: [*trial.progress()], "counted no decisions"),
        ("duel", lambda trial: trial.submit("greedy"), "policy must be a callable"),
        ("duel", lambda trial: trial.counted([]), "env must be a Games"),
        ("four", lambda trial: load("champion", trial.rules), "counting is held out"),
        (
            "exact",
            lambda trial: trial.counted(StealPileVecEnv(2, "nash", rules=trial.rules)),
            "nash is held out",
        ),
        ("duel", lambda trial: load("champion"), "nash is held out"),
        ("duel", lambda trial: trial.counted(StealPileVecEnv(2, "counting")), "is held out"),
        ("duel", lambda trial: mix_policies(["greedy", "counting"]), "counting is held out"),
        ("partners", lambda trial: load("champion", trial.rules), "veteran is held out"),
        (
            "duel",
            lambda trial: trial.counted(StealPileVecEnv(2, "search:rollout=counting")),
            "is held out",
        ),
        ("memory", lambda trial: first_legal_policy, "set policy.observation"),
        ("memory", lambda trial: trial.counted(Game()), "observation=trial.observation"),
        ("exact", lambda trial: random_policy, "needs a method probabilities"),
    ],
)
def test_invalid_learner_raises_entrant_error_and_writes_nothing(
    task, learn, message, small_tasks, tmp_path
):
    with pytest.raises(EntrantError, match=f"'mine' failed on {task}, seed 0.*{message}"):
        suite.run(learn, task, 1, name="mine", out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_resume_reruns_only_missing_trials_and_validates_existing_results(small_tasks, tmp_path):
    run_suite = partial(suite.run, submit_greedy, ["Duel", "partners-v1"], 2, out=tmp_path)
    results = run_suite()
    assert len({result.score for result in results}) == 4
    match_names = list(results[2].points[0].shares)
    assert match_names == ["against veteran", "against veteran, with counting"]

    deleted_path, *other_paths = sorted(tmp_path.iterdir())
    deleted_path.unlink()
    modification_times = [path.stat().st_mtime_ns for path in other_paths]
    with pytest.raises(FileExistsError, match="--resume"):
        run_suite()
    progress_calls = []
    resumed_results = run_suite(resume=True, on_progress=lambda *args: progress_calls.append(args))
    assert progress_calls == [(3, 4), (4, 4)]
    assert modification_times == [path.stat().st_mtime_ns for path in other_paths]
    assert [result.score for result in resumed_results] == [result.score for result in results]

    with pytest.raises(ValueError, match="different learner or arguments"):
        suite.run(lambda trial: first_legal_policy, "four", 1, name="submit_greedy", out=tmp_path)
    deleted_path.write_text("{")
    with pytest.raises(ValueError, match=f"{deleted_path.name} is corrupt.*delete it"):
        run_suite(resume=True)


@pytest.mark.parametrize(
    "learner",
    [
        "trainer:envs=16",  # it counts whole updates, and a default one exceeds the small budget
        *(
            f"{EXAMPLES_DIRECTORY}/{name}.py:learn"
            for name in ("ppo", "deep_monte_carlo", "recurrent_ppo")
        ),
    ],
    ids=lambda name: name[-20:],
)
@pytest.mark.slow
def test_reference_learners_complete_their_tasks(learner, small_tasks, tmp_path):
    tasks = ["memory", "partners"] if "recurrent" in learner else ["memory", "partners", "exact"]
    results = suite.run(learner, tasks, 1, out=tmp_path)
    outcomes = [(len(result.points), result.decisions > 1900) for result in results]
    assert outcomes == [(2, True)] * len(tasks)


@pytest.mark.slow
def test_trial_saves_the_network_that_it_scored(small_tasks, tmp_path):
    (result,) = suite.run("trainer:envs=16", "exact", 1, name="mine", out=tmp_path)
    (path,) = tmp_path.glob("mine-*.exact-v1.0.safetensors")
    policy = load(path, rules := suite.TASKS["exact"].rules)
    assert [exploitability(policy, rules).share] == [*result.points[-1].shares.values()]
    assert policy.trained_against == ("self",)

    next(tmp_path.glob("*.json")).unlink()
    suite.run(submit_greedy, "exact", 1, name="mine", out=tmp_path)
    assert not path.exists()


def test_recurrent_learner_is_scored_against_nash_at_the_budget_only(small_tasks, tmp_path):
    learner = f"{EXAMPLES_DIRECTORY}/recurrent_ppo.py:learn"
    (result,) = suite.run(learner, "optimal", 1, out=tmp_path)
    assert [(x.decisions, *x.shares) for x in result.points] == [(3000, "against nash")]


def test_cli_lists_task_ids(cli):
    assert "memory-v1" in cli("suite", "list")


def test_cli_runs_reports_and_resumes(cli, learner_file, small_tasks):
    output = cli(*RUN_COMMAND, "--task", "duel, four", "--jobs", 1, "--seeds", 2)
    assert "under half their budget" in output
    saved_result = json.loads(next(Path("results").iterdir()).read_text())
    assert (saved_result["version"], saved_result["algorithm"]) == (1, "mine:learn:name=greedy")

    report_command = "suite", "report", "results", "--out", "report"
    assert "Probability" not in cli(*report_command, "--no-references")
    assert "already exists: add --replace" in cli(*report_command, exit_code=1)
    cli(*report_command, "--replace")

    rerun_command = *RUN_COMMAND, "--task", "duel", "--seeds", 1, "--first-seed", 1
    assert "--resume" in cli(*rerun_command, exit_code=1)
    output = cli(*rerun_command, "--resume")
    assert "Score at the budget" in output and "Missing" not in output


def test_cli_rejects_invalid_task_seed_count_and_learner(cli, learner_file, small_tasks):
    command = *RUN_COMMAND, "--task", "duel, four", "--jobs", 1
    assert "'duel'" in cli(*command, "--task", "dual", exit_code=1)
    assert "1000" in cli(*command, "--seeds", 10**9, exit_code=2)
    assert "mine.py:learn" in cli("suite", "run", "ppo", exit_code=1)


def test_learner_error_reports_file_and_line(tmp_path):
    (tmp_path / "divides.py").write_text("RATE = 0\ndef learn(trial): 1 / RATE")
    with pytest.raises(EntrantError, match=r"by zero \(at .*divides.py, line 2"):
        suite.run(f"{tmp_path}/divides.py:learn", "duel", 1, out=tmp_path / "out")


@pytest.mark.parametrize("edited_file_name", ["edited_learner.py", "edited_choice.py"])
def test_run_reimports_edited_modules(edited_file_name, small_tasks, tmp_path):
    learner_path = tmp_path / "edited_learner.py"
    (tmp_path / "edited_choice.py").write_text("NAMES = ['random', 'random'] # greedy")
    learner_path.write_text(
        "from edited_choice import NAMES\nfrom steal_pile_agents import load\n"
        "def learn(trial): return load([*NAMES, 'random'][0], trial.rules)"
    )
    (before,) = suite.run(f"{learner_path}:learn", "duel", 1, out=tmp_path / "before")
    source = (tmp_path / edited_file_name).read_text()
    (tmp_path / edited_file_name).write_text(
        source.replace("random", "greedy").replace("[0]", "[2]")
    )
    (after,) = suite.run(f"{learner_path}:learn", "duel", 1, out=tmp_path / "after")
    (expected,) = suite.run(submit_greedy, "duel", 1, out=tmp_path / "expected")
    assert before.score != after.score == expected.score
    assert after.learner_sha256 == sha256(learner_path.read_bytes()).hexdigest()


def test_run_rejects_edited_user_imported_module_until_reloaded(small_tasks, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (path := tmp_path / "imported_learner.py").write_text("def learn(trial): return 1")
    module = importlib.import_module("imported_learner")
    path.write_text("def learn(trial): return 22")
    for learner in module.learn, f"{path}:learn":
        with pytest.raises(ValueError, match=r"edited after it was imported.*reload"):
            suite.run(learner, "duel", 1, out=tmp_path / "out")
    with pytest.raises(EntrantError, match="got 22"):
        suite.run(importlib.reload(module).learn, "duel", 1, out=tmp_path / "out")


def test_run_rejects_partial_with_different_arguments_under_same_name(small_tasks, tmp_path):
    def learn(trial, name):
        return load(name, trial.rules)

    suite.run(partial(learn, name="random"), "duel", [0], out=tmp_path)
    with pytest.raises(ValueError, match="different learner or arguments"):
        suite.run(partial(learn, name="greedy"), "duel", [1], out=tmp_path)


def test_run_rejects_modified_task(tmp_path):
    with pytest.raises(ValueError, match="unmodified entry of TASKS"):
        suite.run("trainer", [replace(suite.TASKS["duel"], grid=(100,))], out=tmp_path)
