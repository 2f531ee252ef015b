"""`steal-pile train` and `steal-pile exploit`."""

import shutil
from dataclasses import fields
from pathlib import Path

import pytest
import typer

from helpers import STORED_DIRECTORY, create_untrained_policy
from steal_pile_agents.cli import app
from steal_pile_agents.cli import train as train_command
from steal_pile_agents.networks.serialization import save_policy
from steal_pile_agents.training.run import Run
from steal_pile_agents.training.settings import Settings
from steal_pile_env import Rules

SHORT_RUN_FLAGS = "--steps", 200, "--envs", 8, "--width", 8, "--ranks", 4, "--games", 60
SMALL_GAME_FLAGS = "--steps", 1, "--envs", 8, "--ranks", 3, "--hand-size", 2


def test_resume_identifies_opponent_by_content(cli, tmp_path):
    rules = Rules(num_ranks=4)
    opponent_path = tmp_path / "opponent.safetensors"
    save_policy(opponent_path, create_untrained_policy(rules))
    cli("train", *SHORT_RUN_FLAGS, "--opponent", opponent_path.name)
    opponent_path.rename("moved.safetensors")
    save_policy(opponent_path, create_untrained_policy(rules, "mlp"))
    assert "different opponents" in cli("train", "--resume", "--steps", 400, exit_code=1)
    assert "different opponents" in cli("train", "--resume", "--opponent", "self", exit_code=1)
    options = "--steps", 400, "--games", 60, "--opponent", "moved.safetensors"
    assert cli("train", "--resume", *options).split()[-1] == "yes"  # trained against it
    assert "already complete" in cli("train", "--resume", "--games", 60)


def test_run_directory_can_have_builtin_policy_name(cli):
    output = cli("train", *SHORT_RUN_FLAGS, "--out", "greedy", "--opponent", "Greedy")
    trained_against_column = [line.split()[-1] for line in output.splitlines() if "(0." in line]
    assert trained_against_column == ["no", "yes", "no"]
    assert "./greedy" in cli("arena", "greedy", "random", "--ranks", 4, exit_code=1)


def test_completed_run_changes_only_when_resumed_with_larger_budget(cli, tmp_path):
    assert "trained against" in cli("train", *SHORT_RUN_FLAGS, "--network", "MLP")
    (run_directory,) = (tmp_path / "runs").iterdir()
    original_policy = (run_directory / "policy.safetensors").read_bytes()
    assert "--resume" in cli("train", "--out", run_directory, exit_code=1)
    assert "num_players=2, got 3" in cli("train", "--resume", "--players", 3, exit_code=1)
    assert "already complete" in cli("train", "--resume", "--games", 60)
    assert (run_directory / "policy.safetensors").read_bytes() == original_policy
    cli("train", "--resume", "--steps", 400, "--games", 60)
    assert 400 <= Run.resume(run_directory).load_checkpoint()[0].steps < 480


def test_resume_rejects_corrupt_or_missing_checkpoint(cli, tmp_path):
    cli("train", *SHORT_RUN_FLAGS)
    (checkpoint_path,) = tmp_path.glob("runs/*/checkpoint.safetensors")
    content = checkpoint_path.read_bytes()
    checkpoint_path.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))
    assert "is corrupt" in cli("train", "--resume", exit_code=1)
    checkpoint_path.unlink()
    assert "--start" in cli("train", "--resume", exit_code=1)


def test_opponent_exception_names_opponent_and_saves_checkpoint(cli, tmp_path):
    (tmp_path / "failing.py").write_text("def policy(observation, mask, rng): raise KeyError(1)")
    opponent_flags = "--opponent", "self", "--opponent", "failing:policy"
    output = cli("train", *SHORT_RUN_FLAGS, *opponent_flags, exit_code=1)
    assert "'failing:policy' failed with KeyError" in output
    assert list(tmp_path.glob("runs/*/checkpoint.safetensors"))
    assert "add --opponent self --opponent failing:policy" in cli("train", "--resume", exit_code=1)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--minutes", 1, "--steps", 5], "not both"),
        (["--minutes", "nan"], "minutes must be"),
        (["--players", 7], "from 2 to 4"),
        (["--opponent", "nobody"], "unknown policy"),
        (["--start", "greedy"], "start must be"),
        (["--start", "champion", "--network", "mlp"], "omit --network"),
        (["--device", "invalid"], "use 'cpu'"),
        (["--envs", 262144, "--batch-size", 262144, "--width", 512], "reduce batch_size to 32,768"),
        (["--hand-size", 1], "every move is forced"),
        (["--network", "math:sqrt"], "torch.nn.Module"),
        (["--resume"], "no run to resume"),
    ],
)
def test_invalid_options_fail_without_creating_files(cli, tmp_path, flags, message):
    assert message in cli("train", *flags, exit_code=1)
    assert not any(tmp_path.iterdir())


def test_final_evaluation_uses_run_seed(cli, monkeypatch):
    seeds = []
    run_arena = train_command.estimate_win_share

    def record_seed(*args, **kwargs):
        seeds.append(kwargs["seed"])
        return run_arena(*args, **kwargs)

    monkeypatch.setattr(train_command, "estimate_win_share", record_seed)
    cli("train", "--ranks", 3, "--steps", 1, "--envs", 8, "--games", 60, "--seed", 7)
    assert set(seeds) == {7}


@pytest.mark.slow
def test_help_describes_every_field_as_its_docstring_does():
    options = {x.name: x.help for x in typer.main.get_command(app).commands["train"].params}
    for cls in Rules, Settings:
        for field in fields(cls):
            description = options[field.name].partition("  [default")[0]
            assert description.endswith(".")
            assert f"{field.name}: {description}" in " ".join(cls.__doc__.split())


def test_exploit_help_shows_overridden_defaults(cli):
    output = " ".join(cli("exploit", "--help").split())
    assert "entropy coefficient. [default: 0.03]" in output and "0.35" not in output


@pytest.mark.parametrize("name", ["checkpoint.safetensors", "settings.json"])
def test_corrupt_run_can_restart_from_its_policy(cli, name):
    shutil.copytree(STORED_DIRECTORY / "run-2-baselines", "run")
    Path("run", name).write_bytes(Path("run", name).read_bytes()[:-9])
    output = cli("train", "--resume", "--out", "run", exit_code=1)
    assert f"{name} is corrupt" in output and "start a new run with --start run" in output
    assert "--ranks" in output or "its rule options" in output
