"""Tests of the Gymnasium environment, and of the behavior that the vector environments share."""

import copy
import warnings

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from gymnasium.wrappers import RecordVideo
from gymnasium.wrappers.vector import RecordEpisodeStatistics
from sb3_contrib import MaskablePPO
from sb3_contrib.common.maskable.evaluation import evaluate_policy
from stable_baselines3.common import env_checker
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecMonitor

from helpers import OBSERVATION_TYPES, SharedList, first_legal_policy, requires_gymnasium_1_4
from steal_pile_env import Game, Games, IllegalActionError, random_policy
from steal_pile_env.gym import StealPileEnv
from steal_pile_env.sb3 import StealPileVecEnv
from steal_pile_env.wrappers import WithMask

pytestmark = pytest.mark.filterwarnings("ignore:the learner played a rank")
SMALL_PPO_OPTIONS = {"n_steps": 32, "batch_size": 32, "n_epochs": 1}


def create_single_env(**options):
    return gymnasium.make("StealPile-v0", **options)


def create_vector_env(num_envs, **options):
    return gymnasium.make_vec("StealPile-v0", num_envs=num_envs, **options)


@pytest.mark.parametrize(("num_players", "observation_type"), list(enumerate(OBSERVATION_TYPES, 2)))
def test_env_passes_gymnasium_and_sb3_checkers(num_players, observation_type):
    check_env(create_single_env(num_players=num_players, observation=observation_type).unwrapped)
    env_checker.check_env(create_single_env(num_players=num_players, observation=observation_type))


@pytest.mark.parametrize("vector_type", ["dummy", "subprocess", "native"])
@pytest.mark.slow
def test_maskable_ppo_plays_only_legal_actions_in_each_vector_type(vector_type):
    env_factories = [lambda: StealPileEnv(on_illegal="raise")] * 2
    if vector_type == "native":
        vector = StealPileVecEnv(2, on_illegal="raise")
    else:
        vector = (
            DummyVecEnv(env_factories) if vector_type == "dummy" else SubprocVecEnv(env_factories)
        )
    vector = VecMonitor(vector)
    model = MaskablePPO("MlpPolicy", vector, **SMALL_PPO_OPTIONS).learn(128)
    assert evaluate_policy(model, vector, 4, return_episode_rewards=True)[1] == [24] * 4
    vector.close()


def test_opponents_observe_only_their_listed_seats():
    observed_offsets = {1: SharedList(), 2: SharedList()}

    def create_opponent(seat_offset):
        def policy(observation, mask, rng):
            observed_offsets[seat_offset].append(
                int(single.layout.field(observation, "seat")[0] - single.seat) % 3
            )
            return first_legal_policy(observation, mask, rng)

        return policy

    single = StealPileEnv([create_opponent(1), create_opponent(2)], num_players=3)
    learner_seats = []
    for _ in range(3):
        observation, info = single.reset()
        learner_seats.append(int(single.layout.field(observation, "seat")))
        single.step(info["action_mask"].argmax())
    assert [{*offsets} for offsets in observed_offsets.values()] == [{1}, {2}]
    assert sorted(learner_seats) == [0, 1, 2]


def compute_payoff(game, reward):
    return game.leads / 52 if reward == "cards" else game.returns


@pytest.mark.parametrize("reward", ["win", "cards"])
def test_rewards_sum_to_learner_seat_return(reward):
    single = StealPileEnv(num_players=3, reward=reward)
    for seed in 0, *[None] * 8:  # reseeding would restart the seat rotation
        single.reset(seed=seed)
        steps = [single.step(single.action_masks().argmax()) for _ in range(16)]
        game = single.record().game()
        assert sum(step[1] for step in steps) == pytest.approx(
            compute_payoff(game, reward)[single.seat]
        )
        assert [step[4]["win_share"] for step in steps] == [0] * 15 + [game.win_shares[single.seat]]
        assert (single.state() == game.state(single.seat)).all()


@pytest.mark.parametrize("reward", ["win", "cards"])
def test_vector_rewards_sum_to_learner_seat_return(reward):
    vector = create_vector_env(10, num_players=3, reward=reward)
    vector.reset(seed=0)
    episode_returns = sum(vector.step(vector.action_masks().argmax(axis=1))[1] for _ in range(16))
    for index, episode_return in enumerate(episode_returns):
        game, seat = vector.record(index).game(), vector.envs[index].seat
        assert episode_return == pytest.approx(compute_payoff(game, reward)[seat])
        assert (vector.state()[index] == game.state(seat)).all()
        assert vector.record(index).seat_names[seat] == "learner"


@pytest.mark.parametrize(("num_envs", "num_players"), [(1, 4), (7, 3), (8, 4)])
def test_each_env_visits_every_seat_equally_often(num_envs, num_players):
    vector = create_vector_env(num_envs, num_players=num_players, dtype=np.int8)
    seats = [vector.layout.field(vector.reset()[0], "seat") for _ in range(num_players)]
    assert (np.arange(num_players) == np.sort(seats, axis=0).T).all()
    assert np.ptp(np.bincount(seats[0], minlength=num_players)) <= 1


@pytest.mark.parametrize("num_envs", [101, 4096])
def test_large_vector_balances_seats_and_keeps_env_order(num_envs):
    vector = create_vector_env(num_envs, num_players=4, dtype=np.int8)
    observations = vector.reset(seed=0)[0]
    assert np.bincount(vector.layout.field(observations, "seat")[-64:]).tolist() == [16] * 4
    actions = vector.action_masks().argmax(axis=1)
    observations = vector.step(actions)[0]
    for index in 0, 9, 100:
        record, seat = vector.record(index), vector.envs[index].seat
        assert record.moves[seat] // 4 == actions[index]
        assert (record.game().observe(seat)[0] == observations[index]).all()


def test_random_policy_fast_path_matches_general_path():
    for engine in Game(seed=0), Games(num_games=300, seed=0):
        engine.reset()
        clone = engine.copy()
        while not engine.done:
            engine.ask(random_policy, engine.rng)
            clone.ask(lambda *inputs: random_policy(*inputs), clone.rng)
        np.testing.assert_equal(engine.get_moves(), clone.get_moves())


def test_step_requires_reset_after_opponent_error():
    def failing_policy(observation, mask, rng):
        return first_legal_policy(observation, mask, rng)[: 0 if failures else None]

    for env in StealPileEnv(failing_policy), create_vector_env(4, opponent=failing_policy):
        failures = SharedList()
        env.reset(seed=0)
        failures.append(True)
        actions = env.action_masks().argmax(axis=-1)
        with pytest.raises(ValueError, match="shape"):
            env.step(actions)
        with pytest.raises(RuntimeError, match="reset"):
            env.step(actions)


def test_with_mask_adds_mask_to_observation():
    wrapped = WithMask(create_single_env(num_players=3), "obs", "mask")
    observation, info = wrapped.reset(seed=0)
    assert observation in wrapped.observation_space
    assert (observation["mask"] == info["action_mask"]).all()


def collect_episode_statistics(vector, num_episodes):
    """Play the lowest cards, and return `(returns, lengths)` whenever episodes end."""
    vector = RecordEpisodeStatistics(vector)
    info = vector.reset(seed=0)[1]
    statistics = []
    while len(statistics) < num_episodes:
        *_, done, _, info = vector.step(info["action_mask"].argmax(axis=1))
        if done.any():
            statistics.append((info["episode"]["r"], info["episode"]["l"]))
    return statistics


@requires_gymnasium_1_4
def test_returns_and_lengths_match_across_autoreset_modes_and_sb3():
    options = {"num_players": 4, "reward": "cards"}
    next_step = collect_episode_statistics(create_vector_env(6, **options), 3)
    np.testing.assert_allclose(
        collect_episode_statistics(create_vector_env(6, autoreset_mode="SameStep", **options), 3),
        next_step,
    )
    vector = StealPileVecEnv(6, **options)
    vector.seed(0)
    vector.reset()
    for returns, lengths in next_step:
        steps = [vector.step(vector.action_masks().argmax(axis=1)) for _ in range(lengths[0])]
        np.testing.assert_allclose(sum(step[1] for step in steps), returns, atol=1e-6)
        assert [step[2].all() for step in steps] == [False] * 11 + [True]
        assert not vector.layout.field(steps[-1][3][0]["terminal_observation"], "hand").any()


def test_same_step_mode_returns_final_observation_and_info():
    vector = create_vector_env(3, autoreset_mode="SameStep")
    vector.reset(seed=0)
    for _ in range(24):
        observations, rewards, *_, info = vector.step(vector.action_masks().argmax(axis=1))
    assert observations in vector.observation_space
    assert not vector.layout.field(info["final_obs"][0], "hand").any()
    assert (info["_final_obs"] & info["_final_info"]).all()
    assert (2 * info["final_info"]["win_share"] - 1 == rewards).all()


def test_later_steps_do_not_overwrite_returned_arrays():
    vector = create_vector_env(4, on_illegal="raise")
    vector.reset(seed=1)
    clone = copy.deepcopy(vector)
    step_results = [vector.step(vector.action_masks().argmax(axis=1)) for _ in range(30)]
    for step in step_results:
        np.testing.assert_equal(step, clone.step(clone.action_masks().argmax(axis=1)))


def test_decks_do_not_depend_on_opponent():
    decks = []
    for opponent in first_legal_policy, random_policy:
        vector, single = create_vector_env(4, opponent=opponent), StealPileEnv(opponent)
        for env in vector, single:
            env.reset(seed=0)
            env.reset()
            env.reset()
        decks.append((vector.record(3).deck, single.record().deck))
    assert decks[0] == decks[1]


def test_illegal_action_is_penalized_flagged_and_warns_once():
    single, vector = StealPileEnv(), create_vector_env(4)
    for env in single, vector:
        env.reset(seed=0)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            for _ in range(2):
                _, reward, _, _, info = env.step(env.action_masks().argmin(axis=-1))
                assert np.all(reward == -0.1) and np.all(info["illegal_action"])
        assert len(caught) == 1


@pytest.mark.parametrize("on_illegal", ["penalize", "raise"])
def test_rejected_action_leaves_games_unchanged(on_illegal):
    vector = create_vector_env(4, on_illegal=on_illegal)
    vector.reset(seed=0)
    before, masks = vector.record(0), vector.action_masks()
    actions = masks.argmax(axis=1)
    actions[3] = masks[3].argmin() if on_illegal == "raise" else -1
    with pytest.raises(IllegalActionError, match="game 3"):
        vector.step(actions)
    assert vector.record(0) == before


@pytest.mark.parametrize(
    "options",
    [
        {"opponent": 7},
        {"dtype": np.float64},
        {"observation": "x"},
        {"opponent": [first_legal_policy] * 2},
        {"reward": "x"},
        {"on_illegal": "x"},
    ],
)
def test_invalid_option_error_names_option(options):
    for create_env in StealPileEnv, lambda **kwargs: StealPileVecEnv(2, **kwargs):
        with pytest.raises(ValueError, match=next(iter(options))):
            create_env(**options)


def test_step_before_reset_raises_runtime_error():
    with pytest.raises(RuntimeError, match="reset"):
        create_vector_env(2).step(np.zeros(2, int))
    with pytest.raises(RuntimeError, match="reset"):
        StealPileVecEnv(2).step(np.zeros(2, int))


def test_sb3_get_attr_raises_for_unknown_attribute():
    with pytest.raises(AttributeError):
        StealPileVecEnv(2).get_attr("nothing")


def test_record_video_writes_mp4(tmp_path):
    video = RecordVideo(
        create_single_env(render_mode="rgb_array", num_players=4), str(tmp_path / "videos")
    )
    info = video.reset(seed=0)[1]
    for _ in range(12):
        info = video.step(info["action_mask"].argmax())[4]
    video.close()
    assert next(tmp_path.glob("videos/*.mp4")).stat().st_size > 10_000


def test_vector_states_are_in_state_space():
    vector = create_vector_env(3)
    vector.reset(seed=0)
    assert all(state in vector.single_state_space for state in vector.state())
