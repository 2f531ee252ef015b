"""Tests that copies of a policy, engine or environment do not share mutable state."""

import threading
from collections import UserList, defaultdict, deque
from copy import copy
from functools import partial
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
import torch

from helpers import PARTNERS
from steal_pile_agents import Search, arena, exploitability, from_function, from_text, load
from steal_pile_env import Game, Games, Layout, Rules, env, trajectories
from steal_pile_env.rollouts.wrapping import copy_policy
from steal_pile_env.sb3 import StealPileVecEnv
from steal_pile_env.wrappers import WithMask


class SlottedState:
    __slots__ = ("items",)

    def __init__(self):
        self.items = []


class ModuleWithBuffer(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(2, 2)
        self.register_buffer("hidden", torch.zeros(1))


def append_and_count(items):
    items.append(0)
    return len(items)


def increment_first_element(array):
    array[0] += 1
    return int(array[0])


# Each value is (create_state, count_call): `count_call` mutates the state and returns the count.
STATE_TYPES = {
    "list": (list, append_and_count),
    "deque": (deque, append_and_count),
    "UserList": (UserList, append_and_count),
    "set": (set, lambda items: items.add(len(items)) or len(items)),
    "nested": (lambda: ({"a": [[]]},), lambda state: append_and_count(state[0]["a"][0])),
    "namespace": (lambda: SimpleNamespace(items=[]), lambda state: append_and_count(state.items)),
    "slots": (SlottedState, lambda state: append_and_count(state.items)),
    "array": (partial(np.zeros, 3), increment_first_element),
    "large array": (partial(np.zeros, 100_000), increment_first_element),
    "large dict": (
        lambda: {key: [] for key in range(5000)},
        lambda mapping: append_and_count(mapping[7]),
    ),
    "defaultdict": (
        lambda: defaultdict(list, dict.fromkeys(range(5000))),
        lambda mapping: append_and_count(mapping[-1]),
    ),
    "tensor": (partial(torch.zeros, 3), increment_first_element),
    "large tensor": (partial(torch.zeros, 100_000), increment_first_element),
    "object array": (lambda: np.array([[], [1]], object), lambda array: append_and_count(array[0])),
    "buffer": (ModuleWithBuffer, lambda module: increment_first_element(module.hidden)),
}


def assert_call_count(call_count, rules, observation):
    """Assert that `call_count` equals the number of turns of one seat, including this one."""
    assert call_count == 1 + Layout(rules).get_turn(observation).flat[0] // rules.num_players


class CallCountingPolicy:
    """Fails an assertion if its state counts a call from another seat or game."""

    def __init__(self, rules, state_type="list"):
        create_state, self.count_call = STATE_TYPES[state_type]
        self.rules = rules
        self.state = create_state()
        self.observations = []

    def __call__(self, observation, mask, rng):
        self.observations.append(observation)
        assert_call_count(self.count_call(self.state), self.rules, observation)
        assert_call_count(len(self.observations), self.rules, observation)
        return mask.argmax(axis=-1)


@pytest.mark.parametrize("state_type", STATE_TYPES)
def test_state_is_private_to_each_seat_and_game(state_type):
    rules = Rules(3, 4)
    policy = CallCountingPolicy(rules, state_type)
    games = Games(rules, 2, seed=0)
    for _ in range(2):
        trajectories(games, policy)
    assert policy.count_call(policy.state) == 1


def create_closure_policy(rules):
    observations = []

    def policy(observation, mask, rng):
        assert_call_count(append_and_count(observations), rules, observation)
        return mask.argmax(axis=1)

    return policy


def create_lambda_policy(rules):
    agent = CallCountingPolicy(rules)
    adapter = lambda observation, mask, rng: agent(observation, mask, rng)  # noqa: E731
    adapter.reset = lambda: agent.observations.clear()
    return adapter


def default_argument_policy(rules, observation, mask, rng, observations=[]):  # noqa: B006
    assert_call_count(append_and_count(observations), rules, observation)
    return mask.argmax(axis=1)


class ClassAttributePolicy(CallCountingPolicy):
    observations = []  # noqa: RUF012

    def __init__(self, rules):
        super().__init__(rules)
        del self.observations


@pytest.mark.parametrize(
    "factory",
    [
        CallCountingPolicy,
        ClassAttributePolicy,
        create_closure_policy,
        lambda rules: partial(default_argument_policy, rules),
        lambda rules: partial(default_argument_policy, rules, observations=[]),
        lambda rules: CallCountingPolicy(rules).__call__,
        lambda rules: torch.no_grad()(CallCountingPolicy(rules).__call__),
        create_lambda_policy,
        lambda rules: from_function(CallCountingPolicy(rules)),
    ],
)
def test_state_is_private_in_arena_and_environment(factory):
    result = arena({"a": factory(PARTNERS), "b": "random"}, PARTNERS, games=60)
    assert result["deals"] == 30
    single_env = gymnasium.make("StealPile-v0", num_players=3, opponent=factory(Rules(3)))
    for _ in range(2):
        single_env.reset()
        single_env.step(single_env.action_masks().argmax())


def test_text_policy_state_is_private_to_each_game():
    class StatefulChatClient:
        def __init__(self):
            self.opening_lines = set()

        def __call__(self, prompt):
            self.opening_lines.add(prompt.splitlines()[2])
            assert len(self.opening_lines) == 1
            return prompt.split()[-1]

    assert len(trajectories(Games(Rules(2, 5), 4, seed=0), from_text(StatefulChatClient()))) == 2


def test_weights_clients_and_locks_are_shared():
    policy = CallCountingPolicy(Rules())
    shared_attributes = {
        "lock": threading.Lock(),
        "client": SimpleNamespace(lock=threading.Lock(), requests=[]),
        "rng": np.random.default_rng(0),
    }
    vars(policy).update(shared_attributes, module=ModuleWithBuffer(), weights=np.ones(100_000))
    clone = copy_policy(policy).policy
    assert all(getattr(clone, name) is value for name, value in shared_attributes.items())
    assert clone.module.layer.weight is policy.module.layer.weight
    assert np.shares_memory(clone.weights, policy.weights)


def test_mutating_copy_of_large_dict_leaves_original_unchanged():
    policy = CallCountingPolicy(Rules(), "large dict")
    mapping = copy_policy(policy).state
    mapping[1].append(0)
    assert mapping.pop(1) == [0] and len(mapping) == 4999 and 1 not in mapping
    mapping.clear()
    assert not mapping and policy.state[1] == [] and len(policy.state) == 5000


class DelegatingPolicy:
    def __init__(self, policy):
        self.policies = [policy]

    def __call__(self, observation, mask, rng):
        return self.policies[0](observation, mask, rng)


def test_copy_policy_uses_custom_copy_method():
    class SelfCopyingPolicy(CallCountingPolicy):
        def __copy__(self):
            return self

    policy = SelfCopyingPolicy(Rules())
    assert copy_policy(policy) is policy


@pytest.mark.parametrize(
    ("name", "policy_rules", "game_rules", "message"),
    [
        ("champion", Rules(), Rules(hand_size=2), "hand_size=4, but the game has hand_size=2"),
        ("greedy", Rules(4), PARTNERS, "teams=none, but the game has teams=partners"),
        ("champion", Rules(4), PARTNERS, "teams=none"),
        ("search", Rules(2, 3, 2), Rules(2, 3, 2, capture="one"), "capture=all"),
    ],
)
def test_entry_points_reject_policy_with_mismatched_rules(name, policy_rules, game_rules, message):
    policy = load(name, policy_rules)
    game = Game(game_rules)
    game.reset()
    entry_points = [
        lambda: arena([policy, "random"], game_rules),
        lambda: trajectories(Games(game_rules), partial(policy.__call__)),
        lambda: gymnasium.make("StealPile-v0", rules=game_rules, opponent=policy),
        lambda: StealPileVecEnv(2, rules=game_rules).set_attr("opponent", policy),
        lambda: game.ask(policy, game.rng),
        lambda: Search(game_rules, rollout=policy),
        lambda: trajectories(Games(game_rules), DelegatingPolicy(policy)),
    ]
    for entry_point in entry_points + [lambda: exploitability(policy, game_rules)] * (
        game_rules.num_ranks == 3
    ):
        with pytest.raises(ValueError, match=message):
            entry_point()


@pytest.mark.parametrize("factory", [Game, partial(Games, num_games=3), env])
def test_shallow_copy_of_engine_is_independent(factory):
    original = factory()
    original.reset()
    initial_state = original.state()
    clone = copy(original)
    mask = clone.last()[0]["action_mask"] if factory is env else clone.observe()[1]
    clone.step(mask.argmax(axis=-1))
    assert np.array_equal(original.state(), initial_state)
    assert not np.array_equal(clone.state(), initial_state)


@pytest.mark.parametrize(
    "factory",
    [
        partial(gymnasium.make, "StealPile-v0"),
        lambda **options: WithMask(gymnasium.make("StealPile-v0", **options)),
        partial(gymnasium.make_vec, "StealPile-v0", 3),
        partial(StealPileVecEnv, 30),
    ],
)
def test_shallow_copy_of_environment_continues_identically_and_independently(factory):
    opponent = CallCountingPolicy(Rules())
    opponent.lock = threading.Lock()
    original = factory(opponent=opponent)
    original.reset()
    results = []
    for environment in copy(original), original:
        steps = [
            environment.step(environment.unwrapped.action_masks().argmax(axis=-1)) for _ in range(9)
        ]
        results.append([step[0] for step in steps])
    np.testing.assert_equal(*results)
