"""Benchmark jobs that use internal names, and therefore run only on the current version."""

from dataclasses import replace

import numpy as np
from jobs import Job, rng
from threadpoolctl import threadpool_limits

from steal_pile_agents import Expert, arena, load, suite
from steal_pile_agents.networks.architecture import BuiltinArchitecture
from steal_pile_agents.networks.policy import NetworkPolicy
from steal_pile_agents.search.expert import get_default_sample_count
from steal_pile_agents.training.league import League
from steal_pile_agents.training.settings import Settings
from steal_pile_env import Games, Rules, random_policy, trajectories


def create_trajectories_job(rules: Rules, num_games: int) -> Job:
    games = Games(rules, num_games, seed=0)
    return lambda: sum(
        trajectory.actions.size for trajectory in trajectories(games, random_policy, rng)
    )


class _StatefulRandomPolicy:
    observation = "visible"
    mask_sum = 0

    def __call__(self, observation, mask, rng):
        self.mask_sum = self.mask_sum + mask
        return random_policy(observation, mask, rng)


def create_stateful_arena_job(rules: Rules, num_games: int) -> Job:
    def run_job() -> int:
        result = arena([_StatefulRandomPolicy(), "random"], rules, games=num_games, tables="first")
        return int(result["tables"][0]["games"]) * rules.num_moves

    return run_job


def create_local_best_response_job(rules: Rules, num_games: int) -> Job:
    """Play the search of `steal-pile exploit` against the champion."""
    champion = load("champion", rules)
    entrants = {
        "search": Expert(rules, get_default_sample_count(rules), champion, champion),
        "champion": champion,
    }
    return lambda: int(
        arena(entrants, rules, games=num_games, tables="first")["tables"][0]["games"]
    )


def create_trial_job(rules: Rules, budget: int) -> Job:
    """Run a suite trial without learning, to time its games, counting and evaluation alone."""
    base_task = next(task for task in suite.TASKS.values() if task.rules == rules)
    task = replace(base_task, grid=(*(point for point in base_task.grid if point < budget), budget))

    def play_random_games(trial: suite.Trial) -> None:
        trial.submit(random_policy)
        games = trial.games(1024)
        for _ in trial.progress():
            trajectories(games, random_policy, rng)

    return lambda: suite.Trial(task, 0).run_learner(play_random_games)[-1].decisions


def create_training_job(rules: Rules, num_envs: int) -> Job:
    from steal_pile_agents.training.self_play_ppo import SelfPlayPPO

    settings = Settings(envs=num_envs)
    architecture = BuiltinArchitecture(rules, width=settings.width)
    policy = NetworkPolicy(architecture, architecture.init_weights(rng))
    learner = SelfPlayPPO(policy, League([], 0), settings)

    def run_job() -> int:
        with threadpool_limits(1, "blas"):
            return learner.update(np.random.SeedSequence(0), 0).decision_count

    return run_job
