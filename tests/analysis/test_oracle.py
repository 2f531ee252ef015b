"""The oracle, against brute force, a sequence form without symmetry, and OpenSpiel."""

from dataclasses import asdict

import numpy as np
import pyspiel
import pytest
from open_spiel.python.algorithms.best_response import BestResponsePolicy

from helpers import HOUSE_RULES, create_batch_at_turn, create_game_after_moves, format_rules_id
from sequence_form import SequenceForm, list_rank_sequences
from steal_pile_agents import Oracle, Search
from steal_pile_agents.openspiel import to_openspiel_policy
from steal_pile_agents.solver import deal_policy
from steal_pile_agents.solver.nash import Nash
from steal_pile_env import Games, Layout, Rules
from steal_pile_env.openspiel import NAME

RULES, SMALL_RULES = Rules(2, 5, 3, 2), Rules(2, 3, 3, 1)


def observe_random_games(rules, num_games):
    """Return the observations (turns, games, size), and the opponent's hand at each."""
    games, observations, hands = create_batch_at_turn(rules, 0, num_games), [], []
    while not games.done:
        observations.append(games.observe(observation="history")[0])
        hands.append(games.layout.field(games.observe(1 - games.seat)[0], "hand"))
        games.step((games.rng.random(hands[0].shape) + games.observe()[1]).argmax(axis=1))
    return np.array(observations), np.array(hands)


def test_steal_wins_and_the_opponents_last_cards_are_deduced():
    game = create_game_after_moves("2 2 3 4", ["2 3", "2 3"], "2 3 3 2 4", num_ranks=3)
    observation, mask = game.observe(observation="history")
    result = Oracle(game.rules).evaluate([observation])
    assert np.isnan(result.action_values[0]).tolist() == (~mask).tolist()
    actual_hand = game.layout.field(game.observe(0)[0], "hand")
    assert result.hands[result.beliefs[0] == 1].tolist() == [actual_hand.tolist()]


@pytest.mark.parametrize(
    "rules", [Rules(), Rules(2, 4, 4, 2, **HOUSE_RULES[-1])], ids=format_rules_id
)
def test_last_deal_equals_minimax_after_random_moves(rules):
    for turn in rules.deal_turns[-1]:
        games = create_batch_at_turn(rules, turn, 60)
        expected = Search(rules, samples=1).values(*games.observe(), games.rng)
        actual = Oracle(rules).evaluate(games.observe(observation="history")[0]).action_values
        np.testing.assert_allclose(actual, expected, atol=1e-4)
    assert {0, 1} <= set(expected.flat)


@pytest.mark.parametrize("options", [HOUSE_RULES[0], HOUSE_RULES[-1]])
def test_values_at_every_turn_match_the_sequence_form(options):
    rules = SMALL_RULES.replace_options(**options)
    game, oracle = SequenceForm(rules), Oracle(rules)
    for seat in 0, 1:
        plan = game.compute_plan(oracle.nash.probabilities, 1 - seat)
        values = game.payoffs[seat] @ plan
        weights = (game.payoffs[seat] + game.payoffs[1 - seat].T) @ plan
        chances = (game.payoffs[seat] + game.payoffs[1 - seat].T).sum(axis=1)
        for observations, actions, parents in reversed(game.decisions[seat]):
            # The assumed random moves dominate the beliefs after a very unlikely move.
            is_checked = (actions > 0) & (weights[actions] > 0.1 * chances[actions])
            actual = oracle.evaluate(observations, beliefs=False).action_values[is_checked]
            checked = actions[is_checked]
            np.testing.assert_allclose(actual, values[checked] / weights[checked], atol=3e-4)
            assert len(checked)
            for totals in values, weights, chances:
                np.add.at(totals, parents, np.where(actions > 0, totals[actions], 0).max(axis=1))


def test_values_match_openspiel_best_response():
    rules = Rules(2, 2, 2, 0)
    game, oracle = pyspiel.load_game(NAME, asdict(rules)), Oracle(rules)
    policy, checked_count = to_openspiel_policy("nash", game), 0
    for seat in 0, 1:
        response = BestResponsePolicy(game, seat, policy)
        for states in response.infosets.values():
            if (total := sum(reach for _, reach in states)) > 0.01:
                observation, mask = states[0][0].observe(seat, "history")
                (values,) = oracle.evaluate([observation]).action_values
                for action in np.flatnonzero(mask):
                    reward = sum(reach * response.q_value(x, action) for x, reach in states) / total
                    assert values[action] == pytest.approx((1 + reward) / 2, abs=2e-4)
                    checked_count += 1
    assert checked_count > 20


def test_beliefs_match_bayes_rule_over_all_decks():
    rules = Rules(2, 3, 3, 0)
    oracle, ranks = Oracle(rules), list_rank_sequences(3)
    games = Games(rules, len(ranks), observation="history")
    games.reset(ranks.argsort(kind="stable").argsort())
    # Each order of a hand is a separate deck. Only one of equal cards is the one that is played.
    likelihoods = np.ones((2, len(ranks)))
    for moves in ranks.T[:6]:
        (observations, masks), seat = games.observe(), games.seat
        distinct, labels = np.unique(observations, axis=0, return_inverse=True)
        result, rows = oracle.evaluate(distinct), np.arange(len(ranks))
        hidden_hands = games.layout.field(games.observe(1 - seat)[0], "hand")
        columns = (hidden_hands[:, None] == result.hands).all(axis=2).argmax(axis=1)
        weights = np.zeros(result.beliefs.shape)
        np.add.at(weights, (labels, columns), likelihoods[1 - seat])
        is_checked = weights.sum(axis=1) > 0.1 * np.bincount(labels)
        expected = weights[is_checked] / weights[is_checked].sum(axis=1, keepdims=True)
        np.testing.assert_allclose(result.beliefs[is_checked], expected, atol=3e-4)
        copies = games.layout.field(observations, "hand")[rows, moves]
        likelihoods[seat] *= oracle.nash.probabilities(observations, masks)[rows, moves] / copies
        likelihoods[seat] *= 3 - games.turn // 2
        games.step(moves)


def test_every_position_after_random_moves_has_values_and_beliefs():
    observations, hands = (np.vstack(x) for x in observe_random_games(RULES, 40))
    result = (oracle := Oracle(RULES)).evaluate(observations)
    masks = Layout(RULES, observation="history").field(observations, "hand") > 0
    assert (np.isfinite(result.action_values) == masks).all()
    assert (np.nanmin(result.regrets, axis=1) == 0).all()
    np.testing.assert_allclose(result.probabilities, oracle.nash.probabilities(observations, masks))
    np.testing.assert_allclose(result.beliefs.sum(axis=1), 1, atol=1e-5)
    assert (result.beliefs[(hands[:, None] == result.hands).all(axis=2)] > 0).all()
    assert np.nansum(result.probabilities * result.regrets, axis=1).mean() < 0.001


def test_large_batch_solves_each_deal_once_and_equals_one_call(monkeypatch):
    rules, starts = Rules(2, 10, 3), []
    observations, oracle = observe_random_games(rules, 7)[0], Oracle(rules)
    expected = oracle.evaluate(np.vstack(observations))
    oracle.nash = nash = Nash(oracle.nash.table)
    monkeypatch.setattr(deal_policy, "_MAX_RECENT_BYTES", 0)
    monkeypatch.setattr(nash, "solve_deal", lambda x: starts.append(x) or Nash.solve_deal(nash, x))
    results = [oracle.evaluate(batch) for batch in observations]
    for name in "action_values", "probabilities", "beliefs":
        actual = np.vstack([getattr(result, name) for result in results])
        np.testing.assert_array_equal(actual, getattr(expected, name))
    assert len(starts) == len(set(starts)) > 25
    sizes = [
        (x.byte_count, nash.solve_deal(key).byte_count)
        for key, (x, _) in nash._restricted.entries.items()
    ]
    assert sum(size for size, _ in sizes) < 0.2 * sum(size for _, size in sizes)
    other_observations = create_batch_at_turn(
        rules, 2, 20, seed=1, observation="history"
    ).observe()[0]
    np.testing.assert_equal(
        oracle.evaluate(other_observations), Oracle(rules).evaluate(other_observations)
    )


def test_empty_batch_and_omitted_beliefs():
    observations = observe_random_games(RULES, 2)[0][0]
    assert Oracle(RULES).evaluate(observations[:0]).action_values.shape == (0, 5)
    assert Oracle(RULES).evaluate(observations, beliefs=False).beliefs.shape == (2, 0)


@pytest.mark.parametrize("name", ["table", "seen", "tops", "hand", "moves", "last_capturer"])
def test_impossible_position_is_rejected(name):
    observations = observe_random_games(RULES, 3)[0][9]
    field = Layout(RULES, observation="history").field(observations, name)
    field[1] = np.roll(field[1], 1, axis=0) * (name != "hand")
    with pytest.raises(ValueError, match="observation 1 is impossible"):
        Oracle(RULES).evaluate(observations)


def test_wrong_input_is_rejected_with_the_remedy():
    games = create_batch_at_turn(RULES, 3, observation="history")
    for observations in games.observe(observation="summary")[0], games.observe()[0][0]:
        with pytest.raises(ValueError, match=r"observation='history'.* observation\[None\]"):
            Oracle(RULES).evaluate(observations)
    with pytest.raises(ValueError, match="not a tuple"):
        Oracle(RULES).evaluate(games.observe())
    with pytest.raises(ValueError, match="the seat whose turn it is"):
        Oracle(RULES).evaluate(games.observe(0)[0])
    with pytest.raises(ValueError, match="steal-pile solve --capture one"):
        Oracle(Rules(capture="one"))
    with pytest.raises(ValueError, match="requires two players"):
        Oracle(Rules(3))
