import json
from pathlib import Path

import numpy as np
import pytest

from helpers import STORED_DIRECTORY
from steal_pile_agents import load
from steal_pile_agents.solver import backward, run
from steal_pile_agents.solver.table import load_table, save_table
from steal_pile_env import Rules

RULES, FLAGS = Rules(num_ranks=4, hand_size=2), ("--ranks", 4, "--hand-size", 2)
STORED_TABLE = STORED_DIRECTORY / "values-1.npz"


def test_solve_prints_bounds_and_saves_a_playable_table(cli):
    output = cli("solve", *FLAGS, "--out", "my table")
    table = load("nash:path=my table", RULES).table
    lower, upper = (float(word.rstrip(".")) for word in output.splitlines()[1].split()[-3::2])
    assert table.lower - 1e-5 < lower <= table.lower < table.upper <= upper < table.upper + 1e-5
    assert "Estimated time" in output.splitlines()[0]
    assert [path.name for path in Path("my table").iterdir()] == ["values.npz"]
    assert cli("solve", *FLAGS, "--out", "my table") == output.partition("\n")[2]
    assert "Checked 9 states" in cli("solve", *FLAGS, "--out", "my table", "--check", 3)
    for flags in ("--ranks", 3, "--hand-size", 2), (*FLAGS, "--tolerance", 0.01):
        assert "choose another --out" in cli("solve", *flags, "--out", "my table", exit_code=1)
    with pytest.raises(
        ValueError, match="is the solution for num_ranks=4: use --ranks 4 --hand-size 2"
    ):
        load("nash:path=my table", Rules(num_ranks=3, hand_size=2))
    with pytest.raises(ValueError, match="write nash:path=my table"):
        load("my table", RULES)


def test_resumed_and_parallel_runs_save_the_same_bytes(cli, monkeypatch):
    cli("solve", *FLAGS, "--out", "whole", "--jobs", 1)
    monkeypatch.setattr(backward, "_MIN_TASK_WORK", 1)
    monkeypatch.setattr(backward, "_MIN_PARALLEL_WORK", 0)
    monkeypatch.setattr(run, "_CHECKPOINT_INTERVAL", 0)
    for progress in run.SolverRun(RULES).run_tasks(1, Path("resumed")):
        if progress.task_count == 40:  # within the second level
            break
    with pytest.raises(FileNotFoundError, match="finish its steal-pile solve run"):
        load("nash:path=resumed", RULES)
    with pytest.raises(ValueError, match="is unfinished"):
        load("nash:path=resumed/checkpoint.npz", RULES)
    resumed = run.SolverRun(RULES)
    resumed.restore(load_table(Path("resumed/checkpoint.npz")))
    assert next(resumed.run_tasks(1)).task_count == 41
    assert "Resuming" in cli("solve", *FLAGS, "--out", "resumed", "--jobs", 2)
    assert Path("resumed/values.npz").read_bytes() == Path("whole/values.npz").read_bytes()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--players", 3), "requires two players"),
        (("--hand-size", 6), "use --ranks 5, or --hand-size 4"),
        ((*FLAGS, "--tolerance", 0), "tolerance must be a number from 0.0001 to 0.05"),
        ((*FLAGS, "--backend", "spark"), "backend must be 'local' or 'ray'"),
    ],
)
def test_invalid_options_are_rejected_without_output_files(cli, flags, message):
    assert message in cli("solve", *flags, exit_code=1)
    assert not list(Path().iterdir())


def test_version_1_table_loads_and_round_trips(tmp_path):
    nash = load(f"nash:path={STORED_TABLE}", RULES)
    nash.check_table(5, np.random.default_rng(0))
    save_table(nash.table, tmp_path / "copy.npz")
    with np.load(STORED_TABLE) as expected, np.load(tmp_path / "copy.npz") as actual:
        assert expected.files == actual.files
        assert all(np.array_equal(expected[name], actual[name]) for name in expected.files)
        assert json.loads(expected["header"].item())["format"] == "steal-pile-values"


def replace_header(arrays, **changes):
    return {"header": np.array(json.dumps(json.loads(arrays["header"].item()) | changes).encode())}


@pytest.mark.parametrize(
    ("get_changes", "message"),
    [
        (lambda arrays: replace_header(arrays, version=2), "upgrade steal-pile"),
        (lambda arrays: replace_header(arrays, environment_version=9), "environment version 9"),
        (lambda arrays: {"header": np.array({}, object)}, "Object arrays cannot be loaded"),
        (lambda arrays: {"bounds_1": arrays["bounds_1"][1:]}, "level 1 do not fit"),
        (lambda arrays: {"bounds_1": arrays["bounds_1"] / 2}, "bounds_1 has dtype float64"),
        (lambda arrays: {"patterns_2": arrays["patterns_2"] + 100}, "level 2 do not fit"),
    ],
)
def test_invalid_table_is_rejected(tmp_path, get_changes, message):
    arrays = dict(np.load(STORED_TABLE))
    np.savez(tmp_path / "values.npz", **arrays | get_changes(arrays))
    with pytest.raises(ValueError, match=message):
        load_table(tmp_path / "values.npz")


def test_truncated_or_modified_file_is_rejected(tmp_path):
    content = STORED_TABLE.read_bytes()
    for damaged in b"", content[:2000], content[:2000] + b"x" + content[2001:]:
        (tmp_path / "values.npz").write_bytes(damaged)
        with pytest.raises(ValueError, match="is corrupt or has another format"):
            load_table(tmp_path / "values.npz")


def test_any_damaged_byte_gives_the_cause_and_the_remedy(tmp_path):
    content, path, messages = STORED_TABLE.read_bytes(), tmp_path / "values.npz", []
    for index in range(len(content) - 700, len(content)):  # the archive's directory
        path.write_bytes(content[:index] + b"\x21" + content[index + 1 :])
        try:
            load_table(path)
        except ValueError as error:
            messages.append(str(error))
    assert messages and all("corrupt" in text and "delete it" in text for text in messages)


def test_corrupt_checkpoint_must_be_deleted_before_solving_again(cli):
    Path("checkpoint.npz").write_bytes(b"PK")
    assert "delete it and run steal-pile solve" in cli("solve", *FLAGS, "--out", ".", exit_code=1)
