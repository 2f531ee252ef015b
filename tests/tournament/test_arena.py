import csv
import json
import sys
import tracemalloc
from itertools import count

import numpy as np
import pytest

from helpers import estimate_win_share, first_legal_policy, run_python
from steal_pile_agents import EntrantError, arena, from_function, load
from steal_pile_agents.tournament import report
from steal_pile_agents.tournament.match import create_dealt_games, play_match
from steal_pile_agents.training.run import Run
from steal_pile_agents.training.settings import Settings
from steal_pile_agents.training.trainer import train
from steal_pile_agents.utils.intervals import Estimate
from steal_pile_agents.utils.seeds import SeedNamespace, create_seed_sequence
from steal_pile_env import IllegalActionError, Layout, Record, Rules
from steal_pile_env.game.decks import shuffle_decks

MARKUP_NAME = "=cmd|<b>$x_{$\x1b[0m"  # a CSV formula, Markdown, HTML, mathtext and an ANSI escape


def last_legal_policy(observation, mask, rng):
    return mask.shape[1] - 1 - mask[:, ::-1].argmax(axis=1)


def clear_timings(result):
    entrants = [entrant | {"seconds_per_move": 0} for entrant in result["entrants"]]
    return result | {"entrants": entrants}


@pytest.fixture(scope="module")
def three_entrant_result():
    return arena(["random", "counting", "greedy"], Rules(4), games=2000, seed=3, keep=2)


@pytest.fixture(scope="module")
def saved_result(tmp_path_factory):
    """Return a result of NumPy-typed arguments, and the directory in which it is saved."""
    entrants = {MARKUP_NAME: "random", "greedy": "greedy"}
    result = arena(entrants, games=np.int64(200), seed=np.int8(0), keep=2)
    directory = tmp_path_factory.mktemp("arena")
    report.save(result, directory)
    return result, directory


@pytest.mark.parametrize(("num_players", "expected"), [(2, 0.623), (3, 0.449), (4, 0.344)])
@pytest.mark.slow
def test_greedy_win_share_against_random_matches_independent_measurement(num_players, expected):
    result = arena(["greedy", "random"], Rules(num_players), games=120_000, tables="first")
    win_share = result["cross_table"]["greedy"]["random"]
    assert win_share["low"] - 0.002 < expected < win_share["high"] + 0.002
    greedy_scores = result["tables"][0]["results"]["greedy"]
    assert np.mean(greedy_scores["share_by_seat"]) == pytest.approx(win_share["value"])


def test_win_share_depends_on_seat_among_four_greedy_players():
    lineup_result = arena(["greedy"] * 2, Rules(4), games=60_000, tables="first")["tables"][0]
    win_share_by_seat = lineup_result["results"]["greedy #2"]["share_by_seat"]
    assert win_share_by_seat == pytest.approx([0.21, 0.23, 0.26, 0.30], abs=0.012)


@pytest.mark.slow
def test_win_share_intervals_have_95_percent_coverage():
    rules = Rules(num_ranks=3, hand_size=2)
    entrants = ["greedy", "random"]
    true_value = estimate_win_share(*entrants, rules, 2_000_000)["value"]
    results = [arena(entrants, rules, games=200, seed=seed) for seed in range(1, 301)]
    intervals = [result["cross_table"]["greedy"]["random"] for result in results]
    is_covered = [interval["low"] <= true_value <= interval["high"] for interval in intervals]
    assert np.mean(is_covered) >= 0.95


def test_identical_policies_tie_exactly_with_nonzero_interval_width():
    result = arena([first_legal_policy] * 3, games=200)
    lineup_result = result["tables"][0]
    max_rate = 1 - 0.025 ** (1 / 100)  # the Clopper-Pearson bound for 0 events in 100 deals
    scores = lineup_result["results"]["first_legal_policy"]
    expected_win_share = [0.5, 0.5 - max_rate / 2, 0.5 + max_rate / 2]
    assert list(scores["share"].values()) == pytest.approx(expected_win_share)
    assert list(scores["margin"].values()) == pytest.approx([0, -52 * max_rate, 52 * max_rate])
    assert lineup_result["differences"][0]["p_value"] == 1
    assert result["entrants"][0]["rating"]["low"] < -5


def test_precision_does_not_stop_early_when_policies_rarely_differ():
    rules = Rules(num_ranks=4)
    greedy = load("greedy", rules)

    def almost_greedy_policy(observation, mask, rng):
        actions = greedy(observation, mask, rng)
        opponent_pile_sizes = Layout(rules).field(observation, "pile_sizes")[:, 1]
        return np.where((opponent_pile_sizes == 12) & mask[:, 3], mask.argmax(axis=1), actions)

    result = arena({"a": almost_greedy_policy, "b": greedy}, rules, precision=1e-3)
    assert result["deals"] > 1800
    assert 0 < Estimate(**result["cross_table"]["a"]["b"]).half_width <= 1e-3


def test_lineup_statistics_match_direct_computation():
    rules = Rules(3, num_ranks=4)
    entrants = {"a": first_legal_policy, "b": last_legal_policy}
    (lineup_result,) = arena(entrants, rules, games=90, tables="first", seed=5)["tables"]
    dealt_games = create_dealt_games(rules, 30, create_seed_sequence(5, SeedNamespace.ARENA, 0))
    win_shares, leads = np.zeros((2, 3, 30))
    for seat in range(3):
        games = dealt_games.copy()
        while not games.done:
            games.ask(first_legal_policy if games.seat == seat else last_legal_policy, None)
        win_shares[seat], leads[seat] = games.win_shares[:, seat], games.leads[:, seat]
    deal_means = win_shares.mean(axis=0)

    scores, opponent_scores = lineup_result["results"].values()
    assert (lineup_result["lineup"], lineup_result["games"]) == (["a", "b", "b"], 90)
    assert scores["ties"] == pytest.approx(np.mean((win_shares > 0) & (win_shares < 1))) != 0
    assert scores["share_by_seat"] == pytest.approx(win_shares.mean(axis=1))
    for interval, expected in [
        (scores["share"], Estimate.from_values(deal_means)),
        (opponent_scores["share"], Estimate.from_values((1 - deal_means) / 2, 0, 0.5)),
        (scores["margin"], Estimate.from_values(leads.mean(axis=0), -16, 16)),
        (
            lineup_result["differences"][0]["difference"],
            Estimate.from_values(1.5 * deal_means - 0.5, -0.5, 1),
        ),
    ]:
        assert tuple(interval.values()) == pytest.approx(expected)


def test_significance_uses_bonferroni_correction():
    results = [arena(["greedy", "random"], Rules(3), games=150, seed=seed) for seed in range(20)]
    pairs = [
        pair
        for result in results
        for lineup_result in result["tables"]
        for pair in lineup_result["differences"]
    ]
    assert all(pair["significant"] == (pair["p_value"] < 0.05 / 2) for pair in pairs)
    assert {np.digitize(pair["p_value"], [0.05 / 2, 0.05, 0.99]) for pair in pairs} >= {0, 1, 2}


def test_ratings_use_elo_scale_with_zero_mean():
    result = arena(["greedy", "greedy", "random"], games=20_000)
    greedy, second_greedy, random = (entrant["rating"] for entrant in result["entrants"])
    win_share = result["cross_table"]["greedy"]["random"]
    elo_difference, low, high = (400 * np.log10(p / (1 - p)) for p in win_share.values())
    assert greedy["value"] - random["value"] == pytest.approx(elo_difference, abs=0.1)
    assert greedy["value"] + second_greedy["value"] + random["value"] == pytest.approx(0, abs=1e-6)
    assert random["high"] - random["low"] == pytest.approx(2 / 3 * (high - low), rel=0.25)


def test_policy_arrays_are_writable_in_workers():
    class BufferedPolicy:
        def __init__(self):
            self.buffer = np.zeros(1_000_000)

        def __call__(self, observation, mask, rng):
            self.buffer[0] += 1
            return mask.argmax(axis=1)

    assert arena([BufferedPolicy(), "greedy"], games=200, jobs=2)["deals"] == 100


def test_precision_sets_interval_half_width():
    result = arena(["greedy", "random"], precision=np.float32(0.01))
    win_share = json.loads(json.dumps(result))["cross_table"]["greedy"]["random"]
    assert 0.008 < win_share["high"] - win_share["value"] <= 0.01


def test_win_shares_sum_to_one_in_head_to_head_and_mixed_lineups(three_entrant_result):
    assert len(three_entrant_result["tables"]) == 6 + 3
    for lineup_result in three_entrant_result["tables"]:
        scores = lineup_result["results"]
        win_shares = [scores[name]["share"]["value"] for name in lineup_result["lineup"]]
        assert sum(win_shares) == pytest.approx(1)


def test_rating_intervals_separate_baselines(three_entrant_result):
    random, counting, greedy = (entrant["rating"] for entrant in three_entrant_result["entrants"])
    assert random["high"] < greedy["low"] < greedy["value"] < greedy["high"] < counting["low"]


def test_result_does_not_depend_on_jobs(three_entrant_result):
    result = arena(["random", "counting", "greedy"], Rules(4), games=2000, seed=3, keep=2, jobs=2)
    assert clear_timings(result) == clear_timings(json.loads(json.dumps(three_entrant_result)))


def test_arena_decks_are_disjoint_from_training_decks(tmp_path, monkeypatch):
    rules = Rules(num_ranks=6)
    deck_batches = []
    for module in "steal_pile_env.engine.batch", "steal_pile_agents.training.collector":
        monkeypatch.setattr(
            f"{module}.shuffle_decks",
            lambda *args: deck_batches.append(shuffle_decks(*args)) or deck_batches[-1],
        )

    def pop_recorded_decks():
        decks = {ranks.tobytes() for batch in deck_batches for ranks in batch // 4}
        deck_batches.clear()
        return decks

    train(Run.new(tmp_path, rules, Settings(steps=4000, envs=16, width=8, pool_share=0.5)))
    training_decks = pop_recorded_decks()
    arena(["greedy", "random"], rules, games=4000)
    arena_decks = pop_recorded_decks()
    assert len(training_decks) > 1500
    assert len(arena_decks) == 2000
    assert not training_decks & arena_decks


@pytest.mark.slow
def test_peak_memory_does_not_grow_with_game_count():
    peak_sizes = []
    for game_count in 150_000, 900_000:
        tracemalloc.start()
        arena(["random", "random"], Rules(num_ranks=3), games=game_count)
        peak_sizes.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peak_sizes[1] < 1.2 * peak_sizes[0]


@pytest.mark.parametrize(
    ("policy", "error_type", "message"),
    [
        (lambda _, mask, rng: mask.argmin(axis=1), IllegalActionError, "played illegally"),
        (lambda _, mask, rng: mask.fill(1) or mask.argmin(axis=1), IllegalActionError, "illegally"),
        (lambda _, mask, rng: mask, EntrantError, "shape"),
        (lambda _, mask, rng: 1 / 0, EntrantError, "ZeroDivisionError"),
    ],
)
def test_entrant_error_reports_name_and_game_state(policy, error_type, message):
    with pytest.raises(error_type, match=rf"'mine'.*{message}.*move \d+, seat \d, hand .* table"):
        arena({"greedy": "greedy", "mine": policy})


def test_mutating_policy_inputs_does_not_change_result():
    def mutating_policy(observation, mask, rng):
        actions = first_legal_policy(observation, mask, rng)
        observation[:], mask[:] = 3, True
        return actions

    unbatched_policy = from_function(lambda observation, mask: mask.argmax())
    results = [
        arena({"a": policy, "b": "greedy"}, games=200)
        for policy in (first_legal_policy, mutating_policy, unbatched_policy)
    ]
    assert results[0]["tables"] == results[1]["tables"] == results[2]["tables"]


def test_saved_json_equals_result(saved_result):
    result, directory = saved_result
    assert json.loads((directory / "results.json").read_text()) == result


def test_save_escapes_markup_in_entrant_names(saved_result):
    _, directory = saved_result
    row = next(csv.DictReader((directory / "results.csv").read_text().splitlines()))
    assert row["entrant"].startswith("'=") and row["table"].startswith("'=")
    markdown = (directory / "results.md").read_text()
    assert "<b>" not in markdown and "\x1b" not in markdown
    assert (directory / "heatmap.png").read_bytes().startswith(b"\x89PNG")


def test_saved_worst_losses_replay_to_reported_margins(saved_result):
    result, directory = saved_result
    for loss, path in zip(result["worst_losses"], sorted(directory.glob("games/*")), strict=True):
        record = Record.load(path)
        assert record.game().leads[record.players.index(loss["entrant"])] == loss["margin"] < -35


@pytest.mark.parametrize(
    "kwargs",
    [
        {"games": 0},
        {"games": 9, "precision": 0.1},
        {"precision": 0},
        {"precision": "fine"},
        {"seed": -1},
        {"jobs": 0},
    ],
)
def test_invalid_argument_raises_value_error_with_parameter_name(kwargs):
    with pytest.raises(ValueError, match=next(iter(kwargs))):
        arena(["greedy", "random"], **kwargs)


def test_entrant_count_is_limited_to_32():
    assert len(arena(["random"] * 32, Rules(num_ranks=2), games=1, tables="first")["tables"]) == 31
    with pytest.raises(ValueError, match="2 to 32"):
        arena(["random"] * 33)


def test_seconds_per_move_averages_over_all_seats_of_entrant(monkeypatch):
    # With this clock, each policy call takes one second for its batch of 30 games.
    monkeypatch.setattr("steal_pile_agents.tournament.match.perf_counter", count().__next__)
    result = arena(["greedy", "random"], Rules(3, 4), games=90)
    seconds_per_move = [entrant["seconds_per_move"] for entrant in result["entrants"]]
    assert seconds_per_move == pytest.approx([1 / 30] * 2)


def test_vectorized_policies_play_same_decks_in_one_batch(monkeypatch):
    deck_batches = []

    def record_and_play_match(dealt_games, *args):
        deck_batches.append(dealt_games.decks)
        return play_match(dealt_games, *args)

    monkeypatch.setattr(sys.modules[arena.__module__], "play_match", record_and_play_match)
    for entrant in "greedy", first_legal_policy:
        arena([entrant, "random"], games=1000)
    merged_batch, *shards = deck_batches[::2]  # each batch is played in two seatings
    assert len(shards) == 8 and (merged_batch == np.vstack(shards)).all()


@pytest.mark.slow
def test_main_module_policies_run_in_workers_unless_unpicklable():
    code = """
import threading
from dataclasses import dataclass
from steal_pile_agents import arena
def function(observation: Undefined, mask, rng): return mask.argmax(axis=1)
@dataclass
class Player:
    state: Undefined
    def __call__(self, observation: Undefined, mask, rng): return mask.argmax(axis=1)
print(arena([function, Player(0), "__main__:function"], games=60, jobs=2)["deals"])
arena([function, Player(threading.Lock())], games=60, jobs=2)"""
    process = run_python(code)
    assert process.stdout.strip() == "30" and "use jobs=1" in process.stderr.splitlines()[-1]
