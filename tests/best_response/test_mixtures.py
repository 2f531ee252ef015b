import numpy as np
import pytest

from helpers import create_untrained_policy, first_legal_policy, format_rules_id, mark_slow
from sequence_form import SequenceForm
from steal_pile_agents import arena, compute_best_response, exploitability, load, mix_policies
from steal_pile_agents.best_response import histories
from steal_pile_agents.networks.policy import NetworkPolicy
from steal_pile_env import Games, Rules, random_policy, trajectories
from steal_pile_env.game import extract_summary
from steal_pile_env.rollouts import PolicyWrapper

RULES = Rules(2, 3, 2, 3, leftovers="last_capturer")


def compute_plan(policy, seat):
    def compute_probabilities(history, mask):
        reads_history = getattr(policy, "observation", "") == "history"
        return policy.probabilities(
            history if reads_history else extract_summary(RULES, history), mask
        )

    return SequenceForm(RULES, True).compute_plan(compute_probabilities, seat)


def create_network(observation):
    policy = create_untrained_policy(RULES, "mlp", observation)
    return NetworkPolicy(policy.architecture, policy.weights, temperature=0.01)


@pytest.mark.parametrize("has_history_member", [False, True])
@pytest.mark.slow
def test_per_game_mixture_matches_independent_best_response(has_history_member, monkeypatch):
    monkeypatch.setattr(histories, "_MAX_REACH_ELEMENTS", 2000)
    members = [load(name, RULES) for name in ("greedy", "nash", "best_response:opponent=counting")]
    members += [create_network("history" if has_history_member else "summary")]
    weights, game = [0.4, 0.1, 0.3, 0.2], SequenceForm(RULES, True)
    response = compute_best_response(mix_policies(members, weights), RULES)
    for seat in 0, 1:
        plan = weights @ np.array([compute_plan(member, 1 - seat) for member in members])
        plans = {1 - seat: plan, seat: compute_plan(response, seat)}
        expected = game.compute_response_share(seat, plans)
        assert response.share_by_seat[seat] == pytest.approx(expected, abs=1e-6)
        assert game.compute_share(seat, plans) == pytest.approx(expected)


class HistoryReader:
    """Declares the history observation for a summary policy, to select the other algorithm."""

    observation = "history"

    def __init__(self, policy):
        self.policy = policy

    def __call__(self, history, mask, rng):
        return self.policy(extract_summary(self.policy.rules, history), mask, rng)

    def probabilities(self, history, mask):
        return self.policy.probabilities(extract_summary(self.policy.rules, history), mask)


@pytest.mark.parametrize(
    "rules",
    mark_slow([RULES, Rules(2, 3, 4, 0, "one", "add")], lambda x: x == RULES),
    ids=format_rules_id,
)
def test_per_deal_mixture_has_the_same_value_in_both_algorithms(rules):
    counting, others = load("counting", rules), ["greedy", "nash", "best_response:opponent=greedy"]
    merged, unmerged = (
        exploitability(mix_policies([first, *others], [3, 1, 1, 2], "deal", rules=rules), rules)
        for first in (counting, HistoryReader(counting))
    )
    assert merged.symmetric and not unmerged.symmetric
    assert merged.share_by_seat == pytest.approx(unmerged.share_by_seat, abs=1e-6)


class UniformWrapper(PolicyWrapper):
    """Ignores the policy that it wraps, although it forwards other attributes to it."""

    def __getattr__(self, name):
        return getattr(object.__getattribute__(self, "policy"), name)

    def __call__(self, observation, mask, rng):
        return random_policy(observation, mask, rng)

    def probabilities(self, observation, mask):
        return mask / mask.sum(axis=1, keepdims=True)


def test_wrapper_is_not_evaluated_as_the_policy_inside():
    expected = pytest.approx(exploitability("random", RULES).share)
    for policy in load("nash", RULES), mix_policies(["greedy", "counting"], rules=RULES):
        assert exploitability(UniformWrapper(policy), RULES).share == expected


def test_best_response_ignores_later_changes_to_its_opponent():
    policy = load("greedy", RULES)
    expected = compute_plan(compute_best_response(policy, RULES), 1)
    response = compute_best_response(policy, RULES)
    policy.get_candidate_actions = lambda observation, mask: mask
    np.testing.assert_array_equal(compute_plan(response, 1), expected)


def test_nested_mixtures_of_different_kinds_have_no_exact_result():
    inner = mix_policies(["greedy", "counting"], resample="deal", rules=RULES)
    with pytest.raises(ValueError, match="mix its members directly"):
        exploitability(mix_policies([inner, first_legal_policy]), RULES)


def test_best_response_to_visible_policy_attains_its_value_in_the_arena():
    response = compute_best_response(policy := create_network("visible"), RULES)
    share = arena({"a": response, "b": policy}, RULES, games=20_000)["cross_table"]["a"]["b"]
    assert share["low"] < response.share < share["high"]


@pytest.mark.slow
def test_exact_exploitability_of_nash_is_within_its_bound():
    rules = Rules(num_ranks=4, hand_size=2)
    assert (
        0.5 <= exploitability("nash", rules).share <= load("nash", rules).table.best_response_share
    )


class TurnCounter:
    """Plays its lowest or highest rank, and checks that it gets the same games in each call."""

    def __init__(self, is_lowest):
        self.is_lowest, self.sizes = is_lowest, []

    def __call__(self, observation, mask, rng):
        self.sizes.append(len(mask))
        assert len(set(self.sizes)) == 1
        return mask.argmax(1) if self.is_lowest else mask.shape[1] - 1 - mask[:, ::-1].argmax(1)


@pytest.mark.parametrize(("resample", "is_constant"), [("game", True), ("deal", False)])
def test_member_is_sampled_by_weight_and_kept(resample, is_constant):
    mixture = mix_policies([TurnCounter(True), TurnCounter(False)], [3, 1], resample)
    for trajectory in trajectories(Games(Rules(3), 2000, seed=0), mixture):
        is_lowest = np.ma.array(
            trajectory.actions == trajectory.masks.argmax(-1), mask=trajectory.forced
        )
        assert is_lowest.mean() == pytest.approx(0.75, abs=0.03)
        by_deal = is_lowest.reshape(4, 4, -1)
        assert (by_deal.min(axis=1) == by_deal.max(axis=1)).all()
        assert (is_lowest.min(axis=0) == is_lowest.max(axis=0)).all() == is_constant


def test_nested_mixtures_are_flattened():
    inner = mix_policies(["greedy", "counting"], [1, 3], rules=RULES)
    assert mix_policies([inner, first_legal_policy]).weights.tolist() == [0.125, 0.375, 0.5]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([],), "at least one policy"),
        ((["greedy", "random"], [1]), "weights must be 2 non-negative numbers"),
        ((["greedy", "random"], [1, -0.5]), "weights must be 2"),
        ((["greedy", "random"], [1, np.nan]), "weights must be 2"),
        ((["greedy"], None, "turn"), "resample must be 'game' or 'deal'"),
        ((["greedy", create_network("visible")],), "'visible' only with each other"),
    ],
)
def test_invalid_mixtures_are_rejected(arguments, message):
    with pytest.raises(ValueError, match=message):
        mix_policies(*arguments)


def test_per_game_mixture_is_rejected_on_a_large_deck():
    rules = Rules(num_ranks=5)
    with pytest.raises(ValueError, match="limit of 4 for a per-game mixture"):
        exploitability(mix_policies(["greedy", "random"], rules=rules), rules)
