"""Compatibility with files saved by released versions. Never regenerate those files."""

import json
import shutil
from dataclasses import replace

import gymnasium
import msgspec
import pytest
from gymnasium.envs.registration import EnvSpec
from sb3_contrib import MaskablePPO

from helpers import STORED_DIRECTORY, estimate_win_share
from steal_pile_agents import from_sb3, load
from steal_pile_agents.tournament import report
from steal_pile_agents.tournament.results import Result
from steal_pile_agents.training.run import Run
from steal_pile_agents.training.trainer import train
from steal_pile_env import Games, Record, Rules

RENAMED_HEADINGS = {
    "Table ": "Lineup ",
    "| table |": "| lineup |",
    "a table of": "copies of",
    "time a move": "time per move",
    "100 deals": "100 decks (significance at 5% with Bonferroni correction)",
    "| cards |": "| margin (cards) |",
    "| rating |": "| rating (Elo) |",
}


def test_record_format_1_replays():
    game = Record.load(STORED_DIRECTORY / "record-1.json").game()
    assert (game.turn, game.pile_sizes.tolist()) == (14, [0, 6, 4])


def test_run_format_1_loads_and_resumes(tmp_path):
    directory = shutil.copytree(STORED_DIRECTORY / "run-1", tmp_path / "run")
    assert load(directory, Rules(num_ranks=3)).trained_against == ("self",)
    run = Run.resume(directory, steps=400)
    stored_state = run.load_checkpoint()[0]
    train(run)
    assert run.load_checkpoint()[0].curve[: len(stored_state.curve)] == stored_state.curve
    assert run.load_checkpoint()[0].steps >= 400 > stored_state.steps >= 300
    assert run.settings.pool_share == 0.5


@pytest.mark.parametrize(("num_players", "expected"), [(2, 0.8222), (3, 0.6833), (4, 0.6)])
def test_policy_format_1_reproduces_win_share(num_players, expected):
    policy_path = STORED_DIRECTORY / f"champion-{num_players}.safetensors"
    win_share = estimate_win_share(policy_path, "greedy", Rules(num_players), 90)["value"]
    assert win_share == pytest.approx(expected, abs=1e-4)


def test_arena_results_format_1_round_trip(tmp_path):
    result = json.loads((STORED_DIRECTORY / "arena-1.json").read_text())
    assert msgspec.convert(result, Result) == result
    report.save(result, tmp_path)
    with pytest.raises(FileExistsError, match="already exists"):
        report.save(result | {"deals": 1}, tmp_path)
    assert json.loads((tmp_path / "results.json").read_text()) == result
    expected = (STORED_DIRECTORY / "arena-1.md").read_text("utf-8")
    for old, new in RENAMED_HEADINGS.items():
        expected = expected.replace(old, new)
    assert (tmp_path / "results.md").read_text("utf-8") == expected
    assert [Record.load(path).game().done for path in tmp_path.glob("games/*")] == [True] * 3


def test_checkpoint_format_2_resumes_against_expert_with_opponent_model(tmp_path):
    directory = shutil.copytree(STORED_DIRECTORY / "run-2", tmp_path / "run")
    opponent = f"expert:samples=2,guide={STORED_DIRECTORY / 'run-1'},rival=greedy"
    run = Run.resume(directory, steps=150, opponent=(opponent,))
    assert run.load_checkpoint()[0].version == 2
    train(run)
    assert run.load_checkpoint()[0].steps >= 150
    with pytest.raises(ValueError, match="different opponents"):
        train(Run.resume(directory, opponent=(opponent.replace("greedy", "random"),)))


def test_checkpoint_format_2_resumes_against_each_baseline(tmp_path):
    """The stored fingerprints are hashes of the opponents' class names."""
    directory = shutil.copytree(STORED_DIRECTORY / "run-2-baselines", tmp_path / "run")
    run = Run.resume(directory, steps=400)
    assert run.settings.opponent == ("random", "greedy", "counting", "search:samples=2")
    train(run)
    assert run.load_checkpoint()[0].steps >= 400


def test_settings_format_3_resumes_without_a_partner(tmp_path):
    run = Run.resume(shutil.copytree(STORED_DIRECTORY / "run-3", tmp_path / "run"), steps=400)
    assert (run.settings.opponent, run.settings.partner) == (("self", "greedy"), None)
    train(run)
    assert run.load_checkpoint()[0].steps >= 400


def test_sb3_model_saved_by_0_2_0_reproduces_actions():
    """The pickled `policy_kwargs` reference `layout_of` and `Rules` by module path."""
    model = MaskablePPO.load(STORED_DIRECTORY / "sb3-rank-policy-0.2.0.zip")
    games = Games(Rules(num_ranks=5), 12, seed=0)
    games.reset()
    actions = from_sb3(model)(*games.observe(), games.rng)
    assert actions.tolist() == [4, 2, 3, 0, 4, 2, 0, 0, 1, 4, 1, 3]


def test_env_spec_saved_by_0_2_0_creates_environment():
    """Minari stores this JSON, which names the entry points and the wrapper."""
    spec = EnvSpec.from_json((STORED_DIRECTORY / "env-spec-0.2.0.json").read_text())
    observation, _ = gymnasium.make(spec).reset(seed=0)
    assert (observation["obs"].sum(), observation["mask"].shape) == (60, (13,))
    assert gymnasium.make_vec(replace(spec, additional_wrappers=()), 2).rules == Rules(3)
