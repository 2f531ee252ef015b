"""Print the speed of the JAX environment and of both trainers, on a GPU if there is one.

python benchmarks/accelerators.py [environments] [train] [jax_ppo]    (needs the benchmark extra)
"""

import os
import runpy
import tempfile
from functools import partial
from statistics import fmean
from time import perf_counter

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # leave GPU memory for torch

import jax
import jax.numpy as jnp
import nashbench
import pgx
import torch
from pgx.experimental import auto_reset
from publishing import REPOSITORY_ROOT, format_mean_and_range, run_benchmarks
from timing import compare_throughput, create_timer

from steal_pile_agents import arena
from steal_pile_agents.training.run import Run
from steal_pile_agents.training.settings import Settings
from steal_pile_agents.training.trainer import train
from steal_pile_agents.utils.tables import TextTable
from steal_pile_env import Rules
from steal_pile_env.jax_env import StealPile

SEEDS, TRAINING_SECONDS, EVALUATION_GAMES = range(5), 10, 48_000
LEDUC_MAX_MOVES, AUTO_RESET_MOVES = 8, 96


def act_randomly(observations, masks, key):
    """Return uniform legal actions, and a checksum that makes XLA compute the observations.

    Every library gets this policy. It draws one number for each game, where pgx's `act_randomly`
    draws one for each action and would take longer than the step.
    """
    targets = jax.random.uniform(key, masks.shape[:1]) * masks.sum(axis=1, dtype=jnp.int8)
    counts = actions = 0
    for column in masks.T[:-1]:
        counts += column
        actions += counts <= targets
    return actions, jax.lax.optimization_barrier(observations).max()


def create_job(play):
    """Return a job that runs `play(key) -> (move counts, checksums)` compiled."""
    play = jax.jit(play)
    return lambda: int(jax.block_until_ready(play(jax.random.key(0)))[0].sum())


def play_rollout(num_games, key):
    env = StealPile()
    games = env.rollout(key, act_randomly, num_games)
    return jnp.full(env.rules.num_moves, num_games), games.extras, games.rewards.sum()


def play_pgx_style(env, step_and_reset, num_games, key, is_staggered=False):
    """Play with `step_and_reset`, or whole games of Leduc if it is None.

    If `is_staggered`, each game forfeits once, so that some games end at every step.
    """
    resets, step = step_and_reset is not None, jax.vmap(step_and_reset or env.step)

    def play_move(state, inputs):
        key, move_index = inputs
        count = num_games if resets else (~state.terminated).sum()
        action_key, step_key = jax.random.split(key)
        actions, checksum = act_randomly(state.observation, state.legal_action_mask, action_key)
        if is_staggered:
            forfeits = jnp.arange(num_games) % env.rules.num_moves == move_index
            actions = jnp.where(forfeits, -1, actions)
        state = step(state, actions, jax.random.split(step_key, num_games))
        return state, (count, checksum, state.rewards.sum())

    keys = jax.random.split(key, AUTO_RESET_MOVES if resets else LEDUC_MAX_MOVES)
    state = jax.vmap(env.init)(jax.random.split(key, num_games))
    return jax.lax.scan(play_move, state, (keys, jnp.arange(len(keys))))[1]


def play_nashbench(resets, num_games, key):
    game = nashbench.make("leduc_poker")
    step = jax.vmap(nashbench.auto_reset(game) if resets else game.step)

    def play_move(carry, key):
        state, timestep = carry
        count = num_games if resets else (~timestep.done).sum()
        actions, checksum = act_randomly(timestep.observation, timestep.legal_action_mask, key)
        state, timestep = step(state, actions)
        return (state, timestep), (count, checksum, timestep.reward.sum())

    keys = jax.random.split(key, AUTO_RESET_MOVES if resets else LEDUC_MAX_MOVES)
    return jax.lax.scan(play_move, jax.vmap(game.reset)(jax.random.split(key, num_games)), keys)[1]


def compare_environments():
    """Whole-game rollouts face the faster of each peer's two loops."""
    rows, env, leduc = [], StealPile(), pgx.make("leduc_holdem")
    leduc_steps = auto_reset(leduc.step, leduc.init), None
    for num_games in (8192,) if jax.default_backend() == "cpu" else (8192, 262_144):

        def create(play, *arguments, num_games=num_games):
            return create_timer(create_job(partial(play, *arguments, num_games)), 0.3)

        rollout = create(play_rollout)
        pgx_timers = [create(play_pgx_style, leduc, step) for step in leduc_steps]
        nashbench_timers = [create(play_nashbench, resets) for resets in (True, False)]
        comparisons = {
            ("rollout", "pgx"): (rollout, pgx_timers),
            ("rollout", "nashbench"): (rollout, nashbench_timers),
        }
        for name, step, is_staggered in (
            ("step_and_reset", env.step_and_reset, False),
            ("step_and_reset, staggered", env.step_and_reset, True),
            ("auto_reset", auto_reset(env.step, env.init), False),
        ):
            timer = create(partial(play_pgx_style, is_staggered=is_staggered), env, step)
            comparisons[name, "pgx, auto_reset"] = timer, pgx_timers[:1]
        for (name, peer), (timer, peer_timers) in comparisons.items():
            results = [compare_throughput(timer, peer_timer, 5) for peer_timer in peer_timers]
            rate, peer_rate, ratio = max(results, key=lambda result: result[1])
            cells = f"{rate / 1e6:,.1f}", peer, f"{peer_rate / 1e6:,.1f}", f"{ratio:.1f}x"
            rows.append([name, f"{num_games:,}", *cells])
    header = ["interface", "games", "million moves/s", "Leduc in", "million moves/s", "ratio"]
    print(TextTable("Random play", header, rows).format_markdown(), flush=True)


def run_trainer(seed):
    """Return the policy, its decisions, and the seconds of training and of compilation."""
    device = "cuda" if torch.cuda.is_available() else "cpu"
    settings, updates = Settings(minutes=TRAINING_SECONDS / 60, seed=seed, device=device), []
    with tempfile.TemporaryDirectory() as directory:
        start = perf_counter()
        policy = train(Run.new(directory, Rules(), settings), updates.append)
    seconds = updates[-1].seconds
    return policy, updates[-1].steps, seconds, perf_counter() - start - seconds


def run_jax_ppo(example, seed):
    key, start = jax.random.key(seed), perf_counter()
    compiled = example["train"].lower(key).compile()
    compile_end = perf_counter()
    params, counts = jax.block_until_ready(compiled(key))
    seconds = perf_counter() - compile_end
    return example["create_policy"](params), sum(counts.tolist()), seconds, compile_end - start


def estimate_win_share(policy, opponent):
    entrants = {"policy": policy, "opponent": opponent}
    result = arena(entrants, games=EVALUATION_GAMES, seed=1, jobs=1, tables="first")
    return result["cross_table"]["policy"]["opponent"]["value"]


def measure_training(name, run):
    policies, steps, seconds, setup_seconds = zip(*map(run, SEEDS), strict=True)
    rates = [count / duration / 1e6 for count, duration in zip(steps, seconds, strict=True)]
    cells = {
        "trainer": name,
        "million decisions/s": format_mean_and_range(rates, ".2f"),
        "training seconds": f"{fmean(seconds):.0f}",
        "start-up seconds": f"{setup_seconds[0]:.0f}",
    }
    for opponent in "greedy", "champion":
        win_shares = [estimate_win_share(policy, opponent) for policy in policies]
        cells[f"against {opponent}"] = format_mean_and_range(win_shares)
    print(TextTable("Self-play", [*cells], [[*cells.values()]]).format_markdown(), flush=True)


def measure_jax_ppo():
    example = runpy.run_path(str(REPOSITORY_ROOT / "examples" / "jax_ppo.py"))
    measure_training("jax_ppo.py", partial(run_jax_ppo, example))


if __name__ == "__main__":
    print(f"{jax.devices()[0].device_kind}, JAX {jax.__version__}, torch {torch.__version__}\n")
    run_benchmarks(
        environments=compare_environments,
        train=partial(measure_training, "train", run_trainer),
        jax_ppo=measure_jax_ppo,
    )
