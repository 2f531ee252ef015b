"""Tests of the PettingZoo parallel environment."""

import copy
import pickle
from functools import partial

import pettingzoo
import pytest
from pettingzoo.test import parallel_api_test, parallel_seed_test

from steal_pile_env import Games, env, parallel_env
from steal_pile_env.gym import StealPileEnv
from steal_pile_env.vector import StealPileVectorEnv

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:pettingzoo")


@pytest.mark.parametrize("num_players", [2, 4])
def test_parallel_env_passes_pettingzoo_api_tests(num_players):
    parallel_api_test(pettingzoo.make("parallel", "steal_pile-v0", num_players=num_players))
    parallel_seed_test(lambda: parallel_env(num_players=num_players))


def test_parallel_env_matches_aec_env():
    parallel = parallel_env(num_players=3, reward="cards")
    aec = env(num_players=3, reward="cards")
    observations, infos = parallel.reset(seed=0)
    aec.reset(seed=0)
    with pytest.raises(ValueError, match="key for the active agent"):
        parallel.step({})
    snapshots = []
    while parallel.agents:
        agent = infos["player_0"]["active_agent"]
        assert [name for name in observations if observations[name]["action_mask"].any()] == [agent]
        action = observations[agent]["action_mask"].argmax()
        aec.step(action)
        observations, rewards, terminations, _, infos = parallel.step({agent: action})
        assert (rewards, terminations) == (aec.rewards, aec.terminations)
        snapshots.append((infos, copy.deepcopy(infos)))
    assert parallel.record() == aec.record()
    assert all(returned == copied for returned, copied in snapshots)


@pytest.mark.parametrize(
    "create_env", [parallel_env, env, Games, StealPileEnv, partial(StealPileVectorEnv, 2)]
)
def test_clones_of_a_never_seeded_environment_deal_different_games(create_env):
    """SuperSuit's `concat_vec_envs_v1` pickles one environment for all its copies."""
    payload = pickle.dumps(create_env())
    clones = [pickle.loads(payload) for _ in range(4)]
    for clone in clones:
        clone.reset()
    assert len({clone.state().tobytes() for clone in clones}) == 4
    first, second = copy.deepcopy(clones[0]), clones[0]
    first.reset()
    second.reset()
    assert first.state().tobytes() == second.state().tobytes()
