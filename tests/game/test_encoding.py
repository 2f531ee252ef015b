"""`Layout`, and the information in the "visible" and "history" observations."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers import OBSERVATION_TYPES, create_batch_at_turn, create_game_after_moves, generate_rules
from reference_engine import ReferenceEngine
from steal_pile_env import Game, Layout, Rules, random_policy


def reconstruct_summary(rules, observations):
    """Return the summary fields, given the "visible" fields at each of one seat's turns."""
    first = observations[0]
    seat = int(first["seat"])
    # Until a seat's first turn each pile has one rank, so the opening table can be inferred.
    face_up = first["table"] + first["tops"] @ first["pile_sizes"]
    opening = np.repeat(range(rules.num_ranks), face_up - first["last_played"].sum(axis=1))
    moves = [
        int(fields["last_played"][:, player].argmax())
        for fields in observations
        for player in rules.seats
        if fields["last_played"][:, player].any()
    ]
    reference = ReferenceEngine(rules, [*4 * opening, *[0] * (rules.num_cards - len(opening))])
    for rank in moves:
        reference.hands[reference.seat][0] = rank
        reference.step(rank)
    return reference.get_fields(seat) | {"hand": observations[-1]["hand"].tolist()}


@given(generate_rules(), st.integers(0, 2**32))
def test_sequence_of_visible_observations_determines_summary(rules, seed):
    game = Game(rules, seed, observation="visible")
    observations_by_seat = [[] for _ in rules.seats]
    game.reset()
    while not game.done:
        observations_by_seat[game.seat].append(game.layout.split(game.observe()[0].astype(int)))
        reconstructed = reconstruct_summary(rules, observations_by_seat[game.seat])
        for name, value in Layout(rules).split(game.observe(None, "summary")[0]).items():
            assert value.tolist() == reconstructed[name], name
        game.ask(random_policy, game.rng)


def test_history_observation_has_perfect_recall():
    games = create_batch_at_turn(Rules(num_ranks=3, hand_size=2), 0, num_games=4000)
    histories = {0: [], 1: []}
    while not games.done:
        histories[games.seat].append(games.observe(None, "history")[0])
        concatenated, latest = np.hstack(histories[games.seat]), histories[games.seat][-1]
        assert len(np.unique(concatenated, axis=0)) == len(np.unique(latest, axis=0))
        games.ask(random_policy, games.rng)


def test_sequence_returns_zero_padded_tokens():
    game = create_game_after_moves("2C 9D", ["7S 8D", "KH 8H", "AS 3C"], "7S KH AS 8D")
    layout = Layout(game.rules, observation="history")
    history = game.observe(None, "history")[0]
    for observation in history, history[None].astype(np.float32):
        ranks, players, lengths = (np.squeeze(x).tolist() for x in layout.sequence(observation))
        assert ranks == [1, 8, 6, 12, 13, 7] + [0] * 44
        assert players == [4, 4, 3, 1, 2, 3] + [0] * 44
        assert lengths == 6


@pytest.mark.parametrize("observation_type", OBSERVATION_TYPES)
@pytest.mark.parametrize("dtype", [np.int8, np.float32])
def test_describe_formats_observation_as_text(observation_type, dtype):
    game = create_game_after_moves("7C 3C", ["7S 8D", "KD KH"], "7S")
    observation = game.observe(None, observation_type)[0].astype(dtype)
    text = Layout(game.rules, observation=observation_type).describe(observation)
    assert text == "seat 1, hand K K, table 3, stock 46, piles from own: 0 (top none), 2 (top 7)"


def test_unknown_observation_type_raises_value_error():
    with pytest.raises(ValueError, match="observation must be 'summary' or 'visible' or 'history'"):
        Game(observation="full")


@pytest.mark.parametrize(
    ("state", "label"), [(True, "the state"), (False, "the 'summary' observation")]
)
def test_shape_error_names_layout(state, label):
    with pytest.raises(ValueError, match=f"^{label} must have shape"):
        Layout(Rules(), state=state).split(np.zeros(3))


def test_layout_of_none_uses_default_rules():
    assert Layout(None).size == Layout(Rules()).size
