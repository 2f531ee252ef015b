"""The per-deal best response and recurrent policies, against exact values on small decks."""

from dataclasses import asdict

import numpy as np
import pyspiel
import pytest
from open_spiel.python.algorithms.exploitability import nash_conv

from helpers import create_untrained_policy, first_legal_policy, mark_slow
from steal_pile_agents import (
    arena,
    compute_best_response,
    estimate_exploitability,
    exploitability,
    load,
    mix_policies,
)
from steal_pile_agents.best_response import opponents
from steal_pile_agents.best_response.dealt_hand import HandResponse
from steal_pile_agents.networks.policy import NetworkPolicy
from steal_pile_agents.openspiel import to_openspiel_policy
from steal_pile_agents.policies.action_sampling import sample_from_probabilities
from steal_pile_env import Games, Layout, Rules
from steal_pile_env.openspiel import NAME

ONE_DEAL, THREE_DEALS = Rules(2, 3, 4), Rules(2, 3, 2, 0, leftovers="last_capturer")


class CountingMemory:
    """Prefers the ranks that it has seen on the table, on all its turns."""

    observation = "visible"

    def __init__(self, rules):
        self.layout, self.totals = Layout(rules, observation="visible"), 0

    def probabilities(self, observation, mask):
        weights = mask * (0.2 + self.totals + self.layout.field(observation, "table")) ** 2
        return weights / weights.sum(axis=1, keepdims=True)

    def __call__(self, observation, mask, rng):
        actions = sample_from_probabilities(self.probabilities(observation, mask), rng)
        self.remember(observation, actions)
        return actions

    def remember(self, observation, actions):
        self.totals = self.totals + self.layout.field(observation, "table")


class DeterministicMemory(CountingMemory):
    probabilities = None

    def __call__(self, observation, mask, rng):
        actions = np.where(mask, self.totals, -1).argmax(axis=1)
        self.totals = self.totals + self.layout.field(observation, "table") - np.eye(3)[actions]
        return np.where(mask, self.totals + 100, -1).argmax(axis=1)


class ActionMemory(CountingMemory):
    def remember(self, observation, actions):
        self.totals = self.totals + np.eye(3)[actions]


def create_policy(kind, rules):
    if kind in ("summary", "visible", "history"):
        policy = create_untrained_policy(rules, "mlp", kind)
        return NetworkPolicy(policy.architecture, policy.weights, temperature=0.01)
    if kind == "mixture":
        return mix_policies(["greedy", first_legal_policy], resample="deal", rules=rules)
    return load(kind, rules) if isinstance(kind, str) else kind(rules)


KINDS = ["greedy", "summary", "visible", "history", "mixture", CountingMemory, DeterministicMemory]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.slow
def test_estimate_contains_the_exact_share_in_a_game_of_one_deal(kind):
    policy = create_policy(kind, ONE_DEAL)
    estimate = estimate_exploitability(policy, ONE_DEAL, games=2000)
    assert estimate.low < exploitability(policy, ONE_DEAL).share < estimate.high
    assert estimate.half_width < 0.01


@pytest.mark.parametrize("kind", mark_slow(KINDS, lambda x: x in ("summary", "visible")))
def test_estimate_is_a_close_lower_bound_in_a_game_of_several_deals(kind):
    policy = create_policy(kind, THREE_DEALS)
    estimate = estimate_exploitability(policy, THREE_DEALS, games=2000)
    exact_share = exploitability(policy, THREE_DEALS).share
    assert 0.5 + 0.8 * (exact_share - 0.5) < estimate.low < exact_share


@pytest.mark.slow
def test_dealt_hand_estimates_the_same_share_as_all_hands(monkeypatch):
    rules = Rules(2, 4, 2)
    expected = estimate_exploitability("counting", rules, games=1000)
    monkeypatch.setattr(opponents.PolicyOracle, "_is_equivariant", lambda *args, **kwargs: False)
    estimate = estimate_exploitability("counting", rules, games=1000)
    assert estimate != expected and estimate.low < expected.value < estimate.high


def test_asymmetry_found_while_sampling_restarts_the_estimate(monkeypatch):
    expected = estimate_exploitability(first_legal_policy, THREE_DEALS)
    monkeypatch.setattr(opponents, "probe_policy", lambda policy, rules: [])
    assert estimate_exploitability(first_legal_policy, THREE_DEALS) == expected


def test_response_does_not_depend_on_the_opponents_cards():
    rules, decks = Rules(2, 4, 3), np.tile(np.random.default_rng(0).permutation(16), (40, 1))
    hidden = [5, 7, 9, *range(10, 16)]
    decks[:, hidden] = np.random.default_rng(1).permuted(decks[:, hidden], axis=1)
    (games := Games(rules, len(decks))).reset(decks)
    opponent = opponents.Opponent(create_policy("history", rules), rules)
    response = HandResponse(load("nash", rules), opponent, games, 0)
    assert np.ptp(response.surpluses) < 1e-6 and np.ptp(response.select_actions(games)) == 0


@pytest.mark.parametrize("policy_class", [CountingMemory, DeterministicMemory])
def test_exact_response_to_a_recurrent_policy_attains_its_share_in_the_arena(policy_class):
    response = compute_best_response(policy := policy_class(THREE_DEALS), THREE_DEALS)
    share = arena({"a": response, "b": policy}, THREE_DEALS, games=60_000)["cross_table"]["a"]["b"]
    assert share["low"] < response.share < share["high"]


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        (ActionMemory(THREE_DEALS), "random actions"),
        (mix_policies(["greedy", "random"], rules=THREE_DEALS), "resample='deal'"),
        (mix_policies([CountingMemory(THREE_DEALS)] * 2, resample="deal"), "member has a memory"),
    ],
)
def test_policy_whose_observations_do_not_determine_its_probabilities_is_rejected(policy, message):
    with pytest.raises(ValueError, match=message):
        estimate_exploitability(policy, THREE_DEALS)


def test_analyze_prints_the_estimate_beside_the_regret(cli):
    flags = "--ranks", 3, "--games", 60, "--jobs", 1, "--exploitability"
    estimate = estimate_exploitability("greedy", ONE_DEAL, games=60)
    assert f"{estimate:.4f}" in cli("analyze", "greedy", *flags)
    output = cli("analyze", "search", *flags, exit_code=1)
    assert "probabilities" in output and "regret" not in output


@pytest.mark.parametrize("rules", [Rules(2, 3, 2), Rules(2, 3, 3), Rules(3, 3, 2)])
def test_recurrent_policy_is_recognized_when_its_queries_are_split(rules):
    assert opponents.PolicyOracle(DeterministicMemory(rules), rules).reads_earlier_deals


def test_openspiel_adapter_keeps_the_memory_of_a_recurrent_policy():
    rules = Rules(2, 2, 3, 2)
    game, policy = pyspiel.load_game(NAME, asdict(rules)), CountingMemory(rules)
    expected = 2 * exploitability(policy, rules).nash_conv
    assert nash_conv(game, to_openspiel_policy(policy, game)) == pytest.approx(expected, abs=1e-6)
