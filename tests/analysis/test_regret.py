import json
import random
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np
import pytest
import torch

from helpers import create_game_after_moves, first_legal_policy
from sequence_form import SequenceForm
from steal_pile_agents import (
    analyze_policy,
    arena,
    from_text,
    load,
    mix_policies,
)
from steal_pile_agents.analysis import shards
from steal_pile_agents.analysis.decisions import classify_positions
from steal_pile_agents.analysis.labeling import NoisyPolicy
from steal_pile_agents.analysis.regret_report import POSITION_TYPES
from steal_pile_agents.solver.nash import Nash
from steal_pile_agents.utils.intervals import Estimate
from steal_pile_env import Record, Rules
from steal_pile_env.game import extract_summary

RULES, FLAGS = Rules(2, 3, 3, 1), ("--ranks", 3, "--hand-size", 3, "--table-size", 1)


def compute_share_against_nash(policy):
    game, nash = SequenceForm(RULES), load("nash", RULES)

    def compute_probabilities(history, mask):
        return policy.probabilities(extract_summary(RULES, history), mask)

    return np.mean(
        [
            game.compute_plan(compute_probabilities, seat)
            @ game.payoffs[seat]
            @ game.compute_plan(nash.probabilities, 1 - seat)
            for seat in (0, 1)
        ]
    )


def test_interval_covers_exact_share_of_a_stateful_policy():
    members = [load(name, RULES) for name in ("greedy", "random")]
    expected = np.mean([*map(compute_share_against_nash, members)])
    analysis = analyze_policy(mix_policies(members), RULES, games=6000)
    assert analysis.share.low < expected < analysis.share.high
    assert analysis.share.half_width < analysis.counted_share.half_width


@pytest.mark.parametrize("random_rate", [0.01, 1])
def test_intervals_have_nominal_coverage_for_strong_and_weak_policies(random_rate):
    rules = Rules(num_ranks=3, hand_size=2, table_size=0)
    policy = NoisyPolicy(load("nash", rules), random_rate)
    analysis = analyze_policy(policy, rules, games=4000)
    for deck_count in 30, 200:
        is_covered = []
        for rows in np.random.default_rng(0).integers(2000, size=(400, deck_count)):
            names = "deck_shares", "regrets", "max_regrets"
            sample = replace(analysis, **{name: getattr(analysis, name)[rows] for name in names})
            pairs = (sample.share, analysis.share), (sample.regret, analysis.regret)
            is_covered.append([x.low <= expected.value <= x.high for x, expected in pairs])
        assert np.mean(is_covered, axis=0).min() >= 0.93


@pytest.mark.slow
def test_intervals_contain_exact_share_of_nash_with_rare_mistakes():
    rules = Rules(num_ranks=3, hand_size=2, table_size=0)
    policy = NoisyPolicy(load("nash", rules), 0.01)
    shares = [analyze_policy(policy, rules, games=400, seed=seed).share for seed in range(50)]
    assert np.mean([share.low <= 0.49844 <= share.high for share in shares]) >= 0.93


def test_forced_moves_have_no_uncertain_regret():
    by_turn = analyze_policy("random", RULES, games=60).regret_by_turn
    assert by_turn[-1] == (0, 0, 0) and by_turn[0].high > by_turn[0].value > 0


def test_regrets_add_up_and_mistakes_are_the_worst_decisions():
    analysis = analyze_policy(first_legal_policy, RULES, games=200, keep=3)
    total = analysis.regret.value
    assert analysis.share.value == pytest.approx(0.5 - total, abs=1e-3) and total > 0.01
    for estimates in analysis.regret_by_deal, analysis.regret_by_turn:
        assert sum(estimate.value for estimate in estimates) == pytest.approx(total)
    assert not analysis.regrets[~analysis.position_types.any(axis=2)].any()
    assert [x.regret for x in analysis.mistakes] == sorted(analysis.regrets.flat)[:-4:-1]
    for mistake in analysis.mistakes:
        mask = mistake.record.game(mistake.turn).observe()[1]
        assert mistake.played_rank == mask.argmax() != mistake.best_rank and mask[mistake.best_rank]
        assert mistake.record.players[mistake.turn % 2] == "first_legal_policy"


def test_nash_has_almost_no_regret():
    analysis = analyze_policy("nash", RULES, games=200)
    assert analysis.regret.value < 0.001 and not analysis.mistakes


def test_estimate_is_unbiased_with_wrong_table_values(monkeypatch):
    nash, expected = load("nash", RULES), compute_share_against_nash(load("greedy", RULES))
    first, middle, final = nash.table.midpoints
    noise = np.random.default_rng(0).random((*middle.bounds.shape[:2], 1), np.float32)
    middle = middle._replace(bounds=noise.repeat(2, 2))
    monkeypatch.setitem(vars(nash.table), "midpoints", [first, middle, final])
    monkeypatch.setattr("steal_pile_agents.analysis.oracle.load_nash", lambda *_: Nash(nash.table))
    analysis = analyze_policy("greedy", RULES, games=4000)
    assert analysis.share.low < expected < analysis.share.high
    assert 0.5 - analysis.regret.value < analysis.share.low


def test_text_policy_is_analyzed():
    policy = from_text(lambda prompt: "Answer: 2", rules=RULES)
    assert analyze_policy(policy, RULES, games=60).regret.low > 0


def test_result_does_not_depend_on_jobs(monkeypatch):
    monkeypatch.setattr(shards, "_SMALL_GAME_SHARD_SIZE", 16)
    first, second = (analyze_policy("random", RULES, games=60, jobs=jobs) for jobs in (1, 2))
    np.testing.assert_equal(first.deck_shares, second.deck_shares)
    assert first.estimate_difference(second).value == 0
    with pytest.raises(ValueError, match="same rules, seed and games"):
        first.estimate_difference(analyze_policy("random", RULES, games=60, seed=1))


@pytest.mark.parametrize(
    ("moves", "expected"),
    [
        ("", ["none of these"]),
        ("7", ["steal available"]),
        ("7 Q", ["own pile at risk", "forced discard"]),
        ("7 Q 2 K 3 7", []),
    ],
)
def test_position_types(moves, expected):
    game = create_game_after_moves("7 9", ["7 2 3 4", "7 Q K A"], moves)
    (types,) = classify_positions(game.rules, *(array[None] for array in game.observe()))
    assert np.array(POSITION_TYPES)[types].tolist() == expected


def test_analyze_command_saves_results_and_reviewable_records(cli):
    output = cli("analyze", "greedy", "random", *FLAGS, "--games", 100, "--out", "a b")
    saved = json.loads(Path("a b/1-greedy/analysis.json").read_text())
    assert (saved["format"], saved["version"], saved["games"]) == ("steal-pile-analysis", 1, 100)
    assert f"{Estimate(**saved['share']):.4f}" in output and "paired by deck" in output
    assert "is not exploitability" in output
    assert Path("a b/2-random/regret.png").read_bytes().startswith(b"\x89PNG")
    worst, path = saved["mistakes"][0], "a b/1-greedy/mistakes/01.json"
    assert "open a b/1-greedy/report.html" in output
    assert Record.load(path).game().done
    assert f"? regret {worst['regret']:.0%}" in cli("replay", path, "--seat", "greedy", "--review")
    assert "already exists" in cli(
        "analyze", "greedy", "random", *FLAGS, "--out", "a b", exit_code=1
    )
    assert "steal-pile solve --capture one" in cli(
        "analyze", "greedy", "--capture", "one", exit_code=1
    )


@pytest.mark.parametrize(
    ("create_generator", "draw_number"),
    [
        (lambda: np.random.default_rng(0), lambda generator: generator.random()),
        (lambda: np.random.RandomState(0), lambda generator: generator.random()),
        (lambda: random.Random(0), lambda generator: generator.random()),
        (lambda: torch.Generator().manual_seed(0), lambda x: torch.rand((), generator=x).item()),
    ],
)
@pytest.mark.slow
def test_shards_do_not_repeat_the_numbers_of_own_generator(
    create_generator, draw_number, monkeypatch
):
    monkeypatch.setattr(shards, "_SMALL_GAME_SHARD_SIZE", 8)
    generator = create_generator()
    decks = shards.split_decks(RULES, 30)
    results = shards.map_shards(lambda _: draw_number(generator), RULES, decks, 0, 2, max)
    assert len(set(results)) == 4


@pytest.mark.parametrize(
    ("statement", "generator"),
    [
        ("np.random.seed(0)", "np.random"),
        ("import random; random.seed(0)", "random"),
        ("generator = np.random.default_rng(0)", "generator"),
    ],
)
def test_workers_draw_independent_numbers_from_a_seeded_module(tmp_path, statement, generator):
    (path := tmp_path / "seeded.py").write_text(
        f"import numpy as np\n{statement}\n"
        "def policy(observation, mask, rng):\n"
        f"    with open({str(tmp_path / 'draws')!r}, 'a') as file:\n"
        f"        print({generator}.random(), file=file)\n"
        "    return mask.argmax(axis=1)\n"
    )

    def list_draws(evaluate, **options):
        (tmp_path / "draws").write_text("")
        evaluate(rules=RULES, games=2000, jobs=2, **options)
        return sorted((tmp_path / "draws").read_text().split())

    name = f"{path}:policy"
    for evaluate in partial(analyze_policy, name), partial(arena, [name, "random"]):
        draws = list_draws(evaluate)
        assert len(set(draws)) == len(draws) > 30
    assert list_draws(evaluate) == draws != list_draws(evaluate, seed=1)


@pytest.mark.parametrize(
    "command", [("analyze", "greedy", "random"), ("arena", "greedy", "random", "--jobs", 1)]
)
def test_full_disk_prints_results_and_allows_a_retry(cli, monkeypatch, command):
    def fail_after_three_files(descriptor):
        if next(file_counter) >= 3:
            raise OSError(28, "No space left on device")

    arguments, file_counter = (*command, *FLAGS, "--games", 60, "--keep", 2, "--out", "a"), count()
    with monkeypatch.context() as patch:
        patch.setattr("os.fsync", fail_after_three_files)
        output = cli(*arguments, exit_code=1)
    assert "No space left" in output and "win share" in output
    assert not any(path.is_file() for path in Path().rglob("*"))
    assert "Saved in a" in cli(*arguments)
