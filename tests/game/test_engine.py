"""The stateful API, `Games` and `Game`."""

import copy
import pickle
import tracemalloc
from hashlib import sha256

import gymnasium
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare

from helpers import (
    create_batch_at_turn,
    create_game_after_moves,
    generate_rules,
)
from steal_pile_agents.policies.action_sampling import sample_uniform_action
from steal_pile_env import (
    Game,
    Games,
    IllegalActionError,
    Rules,
    env,
    random_policy,
)

SEEDS = st.integers(0, 2**32)


@given(generate_rules(), SEEDS, st.sampled_from(["win", "cards"]))
def test_rewards_sum_to_zero(rules, seed, reward):
    games = Games(rules, 16, seed, reward)
    games.reset()
    while not games.done:
        games.ask(random_policy, games.rng)
        np.testing.assert_allclose(games.returns.sum(axis=1), 0, atol=1e-12)


@given(generate_rules(), SEEDS)
def test_game_is_equivariant_under_rank_permutation(rules, seed):
    rng = np.random.default_rng(seed)
    deck, rank_permutation = rng.permutation(rules.num_cards), rng.permutation(rules.num_ranks)
    games = Games(rules, 2)
    games.reset([deck, 4 * rank_permutation[deck // 4] + deck % 4])
    while not games.done:
        observations, masks = games.observe()
        first, second = games.layout.block(observations)
        assert (second[rank_permutation] == first).all()
        action = sample_uniform_action(masks, rng)[0]
        games.step([action, rank_permutation[action]])
    assert (games.pile_sizes[0] == games.pile_sizes[1]).all()


@pytest.mark.parametrize("num_games", [200, 6000])
def test_sample_uniform_action_is_uniform_over_legal_actions(num_games):
    rng = np.random.default_rng(0)
    masks = np.tile([True, False, True, True, False], (num_games, 1))
    counts = np.bincount(np.concatenate([sample_uniform_action(masks, rng) for _ in range(9)]))
    assert counts.nonzero()[0].tolist() == [0, 2, 3]
    assert chisquare(counts[[0, 2, 3]]).pvalue > 0.001


def test_seeded_decks_match_environment_version_0():
    games = create_batch_at_turn(Rules(), 0, num_games=2, seed=0)
    game = Game(seed=0)
    game.reset()
    assert games.record(1).deck[:6] == (38, 22, 26, 12, 18, 33)
    assert game.record().deck[:6] == (38, 11, 18, 10, 23, 28)


@pytest.mark.parametrize(
    "copy_games", [Games.copy, copy.deepcopy, lambda games: pickle.loads(pickle.dumps(games))]
)
def test_copy_continues_identically_and_independently(copy_games):
    games = create_batch_at_turn(Rules(3), 7)
    clone, states = copy_games(games), []
    for batch in games, clone:
        while not batch.done:
            batch.ask(random_policy, batch.rng)
        final_state = batch.state()
        batch.reset()
        states.append((final_state, batch.state()))
    np.testing.assert_equal(*states)


def test_take_repeats_game_in_independent_batch():
    games = create_batch_at_turn(Rules(), 9)
    original_state, repeated = games.state(), games.take([5] * 100)
    assert (repeated.state() == original_state[5]).all()
    assert repeated.record(99) == games.record(5)
    repeated.ask(random_policy, repeated.rng)
    assert (games.state() == original_state).all()


@pytest.mark.parametrize(
    ("create_actions", "error", "message"),
    [
        (lambda legal, _: legal[:3], ValueError, r"shape \(4,\)"),
        (lambda legal, _: legal[:, None], ValueError, r"shape \(4,\)"),
        (lambda legal, _: legal + 0.5, ValueError, "must be integers"),
        (lambda legal, _: legal > 0, ValueError, "must be integers"),
        (lambda legal, _: None, ValueError, "must be integers"),
        (lambda legal, _: legal - 13, IllegalActionError, "game 0"),
        (lambda legal, _: legal + 256, IllegalActionError, "game 0"),
        (
            lambda legal, illegal: [*legal[:3], illegal[3]],
            IllegalActionError,
            "game 3.*legal actions are",
        ),
    ],
)
def test_step_rejects_invalid_actions_without_changing_state(create_actions, error, message):
    games = create_batch_at_turn(Rules(), 5, num_games=4)
    original_state, mask = games.state(), games.observe()[1]
    with pytest.raises(error, match=message):
        games.step(create_actions(mask.argmax(axis=1), mask.argmin(axis=1)))
    assert (games.state() == original_state).all()


@pytest.mark.parametrize(
    "decks", [[[0] * 52], [list(range(51))], [np.arange(52.0)], [range(1, 53)], [range(52)] * 2]
)
def test_reset_rejects_invalid_decks_without_changing_state(decks):
    games = create_batch_at_turn(Rules(), 5, num_games=1)
    with pytest.raises(ValueError, match="deck"):
        games.reset(decks)
    assert games.turn == 5


def test_step_before_reset_raises_runtime_error():
    with pytest.raises(RuntimeError, match="reset"):
        Games().step([0])


def test_step_after_game_end_raises_runtime_error():
    with pytest.raises(RuntimeError, match="over"):
        create_batch_at_turn(Rules(), 48, num_games=1).step([0])


def test_num_games_above_limit_raises_value_error():
    with pytest.raises(ValueError, match="10,000,000"):
        Games(num_games=10**12)


def test_peak_memory_is_below_1000_bytes_per_game():
    tracemalloc.start()
    create_batch_at_turn(Rules(4), 48, num_games=50_000)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes / 50_000 < 1000


@pytest.mark.parametrize(
    ("action", "action_text"),
    [(-1, "-1"), (0, "0 (the 2)"), (12, "12 (the A)"), (13, "13"), (14, "14")],
)
def test_illegal_action_error_lists_action_and_legal_actions(action, action_text):
    game = create_game_after_moves("4C 5C", ["7S KS", "8D 9D"], "")
    games = Games(Rules(2, 13, 2, 2))
    games.reset([game.record().deck])
    for engine, argument in (game, action), (games, [action]):
        with pytest.raises(IllegalActionError) as error_info:
            engine.step(argument)
        assert str(error_info.value) == (
            f"game 0: seat 0 cannot play action {action_text}; "
            "the legal actions are 5 (the 7), 11 (the K)"
        )


def test_deck_error_names_deck_and_missing_card():
    message = "deck 1 is missing card 6: each deck must be a permutation of 0 to 7"
    with pytest.raises(ValueError, match=message):
        Games(Rules(num_ranks=2), 2).reset([range(8), [*range(6), 0, 0]])


def test_threaded_batch_matches_serial_and_reports_first_illegal_game():
    serial, threaded = (
        create_batch_at_turn(Rules(3), 13, num_games=50_001, threads=n) for n in (1, 3)
    )
    np.testing.assert_equal(threaded.observe(), serial.observe())
    mask = serial.observe()[1]
    actions = mask.argmax(axis=1)
    actions[[20_000, 50_000]] = mask[[20_000, 50_000]].argmin(axis=1)
    with pytest.raises(IllegalActionError, match="game 20000"):
        threaded.step(actions)
    np.testing.assert_equal(threaded.state(), serial.state())


@pytest.mark.parametrize("index", [32, -33, 2**40])
def test_take_raises_index_error_for_index_out_of_range(index):
    with pytest.raises(IndexError):
        create_batch_at_turn(Rules(), 3).take([0, index])


@pytest.mark.parametrize(
    ("num_players", "expected"),
    [
        (2, ["bae62d50d9a4", "a5c7080307e4", "5c2667ee6629", "2520bce26bda"]),
        (3, ["466c5ea4e3db", "e21f400d6cf8", "888dd2ec5d4d", "e836bee2e84a"]),
        (4, ["5d5056e07b41", "03ef367da112", "adcbcbe0a289", "64eb88c30a1a"]),
    ],
)
def test_seeds_reproduce_games_of_release_0_2_0(num_players, expected):
    rules, logs = Rules(num_players), ([], [], [], [])
    games = Games(rules, 700, seed=num_players)
    game = Game(rules, seed=num_players)
    aec = env(rules=rules)
    gym_env = gymnasium.make("StealPile-v0", rules=rules, opponent="greedy")
    for seed in num_players, None, None:
        games.reset()
        game.reset()
        aec.reset(seed=seed)
        gym_env.reset(seed=seed)
        for _ in range(5):
            gym_env.step(gym_env.action_masks().argmax())
        records = games.record(699), game.record(), aec.record(), gym_env.record()
        for log, record in zip(logs, records, strict=True):
            log.append((record.deck, record.dealer, record.players, record.moves))
    assert [sha256(repr(log).encode()).hexdigest()[:12] for log in logs] == expected
