from dataclasses import asdict

import numpy as np
import pyspiel
import pytest
from open_spiel.python.algorithms import cfr, evaluate_bots
from open_spiel.python.algorithms.exploitability import exploitability as compute_exploitability
from open_spiel.python.bots.policy import PolicyBot
from open_spiel.python.bots.uniform_random import UniformRandomBot
from open_spiel.python.policy import UniformRandomPolicy

from helpers import create_batch_at_turn
from steal_pile_agents import arena, compute_best_response, exploitability, mix_policies
from steal_pile_agents.openspiel import from_openspiel, to_openspiel_bot, to_openspiel_policy
from steal_pile_env import Rules, random_policy
from steal_pile_env.openspiel import NAME

RULES = Rules(num_ranks=2, hand_size=2, table_size=1)
GAME = pyspiel.load_game(NAME, asdict(RULES))


@pytest.mark.parametrize("name", ["random", "nash"])
def test_openspiel_computes_the_same_exploitability(name):
    actual = compute_exploitability(GAME, to_openspiel_policy(name, GAME))
    assert actual == pytest.approx(2 * exploitability(name, RULES).share - 1, abs=1e-5)


def test_cfr_average_policy_has_the_same_exploitability_here():
    solver = cfr.CFRSolver(GAME)
    for _ in range(3):
        solver.evaluate_and_update_policy()
    expected = compute_exploitability(GAME, solver.average_policy())
    actual = 2 * exploitability(from_openspiel(solver.average_policy(), GAME), RULES).share - 1
    assert actual == pytest.approx(expected) and expected > 0.001


def test_bot_of_a_stateful_policy_plays_openspiel_games():
    game, rng = pyspiel.load_game(NAME), np.random.RandomState(0)
    bots = [
        to_openspiel_bot(mix_policies(["greedy", "counting"]), game, 0, seed=0),
        UniformRandomBot(1, rng),
    ]
    returns = [
        evaluate_bots.evaluate_bots(game.new_initial_state(), bots, rng)[0] for _ in range(40)
    ]
    assert np.mean(returns) > 0
    with pytest.raises(ValueError, match="create a bot for each seat"):
        evaluate_bots.evaluate_bots(game.new_initial_state(), [bots[0]] * 2, rng)


class MoveCounter:
    count = 0

    def __call__(self, observation, mask, rng):
        self.count += 1
        assert self.count <= RULES.moves_per_player
        return mask.argmax(axis=1)


def test_bot_starts_each_game_with_a_new_copy():
    bots, rng = (
        [to_openspiel_bot(MoveCounter(), GAME, seat) for seat in (0, 1)],
        np.random.RandomState(0),
    )
    for _ in range(2):
        assert sum(evaluate_bots.evaluate_bots(GAME.new_initial_state(), bots, rng)) == 0


class RecordingBot(pyspiel.Bot):
    def __init__(self):
        super().__init__()
        self.states = []

    def step(self, state):
        self.states.append(state)
        return state.legal_actions()[0]


@pytest.mark.parametrize("rules", [Rules(), Rules(3, 5, 3, 0)])
def test_bot_gets_the_players_information_and_random_hidden_cards(rules):
    for turn in 0, 4:
        games, bot = create_batch_at_turn(rules, turn, 64), RecordingBot()
        games = games.take([games.observe()[1].sum(axis=1).argmax()])
        observation, mask = (
            array.repeat(8, axis=0) for array in games.observe(observation="history")
        )
        from_openspiel(bot, pyspiel.load_game(NAME, asdict(rules)))(observation, mask, games.rng)
        for state in bot.states:
            np.testing.assert_array_equal(state.observe(games.seat)[0], games.observe()[0][0])
        assert len({state.information_state_string() for state in bot.states}) == 1
        assert len({*map(str, bot.states)}) > 1


def test_forced_moves_do_not_reach_policy_bot():
    """It returns -1 if action 0 is the only legal one."""
    bots = [PolicyBot(seat, np.random.RandomState(0), UniformRandomPolicy(GAME)) for seat in (0, 1)]
    assert arena([from_openspiel(bots, GAME), "random"], RULES, games=60)["deals"] == 30


def test_bots_by_seat_are_an_arena_entrant():
    bots = [UniformRandomBot(seat, np.random.RandomState(0)) for seat in (0, 1)]
    share = arena({"a": from_openspiel(bots, GAME), "b": "random"}, RULES, games=200)[
        "cross_table"
    ]["a"]["b"]
    assert share["low"] < 0.5 < share["high"]


@pytest.mark.parametrize(
    ("convert", "message"),
    [
        (lambda: to_openspiel_policy(random_policy, GAME), "needs a method probabilities"),
        (lambda: to_openspiel_policy("greedy", pyspiel.load_game("kuhn_poker")), "game must be"),
        (lambda: to_openspiel_bot("greedy", GAME, 2), "player must be an integer from 0 to 1"),
        (lambda: from_openspiel(random_policy, GAME), "a Bot or a list of 2 bots"),
    ],
)
def test_invalid_arguments_are_rejected(convert, message):
    with pytest.raises(ValueError, match=message):
        convert()


def test_best_response_accepts_a_native_openspiel_policy():
    game = pyspiel.load_game("python_steal_pile", {"num_ranks": 2, "hand_size": 2, "table_size": 0})
    policy = from_openspiel(pyspiel.UniformRandomPolicy(game), game)
    expected = compute_best_response("random", game.rules).share
    assert compute_best_response(policy, game.rules).share == pytest.approx(expected)
