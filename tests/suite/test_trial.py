import pickle
from copy import deepcopy
from functools import partial

import gymnasium
import pytest

from helpers import SharedList, create_untrained_policy, first_legal_policy
from steal_pile_agents.suite import TASKS, Trial
from steal_pile_env import env, random_policy, trajectories
from steal_pile_env.sb3 import StealPileVecEnv


def test_unforced_moves_are_counted_in_games_and_their_copies():
    trial = Trial(TASKS["four"], 0)
    games = trial.games(10)
    expected = sum((~trajectory.forced).sum() for trajectory in trajectories(games, random_policy))
    assert trial.decisions == expected
    games.reset()
    for clone in games.take([0] * 7), deepcopy(games):
        _, mask = clone.observe()
        expected += (mask.sum(axis=1) > 1).sum()
        clone.ask(first_legal_policy, clone.rng)
    assert trial.decisions == expected


def test_each_games_call_uses_new_seed():
    trial = Trial(TASKS["four"], 0)
    assert trial.games(10).rng.random() != trial.games(10).rng.random()


def test_pickling_counted_games_raises_type_error():
    games = Trial(TASKS["four"], 0).games(10)
    games.reset()
    with pytest.raises(TypeError, match="one process"):
        pickle.dumps(games)


@pytest.mark.parametrize(
    "create_env",
    [
        env,
        partial(gymnasium.make, "StealPile-v0"),
        partial(gymnasium.make_vec, "StealPile-v0", 3),
        partial(StealPileVecEnv, 3),
    ],
)
def test_counted_supports_each_environment_type_with_task_rules(create_env):
    trial = Trial(TASKS["duel"], 0)
    counted_env = trial.counted(create_env())
    counted_env.reset()
    initial_count = trial.decisions
    for _ in range(3):
        if create_env is env:
            masks = counted_env.last()[0]["action_mask"]
        else:
            masks = counted_env.unwrapped.action_masks()
        counted_env.step(masks.argmax(axis=-1))
    assert trial.decisions > initial_count
    with pytest.raises(ValueError, match=r"rules=trial\.rules"):
        trial.counted(create_env(num_players=3))


def test_evaluation_uses_last_policy_submitted_before_grid_value(small_tasks):
    evaluated_submission_counts = SharedList()

    def recording_policy(decisions_at_submission, observation, mask, rng):
        evaluated_submission_counts.append(decisions_at_submission)
        return first_legal_policy(observation, mask, rng)

    def learn(trial):
        games = trial.games(16)
        while True:
            try:
                trial.submit(partial(recording_policy, trial.decisions))
                trajectories(games, random_policy)
            except Exception:
                pytest.fail("`except Exception` must not catch budget exhaustion")

    trial = Trial(TASKS["duel"], 0)
    assert [point.decisions for point in trial.run_learner(learn)] == [1000, 3000]
    first_count, last_count = sorted({*evaluated_submission_counts})
    assert 1000 - 16 * 36 < first_count <= 1000
    assert 3000 - 16 * 36 < last_count <= trial.decisions <= 3000
    assert trial.decisions > 3000 - 16


@pytest.mark.parametrize(("architecture", "expected"), [("ranks", [1000, 3000]), ("mlp", [3000])])
@pytest.mark.slow
def test_exact_task_evaluates_asymmetric_policy_only_at_budget(architecture, expected, small_tasks):
    trial = Trial(TASKS["exact"], 0)
    points = trial.run_learner(lambda trial: create_untrained_policy(trial.rules, architecture))
    assert [point.decisions for point in points] == expected


def test_decisions_during_evaluation_are_not_counted(small_tasks):
    def planning_policy(observation, mask, rng):
        trajectories(trial.games(1), random_policy)
        return first_legal_policy(observation, mask, rng)

    trial = Trial(TASKS["duel"], 0)
    assert len(trial.run_learner(lambda trial: planning_policy)) == 2 and trial.decisions == 0
