"""The `play`, `replay` and `arena` commands, and console output."""

import io
import os
import re
import subprocess
import sys
from itertools import chain, cycle
from pathlib import Path

import pytest

from helpers import STORED_DIRECTORY, create_game_after_moves, run_python
from steal_pile_agents.cli.console import print_table, track_progress
from steal_pile_agents.utils.locking import lock_output_directory, lock_output_file
from steal_pile_agents.utils.tables import TextTable
from steal_pile_env import Record, Rules
from steal_pile_env.cards import RANKS


@pytest.mark.parametrize("opponents", [[], ["greedy", "random"], ["--players", 4]])
def test_play_completes_game_with_hint_and_invalid_input(cli, monkeypatch, opponents):
    inputs = chain(["hint", "Help"], cycle(["", "banana", *RANKS]))
    monkeypatch.setattr("builtins.input", lambda prompt: next(inputs))
    output = cli("play", *opponents, "--seed", 1, "--save", "game.json")
    for message in "win share", "not a card", "Your hand has no", "Game over", "rank your moves":
        assert message in output
    assert ("From the game's solution" in output) == (not opponents)
    assert Record.load("game.json").game().done
    assert "already exists" in cli("play", "--save", "game.json", exit_code=1)


@pytest.mark.parametrize(
    ("stdin_text", "is_saved"), [("", False), ("quit\ny\n\n", True), ("QUIT\nn\n", False)]
)
def test_play_offers_to_save_record_on_quit(cli, monkeypatch, stdin_text, is_saved):
    monkeypatch.setattr("sys.stdin", io.StringIO(stdin_text))
    assert "Save the record?" in cli("play", "greedy")
    assert Path("game-1.json").exists() == is_saved


def save_game_with_mistake(path, moves="4 4 4 3 4 3 2 3"):
    hands = ["2S 4C 4D 4H", "3D 3H 3S 4S"]
    create_game_after_moves("2C 2D 2H 3C", hands, moves, num_ranks=3).record().save(path)


def test_replay_review_marks_mistake(cli):
    save_game_with_mistake("game.json")
    output = cli("replay", "game.json", "--review", "--seat", "Spectator")
    assert " 8. player_1 plays" in output and "??" not in output
    assert "highest regret, from the game's solution" in output and "? regret " in output


def test_replay_review_samples_games_without_a_solution(cli):
    hands = ["2S 4C 4D", "3D 3H 3S", "4H 4S 5C"]
    create_game_after_moves("2C 2D 2H", hands, "4 3 5", num_ranks=4).record().save("game.json")
    assert "600 games per move played out by counting" in cli("replay", "game.json", "--review")


def test_replay_writes_gif(cli):
    save_game_with_mistake("game.json")
    cli("replay", "game.json", "--gif", "game.gif", "--seat", "Spectator")
    assert Path("game.gif").read_bytes().startswith(b"GIF")


def test_replay_resolves_seat_by_player_name(cli):
    save_game_with_mistake("game.json")
    assert "hand 3♦ 3♥ 3♠ 4♠" in cli("replay", "game.json", "--seat", "Player_1")


def test_replay_lists_seats_for_unknown_seat(cli):
    save_game_with_mistake("game.json")
    assert "0 (player_0), 1 (player_1)" in cli("replay", "game.json", "--seat", "7", exit_code=1)


def test_replay_reports_missing_file(cli):
    assert "no file" in cli("replay", "nothing.json", exit_code=1)


def test_arena_imports_policy_from_working_directory(cli):
    Path("my_lowest.py").write_text("def policy(obs, mask, rng):\n    return mask.argmax(axis=1)\n")
    command = "arena", "my_lowest:policy", "Greedy", "--games", 500, "--out", "results"
    assert "significant" in cli(*command, "--jobs", 2)
    assert "already exists" in cli(*command, exit_code=1)


def test_arena_suggests_from_sb3_for_zip_file(cli):
    assert "from_sb3(MaskablePPO.load('model.zip'))" in cli(
        "arena", "model.zip", "greedy", exit_code=1
    )


def test_review_of_unfinished_game_reveals_no_hidden_card(cli):
    save_game_with_mistake("a.json", moves="4 4 4")
    assert "best move 3" in cli("replay", "a.json", "--review", "--seat", 1)
    assert "best move 3" not in cli("replay", "a.json", "--review")


@pytest.mark.parametrize("players", [["1", "2"], ["a", "A"], ["spectator", "b"]])
def test_replay_requires_seat_prefix_for_ambiguous_name(cli, players):
    Record.of(Rules(), range(52), players=players).save("a.json")
    assert "ambiguous" in cli("replay", "a.json", "--seat", players[0], exit_code=1)
    assert cli("replay", "a.json") == cli("replay", "a.json", "--seat", "seat:0")
    assert "hand 3♦ 3♠ 4♦ 4♠" in cli("replay", "a.json", "--seat", "seat:1")


ARENA_COMMAND = "arena", "greedy", "random", "--games", 60, "--jobs", 1


@pytest.mark.parametrize(
    ("command", "output_path"),
    [
        ([*ARENA_COMMAND, "--out", "r"], "r/heatmap.png"),
        (["replay", STORED_DIRECTORY / "record-1.json", "--gif", "a.gif"], "a.gif"),
        (["play", "greedy", "--save", "a.json"], "a.json"),
    ],
)
@pytest.mark.slow
def test_results_are_saved_when_stdout_pipe_is_closed(tmp_path, command, output_path):
    read_fd, write_fd = os.pipe()
    os.close(read_fd)
    code = "from steal_pile_agents.cli import main; main()"
    options = {
        "stdout": write_fd,
        "stderr": subprocess.PIPE,
        "stdin": subprocess.DEVNULL,
        "cwd": tmp_path,
    }
    assert not subprocess.run([sys.executable, "-c", code, *map(str, command)], **options).stderr
    os.close(write_fd)
    assert (tmp_path / output_path).exists() and not list(tmp_path.rglob(".*"))


@pytest.mark.parametrize("encoding", ["cp932", "cp1252", "ascii"])
def test_output_supports_non_utf8_encoding(cli, monkeypatch, encoding):
    monkeypatch.setattr("sys.stdout", stdout := io.TextIOWrapper(io.BytesIO(), encoding))
    Record.of(Rules(), range(52), players=["Иван", "José"]).save("a.json")
    cli(*ARENA_COMMAND)
    cli("replay", "a.json")
    stdout.seek(0)
    output = stdout.read()
    assert "time per move" in output and "Table: 2C 2D 2H 2S" in output


def test_unusable_output_path_is_rejected_before_games_run(cli):
    Path("file").touch()
    Path("failing.py").write_text("def policy(*args): raise KeyError")
    assert "cannot write to file/r" in cli(
        "arena", "failing:policy", "greedy", "--out", "file/r", exit_code=1
    )
    assert "cannot write to file/a" in cli(
        "play", "failing:policy", "--save", "file/a.json", exit_code=1
    )
    with lock_output_directory(Path("r")), lock_output_file(Path("a.gif")):
        assert "another run" in cli("arena", "failing:policy", "greedy", "--out", "r", exit_code=1)
        assert "another run" in cli(
            "replay", STORED_DIRECTORY / "record-1.json", "--gif", "a.gif", exit_code=1
        )
    assert "KeyError" in cli(
        "arena", "failing:policy", "greedy", "--jobs", 1, "--out", "s/t", exit_code=1
    )
    assert {path.name for path in Path().iterdir()} - {"__pycache__"} == {"file", "failing.py"}


@pytest.mark.parametrize("tty_compatible", ["0", "1"])
def test_wide_table_is_split_without_wrapping_numbers(capsys, monkeypatch, tty_compatible):
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setenv("TTY_COMPATIBLE", tty_compatible)
    names = [f"runs/agent-{number}" for number in range(12)]
    cell = "0.500 (0.490 to 0.510)"
    print_table(TextTable("title", ["", *names], [[name, *[cell] * 12] for name in names]))
    output = re.sub(r"\x1b\[[\d;]*m", "", capsys.readouterr().out)
    assert output.count(cell) == 144
    assert (max(map(len, output.splitlines())) <= 80) == (tty_compatible == "1")


def test_missing_extra_prints_single_line_error():
    code = "import sys, steal_pile_agents.cli as c; sys.modules['torch'] = None; c.main(['train'])"
    (line,) = run_python(code).stderr.splitlines()
    assert 'pip install ".[train]"' in line


@pytest.mark.parametrize(
    "statement",
    [
        "import steal_pile_agents.networks.modules",
        "import steal_pile_agents.networks.user_module",
        "import steal_pile_agents.training.distillation",
        "from steal_pile_agents.suite.learners import run_trainer; run_trainer(None)",
    ],
)
@pytest.mark.slow
def test_other_entry_points_to_torch_name_the_missing_extra(statement):
    result = run_python(f"import sys; sys.modules['torch'] = None; {statement}")
    assert 'pip install ".[train]"' in result.stderr.splitlines()[-1]


def test_progress_is_logged_at_intervals_without_a_terminal(capsys, monkeypatch):
    monkeypatch.setattr("steal_pile_agents.cli.console.monotonic", lambda: seconds)
    seconds = 0
    with track_progress("solving") as update_progress:
        for seconds in range(0, 70, 10):
            update_progress(seconds, 120)
    assert capsys.readouterr() == ("", "solving: 25% done\nsolving: 50% done\n")
