"""Exact best responses for any number of players, against an independent sequence form."""

import json
from pathlib import Path

import numpy as np
import pytest

from helpers import (
    HOUSE_RULES,
    create_untrained_policy,
    first_legal_policy,
    format_rules_id,
    mark_slow,
)
from sequence_form import SequenceForm
from steal_pile_agents import arena, compute_best_response, exploitability, load, mix_policies
from steal_pile_agents.networks.policy import NetworkPolicy
from steal_pile_agents.policies.probabilities import compute_action_probabilities
from steal_pile_agents.policies.statistical_tests import BATCH_SIZES
from steal_pile_env import Rules
from steal_pile_env.game import extract_summary

# (num_players, num_ranks, hand_size, table_size): one to five deals, short deals, undealt cards
SIZES = [(2, 3, 2, 4), (2, 3, 4, 1), (3, 3, 2, 0), (3, 3, 2, 2), (3, 3, 3, 0), (3, 3, 4, 0)]
SIZES += [(4, 3, 2, 0), (4, 3, 2, 3), (4, 3, 3, 0), (3, 3, 1, 3), (2, 3, 1, 2), (2, 3, 6, 0)]
SMALL_GAMES = [Rules(*sizes, **HOUSE_RULES[-index % 8]) for index, sizes in enumerate(SIZES)]
SMALL_GAMES += [Rules(4, 3, 2, 0, leftovers="last_capturer", teams="partners")]
THREE_PLAYERS = Rules(3, 3, 2, 2, leftovers="last_capturer")


def compute_plan(game, policy, seat):
    def compute_probabilities(history, mask):
        if getattr(policy, "observation", "") != "history":
            history = extract_summary(game.rules, history)
        return compute_action_probabilities(policy, history, mask)

    return game.compute_plan(compute_probabilities, seat)


def assert_independent_values(response, game, plans):
    for seat in game.rules.seats:
        expected = pytest.approx(game.compute_response_share(seat, plans), abs=1e-6)
        assert response.share_by_seat[seat] == expected
        response_plans = dict(enumerate(plans)) | {seat: compute_plan(game, response, seat)}
        assert game.compute_share(seat, response_plans) == expected
    shares = [game.compute_share(seat, plans) for seat in game.rules.seats]
    assert response.policy_share_by_seat == pytest.approx(shares, abs=1e-6)


def create_network(rules, architecture, observation="summary"):
    policy = create_untrained_policy(rules, architecture, observation)
    return NetworkPolicy(policy.architecture, policy.weights, temperature=0.01)


@pytest.mark.parametrize("rules", SMALL_GAMES, ids=format_rules_id)
def test_response_to_a_symmetric_policy_attains_the_independent_value(rules):
    game, policy = SequenceForm(rules), load("counting", rules)
    plans = [compute_plan(game, policy, seat) for seat in rules.seats]
    assert_independent_values(compute_best_response(policy, rules), game, plans)


@pytest.mark.parametrize(
    "rules",
    mark_slow([THREE_PLAYERS, SMALL_GAMES[-1]], lambda x: x.num_players == 4),
    ids=format_rules_id,
)
@pytest.mark.parametrize("observation", ["summary", "history"])
def test_each_seat_may_have_its_own_policy(rules, observation):
    policies = [create_network(rules, "mlp", observation), load("greedy", rules)]
    policies += [compute_best_response("counting", rules), first_legal_policy]
    game, policies = SequenceForm(rules, True), policies[: rules.num_players]
    plans = [compute_plan(game, policy, seat) for seat, policy in enumerate(policies)]
    assert_independent_values(compute_best_response(policies, rules), game, plans)


def test_each_seat_samples_its_own_member_of_a_per_game_mixture():
    members = [load(name, THREE_PLAYERS) for name in ("greedy", "random")]
    game, weights = SequenceForm(THREE_PLAYERS), np.array([0.7, 0.3])
    plans = [weights @ [compute_plan(game, x, seat) for x in members] for seat in range(3)]
    response = compute_best_response(mix_policies(members, weights), THREE_PLAYERS)
    assert_independent_values(response, game, plans)


def test_per_deal_mixtures_of_different_sizes_agree_with_the_history_walker():
    rules = Rules(3, 3, 2, 0, leftovers="last_capturer")
    policies = [mix_policies(["greedy", "counting"], [2, 1], "deal", rules=rules), "greedy"]
    counting = load("counting", rules)

    def read_history(history, mask, rng):
        return counting(extract_summary(rules, history), mask, rng)

    read_history.observation = "history"
    read_history.probabilities = lambda x, mask: counting.probabilities(
        extract_summary(rules, x), mask
    )
    merged, walked = (exploitability([*policies, x], rules) for x in (counting, read_history))
    assert merged.symmetric and not walked.symmetric
    assert merged.share_by_seat == pytest.approx(walked.share_by_seat, abs=1e-6)
    assert merged.nash_conv == pytest.approx(walked.nash_conv, abs=1e-6)


@pytest.mark.parametrize(
    ("rules", "name", "response_shares", "policy_shares"),
    [
        (
            Rules(3, 2, 2, 2),
            "random",
            [0.185714, 0.414286, 0.614286],
            [0.157143, 0.371429, 0.471429],
        ),
        (Rules(3, 4, 2), "greedy", [0.356933, 0.462625, 0.619232], [0.220480, 0.333488, 0.446032]),
        (
            Rules(4, 4, 2),
            "greedy",
            [0.167664, 0.231339, 0.300253, 0.392764],
            [0.152400, 0.206039, 0.275472, 0.366089],
        ),
    ],
)
def test_values_match_an_earlier_solver(rules, name, response_shares, policy_shares):
    result = exploitability(name, rules)
    assert result.share_by_seat == pytest.approx(response_shares, abs=1e-6)
    assert result.policy_share_by_seat == pytest.approx(policy_shares, abs=1e-6)
    assert result.nash_conv == pytest.approx(sum(response_shares) - 1, abs=1e-5)


@pytest.mark.slow
def test_three_player_response_attains_its_share_in_the_arena():
    rules = Rules(3, 4, 2)
    response = load("best_response:opponent=greedy", rules)
    table = arena({"a": response, "b": "greedy"}, rules, games=6000, seed=1, tables="first")[
        "cross_table"
    ]
    assert table["a"]["b"]["low"] < response.share < table["a"]["b"]["high"]


def test_policy_is_queried_with_few_batch_sizes():
    rules, sizes = Rules(2, 4, 2), set()
    greedy = load("greedy", rules)

    class SizeRecorder:
        def __copy__(self):
            return self

        def __call__(self, observation, mask, rng):
            sizes.add(len(mask))
            return greedy(observation, mask, rng)

        def probabilities(self, observation, mask):
            sizes.add(len(mask))
            return greedy.probabilities(observation, mask)

    exploitability(SizeRecorder(), rules)
    assert len(sizes) > 2 and sizes <= set(BATCH_SIZES)


def test_exact_command_seats_policies_and_says_that_one_partner_deviates(cli):
    flags = "--teams", "partners", "--ranks", 3, "--hand-size", 2, "--by-seat"
    names = ["greedy", "random", "counting", "random"]
    output = cli("exact", *names, *flags, "--out", "a.json")
    expected = exploitability(names, Rules(4, 3, 2, teams="partners"))
    saved = json.loads(Path("a.json").read_text())["results"][", ".join(names)]
    assert saved["policy_share_by_seat"] == list(expected.policy_share_by_seat)
    assert f"{expected.nash_conv:.5f}" in output and "Only one seat deviates" in output
    assert "4 seats, got 2" in cli("exact", *names[:2], *flags, exit_code=1)
    assert "requires two players" in cli("exact", "--cfr", 5, *flags[:-1], exit_code=1)
