"""Tests of both vector environments, with `SyncVectorEnv` and `DummyVecEnv` as references."""

import pickle
from dataclasses import dataclass
from functools import partial

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode
from scipy.stats import chisquare
from stable_baselines3.common.vec_env import DummyVecEnv

from helpers import (
    ALL_RULES,
    OBSERVATION_TYPES,
    SharedList,
    StatefulPolicy,
    first_legal_policy,
    format_rules_id,
    requires_gymnasium_1_4,
)
from reference_engine import ReferenceEngine
from steal_pile_env import Games, Rules
from steal_pile_env.sb3 import StealPileVecEnv

DECK = np.random.default_rng(0).permutation(52)
create_single_env = partial(gymnasium.make, "StealPile-v0")
create_vector_env = partial(gymnasium.make_vec, "StealPile-v0")


def create_gymnasium_pair(mode=AutoresetMode.NEXT_STEP, **options):
    sync = create_vector_env(3, "sync", {"autoreset_mode": mode}, **options)
    return create_vector_env(3, autoreset_mode=mode, **options), sync


def create_sb3_pair(**options):
    return StealPileVecEnv(3, **options), DummyVecEnv([partial(create_single_env, **options)] * 3)


def describe_structure(value):
    """Return `value` with bool arrays as lists, and other arrays as their dtype and shape."""
    if isinstance(value, dict):
        return {key: describe_structure(item) for key, item in value.items()}
    if isinstance(value, tuple) or value.dtype == object:
        return [None if item is None else describe_structure(item) for item in value]
    return value.tolist() if value.dtype == bool else (value.dtype, value.shape)


def get_lowest_actions(vector):
    return np.argmax(vector.call("action_masks"), axis=1)


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("limit", [None, 7])
def test_partial_resets_match_sync_vector_env_flags_and_infos(mode, limit):
    logs = []
    for vector in create_gymnasium_pair(mode, max_episode_steps=limit, num_players=3):
        log = [vector.reset(seed=0)]
        for step in range(40):
            log.append(result := vector.step(get_lowest_actions(vector)))
            mask = (result[2] | result[3]) * (mode is AutoresetMode.DISABLED)
            mask[step % 3] |= step in (2, 6, 15)
            if mask.any():
                log.append(vector.reset(options={"reset_mask": mask}))
        logs.append(describe_structure(tuple(log)))
    assert logs[0] == logs[1]


def test_fixed_decks_and_seats_match_sync_vector_env():
    logs = []
    for vector in create_gymnasium_pair(opponent=first_legal_policy, reward="cards"):
        log = [vector.reset(options={"deck": DECK, "seat": 1})]
        for step in range(24):
            if step == 5:
                options = {"deck": DECK[::-1], "seat": 0, "reset_mask": np.arange(3) == 1}
                log.append(vector.reset(options=options))
            log.append((vector.step(get_lowest_actions(vector)), vector.call("state")))
        logs.append((log, vector.call("record"), vector.get_attr("seat")))
    np.testing.assert_equal(*logs)


@pytest.mark.parametrize("limit", [None, 9, 24])
def test_fixed_decks_and_seats_match_dummy_vec_env(limit):
    logs = []
    for vector in create_sb3_pair(
        opponent=first_legal_policy, reward="cards", max_episode_steps=limit
    ):
        vector.set_options(
            [{"deck": np.roll(DECK, index), "seat": index % 2} for index in range(3)]
        )
        log = [vector.reset()]
        for _ in range(limit or 24):
            observations, *results, infos = vector.step(
                np.argmax(vector.env_method("action_masks"), 1)
            )
            final_observations = [
                info.get("terminal_observation", observation)
                for info, observation in zip(infos, observations, strict=True)
            ]
            log.append(
                (final_observations, results, [info["TimeLimit.truncated"] for info in infos])
            )
        logs.append((log, [info["win_share"] for info in infos]))
    np.testing.assert_equal(*logs)


@pytest.mark.parametrize("vector", create_gymnasium_pair(), ids=["native", "sync"])
def test_gymnasium_vector_gets_and_sets_sub_env_attributes(vector):
    vector.set_attr("opponent", ["greedy", "counting", None])
    vector.set_attr("difficulty", 3)
    assert vector.get_attr("opponent") == ("greedy", "counting", None)
    assert (
        vector.get_attr("difficulty") == vector.call("get_wrapper_attr", "difficulty") == (3,) * 3
    )
    assert vector.get_attr("action_space") == (spaces.Discrete(13),) * 3
    vector.reset(seed=5)
    assert vector.get_attr("np_random_seed") == (5, 6, 7)
    vector.set_attr("np_random", [np.random.default_rng(1) for _ in range(3)])
    assert not np.ptp(vector.reset(options={"seat": 0})[0], axis=0).any()
    with pytest.raises(AttributeError):
        vector.get_attr("nothing")
    with pytest.raises(ValueError, match="length"):
        vector.set_attr("difficulty", [1, 2])


@pytest.mark.parametrize(
    "mode", ["vector_entry_point", pytest.param("sync", marks=requires_gymnasium_1_4)]
)
def test_reset_rejects_invalid_reset_mask(mode):
    vector = create_vector_env(3, mode)
    vector.reset(seed=5)
    for mask, error in (
        ([True] * 3, TypeError),
        (np.ones(2, bool), ValueError),
        (np.zeros(3, bool), ValueError),
    ):
        with pytest.raises(error, match="reset_mask"):
            vector.reset(options={"reset_mask": mask})


@pytest.mark.parametrize("vector", create_sb3_pair(), ids=["native", "dummy"])
def test_sb3_vector_gets_and_sets_sub_env_attributes(vector):
    vector.env_method("set_wrapper_attr", "opponent", first_legal_policy, indices=[0, 2])
    vector.set_attr("difficulty", 3, indices=1)
    assert vector.env_method("get_wrapper_attr", "opponent") == [
        first_legal_policy,
        None,
        first_legal_policy,
    ]
    assert vector.get_attr("difficulty", 1) == [3] and not vector.has_attr("difficulty")
    vector.set_options({"seat": 1})
    vector.reset()
    for record in vector.env_method("record", indices=[0, 2]):
        assert record.moves[0] // 4 == min(record.deck[4:12:2]) // 4


def test_human_render_output_matches_reference_vectors(capsys):
    options = {"opponent": first_legal_policy, "render_mode": "human"}
    outputs = []
    for vector in *create_gymnasium_pair(**options), *create_sb3_pair(**options):
        if isinstance(vector, gymnasium.vector.VectorEnv):
            vector.reset(options={"deck": DECK, "seat": 0})
        else:
            vector.set_options({"deck": DECK, "seat": 0})
            vector.reset()
        vector.step(np.full(3, DECK[4] // 4))
        outputs.append(capsys.readouterr().out)
    assert len(set(outputs)) == 1 and outputs[0].count("Table:") == 6


def test_seeded_game_is_independent_of_other_envs():
    small, large = create_vector_env(2, num_players=3), create_vector_env(70, num_players=3)
    small.reset(seed=[41, 7])
    large.reset(seed=5)
    for step in range(40):
        if step == 3:
            large.reset(options={"reset_mask": np.arange(70) > 50})
        results = [env.step(env.action_masks().argmax(axis=1))[:3] for env in (small, large)]
        np.testing.assert_equal(results[0], [array[[36, 2]] for array in results[1]])


def test_stateful_opponent_keeps_rows_across_partial_resets():
    vector = create_vector_env(9, opponent=StatefulPolicy(Rules(3)), num_players=3)
    rng = np.random.default_rng(0)
    vector.reset(seed=0)
    for _ in range(40):
        vector.step(vector.action_masks().argmax(axis=1))
        if (mask := rng.random(9) < 0.05).any():
            vector.reset(options={"reset_mask": mask})
    for index, state in enumerate(vector.state()):
        assert (vector.record(index).game().state(vector.envs[index].seat) == state).all()


@pytest.mark.parametrize("rules", ALL_RULES, ids=format_rules_id)
def test_vector_matches_reference_engine(rules):
    vector = create_vector_env(4, rules=rules, observation=OBSERVATION_TYPES[rules.num_moves % 3])
    vector.reset(seed=0)
    steps = [
        vector.step(vector.action_masks().argmax(axis=1)) for _ in range(rules.moves_per_player)
    ]
    for index in range(4):
        record, seat = vector.record(index), vector.envs[index].seat
        reference = ReferenceEngine(rules, record.deck)
        moves = [card // 4 for card in record.moves]
        for step, (observations, *_) in enumerate(steps, 1):
            for rank in moves[len(reference.moves) : step * rules.num_players + seat]:
                reference.step(rank)
            expected = reference.get_fields(seat)
            for name, values in vector.layout.split(observations[index]).items():
                assert values.tolist() == expected[name], name
        assert steps[-1][4]["win_share"][index] == reference.compute_win_shares()[seat]


def test_shuffles_are_uniform():
    vector = create_vector_env(20_000, num_ranks=2, table_size=0)
    vector.reset(seed=0)
    pairs = vector.adapter.decks[:, [0, 7]] @ [8, 1]
    assert len(set(pairs)) == 56
    assert chisquare(np.unique(pairs, return_counts=True)[1]).pvalue > 0.001


def test_random_opponent_plays_uniformly():
    vector = create_vector_env(3000, observation="history")
    observations = vector.reset(seed=0, options={"deck": DECK, "seat": 1})[0]
    ranks, counts = np.unique(vector.layout.field(observations, "moves")[:, 0], return_counts=True)
    assert set(ranks - 1) == set(DECK[4:12:2] // 4) and chisquare(counts).pvalue > 0.001


@pytest.mark.parametrize("num_envs", [1, 13, 300])
def test_observations_are_c_contiguous(num_envs):
    vector, sb3 = create_vector_env(num_envs), StealPileVecEnv(num_envs, "greedy")
    arrays = vector.reset()[0], sb3.reset(), vector.state(), sb3.action_masks()
    arrays += tuple(env.step(env.action_masks().argmax(axis=1))[0] for env in (vector, sb3))
    assert all(array.flags.c_contiguous for array in arrays)


@pytest.mark.parametrize("create_batch", [Games, create_vector_env])
def test_copy_unpickled_from_read_only_buffers_can_step(create_batch):
    original = create_batch(**{"num_games" if create_batch is Games else "num_envs": 5})
    buffers = []
    original.reset()
    data = pickle.dumps(original, 5, buffer_callback=buffers.append)
    read_only_buffers = [bytes(buffer.raw()) for buffer in buffers]
    clone = pickle.loads(data, buffers=read_only_buffers)
    clone.step(
        (clone.observe()[1] if create_batch is Games else clone.action_masks()).argmax(axis=1)
    )
    assert read_only_buffers == [bytes(buffer.raw()) for buffer in buffers]
    assert not np.array_equal(clone.state(), original.state())


def test_opponent_rng_differs_from_default_rng_with_same_seed():
    random_values = SharedList()
    vector = create_vector_env(
        2,
        opponent=lambda *inputs: (
            random_values.append(inputs[2].random()) or first_legal_policy(*inputs)
        ),
    )
    vector.reset(seed=0)
    assert random_values and random_values[0] != np.random.default_rng(0).random()


def test_set_attr_assigns_separate_opponent_to_each_env():
    @dataclass
    class WeightedPolicy:
        weights: np.ndarray

        def __call__(self, observation, mask, rng):
            return (mask * self.weights).argmax(axis=1)

    vector = create_vector_env(2)
    vector.set_attr(
        "opponent", [WeightedPolicy(np.arange(13, 0, -1)), WeightedPolicy(np.arange(1, 14))]
    )
    vector.set_attr("index", [10**12, -5])
    vector.reset(options={"deck": DECK, "seat": 1})
    assert [record.moves[0] // 4 for record in vector.call("record")] == [
        min(DECK[4:12:2]) // 4,
        max(DECK[4:12:2]) // 4,
    ]


def test_opponent_name_is_loaded_once_for_all_envs():
    vector = StealPileVecEnv(50)
    vector.set_attr("opponent", "greedy")
    assert len(vector.adapter.opponents.list_policies()) == 1


@pytest.mark.parametrize("is_sb3", [False, True])
def test_resetting_each_env_through_the_vector_is_one_batch(is_sb3):
    vector = (StealPileVecEnv if is_sb3 else create_vector_env)(64, opponent="greedy")
    vector.reset()
    results = vector.env_method("reset", indices=range(64)) if is_sb3 else vector.call("reset")
    assert len(vector.adapter.cohorts) == 2  # one for each seat of the learner
    assert all(observation.base is None for observation, _ in results)
    np.testing.assert_equal([x for x, _ in results], vector.adapter.observations)
