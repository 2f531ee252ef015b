"""`--config` and `--steps` of `steal-pile train` and `steal-pile exploit`."""

from dataclasses import fields
from pathlib import Path

import pytest

from steal_pile_agents.cli import exploit as exploit_command
from steal_pile_agents.cli import train as train_command
from steal_pile_agents.training.config import read_config
from steal_pile_agents.training.run import Run
from steal_pile_agents.training.settings import Settings
from steal_pile_agents.utils.flags import format_flag
from steal_pile_env import Rules

CONFIG_PATH = Path("run.toml")


@pytest.fixture
def parse_run(cli, monkeypatch):
    """Return a function that runs a command with a config file, and returns its untrained `Run`."""
    runs = []

    def record_run(run):
        runs.append(run)
        raise ValueError("training is disabled")

    def parse_arguments(text, *arguments):
        CONFIG_PATH.write_bytes(text.encode())
        output = cli(*(arguments or ["train"]), "--config", CONFIG_PATH, exit_code=1)
        assert "training is disabled" in output
        return runs.pop()

    for command in train_command, exploit_command:
        monkeypatch.setattr(command, "train_with_progress", record_run)
    return parse_arguments


def test_command_line_overrides_config_which_overrides_defaults(parse_run):
    text = 'seed = 5\nwidth = 16\nkeep = true\nopponent = ["self", "greedy"]'
    settings = parse_run(text, "train", "--seed", 0, "--opponent", "random").settings
    assert (settings.seed, settings.opponent) == (0, ("random",))
    assert (settings.width, settings.keep, settings.epochs) == (16, True, 1)


@pytest.mark.parametrize("command", [["train"], ["exploit", "greedy"]], ids=str)
@pytest.mark.parametrize(
    ("text", "flags", "expected"),
    [
        ("steps = 1e6", [], (None, 1_000_000)),
        ("steps = 5", ["--minutes", 2], (2, None)),
        ("minutes = 2", ["--steps", 5], (None, 5)),
    ],
)
def test_command_line_budget_replaces_config_budget(parse_run, command, text, flags, expected):
    settings = parse_run(text, *command, *flags).settings
    assert (settings.minutes, settings.steps) == expected


def test_config_sets_rule_options(parse_run):
    assert parse_run('ranks = 5\nteams = "partners"').rules == Rules(4, 5, teams="partners")


@pytest.mark.parametrize(
    "text",
    [
        "[rules]\nnum_players = 3\n[settings]\nclip_range = 0.1\nopponent = ['greedy']",
        "Players = 3\nCLIP-RANGE = 0.1\n[Settings]\nOpponent = 'greedy'",
        "\ufeffnum-players = 3\r\nclip_range = 0.1\r\nopponent = 'greedy'\r\n",
    ],
    ids=["tables", "hyphens and letter case", "BOM and CRLF"],
)
def test_equivalent_config_files_give_same_run(parse_run, text):
    run = parse_run(text)
    assert run.rules == Rules(3)
    assert run.settings == Settings(clip_range=0.1, opponent="greedy").resolve_defaults(run.rules)


def test_every_flag_is_a_config_key(tmp_path):
    names = [field.name for field in (*fields(Rules), *fields(Settings))]
    path = tmp_path / "run.toml"
    path.write_text("".join(f"{format_flag(name).removeprefix('--')} = 1\n" for name in names))
    assert list(read_config(path, names)) == names


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("learning_rat = 0.1", "unknown setting 'learning_rat': did you mean learning_rate?"),
        ("[xyz]\nseed = 1", "unknown table [xyz]"),
        ("[settings]\nxyz = 1", "unknown setting 'xyz'"),
        ("players = 3\n[rules]\nnum_players = 3", "sets num_players twice"),
        ("seed = 1\nseed = 2", "run.toml is not valid TOML"),
        ("opponent = greedy", "run.toml is not valid TOML"),
        ("minutes = 1\nsteps = 1", "not both"),
        ("steps = 1.5", "steps must be"),
        ("width = 'wide'", "width must be"),
        ("seed = true", "seed must be"),
        ("clip_range = [0.1]", "clip_range must be"),
        ("vf_coef = true", "vf_coef must be"),
        ("keep = 'no'", "keep must be"),
        ("opponent = 3", "opponent must be"),
        ("algorithm = 2027-01-01", "algorithm must be"),
        ("players = {a = 1}", "unknown table [players]"),
        ("out = 'x'", "pass --out"),
    ],
)
def test_invalid_config_is_an_error_that_names_cause(cli, parse_run, text, message):
    CONFIG_PATH.write_text(text)
    assert message in " ".join(cli("train", "--config", CONFIG_PATH, exit_code=1).split())


def test_missing_config_is_an_error_that_names_file(cli, parse_run):
    assert "absent.toml" in cli("train", "--config", "absent.toml", exit_code=1)


@pytest.mark.slow
def test_resume_accepts_config_in_which_only_budget_changed(cli):
    text = "ranks = 3\nenvs = 8\nopponent = 'greedy'\n"
    flags = "--config", CONFIG_PATH, "--out", "run", "--games", 60
    CONFIG_PATH.write_text(f"{text}steps = 1")
    cli("train", *flags)
    CONFIG_PATH.write_text(f"{text}steps = 60")
    cli("train", *flags, "--resume")
    assert Run.resume("run").load_checkpoint()[0].steps >= 60
    CONFIG_PATH.write_text(f"{text}vf_coef = 1")
    assert "started with vf_coef=3.0" in cli("train", *flags, "--resume", exit_code=1)


def test_config_overrides_exploit_defaults(parse_run):
    settings = parse_run("entropy = 0", "exploit", "greedy").settings
    assert (settings.entropy, settings.gae_lambda, settings.minutes) == (0, 0.5, 3)


def test_exploit_rejects_opponent_in_config(cli, parse_run):
    CONFIG_PATH.write_text("opponent = 'random'")
    output = cli("exploit", "greedy", "--config", CONFIG_PATH, exit_code=1)
    assert "unknown setting 'opponent'" in output


@pytest.mark.parametrize(
    ("text", "expected"), [("1e6", 10**6), ("2.5E3", 2500), ("1,000", 1000), ("1_000", 1000)]
)
def test_steps_accepts_exponents_and_separators(parse_run, text, expected):
    assert parse_run("", "train", "--steps", text).settings.steps == expected


@pytest.mark.parametrize("text", ["1.5", "1,5", "nan", "inf", "1M"])
def test_steps_rejects_non_integers(cli, parse_run, text):
    assert "expected an integer" in cli("train", "--steps", text, exit_code=2)
