import json
from dataclasses import asdict
from itertools import permutations
from pathlib import Path

import numpy as np
import pyspiel
import pytest
from open_spiel.python.algorithms.best_response import BestResponsePolicy
from open_spiel.python.algorithms.expected_game_score import policy_value
from open_spiel.python.policy import TabularPolicy

from helpers import HOUSE_RULES, create_untrained_policy, first_legal_policy
from steal_pile_agents import equilibrium, exploitability, load
from steal_pile_agents.best_response import induction, opponents
from steal_pile_agents.best_response.limits import count_first_deal_sequences
from steal_pile_agents.networks.policy import NetworkPolicy
from steal_pile_agents.policies.baselines import Counting
from steal_pile_agents.solver import backward
from steal_pile_env import Layout, Rules, random_policy
from steal_pile_env.openspiel import NAME

# (num_ranks, hand_size, table_size): two deals, a short last deal, an undealt card, three ranks
GAME_SIZES = [(2, 2, 0), (2, 3, 0), (2, 2, 1), (3, 2, 8)]
SMALL_RULES = Rules(num_ranks=3, hand_size=2)
SIXTEEN_CARD_RULES = Rules(num_ranks=4, hand_size=3)


def create_low_temperature_policy(rules, architecture):
    policy = create_untrained_policy(rules, architecture)
    return NetworkPolicy(policy.architecture, policy.weights, temperature=0.003)


@pytest.mark.parametrize("options", HOUSE_RULES, ids=lambda options: "-".join(options.values()))
@pytest.mark.parametrize("game", ["two", "three", "four", "partners"])
@pytest.mark.slow
def test_best_response_values_match_openspiel(game, options):
    index = HOUSE_RULES.index(options)
    sizes = {"two": (2, *GAME_SIZES[(index + index // 4) % 4]), "three": (3, 2, 2, 1 + index % 2)}
    teams = "partners" if game == "partners" else "none"
    rules = Rules(*sizes.get(game, (4, 2, 2, 0)), **options, teams=teams)
    game = pyspiel.load_game(NAME, asdict(rules))
    tabular_policy, root = TabularPolicy(game), game.new_initial_state()
    policy_inputs = [state.observe(state.current_player()) for state in tabular_policy.states]
    observations, masks = map(np.array, zip(*policy_inputs, strict=True))
    for architecture in "ranks", "mlp":
        policy = create_low_temperature_policy(rules, architecture)
        tabular_policy.action_probability_array = policy.probabilities(observations, masks)
        rewards = [BestResponsePolicy(game, x, tabular_policy).value(root) for x in rules.seats]
        policy_rewards = policy_value(root, [tabular_policy] * rules.num_players)
        result = exploitability(policy, rules)
        shares = np.array([result.share_by_seat, result.policy_share_by_seat])
        expected = np.array([rewards, policy_rewards])
        assert rules.compute_win_reward(shares) == pytest.approx(expected, abs=1e-5)
        reward_scale = rules.num_teams / (rules.num_teams - 1)
        assert result.nash_conv * reward_scale == pytest.approx(sum(rewards), abs=1e-5)
        assert result.symmetric == (architecture == "ranks")


@pytest.mark.parametrize(
    ("name", "expected_win_share"),
    [("random", 0.78625), ("greedy", 0.78295), ("counting", 0.62931)],
)
@pytest.mark.slow
def test_chunked_solve_matches_independent_solver_and_reports_progress(
    name, expected_win_share, monkeypatch
):
    monkeypatch.setattr(backward, "_MIN_TASK_WORK", 1)
    monkeypatch.setattr(backward, "_MIN_PARALLEL_WORK", 0)
    monkeypatch.setattr(induction, "_MAX_CHUNK_ELEMENTS", 5000)
    progress_calls = []
    result = exploitability(
        name,
        Rules(num_ranks=4, hand_size=3),
        jobs=1 + (name == "greedy"),
        on_progress=lambda completed, total: progress_calls.append((completed, total)),
    )
    assert result.share == pytest.approx(expected_win_share, abs=1e-5)
    assert len(progress_calls) > 5 and progress_calls == sorted(progress_calls)
    assert progress_calls[-1][0] == pytest.approx(progress_calls[-1][1])


@pytest.mark.slow
def test_symmetry_reduction_preserves_values():
    rules = Rules(2, 4, 3, 3, "one", "add", "last_capturer")
    opponent = opponents.Profile(create_low_temperature_policy(rules, "ranks"), rules)
    assert opponent.is_symmetric
    expected = induction.solve_best_response(opponent, 1, lambda *args: None).share_by_seat
    opponent.disable_symmetry()
    actual = induction.solve_best_response(opponent, 1, lambda *args: None).share_by_seat
    assert actual == pytest.approx(expected, abs=1e-5)


def test_deterministic_policy_needs_no_probabilities_method():
    class PolicyWithProbabilities:
        __call__ = staticmethod(first_legal_policy)

        def probabilities(self, observation, mask):
            return np.eye(3)[mask.argmax(axis=1)]

    assert exploitability(first_legal_policy, SMALL_RULES) == exploitability(
        PolicyWithProbabilities(), SMALL_RULES
    )
    assert not exploitability(first_legal_policy, SMALL_RULES).symmetric


@pytest.mark.slow
def test_asymmetry_detected_during_solve_disables_symmetry_reduction(monkeypatch):
    rules = Rules(num_ranks=4, hand_size=2)
    expected = exploitability(first_legal_policy, rules)
    monkeypatch.setattr(opponents, "probe_policy", lambda policy, rules: [])
    assert exploitability(first_legal_policy, rules) == expected


def test_cfr_converges_to_game_value():
    early_result, converged_result = (
        equilibrium(Rules(num_ranks=4, hand_size=3), count) for count in (3, 60)
    )
    assert 0.5 < converged_result.share < 0.5003 < 0.51 < early_result.share
    for result in early_result, converged_result:
        assert (
            1 - result.share_by_seat[1] < converged_result.leaders_share < result.share_by_seat[0]
        )


class AccumulatingPolicy:
    def __init__(self, rules):
        self.layout, self.table_totals = Layout(rules), 0

    def __call__(self, observation, mask, rng):
        self.table_totals += self.layout.field(observation, "table")
        return np.where(mask, self.table_totals, -1).argmax(axis=1)


@pytest.mark.parametrize(
    ("policy", "rules", "message"),
    [
        ("greedy", Rules(3), "limit of 7.*with 3 players: use --ranks 7 --hand-size 3"),
        ("greedy", Rules(4, 7, 3), "hand_size=3 exceeds the limit of 2.*--ranks 7 --hand-size 2"),
        (["greedy", "random"], Rules(3, 3), "one policy for each of the 3 seats, got 2"),
        ("greedy", Rules(), "num_ranks=13 exceeds the limit of 10.*--ranks 10 --hand-size 3"),
        ("greedy", Rules(2, 7, 4), "hand_size=4 exceeds the limit of 3.*--ranks 7 --hand-size 3"),
        (
            first_legal_policy,
            Rules(2, 7, 3),
            "num_ranks=7 exceeds the limit of 5.*not rank-symmetric.*--ranks 5 --hand-size 3",
        ),
        (
            create_untrained_policy(Rules(num_ranks=5), observation="history"),
            Rules(num_ranks=5),
            "limit of 4 for a policy that .* not read the 'summary'.*steal-pile exploit",
        ),
        (
            AccumulatingPolicy(Rules(2, 5, 2)),
            Rules(2, 5, 2),
            "limit of 4 for a policy that has a memory",
        ),
        (random_policy, SMALL_RULES, "needs a method probabilities"),
        (lambda observation, mask, rng: mask.argmin(axis=1), SMALL_RULES, "must be legal"),
    ],
)
def test_unsupported_policy_or_rules_raise_value_error_with_remedy(policy, rules, message):
    with pytest.raises(ValueError, match=message):
        exploitability(policy, rules)


def test_exact_command_prints_and_saves_results_by_seat(cli):
    flags = "--ranks", 3, "--hand-size", 2, "--out", "exact.json"
    assert "'search'" in cli("exact", "random", "search", *flags, exit_code=1)  # Saves no file.
    output = cli("exact", "random", "greedy", "--cfr", 50, *flags)
    saved = json.loads(Path("exact.json").read_text())
    random, greedy, cfr = saved["results"].values()
    assert [random["share"], greedy["share"]] == pytest.approx([0.6787, 0.6458], abs=1e-4)
    expected_values = 2 * random["share"] - 1, random["share"], *random["share_by_seat"]
    assert output.splitlines()[3].split() == [
        "random",
        *(f"{value:.5f}" for value in expected_values),
    ]
    assert f"Game value (seat 0's win share): {cfr['leaders_share']:.5f}" in output
    assert (saved["version"], saved["rules"]["num_ranks"]) == (1, 3)
    assert "already exists" in cli("exact", "random", *flags, exit_code=1)


def test_deal_size_equals_action_sequence_count():
    sequences = set(permutations([0] * 4 + [1] * 3 + [2] * 3, 6))
    assert count_first_deal_sequences(Rules(2, 3, 3, 2)) == len(sequences)


def test_user_probabilities_may_import_sibling_module_and_mutate_inputs(tmp_path):
    (tmp_path / "sibling.py").write_text("uniform = lambda mask: mask / mask.sum(1, keepdims=True)")
    (tmp_path / "user_policy.py").write_text(
        "def policy(observation, mask, rng): return (rng.random(mask.shape) + mask).argmax(1)\n"
        "def compute_probabilities(observation, mask):\n"
        "    import sibling\n"
        "    probabilities, mask[:] = sibling.uniform(mask), True\n"
        "    return probabilities\n"
        "policy.probabilities = compute_probabilities\n"
    )
    result = exploitability(f"{tmp_path}/user_policy.py:policy", SMALL_RULES)
    assert result == exploitability("random", SMALL_RULES)


class StochasticPolicy:
    def probabilities(self, observation, mask):
        weights = mask * (1 + Layout(SIXTEEN_CARD_RULES).field(observation, "table"))
        return weights / weights.sum(axis=1, keepdims=True)

    def __call__(self, observation, mask, rng):
        return sample_actions(self.probabilities(observation, mask), rng)


def sample_actions(probabilities, rng):
    return (probabilities.cumsum(axis=1) > rng.random((len(probabilities), 1))).argmax(axis=1)


class ArgmaxMixturePolicy(StochasticPolicy):
    def __init__(self, argmax_rate):
        self.argmax_rate = argmax_rate

    def __call__(self, observation, mask, rng):
        argmax_actions = self.probabilities(observation, mask).argmax(axis=1)
        sampled_actions = super().__call__(observation, mask, rng)
        return np.where(rng.random(len(mask)) < self.argmax_rate, argmax_actions, sampled_actions)


@pytest.mark.parametrize("argmax_rate", [1, 0.1])
def test_actions_inconsistent_with_probabilities_are_rejected(argmax_rate):
    assert exploitability(ArgmaxMixturePolicy(0), SIXTEEN_CARD_RULES) == exploitability(
        StochasticPolicy(), SIXTEEN_CARD_RULES
    )
    with pytest.raises(ValueError, match="do not follow its probabilities"):
        exploitability(ArgmaxMixturePolicy(argmax_rate), SIXTEEN_CARD_RULES)


class ExploringPolicy:
    """Mostly random. It explores `extra_rate` more than its `probabilities` say."""

    def __init__(self, extra_rate):
        self.greedy, self.extra_rate = load("greedy", SIXTEEN_CARD_RULES), extra_rate

    def probabilities(self, observation, mask):
        uniform = mask / mask.sum(axis=1, keepdims=True)
        return 0.8 * uniform + 0.2 * self.greedy.probabilities(observation, mask)

    def __call__(self, observation, mask, rng):
        actions = sample_actions(self.probabilities(observation, mask), rng)
        is_random = rng.random(len(mask)) < self.extra_rate
        return np.where(is_random, load("random")(observation, mask, rng), actions)


def test_near_uniform_policy_with_undeclared_exploration_is_rejected():
    assert exploitability(ExploringPolicy(0), SIXTEEN_CARD_RULES).share > 0.6
    with pytest.raises(ValueError, match="do not follow its probabilities"):
        exploitability(ExploringPolicy(0.1), SIXTEEN_CARD_RULES)


class PerGameMixturePolicy:
    def __init__(self, private_rng):
        self.members = [load(name, SIXTEEN_CARD_RULES) for name in ("greedy", "counting")]
        self.private_rng = private_rng
        self.uses_first_member = None

    def probabilities(self, observation, mask):
        return sum(member.probabilities(observation, mask) for member in self.members) / 2

    def __call__(self, observation, mask, rng):
        rng = self.private_rng or rng
        if self.uses_first_member is None:
            self.uses_first_member = rng.random(len(mask)) < 0.5
        actions = (member(observation, mask, rng) for member in self.members)
        return np.where(self.uses_first_member, *actions)


@pytest.mark.parametrize("private_rng", [None, np.random.default_rng(0)])
def test_per_game_mixture_is_rejected_as_stateful(private_rng):
    with pytest.raises(ValueError, match="has a memory"):
        exploitability(PerGameMixturePolicy(private_rng), SIXTEEN_CARD_RULES)


def test_small_rank_bias_is_detected_as_asymmetry():
    class RankBiasedPolicy(StochasticPolicy):
        def probabilities(self, observation, mask):
            counting_probabilities = Counting(SIXTEEN_CARD_RULES).probabilities(observation, mask)
            return 0.9981 * counting_probabilities + 0.0019 * np.eye(4)[mask.argmax(axis=1)]

    result = exploitability(RankBiasedPolicy(), SIXTEEN_CARD_RULES)
    assert result.share == pytest.approx(0.62976, abs=1e-5) and not result.symmetric
