"""Tests of the OpenSpiel game."""

import copy
import pickle
from collections import Counter
from dataclasses import asdict
from math import comb, prod
from random import Random

import numpy as np
import pyspiel
import pytest
from open_spiel.python.algorithms.cfr import CFRSolver
from open_spiel.python.algorithms.generate_playthrough import playthrough
from open_spiel.python.observation import make_observation
from shimmy import OpenSpielCompatibilityV0

from helpers import OBSERVATION_TYPES, SOME_RULES, format_rules_id
from steal_pile_env import Game, IllegalActionError, Rules
from steal_pile_env.openspiel import NAME


def create_random_state(rules, num_moves, rng):
    state = pyspiel.load_game(NAME, asdict(rules)).new_initial_state()
    while state.is_chance_node() or len(state.chance_game.moves) < num_moves:
        state.apply_action(rng.choice(state.legal_actions()))
    return state


@pytest.mark.parametrize("rules", SOME_RULES[::2], ids=format_rules_id)
def test_game_passes_random_sim_test(rules):
    game = pyspiel.load_game(NAME, asdict(rules))
    pyspiel.random_sim_test(game, num_sims=2, serialize=True, verbose=False)


@pytest.mark.parametrize("rules", SOME_RULES, ids=format_rules_id)
def test_returns_and_observations_match_engine(rules):
    state = create_random_state(rules, rules.num_moves, Random(0))
    table, *hands = state.chance_game.dealt_groups
    deals = (hands[i : i + rules.num_players] for i in range(0, len(hands), rules.num_players))
    ranks = [
        *table,
        *(rank for deal in deals for round_ in zip(*deal, strict=True) for rank in round_),
    ]
    ranks += np.repeat(range(rules.num_ranks), state.chance_game.remaining_counts).tolist()
    game = Game(rules)
    game.reset([4 * rank + ranks[:index].count(rank) for index, rank in enumerate(ranks)])
    for rank in state.chance_game.moves:
        game.step(rank)
    assert state.returns() == game.returns.tolist()
    assert state.observation_tensor(1) == game.observe(1)[0].tolist()


def test_sorted_dealing_has_hypergeometric_probabilities():
    def enumerate_tables(state, probability):
        if len(state.history()) == 4:
            yield state.history(), probability
        else:
            for rank, outcome_probability in state.chance_outcomes():
                yield from enumerate_tables(state.child(rank), probability * outcome_probability)

    tables = list(
        enumerate_tables(pyspiel.load_game(NAME, {"num_ranks": 5}).new_initial_state(), 1)
    )
    assert len(tables) == comb(8, 4)
    for table, probability in tables:
        assert probability == pytest.approx(
            prod(comb(4, n) for n in Counter(table).values()) / comb(20, 4)
        )


@pytest.mark.parametrize("rules", SOME_RULES, ids=format_rules_id)
def test_resampling_preserves_and_depends_only_on_information_state(rules):
    state = create_random_state(rules, rules.num_moves // 3, Random(1))
    for player in range(rules.num_players):
        resampled = state.resample_from_infostate(player, lambda: 0.5)
        assert resampled.information_state_string(player) == state.information_state_string(player)
        assert resampled.information_state_tensor(player) == state.information_state_tensor(player)
        assert resampled.observation_string(player) == state.observation_string(player)
        histories = (
            source.resample_from_infostate(player, lambda: 0.25).history()
            for source in (state, resampled)
        )
        np.testing.assert_equal(*histories)


def test_resampling_changes_hidden_hands():
    state, rng = create_random_state(Rules(), 1, Random(0)), Random(0)
    assert len({str(state.resample_from_infostate(0, rng.random)) for _ in range(20)}) > 15


@pytest.mark.parametrize(
    "copy_object", [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))]
)
def test_copied_game_state_and_solver_match_originals(copy_object):
    game = pyspiel.load_game(NAME, {"num_ranks": 2, "hand_size": 2, "observation": "visible"})
    assert (str(copy_object(game)), copy_object(game).layout) == (str(game), game.layout)
    state = create_random_state(Rules(3), 5, Random(0))
    for instance in copy_object(state), state:
        instance.apply_action(instance.legal_actions()[0])
        assert len(instance.chance_game.moves) == 6
        assert instance.observation_tensor(0) == instance.observe(0)[0].tolist()
    solvers = (solver := CFRSolver(game)), copy_object(solver)
    for solver in solvers:
        solver.evaluate_and_update_policy()
    np.testing.assert_equal(
        *(solver.average_policy().action_probability_array for solver in solvers)
    )


def test_players_parameter_sets_num_players():
    assert pyspiel.load_game(NAME, {"players": 3}).num_players() == 3


def test_conflicting_players_and_num_players_raise_value_error():
    with pytest.raises(ValueError, match="only one"):
        pyspiel.load_game(NAME, {"players": 3, "num_players": 4})


@pytest.mark.parametrize("observation_type", OBSERVATION_TYPES)
def test_playthrough_reaches_terminal_state(observation_type):
    text = playthrough(f"{NAME}(num_ranks=3,observation={observation_type})", None, seed=0)
    assert "IsTerminal() = True" in text and "PublicObservationString" in text


@pytest.mark.parametrize("perfect_recall", [False, True])
def test_public_observation_is_independent_of_player_and_hands(perfect_recall):
    state = create_random_state(Rules(), 3, Random(0))
    private_info = pyspiel.PrivateInfoType.NONE
    iig_obs_type = pyspiel.IIGObservationType(
        public_info=True, perfect_recall=perfect_recall, private_info=private_info
    )
    observer = make_observation(state.get_game(), iig_obs_type)
    public_observations = set()
    for player in 0, 1:
        resampled = state.resample_from_infostate(player, lambda: 0.5)
        observer.set_from(resampled, 1 - player)
        public_observations.add(
            (observer.string_from(resampled, 1 - player), observer.tensor.tobytes())
        )
    assert len(public_observations) == 1


@pytest.mark.parametrize("seed", range(5))
def test_apply_action_rejects_exactly_illegal_actions(seed):
    state = pyspiel.load_game(NAME, {"num_ranks": 4}).new_initial_state()
    rng = Random(seed)
    while True:
        before = str(state), state.history()
        for action in set(range(-2, 6)) - {*state.legal_actions(), pyspiel.INVALID_ACTION}:
            with pytest.raises(IllegalActionError):
                state.apply_action(action)
        assert (str(state), state.history()) == before
        if state.is_terminal():
            break
        state.apply_action(rng.choice(state.legal_actions()))


def test_shimmy_episode_terminates_with_rewards():
    aec = OpenSpielCompatibilityV0(pyspiel.load_game(NAME))
    aec.reset(seed=1)
    for _ in range(48):
        aec.step(aec.last()[4]["action_mask"].argmax())
    assert all(aec.terminations.values()) and not any(aec.truncations.values())
    assert sorted(aec.rewards.values()) == [-1, 1]


@pytest.mark.parametrize("player", [-1, -4, 2])
def test_invalid_player_raises_value_error(player):
    game = pyspiel.load_game(NAME)
    state = game.new_initial_state()
    while state.is_chance_node():
        state.apply_action(state.legal_actions()[0])
    perfect_recall_type = pyspiel.IIGObservationType(perfect_recall=True)
    for call_with_player in (
        state.observe,
        lambda player: state.resample_from_infostate(player, lambda: 0.5),
        lambda player: make_observation(game).set_from(state, player),
        lambda player: make_observation(game, perfect_recall_type).string_from(state, player),
    ):
        with pytest.raises(ValueError, match="player must be"):
            call_with_player(player)
