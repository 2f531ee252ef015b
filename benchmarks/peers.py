"""Benchmark jobs for other libraries. Each plays one of its library's games, and counts moves."""

from random import Random
from typing import Any

import gymnasium
import jax
import numpy as np
import pettingzoo
import pgx
import pyspiel
import rlcard
from jobs import Job, create_agent_iter_job
from pgx.experimental import act_randomly, auto_reset
from timing import measure_throughput


def select_fastest_pgx_job(env_id: str, max_episode_length: int) -> Job:
    """Return the fastest of two batch sizes and two loops: autoreset, and complete episodes."""
    jobs = [
        _create_pgx_job(env_id, batch_size, episode_length)
        for batch_size in (1024, 8192)
        for episode_length in (None, max_episode_length)
    ]
    return max(jobs, key=measure_throughput)


def _create_pgx_job(env_id: Any, batch_size: int, episode_length: int | None) -> Job:
    """Run `episode_length` steps without resets, or 32 steps with autoreset if it is None."""
    env = pgx.make(env_id)
    init_batch = jax.vmap(env.init)
    step_batch = jax.vmap(env.step if episode_length else auto_reset(env.step, env.init))

    def step_randomly(state: Any, key: Any) -> tuple[Any, Any]:
        action_key, step_key = jax.random.split(key)
        move_count = (~state.terminated).sum() if episode_length else batch_size
        action = act_randomly(action_key, state.legal_action_mask)
        state = step_batch(state, action, jax.random.split(step_key, batch_size))
        return state, (move_count, state.observation)

    @jax.jit
    def run_rollout(key: Any) -> Any:
        init_key, rollout_key = jax.random.split(key)
        state = init_batch(jax.random.split(init_key, batch_size))
        step_keys = jax.random.split(rollout_key, episode_length or 32)
        return jax.lax.scan(step_randomly, state, step_keys)[1]

    return lambda: int(jax.block_until_ready(run_rollout(jax.random.PRNGKey(0)))[0].sum())


def create_pettingzoo_classic_job(env_id: str) -> Job:
    return create_agent_iter_job(pettingzoo.make("aec", f"classic/{env_id}"))


def create_rlcard_leduc_job() -> Job:
    env = rlcard.make("leduc-holdem")
    rng = Random(0)

    def run_job() -> int:
        state = env.reset()[0]
        move_count = 0
        while not env.is_over():
            state = env.step(rng.choice(list(state["legal_actions"])))[0]
            move_count += 1
        return move_count

    return run_job


def create_openspiel_leduc_job() -> Job:
    game = pyspiel.load_game("leduc_poker")
    rng = Random(0)

    def run_job() -> int:
        state = game.new_initial_state()
        move_count = 0
        while not state.is_terminal():
            if not state.is_chance_node():
                np.array(state.observation_tensor())
                np.array(state.legal_actions_mask())
                move_count += 1
            # Leduc's chance outcomes are uniform, so this also samples chance nodes correctly.
            state.apply_action(rng.choice(state.legal_actions()))
        return move_count

    return run_job


def create_default_maskable_ppo_job() -> Job:
    from sb3_contrib import MaskablePPO

    model = MaskablePPO("MlpPolicy", gymnasium.make("StealPile-v0"), device="cpu")
    return lambda: model.learn(model.n_steps).num_timesteps
