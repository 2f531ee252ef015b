import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers import create_batch_at_turn, create_game_after_moves, generate_rules
from steal_pile_env import Game, Games, Layout, Rules, env, random_policy


@given(generate_rules(), st.integers(0, 2**32), st.floats(0, 1))
def test_restored_games_continue_identically(rules, seed, fraction):
    games = create_batch_at_turn(rules, int(fraction * rules.num_moves), 5, seed, reward="cards")
    state = games.state(seed % rules.num_players)
    restored = Games.from_state(rules, state, reward="cards")
    game = Game.from_state(rules, state[0].astype(np.float32))
    while not games.done:
        actions = random_policy(*games.observe(), games.rng)
        games.step(actions)
        restored.step(actions)
        game.step(actions[0])
        assert (restored.state() == games.state()).all()
        assert (game.state() == games.state()[0]).all()
    assert restored.done and (restored.returns == games.returns).all()


def test_from_state_accepts_aec_environment_state():
    aec = env(num_players=3)
    aec.reset(seed=0)
    game = Game.from_state(aec.rules, aec.state())
    assert (game.observe()[0] == aec.last()[0]["observation"]).all()


SEVEN, KING = 5, 11


@pytest.mark.parametrize(
    ("name", "index", "value", "message"),
    [
        ("table", KING, -1, "table must be integers from 0 to 4"),
        ("table", KING, 0.5, "table must be integers"),
        ("seat", (), 2, "seat must be integers from 0 to 1"),
        ("hand", SEVEN, 1, "hand must equal"),
        ("stock", 51, 1, "4 cards of each rank"),
        ("table", KING, 1, "table must be part of seen"),
        ("pile_sizes", 1, 3, "pile_sizes must sum"),
        ("hand_sizes", 0, 1, "hand_sizes must match turn 1"),
        ("stock_size", (), 40, "stock_size must match"),
        ("played", (SEVEN, 1), 0, "count of played"),
        ("passed", (KING, 0), 1, "passed must be 0"),
        ("tops", (KING, 1), 1, "one rank for each pile"),
        ("last_capturer", 0, 1, "last_capturer must be one player"),
    ],
)
def test_from_state_reports_violated_requirement(name, index, value, message):
    game = create_game_after_moves("7C 3C", ["7S JD", "9H KD"], "7S")
    state = game.state().astype(float)
    Layout(game.rules, state=True).field(state, name)[index] = value
    with pytest.raises(ValueError, match=message):
        Game.from_state(game.rules, state)


def test_from_state_rejects_mixed_turns():
    early, late = (create_batch_at_turn(Rules(), turn, num_games=1).state() for turn in (2, 4))
    with pytest.raises(ValueError, match=r"game 1 is impossible.*same turn"):
        Games.from_state(Rules(), np.vstack([early, late]))


def test_from_state_rejects_wrong_shape():
    states = create_batch_at_turn(Rules(), 2, num_games=1).state()
    for state in states[0], states[:, :-1], None:
        with pytest.raises(ValueError, match=r"shape \(games, 203\)"):
            Games.from_state(Rules(), state)


def test_restored_game_has_no_history_until_reset():
    state = create_batch_at_turn(Rules(), 5, num_games=1).state()[0]
    game = Game.from_state(Rules(), state)
    for operation in game.record, lambda: Game.from_state(Rules(), state, observation="history"):
        with pytest.raises(ValueError, match="from a state"):
            operation()
    game.reset()
    assert game.observe(None, "history")[0].shape == (177,) and not game.record().moves
