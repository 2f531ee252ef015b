"""The decisions of report.html."""

import json
import re

import numpy as np
import pytest

from steal_pile_agents import analyze_policy, analyze_positions, from_text, load_positions
from steal_pile_agents.policies.prompts import format_prompt
from steal_pile_env import Rules, random_policy

RULES = Rules(num_ranks=4, hand_size=3)


class TurnCounter:
    """Its probability of the lowest legal rank depends on the number of its earlier calls."""

    call_count = 0

    def probabilities(self, observation, mask):
        is_lowest = np.arange(mask.shape[1]) == mask.argmax(axis=1)[:, None]
        weights = mask + is_lowest * self.call_count
        return weights / weights.sum(axis=1, keepdims=True)

    def __call__(self, observation, mask, rng):
        self.call_count += 1
        return mask.argmax(axis=1)


class ActionRepeater:
    """It plays a random rank first, and then repeats that rank whenever it is legal."""

    first_ranks = None

    def probabilities(self, observation, mask):
        is_repeat = mask & (np.arange(mask.shape[1]) == self.first_ranks)
        weights = np.where(is_repeat.any(axis=1, keepdims=True), is_repeat, mask)
        return weights / weights.sum(axis=1, keepdims=True)

    def __call__(self, observation, mask, rng):
        actions = random_policy(None, self.probabilities(observation, mask) > 0, rng)
        if self.first_ranks is None:
            self.first_ranks = actions[:, None]
        return actions


def test_probabilities_follow_a_policys_memory_of_its_random_actions():
    decisions = analyze_policy(ActionRepeater(), RULES, games=60).decisions
    shown = [x for x in decisions if x.probabilities is not None and x.turn > 1]
    assert len(shown) > 10
    for decision in shown:
        first_rank = decision.record.moves[decision.turn % 2] // 4
        is_legal = np.isfinite(decision.action_values)
        expected = 1 if is_legal[first_rank] else 1 / is_legal.sum()
        assert decision.probabilities[decision.rank] == pytest.approx(expected)


def read_report(analysis):
    page = analysis.create_files()["report.html"]
    return json.loads(re.search(r'id="data">(.*?)</script>', page)[1])["report"]


def get_prompt(decision):
    observation = decision.record.game(decision.turn).observe(observation="history")[0]
    return format_prompt(observation, decision.record.rules)


def test_probabilities_of_a_recurrent_policy_follow_its_earlier_turns():
    analysis = analyze_policy(TurnCounter(), RULES, games=60)
    assert len({decision.turn for decision in analysis.decisions}) > 2
    for decision in analysis.decisions:
        legal_count, call_count = np.isfinite(decision.action_values).sum(), decision.turn // 2
        expected = (1 + call_count) / (legal_count + call_count)
        assert decision.probabilities[decision.rank] == pytest.approx(expected)
    regrets = [
        x["game"]["notes"].popitem()[1]["regret"] for x in read_report(analysis)["decisions"]
    ]
    assert regrets == sorted(analysis.regrets.ravel(), reverse=True)[: len(regrets)]


def test_each_decision_has_the_reply_to_its_own_prompt():
    policy = from_text(lambda prompt: prompt.partition("\n\nYour answer")[0], RULES)
    decisions = analyze_policy(policy, RULES, games=60).decisions
    assert len(decisions) > 5 and all(x.reply.endswith(get_prompt(x)) for x in decisions)


def test_report_of_positions_has_replies_and_no_invented_hand():
    positions = load_positions("test-v1")
    policy = from_text(lambda prompt: prompt.partition("\n\nYour answer")[0], positions.rules)
    columns = "observations", "action_values", "probabilities", "game_indices"
    subset = type(positions)(positions.rules, *(getattr(positions, x)[::150] for x in columns))
    analysis = analyze_positions(policy, subset)
    assert analysis.decisions[0].regret == pytest.approx(analysis.regrets.max())
    assert all(x.reply.endswith(get_prompt(x)) for x in analysis.decisions)
    for entry in read_report(analysis)["decisions"]:
        game = entry["game"]
        hidden_cards = {x for frame in game["frames"] for x in frame["hands"][1 - game["seat"]]}
        assert hidden_cards == {None} and not game["canChooseSeat"]
