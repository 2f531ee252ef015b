"""The labels from the solution, and `steal-pile distill`."""

from pathlib import Path

import numpy as np
import pytest
import torch

from steal_pile_agents import Oracle, exploitability, load
from steal_pile_agents.networks.architecture import BuiltinArchitecture
from steal_pile_agents.training.distillation import distill_solution, train_on_labels
from steal_pile_agents.training.labels import Labels, generate_labels
from steal_pile_env import Games, Layout, Rules, random_policy, trajectories
from steal_pile_env.sampling import get_turns

RULES, FLAGS = Rules(2, 3, 2), ("--ranks", 3, "--hand-size", 2)


def collect(rules, deal_count=60, seed=0, jobs=1):
    parts = generate_labels(Oracle(rules), deal_count, seed, jobs, lambda *progress: None)
    return Labels(*map(np.concatenate, zip(*parts, strict=True)))


def list_canonical_observations(rules, observations):
    """Return the distinct observations, with the ranks of each in sorted order."""
    layout = Layout(rules)
    rows = (np.frombuffer(row, np.int8) for row in {*map(bytes, observations)})
    return {(*sorted(map(bytes, layout.block(x))), bytes(x[layout.block_size :])) for x in rows}


@pytest.mark.parametrize("options", [{}, {"leftovers": "last_capturer", "capture": "one"}])
def test_labels_cover_most_decisions_of_real_games_and_no_others(options):
    rules = RULES.replace_options(**options)
    seats = trajectories(Games(rules, 20_000, seed=0), random_policy)
    played = np.concatenate([seat.observations[~seat.forced] for seat in seats])
    expected = list_canonical_observations(rules, played)
    actual = list_canonical_observations(rules, collect(rules, 1500).observations)
    assert actual <= expected and len(actual) > 0.8 * len(expected)


def test_labels_are_distributions_over_legal_actions_with_little_regret():
    rules = Rules(2, 4, 3)
    labels = collect(rules)
    masks = Layout(rules).field(labels.observations, "hand") > 0
    np.testing.assert_allclose((labels.probabilities * masks).sum(1, dtype=float), 1, atol=2e-3)
    assert (np.where(masks, labels.regrets, 1).min(axis=1) == 0).all()
    assert not labels.regrets[~masks].any()
    mean_regret = (labels.probabilities * labels.regrets).sum(axis=1, dtype=float).mean()
    assert mean_regret < 0.05 * labels.regret_scales.mean()


def test_labels_depend_on_seed_but_not_on_jobs():
    expected = collect(RULES)
    np.testing.assert_equal(collect(RULES, jobs=2), expected)
    assert not np.array_equal(collect(RULES, seed=1).observations, expected.observations)


def test_distilled_network_is_hard_to_exploit_and_preserves_torch_state():
    rng_state, thread_count = torch.get_rng_state(), torch.get_num_threads()
    policy = distill_solution(RULES, deals=200, steps=3e5, width=32)
    assert torch.equal(torch.get_rng_state(), rng_state) and torch.get_num_threads() == thread_count
    assert exploitability(policy, RULES).share < 0.515 < exploitability("counting", RULES).share


def test_command_trains_on_a_data_set(cli):
    cli("dataset", *FLAGS, "--games", 200, "--replays", 119, "--random-rate", 0.3)
    command = "distill", "--positions", "positions.npz", "--steps", "3e5", "--width", 32
    assert "use --ranks 3 --hand-size 2" in cli(*command, exit_code=1)
    assert "do not apply" in cli(*command, *FLAGS, "--deals", 9, exit_code=1)
    cli(*command, *FLAGS)
    assert exploitability("distilled", RULES).share < 0.515


def test_last_deal_of_one_card_has_no_labels():
    rules = Rules(2, 3, 2, 2)
    assert get_turns(rules, collect(rules).observations).max() == rules.num_moves - 5


def test_command_saves_reproducible_policy_and_does_not_overwrite(cli):
    command = "distill", *FLAGS, "--deals", 9, "--steps", "1e3", "--width", 8, "--jobs", 1
    assert "analyze distilled/policy.safetensors --ranks 3 --hand-size 2" in cli(*command)
    assert load("distilled", RULES).trained_against == ("nash",)
    assert "policy.safetensors already exists" in cli(*command, "--seed", 1, exit_code=1)
    cli(*command, "--out", "again")
    assert len({path.read_bytes() for path in Path().glob("*/policy.safetensors")}) == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("--players", 3), "two"),
        (("--ranks", 3, "--hand-size", 1), "every move is forced"),
        (("--ranks", 2, "--hand-size", 2, "--table-size", 6), "every move is forced"),
        (("--ranks", 12), "steal-pile solve"),
        (("--deals", "1e6"), "deals must be"),
        ((*FLAGS, "--jobs", 0), "jobs must not be 0"),
        (("--steps", 0), "steps must be"),
        (("--width", 4), "width must be"),
    ],
)
def test_command_rejects_invalid_options_and_writes_nothing(cli, arguments, message):
    assert message in cli("distill", *arguments, exit_code=1)
    assert not [*Path().iterdir()]


@pytest.mark.slow
def test_two_processes_follow_the_gradient_of_the_whole_batch():
    arguments = BuiltinArchitecture(RULES, width=8), collect(RULES), 5 * 2048, 0, lambda *_: None
    single, first, second = (train_on_labels(*arguments, count).weights for count in (1, 2, 2))
    np.testing.assert_equal(first, second)
    del single["score.bias"]  # The softmax cancels it, so Adam follows only rounding errors.
    for name, expected in single.items():
        np.testing.assert_allclose(first[name], expected, atol=2e-4)
    assert any((first[name] != single[name]).any() for name in single)
