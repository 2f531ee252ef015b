"""Data sets of labeled positions, the test set, and a policy's analysis on them."""

import json
from hashlib import sha256
from pathlib import Path

import numpy as np
import pytest

from helpers import STORED_DIRECTORY, SharedList, first_legal_policy
from steal_pile_agents import (
    Oracle,
    analyze_positions,
    from_text,
    generate_positions,
    load_positions,
)
from steal_pile_agents.analysis import shards
from steal_pile_agents.analysis.labeled_positions import BUNDLED_POSITIONS
from steal_pile_env import IllegalActionError, Layout, Rules

RULES, FLAGS = Rules(2, 4, 3), ("--ranks", 4, "--hand-size", 3)
LAYOUT = Layout(RULES, observation="history")


def assert_positions_equal(actual, expected):
    assert actual.rules == expected.rules
    for name in "observations", "action_values", "probabilities", "game_indices":
        assert getattr(actual, name).dtype == getattr(expected, name).dtype
        np.testing.assert_allclose(getattr(actual, name), getattr(expected, name), atol=1e-6)


def test_positions_are_the_policys_unforced_decisions_with_the_oracles_labels():
    positions = generate_positions(first_legal_policy, RULES, games=300)
    expected = Oracle(RULES).evaluate(positions.observations)
    np.testing.assert_allclose(positions.action_values, expected.action_values, atol=1e-6)
    np.testing.assert_allclose(positions.probabilities, expected.probabilities, atol=1e-6)
    assert (np.isfinite(positions.action_values).sum(axis=1) > 1).all()
    assert set(positions.turns) == {0, 1, 2, 3, 6, 7, 8, 9}
    assert positions.game_indices.max() == 299 and (np.diff(positions.game_indices) >= 0).all()
    moves = LAYOUT.field(positions[positions.turns == 6].observations, "moves")
    assert (moves[:, :4] <= moves[:, 2:6]).all()
    filtered = generate_positions(first_legal_policy, RULES, games=300, deals=[2], min_spread=0.5)
    is_kept = (positions.turns >= 6) & (np.nanmax(positions.regrets, axis=1) >= 0.5)
    assert 0 < is_kept.sum() < (positions.turns >= 6).sum()
    assert_positions_equal(filtered, positions[is_kept])


def test_replays_keep_the_earlier_deals_and_change_the_hands():
    positions = generate_positions("random", RULES, games=1, deals=[2], replays=50)
    fields = LAYOUT.split(positions.observations)
    assert len(np.unique(fields["moves"][:, :6], axis=0)) == 1
    assert len(np.unique(fields["hand"][positions.turns == 6], axis=0)) > 3


@pytest.mark.parametrize("name", ["a.npz", "a.JSONL"])
def test_interrupted_command_resumes_with_the_same_result(cli, monkeypatch, name):
    def interrupt(completed, total):
        if completed > 20:
            raise KeyboardInterrupt

    monkeypatch.setattr(shards, "_SMALL_GAME_SHARD_SIZE", 8)
    expected = generate_positions("random", RULES, games=40)
    with pytest.raises(KeyboardInterrupt):
        generate_positions("random", RULES, games=40, out=name, on_progress=interrupt)
    command = "dataset", "random", *FLAGS, "--games", 40, "--out", name, "--jobs", 1
    assert "a run with other options" in cli(*command, "--seed", 1, exit_code=1)
    run_shard, starts = shards._run_shard, []
    monkeypatch.setattr(shards, "_run_shard", lambda *x: starts.append(x[-1][0]) or run_shard(*x))
    assert f"Saved {len(expected)} positions" in cli(*command)
    assert starts == [16, 24, 32] and [path.name for path in Path().iterdir()] == [name]
    assert_positions_equal(load_positions(name), expected)
    assert "already exists" in cli(*command, exit_code=1)


def test_positions_do_not_depend_on_jobs():
    results = (generate_positions("random", RULES, games=300, jobs=jobs) for jobs in (1, 2))
    assert_positions_equal(*results)


@pytest.mark.parametrize("deals", ["1-2", " 2, 1 ", "1 2;", "1 \u2013 2"])
def test_deals_have_several_spellings(cli, deals):
    cli("dataset", *FLAGS, "--games", 9, "--deals", deals)
    assert_positions_equal(
        load_positions("positions.npz"), generate_positions(rules=RULES, games=9)
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("--deals", "0"), "deal must be an integer from 1 to 2"),
        (("--deals", "1-99999999999"), "deal must be an integer from 1 to 2"),
        (("--deals", "2-1"), "such as 4-6"),
        (("--deals", "last"), "such as 4-6"),
        (("--out", "a.csv"), "must end in .npz or .jsonl"),
        (("--games", "1e6", "--out", "a.jsonl"), "exceed the limit of 1,000,000"),
        (("--min-spread", 5), "min_spread must be"),
        (("--random-rate", 2), "random_rate must be"),
        (("--players", 3), "two players"),
        (("--jobs", 0), "jobs must not be 0"),
    ],
)
def test_command_rejects_invalid_options_and_writes_nothing(cli, arguments, message):
    assert message in cli("dataset", *FLAGS, *arguments, exit_code=1)
    assert not [*Path().iterdir()]


def test_json_lines_load_after_an_editor_saved_them(tmp_path):
    (expected := generate_positions("random", RULES, games=3)).save(path := tmp_path / "a.jsonl")
    lines = path.read_text().splitlines()
    assert [*map(json.loads, lines)] == expected.to_rows()
    path.write_text("\r\n\r\n".join(lines), "utf-8-sig", newline="")
    assert_positions_equal(load_positions(path), expected)


@pytest.mark.parametrize("name", ["a.npz", "a.jsonl"])
def test_damaged_file_is_rejected_with_the_remedy(tmp_path, name):
    positions, path = generate_positions("random", RULES, games=3), tmp_path / name
    positions.save(path)
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(ValueError, match=r"is corrupt.*steal-pile dataset"):
        load_positions(path)
    positions.action_values[0] = 0.5
    positions.save(path)
    with pytest.raises(ValueError, match="are inconsistent"):
        load_positions(path)


@pytest.mark.parametrize("name", ["positions-1.npz", "positions-1.jsonl"])
def test_format_1_loads(name):
    positions = load_positions(STORED_DIRECTORY / name)
    assert positions.rules == RULES and analyze_positions("nash", positions).regret.value < 0.001


def test_test_set_is_frozen_and_has_the_oracles_labels():
    digest = sha256(BUNDLED_POSITIONS["test-v1"].read_bytes()).hexdigest()
    assert digest.startswith("c27191b6faa29e6d")
    positions = load_positions(" Test-V1")
    assert len(set(positions.game_indices)) == len(positions) == 3000
    sample = positions[:2300:100]
    regrets = Oracle().evaluate(sample.observations, beliefs=False).regrets
    np.testing.assert_allclose(regrets, sample.regrets, atol=0.004)


def test_test_set_orders_the_baselines(cli):
    output = cli(
        "analyze", "champion", "counting", "random", "--positions", "test-v1", "--out", "a"
    )
    assert "last deal, 3 or 4 moves left" in output and "paired by position" in output
    results = [json.loads(path.read_text()) for path in sorted(Path("a").glob("*/analysis.json"))]
    champion, counting, random = (result["levels"]["all"]["regret"] for result in results)
    assert champion["high"] < counting["low"] and counting["high"] < random["low"]
    assert results[0]["levels"]["deal 5"]["mistake_rate"]["low"] > 0.01
    command = "analyze", "greedy", "--positions"
    assert "do not apply" in cli(*command, "test-v1", "--games", 9, exit_code=1)
    assert "use the standard rules" in cli(*command, "test-v1", *FLAGS, exit_code=1)
    assert "must be test-v1" in cli(*command, "test-v2", exit_code=1)


def test_policy_is_scored_by_the_labels_of_its_actions():
    positions = generate_positions("random", RULES, games=60)
    expected = positions.regrets[range(len(positions)), np.isfinite(positions.regrets).argmax(1)]
    np.testing.assert_equal(analyze_positions(first_legal_policy, positions).regrets, expected)
    analysis = analyze_positions(from_text(lambda x: x.split("one of: ")[1][0]), positions)
    np.testing.assert_equal(analysis.regrets, expected)
    assert analysis.answers["decisions"] == len(positions)
    with pytest.raises(IllegalActionError, match="played illegally"):
        analyze_positions(lambda observations, masks, rng: masks.argmin(axis=1), positions)


def test_policy_without_the_history_sees_its_earlier_turns():
    def record_turns(observations, masks, rng):
        turns.extend(Layout(RULES, observation="visible").get_turn(observations).tolist())
        return masks.argmax(axis=1)

    record_turns.observation, turns = "visible", SharedList()
    positions = generate_positions("random", RULES, games=20)
    analyze_positions(record_turns, positions[positions.turns == 7][:1])
    assert turns == [1, 3, 5, 7]


def test_command_saves_no_empty_data_set(cli):
    command = "dataset", "--deals", 1, "--games", 1, "--min-spread", 0.5, "--out", "a.jsonl"
    assert "lower the minimum spread" in cli(*command, exit_code=1)
    assert not [*Path().iterdir()]


def test_integer_index_and_impossible_position_are_rejected():
    positions = generate_positions("random", RULES, games=3)
    with pytest.raises(TypeError, match="a slice or an array"):
        positions[0]
    LAYOUT.field(positions.observations, "moves")[:] = 1
    with pytest.raises(ValueError, match="is impossible"):
        analyze_positions("random", positions)
