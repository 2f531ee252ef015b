import json
from dataclasses import astuple, replace
from hashlib import sha256

import numpy as np
import pytest

from steal_pile_agents import load
from steal_pile_agents.suite import TASKS
from steal_pile_agents.suite.tasks import (
    FINAL_GAME_COUNT,
    INTERMEDIATE_GAME_COUNT,
    REGRET_GAME_COUNT,
)
from steal_pile_env import Games, random_policy, trajectories

SEED_SEQUENCE = np.random.SeedSequence(1)


def compute_policy_score(task, policy):
    return task.compute_score(task.evaluate_policy(policy, SEED_SEQUENCE, is_final=False))


@pytest.mark.parametrize("task_name", ["duel", "four", "partners"])
@pytest.mark.slow
def test_random_policy_scores_zero_and_reference_policy_scores_one(task_name):
    task = TASKS[task_name]
    policies = random_policy, task.evaluation_policies["veteran"]
    scores = [compute_policy_score(task, policy) for policy in policies]
    assert scores == pytest.approx([0, 1], abs=0.04)


def test_memory_task_differs_from_duel_only_in_observation_type():
    memory_task = replace(TASKS["memory"], name="duel", observation="summary", description="")
    assert memory_task == replace(TASKS["duel"], description="")


@pytest.mark.parametrize("task_name", ["exact", "exact-three"])
def test_random_policy_scores_zero_on_exact_task(task_name):
    task = TASKS[task_name]
    assert compute_policy_score(task, load("random", task.rules)) == pytest.approx(0, abs=1e-4)


def test_optimal_score_is_linear_in_regret(small_tasks):
    task = TASKS["optimal"]
    nash, random = (
        task.evaluate_policy(load(name, task.rules), SEED_SEQUENCE, is_final=True)
        for name in ("nash", "random")
    )
    assert task.compute_score(nash) == pytest.approx(1, abs=0.002)
    assert task.compute_score(random) == pytest.approx(4 * random["against nash"] - 1)
    assert random["against nash"] < 0.48


def test_exact_score_is_linear_in_log_of_excess_win_share():
    task = TASKS["exact"]
    scores = [task.compute_score({task.key: 0.5 + excess}) for excess in (0.001, 0.002, 0.004)]
    assert scores[0] == pytest.approx(1)
    assert np.diff(scores) == pytest.approx([-0.118] * 2, abs=1e-3)


def test_tasks_and_evaluation_policies_match_released_digests():
    """If this fails, revert the change, or increment the task's version and rerun references."""
    digests = {}
    for task in TASKS.values():
        games = Games(task.rules, 20, seed=0)
        actions = []
        # The actions of nash depend on rounding, but its results stay within the table's bounds.
        for name, policy in task.evaluation_policies.items():
            if name == "nash":
                actions += [policy.table.lower, policy.table.upper, REGRET_GAME_COUNT]
            else:
                actions += [
                    trajectory.actions.tolist() for trajectory in trajectories(games, policy)
                ]
        fields = astuple(replace(task, description=""))
        values = fields, INTERMEDIATE_GAME_COUNT, FINAL_GAME_COUNT, actions
        digests[task.id] = sha256(json.dumps(values).encode()).hexdigest()[:8]
    assert digests == {
        "duel-v1": "4a17c05d",
        "four-v1": "3ffc7d84",
        "memory-v1": "3251eda0",
        "partners-v1": "a01d51f9",
        "exact-v1": "4ae33a3f",
        "optimal-v1": "f0759628",
        "exact-three-v1": "6adf2d4b",
    }
