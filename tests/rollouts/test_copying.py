"""Tests that copies of a policy, engine or environment do not share mutable state."""

import asyncio
import csv
import pickle
import socket
import subprocess
import sys
import threading
import warnings
from collections import UserList, defaultdict, deque
from copy import copy, deepcopy
from dataclasses import dataclass
from functools import partial
from http.client import HTTPConnection
from io import StringIO
from types import SimpleNamespace
from typing import ClassVar
from urllib.request import build_opener

import gymnasium
import numpy as np
import pytest
import torch

from helpers import PARTNERS, create_untrained_policy
from steal_pile_agents import (
    Search,
    arena,
    compute_best_response,
    exploitability,
    from_function,
    from_text,
    load,
)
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


class ClosableHelper:
    def __init__(self):
        self.items, self.lock = [], threading.Lock()

    def close(self):
        self.items.clear()


class ListWithAttribute(list):
    def __init__(self):
        self.items = []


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
    "thread-local": (
        threading.local,
        lambda state: append_and_count(vars(state).setdefault("a", [])),
    ),
    "slots": (SlottedState, lambda state: append_and_count(state.items)),
    "lock and close": (ClosableHelper, lambda state: append_and_count(state.items)),
    "list subclass": (ListWithAttribute, lambda state: append_and_count(state.items)),
    "set element": (lambda: {SlottedState()}, lambda state: append_and_count(min(state).items)),
    "dict key": (lambda: {SlottedState(): 0}, lambda state: append_and_count(min(state).items)),
    "StringIO": (StringIO, lambda text: text.write("x") and text.tell()),
    "iterator": (lambda: iter(range(1, 99)), next),
    "array": (partial(np.zeros, 3), increment_first_element),
    "large array": (partial(np.zeros, 100_000), increment_first_element),
    "large dict": (
        lambda: {key: [] for key in range(300)},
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


class InstalledPolicy(ClassAttributePolicy):
    __module__ = "numpy.agents"  # as if it were in an installed package
    observations = []  # noqa: RUF012


@pytest.mark.parametrize(
    "factory",
    [
        CallCountingPolicy,
        InstalledPolicy,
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
    policy, module, read_only_array = CallCountingPolicy(Rules()), ModuleWithBuffer(), np.ones(3)
    read_only_array.flags.writeable = False
    shared_attributes = {
        "lock": threading.Lock(),
        "client": HTTPConnection("localhost"),  # It does not connect until a request.
        "opener": build_opener(),
        "rng": np.random.default_rng(0),
        "optimizer": torch.optim.SGD(module.parameters()),
        "table": read_only_array,
    }
    vars(policy).update(shared_attributes, module=module)
    clone = copy_policy(policy)
    assert all(getattr(clone, name) is value for name, value in shared_attributes.items())
    assert clone.module.layer.weight is module.layer.weight


def test_open_resources_are_shared(tmp_path):
    np.savez(tmp_path / "weights.npz", bias=np.zeros(3))
    with (
        np.load(tmp_path / "weights.npz") as weights,
        socket.socket() as connection,  # It is never connected.
        asyncio.Runner() as runner,
    ):
        resources = weights, connection, runner.get_loop(), csv.writer(StringIO())
        assert copy_policy(lambda: resources)() is resources


def test_copied_table_finds_keys_whose_class_has_a_list():
    @dataclass(frozen=True)
    class Key:
        rank: int
        NAMES: ClassVar = ["2", "3"]

    table = {Key(1): 0.5}
    assert copy_policy(lambda: table.get(Key(1)))() == 0.5


def test_copy_leaves_large_tensor_attached_to_its_numpy_view():
    policy = CallCountingPolicy(Rules(), "large tensor")
    view, clone = policy.state.numpy(), copy_policy(policy)
    policy.state[0] = 5
    assert (view[0], clone.state[0]) == (5, 0)


def test_write_to_large_array_does_not_repeat_calls(capsys):
    weights = np.zeros(8193)

    def policy(observation, mask, rng):
        print("called")
        weights[0] += 1
        return mask.argmax(axis=1)

    trajectories(Games(GLOBAL_RULES), policy)
    assert capsys.readouterr().out.count("called") == GLOBAL_RULES.num_moves


def test_closure_set_with_second_reference_is_private():
    turns = set()

    def policy(observation, mask, rng):
        turns.add(Layout(GLOBAL_RULES).get_turn(observation)[0])
        assert_call_count(len(turns), GLOBAL_RULES, observation)
        return mask.argmax(axis=1)

    second_reference = turns
    trajectories(Games(GLOBAL_RULES), policy)
    assert not second_reference


GLOBAL_RULES = Rules(2, 4)
global_agent = CallCountingPolicy(GLOBAL_RULES)
global_calls, global_call_count = [], 0


def call_global_agent(observation, mask, rng):
    return global_agent(observation, mask, rng)


def count_and_call_global_agent(observation, mask, rng):
    global global_call_count
    global_call_count += 1
    global_calls.append(global_call_count)
    return global_agent(observation, mask, rng)


class GlobalAgentCaller:
    def __call__(self, observation, mask, rng):
        return global_agent(observation, mask, rng)


class InheritingCaller(GlobalAgentCaller):
    def __call__(self, observation, mask, rng):
        return super().__call__(observation, mask, rng)


class PropertyCaller:
    agent = property(lambda self: global_agent)

    def __call__(self, observation, mask, rng):
        return self.agent(observation, mask, rng)


class StaticCaller:
    __call__ = staticmethod(call_global_agent)


class AgentProxy:
    def __getattr__(self, name):
        return global_agent if name == "agent" else object.__getattribute__(self, name)

    def __call__(self, observation, mask, rng):
        return self.agent(observation, mask, rng)


lazy_agent = None


def create_lazy_agent():
    global lazy_agent
    lazy_agent = lazy_agent or CallCountingPolicy(GLOBAL_RULES)


GLOBAL_AGENT_POLICIES = {
    "created by first call": lambda *inputs: create_lazy_agent() or lazy_agent(*inputs),
    "__getattr__": AgentProxy(),
    "lambda": lambda observation, mask, rng: global_agent(observation, mask, rng),
    "helper": lambda observation, mask, rng: call_global_agent(observation, mask, rng),
    "nested code": lambda *inputs: next(global_agent(*inputs) for _ in "x"),
    "method": GlobalAgentCaller(),
    "bound method": GlobalAgentCaller().__call__,
    "super": InheritingCaller(),
    "property": PropertyCaller(),
    "static method": StaticCaller(),
    "copy of a copy": copy_policy(call_global_agent),
}


@pytest.mark.parametrize("name", GLOBAL_AGENT_POLICIES)
def test_global_object_is_private_to_each_seat(name):
    trajectories(Games(GLOBAL_RULES), GLOBAL_AGENT_POLICIES[name])
    assert global_agent.state == []


SCRIPT_WITH_GLOBAL_AGENT = """
from steal_pile_agents import arena
from steal_pile_env import Rules

class Agent:
    def __init__(self):
        self.seats = set()

    def act(self, observation, mask):
        self.seats.add(observation[0, -1])
        assert len(self.seats) == 1
        return mask.argmax(axis=1)

agent = Agent()
policy = lambda observation, mask, rng: agent.act(observation, mask)
arena([policy, "random"], Rules(2, 4), games=60, jobs=2)
"""


def test_global_object_of_a_script_is_private_in_worker_processes():
    subprocess.run([sys.executable, "-c", SCRIPT_WITH_GLOBAL_AGENT], check=True)


@pytest.mark.parametrize("prepare", [lambda policy: policy, copy_policy])
def test_global_numbers_and_containers_are_shared(prepare):
    global global_call_count
    global_call_count, global_calls[:] = 0, []
    trajectories(Games(GLOBAL_RULES), prepare(count_and_call_global_agent))
    assert global_calls == [*range(1, 13)] and global_call_count == 12


def get_global_call_count():
    return global_call_count


def count_around_call(callback):
    global global_call_count
    global_agent.state.clear()  # This makes the function stateful, so that it is copied.
    callback()
    global_call_count += 1
    return get_global_call_count()


def test_global_number_is_current_in_overlapping_calls_and_helpers():
    global global_call_count
    global_call_count = 0
    first, second = copy_policy(count_around_call), copy_policy(count_around_call)
    # The second call runs within the first, as in another thread while the first awaits a reply.
    assert first(lambda: second(lambda: None)) == global_call_count == 2


@pytest.mark.parametrize("copy_env", [copy, deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
@pytest.mark.parametrize("policy", [count_and_call_global_agent, InheritingCaller()])
def test_environment_copy_has_its_own_global_object(copy_env, policy):
    original = gymnasium.make("StealPile-v0", rules=GLOBAL_RULES, opponent=policy)
    original.reset(options={"seat": 1})
    for environment in copy_env(original), original:
        steps = [environment.step(environment.action_masks().argmax()) for _ in range(6)]
        assert steps[-1][2]


def test_stateless_function_and_class_keep_their_identity():
    @dataclass
    class Settings:
        depth: int = 1

    assert copy_policy(append_and_count) is append_and_count
    assert copy_policy(Settings()) == Settings()


class ResourceOwner:
    def __del__(self):
        pass


@pytest.mark.parametrize("create_state", [lambda: (x for x in "ab"), ResourceOwner])
def test_state_that_cannot_be_copied_is_rejected_with_remedy(create_state):
    policy = CallCountingPolicy(GLOBAL_RULES)
    policy.helper = create_state()
    with pytest.raises(ValueError, match=r"'CallCountingPolicy' cannot be copied.*__copy__"):
        arena([policy, "random"], GLOBAL_RULES, games=60)


def test_mid_game_copy_shares_what_copy_method_shares():
    class SessionPolicy(CallCountingPolicy):
        def __copy__(self):
            clone = SessionPolicy(self.rules)
            clone.session = self.session
            return clone

    policy = SessionPolicy(GLOBAL_RULES)
    policy.session, policy.state = (x for x in "ab"), [0]
    clone = copy_policy(policy, "mid_game")
    assert (
        clone.session is policy.session and clone.state == [0] and clone.state is not policy.state
    )


def test_slow_copy_warns_once():
    class TabularPolicy(CallCountingPolicy):
        def __init__(self, rules):
            super().__init__(rules)
            self.table = {key: [key] for key in range(40_000)}

    with warnings.catch_warnings(record=True, action="always") as caught:
        trajectories(Games(GLOBAL_RULES), TabularPolicy(GLOBAL_RULES))
    (warning,) = caught
    assert "TabularPolicy' is copied for each seat" in str(warning.message)


global_preferences = np.zeros(3)
global_layer = torch.nn.Linear(1, 3)


def create_closure_opponent(rules):
    preferences = np.zeros(3)
    return lambda observation, mask, rng: (mask * (2 + preferences)).argmax(axis=1), preferences


def create_global_array_opponent(rules):
    def policy(observation, mask, rng):
        return (mask * (2 + global_preferences)).argmax(axis=1)

    return policy, global_preferences


def create_global_module_opponent(rules):
    def policy(observation, mask, rng):
        return (mask * (2 + global_layer.bias.detach().numpy())).argmax(axis=1)

    return policy, global_layer.bias.detach().numpy()


def create_network_opponent(rules):
    policy = create_untrained_policy(rules, "mlp")
    return policy, policy.weights["score.bias"]


@pytest.mark.parametrize(
    "create_opponent",
    [
        create_closure_opponent,
        create_global_array_opponent,
        create_global_module_opponent,
        create_network_opponent,
    ],
)
def test_best_response_is_unaffected_by_later_weight_changes(create_opponent):
    rules = Rules(2, 3, 3, 0)
    opponent, weights = create_opponent(rules)
    weights[:] = 1, 0, -1
    expected_response, response = (compute_best_response(opponent, rules) for _ in range(2))
    expected = trajectories(Games(rules, 64, seed=0), expected_response)
    weights[:] = -1, 0, 1
    actual = trajectories(Games(rules, 64, seed=0), response)
    np.testing.assert_equal([x.actions for x in actual], [x.actions for x in expected])


def test_compiled_function_that_names_a_global_module_has_private_buffers():
    forward = torch.compile(count_in_global_module, backend="eager")

    def policy(observation, mask, rng):
        assert_call_count(int(forward()), GLOBAL_RULES, observation)
        return mask.argmax(axis=1)

    trajectories(Games(GLOBAL_RULES), policy)
    assert global_module.hidden == 0


global_module = ModuleWithBuffer()


def count_in_global_module():
    return global_module.hidden.add_(len(STATE_TYPES) > 0)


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


def test_opponent_may_refer_to_its_own_environment():
    vector = StealPileVecEnv(4)
    vector.opponent = lambda observation, mask, rng: mask[:, : vector.rules.num_ranks].argmax(1)
    vector.reset()
    for _ in range(24):
        dones = vector.step(vector.action_masks().argmax(axis=1))[2]
    assert dones.all()
