"""Tests that every entry point gives each seat of each batch a separate copy of a policy."""

from functools import partial
from itertools import cycle
from pathlib import Path

import gymnasium
import numpy as np
import pytest

from helpers import OBSERVATION_TYPES, StatefulPolicy, first_legal_policy
from steal_pile_agents import EntrantError, arena, exploitability, from_function
from steal_pile_env import Games, Layout, Rules, trajectories
from steal_pile_env.cards import RANKS
from steal_pile_env.sb3 import StealPileVecEnv

RULES = Rules(4)
SHARED_POLICIES = [StatefulPolicy(RULES)]  # A global container is not copied.
observed_sizes = {}
POLICY_MODULE_SOURCE = "from helpers import StatefulPolicy"


class UnbatchedStatefulPolicy(StatefulPolicy):
    def __call__(self, observation, mask, rng):
        return super().__call__(observation[None], mask[None], rng)[0]


POLICY_FACTORIES = {
    "object": lambda: StatefulPolicy(RULES),
    "method": lambda: StatefulPolicy(RULES).act,
    "partial": lambda: partial(StatefulPolicy(RULES).act),
    "from_function": lambda: from_function(UnbatchedStatefulPolicy(RULES)),
}


@pytest.mark.parametrize("policy_form", POLICY_FACTORIES)
def test_arena_isolates_policy_state(policy_form):
    lineup_result = arena({"a": POLICY_FACTORIES[policy_form](), "b": "random"}, RULES, games=120)[
        "tables"
    ][0]
    assert lineup_result["results"]["a"]["share"]["value"] == pytest.approx(0.25, abs=0.1)


def test_stateful_policy_helper_detects_shared_state():
    with pytest.raises(EntrantError, match="AssertionError"):
        arena({"a": lambda *args: SHARED_POLICIES[0](*args), "b": "random"}, RULES, games=120)


@pytest.mark.parametrize("policy_form", POLICY_FACTORIES)
def test_environments_isolate_opponent_state(policy_form):
    options = {"opponent": POLICY_FACTORIES[policy_form](), "rules": RULES}
    single_env = gymnasium.make("StealPile-v0", **options)
    sb3_env = StealPileVecEnv(6, **options)
    vector_env = gymnasium.make_vec("StealPile-v0", 6, autoreset_mode="SameStep", **options)
    for env in single_env, vector_env, sb3_env:
        env.reset()
        done_flags = [env.step(env.action_masks().argmax(axis=-1))[2] for _ in range(12)]
        env.reset()
        env.step(env.action_masks().argmax(axis=-1))
        assert np.all(done_flags[-1])


def test_trajectories_isolates_policy_state():
    assert len(trajectories(Games(RULES, 5), StatefulPolicy(RULES))) == 4


@pytest.mark.parametrize("command", [["train", "--opponent", "self", "--opponent"], ["exploit"]])
def test_training_commands_isolate_opponent_state(cli, command):
    Path("stateful_policy.py").write_text(POLICY_MODULE_SOURCE)
    options = (
        "--steps",
        300,
        "--envs",
        30,
        "--width",
        8,
        "--ranks",
        5,
        "--players",
        3,
        "--games",
        90,
    )
    assert "stateful_policy:StatefulPolicy" in cli(
        *command, "stateful_policy:StatefulPolicy", *options
    )


def test_play_command_isolates_opponent_state(cli, monkeypatch):
    Path("stateful_policy.py").write_text(POLICY_MODULE_SOURCE)
    inputs = cycle(RANKS)
    monkeypatch.setattr("builtins.input", lambda prompt: next(inputs))
    assert "Game over" in cli(
        "play", "stateful_policy:StatefulPolicy", "--players", 3, "--save", "a.json"
    )


def test_each_policy_receives_its_declared_observation_type():
    class SizeRecordingPolicy:
        def __init__(self, observation_type):
            self.observation = observation_type

        def act(self, observation, mask, rng):
            observed_sizes.setdefault(self.observation, set()).add(observation.shape[1])
            return first_legal_policy(observation, mask, rng)

    expected_sizes = {
        observation_type: {Layout(RULES, observation=observation_type).size}
        for observation_type in OBSERVATION_TYPES
    }
    policies = [SizeRecordingPolicy(observation_type).act for observation_type in OBSERVATION_TYPES]
    arena(policies, RULES, games=120, tables="first")
    assert observed_sizes == expected_sizes
    observed_sizes.clear()
    gymnasium.make_vec(
        "StealPile-v0", 4, opponent=policies, rules=RULES, observation="visible"
    ).reset()
    assert observed_sizes == expected_sizes


def test_policy_may_store_array_in_observation_attribute():
    class ObservationStoringPolicy:
        observation = None

        def __call__(self, observation, mask, rng):
            self.observation = observation
            return first_legal_policy(observation, mask, rng)

    games = Games()
    policy = ObservationStoringPolicy()
    games.reset()
    for _ in range(2):
        games.ask(policy, games.rng)
    assert policy.observation.shape == (1, 125)


@pytest.mark.parametrize(
    "entry_point",
    [
        lambda policy: arena([policy, "random"], games=60),
        lambda policy: exploitability(policy, Rules(2, 3, 2)),
        lambda policy: trajectories(Games(), policy),
        lambda policy: gymnasium.make("StealPile-v0", opponent=policy).reset(),
    ],
)
def test_entry_points_reject_class_instead_of_instance(entry_point):
    with pytest.raises(ValueError, match="StatefulPolicy is a class: pass an instance"):
        entry_point(StatefulPolicy)
