"""Stress and fuzz tests. They are small by default; `make stress` runs them at full size."""

import contextlib
import json
import signal
import subprocess
import sys
import time
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers import ALL_RULES, create_batch_at_turn, run_python
from steal_pile_agents import load
from steal_pile_agents.analysis.position_parser import parse_position
from steal_pile_agents.loading.loader import WEIGHTS_DIRECTORY
from steal_pile_agents.networks.serialization import PolicyHeader, read_tensors, write_tensors
from steal_pile_agents.training.run import Run
from steal_pile_agents.training.settings import Settings
from steal_pile_agents.training.trainer import train
from steal_pile_env import Layout, Record, Rules, parse_cards, random_policy

RULES = Rules(num_ranks=4)
SHORT_RUN_SETTINGS = Settings(steps=2000, envs=16, width=8)
CHAMPION_PATH = WEIGHTS_DIRECTORY / "champion-2.safetensors"


def test_cards_are_conserved_during_random_play(full):
    for seed, rules in enumerate(ALL_RULES):
        num_moves = (100_000_000 if full else 800_000) // len(ALL_RULES)
        games = create_batch_at_turn(rules, 0, num_moves // rules.num_moves + 1, seed)
        layout = Layout(rules, state=True)
        ranks = np.arange(rules.num_ranks)[:, None, None]
        while not games.done:
            games.ask(random_policy, games.rng)
            fields = layout.split_transposed(games.state())
            hands, seen, table = fields["hands"], fields["seen"], fields["table"]
            stock = (fields["stock"] == ranks + 1).sum(axis=1)
            assert (sum(hands) + seen + stock == 4).all()
            assert ((seen - table).sum(axis=0) == sum(fields["pile_sizes"])).all()
            assert max(hands.max(), table.max()) <= 4
            assert (fields["tops"].sum(axis=1) == np.sign(fields["pile_sizes"])).all()
        np.testing.assert_allclose(games.win_shares.mean(axis=1), rules.baseline_win_share)


def start_training(directory, num_steps, *extra_flags):
    flags = f"--ranks 4 --envs 16 --width 8 --games 60 --steps {num_steps}".split()
    # Save after every update, so that some signals arrive during a save. Restore the SIGINT
    # handler, because a background job ignores SIGINT.
    code = (
        "import steal_pile_agents.training.trainer as trainer, steal_pile_agents.cli as cli;"
        "import signal; signal.signal(signal.SIGINT, signal.default_int_handler);"
        "trainer._SAVE_INTERVAL_BOUNDS = 0, 0; cli.main()"
    )
    command = [
        sys.executable,
        "-c",
        code,
        "train",
        "--out",
        directory,
        "--jobs",
        "1",
        *flags,
        *extra_flags,
    ]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def wait_for_new_checkpoint(directory, process):
    path = directory / "checkpoint.safetensors"
    initial_mtime = path.exists() and path.stat().st_mtime_ns
    while not path.exists() or path.stat().st_mtime_ns == initial_mtime:
        assert process.poll() is None, process.stdout.read()
        time.sleep(0.01)


@pytest.mark.slow
def test_run_killed_at_random_times_resumes_to_same_weights(tmp_path, full):
    signals = [signal.SIGKILL] * (20 if full else 1) + [signal.SIGINT]
    directory = tmp_path / "killed"
    num_steps = 3000 * len(signals)
    rng = np.random.default_rng(0)
    for index, signal_number in enumerate(signals):
        process = start_training(directory, num_steps, *(["--resume"] if index else []))
        wait_for_new_checkpoint(directory, process)
        time.sleep(rng.uniform(0, 0.06))
        process.send_signal(signal_number)
        output = process.communicate()[0]
    assert "--resume" in output and "Traceback" not in output
    expected = train(
        Run.new(tmp_path / "uninterrupted", RULES, replace(SHORT_RUN_SETTINGS, steps=num_steps))
    )
    np.testing.assert_equal(train(Run.resume(directory)).weights, expected.weights)


def test_second_run_cannot_use_same_directory(tmp_path):
    first, second = (Run.new(tmp_path, RULES, SHORT_RUN_SETTINGS) for _ in range(2))

    def assert_directory_locked(state):
        for run in second, Run.resume(tmp_path):
            with pytest.raises(FileExistsError, match="another run"):
                train(run)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(first, assert_directory_locked)
    with pytest.raises(FileExistsError, match="already exists: add --resume"):
        train(second)


def test_full_disk_preserves_last_checkpoint(tmp_path, monkeypatch):
    def raise_disk_full(descriptor):
        raise OSError(28, "No space left on device")

    run = Run.new(tmp_path, RULES, SHORT_RUN_SETTINGS)
    with pytest.raises(OSError, match=r"No space left.*checkpoint\.safetensors"):
        train(run, lambda state: monkeypatch.setattr("os.fsync", raise_disk_full))
    monkeypatch.undo()
    assert not list(tmp_path.glob(".*.draft"))
    train(Run.resume(tmp_path))
    assert run.load_checkpoint()[0].steps >= SHORT_RUN_SETTINGS.steps


@pytest.mark.slow
def test_training_does_not_leak_memory(tmp_path, full):
    """Runs in a subprocess, because earlier tests have raised this process's peak memory."""
    code = f"""
from steal_pile_agents.training.run import Run
from steal_pile_agents.training.settings import Settings
from steal_pile_agents.training.trainer import train
from steal_pile_env import Rules
import psutil
def print_rss_bytes(state): print(psutil.Process().memory_info().rss)
settings = Settings(steps={3_000_000 if full else 150_000}, envs=128, width=8, pool_share=0.5)
train(Run.new({str(tmp_path)!r}, Rules(num_ranks=6), settings), print_rss_bytes)"""
    megabytes = np.array(run_python(code).stdout.split(), int) / 2**20
    assert len(megabytes) > 50 and megabytes[-1] - megabytes[len(megabytes) // 4] < 5


def allow_value_error():
    """Suppress ValueError. Any other exception would reach the user as a traceback."""
    return contextlib.suppress(ValueError)


card_text = st.text("23456789TJQKAcdhs10♠♥ ,;:-", max_size=24) | st.text(max_size=12)
json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | card_text,
    lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(["num_players", "x"]), inner),
    max_leaves=4,
)


@given(card_text, card_text, card_text)
def test_fuzzed_card_text_parses_or_raises_value_error(hand, table, piles):
    with allow_value_error():
        cards = parse_cards(hand)
        assert parse_cards(" ".join(map(str, cards))) == cards
    with allow_value_error():
        observations = parse_position(
            Rules(),
            hand,
            table,
            piles,
            policy=random_policy,
            num_samples=2,
            rng=np.random.default_rng(0),
        )
        assert observations.min() >= 0


def mutate_bytes(content, data):
    """Replace up to 3 bytes in the first 2,000 with up to 3 arbitrary bytes."""
    start = data.draw(st.integers(0, min(len(content), 2000)))
    return (
        content[:start]
        + data.draw(st.binary(max_size=3))
        + content[start + data.draw(st.integers(0, 3)) :]
    )


@given(st.data())
def test_fuzzed_record_loads_or_raises_value_error(tmp_path_factory, data):
    path = tmp_path_factory.getbasetemp() / "fuzz.json"
    text = create_batch_at_turn(Rules(), 9, 1).record(0).to_json()
    fields = json.loads(text)
    mutated_fields = fields | {data.draw(st.sampled_from(list(fields))): data.draw(json_values)}
    for content in mutate_bytes(text.encode(), data), json.dumps(mutated_fields).encode():
        path.write_bytes(content)
        with allow_value_error():
            assert "Stock" in str(Record.load(path).view(0))


@given(st.data())
def test_fuzzed_policy_file_loads_or_raises_value_error(tmp_path_factory, data):
    path = tmp_path_factory.getbasetemp() / "fuzz.safetensors"
    header, weights = read_tensors(CHAMPION_PATH, PolicyHeader, 2)
    path.write_bytes(mutate_bytes(CHAMPION_PATH.read_bytes(), data))
    with allow_value_error():
        np.testing.assert_equal(load(path).weights, weights)
    setattr(header, data.draw(st.sampled_from(header.__struct_fields__)), data.draw(json_values))
    write_tensors(path, header, weights)  # a valid checksum, to reach the header validation
    with allow_value_error():
        np.testing.assert_equal(load(path).weights, weights)
