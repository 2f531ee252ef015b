"""Benchmark jobs for the public interfaces.

Each `create_*_job` function does the setup and returns a `Job`. This module must use only names
that version 0.2.0 has, because `speed.py release` also runs it on that version.
"""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from steal_pile_agents import arena, load
from steal_pile_env import Game, Games, Record, Rules, env, random_policy

Job = Callable[[], int]
"""Runs a workload once, and returns its count of moves, decisions, games or frames."""
rng = np.random.default_rng(0)


def get_episode_length(rules: Rules) -> int:
    """Return `rules.moves_per_player`, which version 0.2.0 does not have."""
    return rules.num_moves // rules.num_players


def sample_legal_action(mask: Any) -> int:
    legal_actions = mask.nonzero()[0]
    return int(legal_actions[int(rng.random() * len(legal_actions))])


def sample_aec_action(observation: dict[str, Any]) -> int:
    return sample_legal_action(observation["action_mask"])


def create_engine_job(rules: Rules, num_games: int | None, **options: Any) -> Job:
    """Play random moves in `Games`, or in the unbatched `Game` if `num_games` is None."""
    games = Games(rules, num_games, seed=0, **options) if num_games else Game(rules, seed=0)

    def run_job() -> int:
        games.reset()
        while not games.done:
            observation, mask = games.observe()
            games.step(
                random_policy(observation, mask, rng) if num_games else sample_legal_action(mask)
            )
        return rules.num_moves * (num_games or 1)

    return run_job


def create_agent_iter_job(aec_env: Any, select_action: Callable[[Any], int] | None = None) -> Job:
    """Run PettingZoo's `agent_iter` loop, by default with `action_space.sample(mask)`."""
    aec_env.reset(seed=0)

    def run_job() -> int:
        aec_env.reset()
        move_count = 0
        for agent in aec_env.agent_iter():
            observation, _, terminated, truncated, _ = aec_env.last()
            if terminated or truncated:
                aec_env.step(None)
                continue
            move_count += 1
            if select_action:
                aec_env.step(select_action(observation))
            else:
                aec_env.step(aec_env.action_space(agent).sample(observation["action_mask"]))
        return move_count

    return run_job


def create_aec_job(rules: Rules, select_action: Callable[[Any], int] | None = None) -> Job:
    return create_agent_iter_job(env(rules=rules), select_action)


def create_gym_job(rules: Rules) -> Job:
    gym_env = gymnasium.make("StealPile-v0", rules=rules)
    episode_length = get_episode_length(rules)

    def run_job() -> int:
        info = gym_env.reset()[1]
        for _ in range(episode_length):
            info = gym_env.step(sample_legal_action(info["action_mask"]))[4]
        return rules.num_moves

    return run_job


def create_vector_job(
    rules: Rules, num_envs: int, implementation: str = "native", opponent: str | None = None
) -> Job:
    """Step a vector environment: "native", "sb3", or "sync" for Gymnasium's `SyncVectorEnv`."""
    if implementation == "sb3":
        return _create_sb3_vector_job(rules, num_envs)
    mode = {"native": "vector_entry_point", "sync": "sync"}[implementation]
    policy = opponent and load(opponent, rules)
    envs = gymnasium.make_vec("StealPile-v0", num_envs, mode, rules=rules, opponent=policy)
    info = envs.reset()[1]
    episode_length = get_episode_length(rules)

    def run_job() -> int:
        nonlocal info
        for _ in range(episode_length):
            info = envs.step(random_policy(None, info["action_mask"], rng))[4]
        info = envs.step(random_policy(None, 1 - info["action_mask"], rng))[4]  # the autoreset
        return rules.num_moves * num_envs

    return run_job


def _create_sb3_vector_job(rules: Rules, num_envs: int) -> Job:
    from steal_pile_env.sb3 import StealPileVecEnv

    envs = StealPileVecEnv(num_envs, rules=rules)
    envs.reset()
    episode_length = get_episode_length(rules)

    def run_job() -> int:
        for _ in range(episode_length):
            envs.step(random_policy(None, envs.action_masks(), rng))
        return rules.num_moves * num_envs

    return run_job


def create_policy_job(rules: Rules, batch_size: int, policy_name: str) -> Job:
    """Call a policy on observations from every turn of a game, including forced moves."""
    policy = load(policy_name, rules)
    uses_history = getattr(policy, "observation", None) == "history"
    observe_args = (None, "history") if uses_history else ()
    games = Games(rules, batch_size, seed=0)
    games.reset()
    batches = []
    while not games.done:
        batches.append(games.observe(*observe_args))
        games.ask(random_policy, rng)
    policy(*(array[:1] for array in batches[-2]), rng)  # warm-up
    return lambda: sum(len(policy(*batch, rng)) for batch in batches)


def create_arena_job(rules: Rules, num_games: int) -> Job:
    def run_job() -> int:
        result = arena(["greedy", "random"], rules, games=num_games, tables="first")
        return int(result["tables"][0]["games"]) * rules.num_moves

    return run_job


def create_render_job(rules: Rules) -> Job:
    aec_env = env(rules=rules, render_mode="rgb_array")

    def render_and_sample(observation: dict[str, Any]) -> int:
        aec_env.render()
        return sample_aec_action(observation)

    return create_agent_iter_job(aec_env, render_and_sample)


def _record_random_game(rules: Rules) -> Record:
    game = Game(rules, seed=0)
    game.reset()
    while not game.done:
        game.ask(random_policy, rng)
    return game.record()


def create_record_round_trip_job(rules: Rules) -> Job:
    record = _record_random_game(rules)

    def run_job() -> int:
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory) / "game.json"
            record.save(path)
            return int(Record.load(path) == record)

    return run_job
