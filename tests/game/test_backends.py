"""The compiled kernels and the functional rules, compared with the reference engine."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from helpers import (
    ALL_RULES,
    OBSERVATION_TYPES,
    SOME_RULES,
    create_batch_at_turn,
    format_rules_id,
    generate_rules,
    mark_slow,
)
from reference_engine import ReferenceEngine
from steal_pile_env import (
    Game,
    Games,
    Layout,
    Rules,
    functional,
    random_policy,
)

SEEDS = st.integers(0, 2**32)


def assert_other_layouts_match_reference(games, game, references, seat):
    expected = [reference.get_fields(seat) for reference in references]
    for observation_type in "visible", "history", None:
        layout = (
            Layout(games.rules, observation=observation_type)
            if observation_type
            else Layout(games.rules, state=True)
        )
        batch_values, game_values = (
            engine.observe(seat, observation_type)[0] if observation_type else engine.state(seat)
            for engine in (games, game)
        )
        for name, values in layout.split(batch_values).items():
            assert values.tolist() == [fields[name] for fields in expected], name
        assert (batch_values <= layout.high).all() and (game_values == batch_values[0]).all()
        assert (layout.get_turn(batch_values) == games.turn).all()


def assert_functional_state_matches(games, state, xp):
    """Assert that the functional `state`, on the array library `xp`, agrees with `games`."""
    rules = games.rules
    # Varying these with the turn covers many combinations without a loop at each turn.
    observation_type = OBSERVATION_TYPES[games.turn % 3]
    seat = games.turn * 5 % 7 % rules.num_players
    seat_argument = state.seat if seat == games.seat else seat
    observations, masks = games.observe(seat, observation_type)
    assert np.array_equal(
        functional.observe(rules, state, seat_argument, observation_type), observations
    )
    assert np.array_equal(functional.get_action_mask(rules, state, seat_argument), masks)
    returns = functional.compute_returns(rules, state, games.reward)
    assert isinstance(returns, type(xp.asarray([])))
    np.testing.assert_allclose(np.asarray(returns), games.returns, atol=1e-6)


def assert_backends_match_reference(rules, seed, num_games):
    rng = np.random.default_rng(seed)
    decks = rng.permuted(np.tile(np.arange(rules.num_cards), (num_games, 1)), axis=1)
    games = Games(rules, num_games, reward="cards" if rules.capture == "one" else "win")
    game = Game(rules)
    references = [ReferenceEngine(rules, deck) for deck in decks]
    games.reset(decks)
    game.reset(decks[0])
    states = {xp: functional.init_state(rules, xp.asarray(decks)) for xp in (np, torch)}
    while True:
        for seat in range(rules.num_players):
            observations, masks = games.observe(seat)
            expected = [reference.get_fields(seat) for reference in references]
            for name, values in games.layout.split(observations).items():
                assert values.tolist() == [fields[name] for fields in expected], name
            hands = np.array([fields["hand"] for fields in expected])
            assert (masks == (hands > 0) * (seat == references[0].seat)).all()
            assert (observations <= games.layout.high).all()
            np.testing.assert_equal(game.observe(seat), (observations[0], masks[0]))
        assert_other_layouts_match_reference(
            games, game, references, seat=games.turn * 7 % 11 % rules.num_players
        )
        for xp in np, torch:
            assert_functional_state_matches(games, states[xp], xp)
        assert games.done == game.done == references[0].done
        if games.done:
            break
        actions = random_policy(*games.observe(), rng)
        games.step(actions)
        game.step(actions[0])
        for xp, state in states.items():
            states[xp] = functional.step(rules, state, xp.asarray(actions))
        for reference, action in zip(references, actions, strict=True):
            reference.step(action)
    assert games.win_shares.tolist() == [reference.compute_win_shares() for reference in references]
    assert game.win_shares.tolist() == references[0].compute_win_shares()


@pytest.mark.parametrize(
    "rules", mark_slow(ALL_RULES, lambda rules: rules not in SOME_RULES), ids=format_rules_id
)
def test_backends_match_reference_engine(rules):
    assert_backends_match_reference(rules, seed=1, num_games=6)


@given(generate_rules(), SEEDS)
@pytest.mark.slow
def test_backends_match_reference_engine_under_generated_rules(rules, seed):
    assert_backends_match_reference(rules, seed, num_games=2)


@pytest.mark.parametrize("num_players", [2, 3, 4])
@pytest.mark.parametrize("num_games", [33, 300])
def test_simd_kernels_match_functional_rules(num_players, num_games):
    rules = Rules(num_players, own_pile="add", leftovers="last_capturer")
    games = create_batch_at_turn(rules, 0, num_games)
    state = functional.init_state(rules, games.decks)
    while not games.done:
        actions = random_policy(*games.observe(), games.rng)
        games.step(actions)
        dtype = (np.int8, np.uint8, np.int32)[games.turn % 3]
        state = functional.step(rules, state, actions.astype(dtype))
        assert_functional_state_matches(games, state, np)


def test_functional_step_supports_mixed_turns():
    rules, rng = Rules(3), np.random.default_rng(0)
    games = [create_batch_at_turn(rules, 0, num_games=1, seed=seed) for seed in range(2)]
    states = [functional.init_state(rules, batch.decks) for batch in games]
    for _ in range(11):
        games[0].step(actions := random_policy(*games[0].observe(), rng))
        states[0] = functional.step(rules, states[0], actions)
    concatenated = (np.concatenate(fields, axis=-1) for fields in zip(*states, strict=True))
    state = functional.GameState(
        *(tuple(field) if field.ndim == 2 else field for field in concatenated)
    )
    actions = functional.get_action_mask(rules, state, state.seat).argmax(axis=1)
    state = functional.step(rules, state, actions)
    for batch, action, observation in zip(
        games, actions, functional.observe(rules, state, state.seat), strict=True
    ):
        batch.step([action])
        assert (batch.observe()[0] == observation).all()


def test_functional_rules_read_no_tensor_on_host():
    state = functional.init_state(Rules(), torch.empty((5, 52), dtype=torch.int64, device="meta"))
    state = functional.step(Rules(), state, state.turn)
    assert functional.observe(Rules(), state, state.seat).shape == (5, 125)
    assert functional.get_action_mask(Rules(), state, 0).is_meta


@pytest.mark.parametrize("name", ["step", "play_card", "observe", "get_action_mask"])
@pytest.mark.parametrize("xp", [np, torch])
def test_functional_rules_reject_a_shape_that_would_broadcast(name, xp):
    state = functional.init_state(Rules(), xp.asarray(np.tile(np.arange(52), (3, 1))))
    with pytest.raises(ValueError, match=r"of shape \(3,\), got shape \(3, 1\)"):
        getattr(functional, name)(Rules(), state, state.seat[:, None])
