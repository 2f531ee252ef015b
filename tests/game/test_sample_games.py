"""Sampling games from an observation."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers import (
    OBSERVATION_TYPES,
    create_batch_at_turn,
    generate_rules,
)
from steal_pile_agents.search.histories import convert_observations
from steal_pile_env import (
    Layout,
    Rules,
)
from steal_pile_env.sampling import sample_games

SEEDS = st.integers(0, 2**32)


@given(generate_rules(), SEEDS, st.floats(0, 0.999))
def test_samples_match_observation_and_contain_complete_deck(rules, seed, fraction):
    games = create_batch_at_turn(rules, int(fraction * rules.num_moves), 3, seed)
    rng = np.random.default_rng(0)
    for seat in range(rules.num_players):
        observations = games.observe(seat)[0]
        samples = sample_games(rules, observations, 4, rng)
        assert (samples.observe(seat)[0] == observations.repeat(4, axis=0)).all()
        state = Layout(rules, state=True).split(samples.state())
        stock = (state["stock"][:, None] == np.arange(1, rules.num_ranks + 1)[:, None]).sum(axis=2)
        assert (state["seen"] + state["hands"].sum(axis=2) + stock == 4).all()


@pytest.mark.parametrize("turn", [0, 5, 40])
def test_history_converts_to_every_observation_type(turn):
    games = create_batch_at_turn(Rules(3), turn)
    history = games.observe(None, "history")[0]
    for observation_type in OBSERVATION_TYPES:
        converted = convert_observations(Rules(3), history.astype(np.float32), observation_type)
        assert (converted == games.observe(None, observation_type)[0]).all()


@pytest.mark.parametrize("turn", [5, 40])
def test_samples_from_summary_reject_visible_observation(turn):
    observations = create_batch_at_turn(Rules(3), turn).observe()[0]
    samples = sample_games(Rules(3), observations, 1, np.random.default_rng(0))
    with pytest.raises(ValueError, match="sampled from a summary"):
        samples.observe(None, "visible")


def test_samples_do_not_leak_hidden_cards():
    games = create_batch_at_turn(Rules(), 2, num_games=1)
    samples = sample_games(Rules(), games.observe()[0], 500, np.random.default_rng(0))
    assert (samples.observe(1)[0] == games.observe(1)[0]).all(axis=1).mean() < 0.05


@given(st.binary(min_size=125, max_size=125), st.integers(0, 125))
def test_sample_games_rejects_or_samples_corrupt_observation_without_crash(noise, byte_count):
    observation = create_batch_at_turn(Rules(), 9, num_games=1).observe()[0]
    observation[0, 125 - byte_count :] = np.frombuffer(noise, np.int8)[:byte_count]
    try:
        assert sample_games(Rules(), observation, 2, np.random.default_rng(0)).num_games == 2
    except ValueError as error:
        assert "impossible observation" in str(error)


@pytest.mark.parametrize("hand_sizes", [(4, -124, -124), (4, 3, 4), (3, 4, 4)])
def test_sample_games_rejects_hand_sizes_inconsistent_with_turn(hand_sizes):
    games = create_batch_at_turn(Rules(3), 0, num_games=1)
    observations = games.observe()[0]
    games.layout.field(observations, "hand_sizes")[:] = hand_sizes
    games.layout.field(observations, "stock_size")[:] += hand_sizes == (4, 3, 4)
    with pytest.raises(ValueError, match="impossible observation"):
        sample_games(Rules(3), observations, 1, games.rng)
