"""Time every interface and the peer libraries, and write the results into docs/performance.md.

Usage: python benchmarks/speed.py [headlines] [vectors] [sweep] [release]

`release` only prints the speedups over version 0.2.0, and requires the git history.
"""

import os
import platform
import tracemalloc
from functools import partial
from importlib.metadata import version
from itertools import product
from statistics import median_low

import internal_jobs
import jobs
from jobs import create_aec_job, create_engine_job, create_policy_job, create_vector_job
from publishing import DOCS_DIRECTORY, publish_tables, run_benchmarks
from timing import (
    compare_throughput,
    create_timer,
    create_timer_by_name,
    measure_cli_time,
    measure_first_move_times,
    measure_import_time,
    measure_throughput,
    start_release_worker,
)

from steal_pile_agents.utils.outputs import create_figure, render_figure
from steal_pile_agents.utils.tables import TextTable
from steal_pile_env import Rules
from steal_pile_env.utils import write_atomically

PLAYER_COUNTS = 2, 3, 4
FOUR_PLAYER_RULES = {"4 players": Rules(4), "partners": Rules(4, teams="partners")}
VECTOR_IMPLEMENTATIONS = {"Gymnasium vector": "native", "StealPileVecEnv": "sb3"}
BATCH_SIZES = 100, 5000, 50_000
create_sb3_job = partial(create_vector_job, implementation="sb3")

# (interface, job factory that takes the rules, baseline)
HEADLINE_COMPARISONS = [
    ("Games, 8,192", partial(create_engine_job, num_games=8192), "pgx tic-tac-toe"),
    ("Games, 8,192", partial(create_engine_job, num_games=8192), "pgx Leduc"),
    ("Gymnasium vector, 4,096", partial(create_vector_job, num_envs=4096), "pgx tic-tac-toe"),
    ("StealPileVecEnv, 4,096", partial(create_sb3_job, num_envs=4096), "pgx Leduc"),
    ("Game", partial(create_engine_job, num_games=None), "OpenSpiel Leduc"),
    ("env()", create_aec_job, "PettingZoo tic-tac-toe"),
    ("env()", create_aec_job, "PettingZoo Leduc"),
    (
        "env(), direct sampling",
        partial(create_aec_job, select_action=jobs.sample_aec_action),
        "RLCard Leduc",
    ),
    ("Games, 1,000,000", partial(create_engine_job, num_games=1_000_000), "Games, 8,192"),
    (
        "Games, 100,000, two threads",
        partial(create_engine_job, num_games=100_000, threads=2),
        "one thread",
    ),
    ("training", partial(internal_jobs.create_training_job, num_envs=1024), "default MaskablePPO"),
]
# (interface, unit, job factory that takes the rules and a size, sizes)
SWEEP_CASES = [
    ("Games", "moves", create_engine_job, BATCH_SIZES),
    ("Games, visible", "moves", partial(create_engine_job, observation="visible"), BATCH_SIZES),
    ("Games, history", "moves", partial(create_engine_job, observation="history"), BATCH_SIZES),
    ("trajectories", "moves", internal_jobs.create_trajectories_job, (100, 1000, 10_000)),
    ("env()", "moves", lambda rules, _: create_aec_job(rules), (1,)),
    ("StealPile-v0", "moves", lambda rules, _: jobs.create_gym_job(rules), (1,)),
    ("Gymnasium vector", "moves", create_vector_job, (10, 3000, 30_000)),
    ("StealPileVecEnv", "moves", create_sb3_job, (10, 3000, 30_000)),
    *(
        (name, "decisions", partial(create_policy_job, policy_name=name), sizes)
        for name, sizes in [
            ("greedy", BATCH_SIZES),
            ("champion", (1, 1000, 10_000)),
            ("search", (1, 4, 40)),
            ("expert", (1, 4, 40)),
        ]
    ),
    ("arena", "moves", jobs.create_arena_job, (500, 10_000, 100_000)),
    (
        "arena, stateful policy",
        "moves",
        internal_jobs.create_stateful_arena_job,
        (500, 10_000, 100_000),
    ),
    ("local best response", "games", internal_jobs.create_local_best_response_job, (6, 60, 600)),
    (
        "suite trial, random policy",
        "decisions",
        internal_jobs.create_trial_job,
        (200_000, 2_000_000, 20_000_000),
    ),
    ("training", "decisions", internal_jobs.create_training_job, (100, 1000, 10_000)),
    ("rgb_array", "frames", lambda rules, _: jobs.create_render_job(rules), (1,)),
    (
        "record, save and load",
        "games",
        lambda rules, _: jobs.create_record_round_trip_job(rules),
        (1,),
    ),
]


def format_si(number: float) -> str:
    """Format `number` with three significant digits and an SI prefix, such as 29.1M."""
    scale, prefix = (1e6, "M") if number >= 1e6 else (1e3, "k") if number >= 1e3 else (1, "")
    return f"{float(f'{number / scale:.3g}'):g}{prefix}"


def measure_peak_bytes_per_game() -> float:
    tracemalloc.start()
    create_engine_job(Rules(), 1_000_000)()
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak_bytes / 1_000_000


def measure_startup_costs() -> TextTable:
    arena_seconds = measure_cli_time("arena greedy random --games 1000000", num_runs=3)
    cold_seconds, warm_seconds = measure_first_move_times()
    advise_command = "advise --hand '10 K 7 2' --table 'K 3 5 9'"
    rows = [
        ["import steal_pile_env, after pettingzoo", f"{measure_import_time() * 1000:.0f} ms"],
        ["process that plays one move, cold Numba cache", f"{cold_seconds:.1f} s"],
        ["process that plays one move, warm Numba cache", f"{warm_seconds:.2f} s"],
        ["steal-pile --help", f"{measure_cli_time('--help'):.2f} s"],
        ["steal-pile advise, opening move", f"{measure_cli_time(advise_command):.2f} s"],
        ["steal-pile arena greedy random, a million games", f"{arena_seconds:.1f} s"],
        [
            "peak memory of a million games, observations included",
            f"{measure_peak_bytes_per_game():.0f} bytes per game",
        ],
    ]
    return TextTable("Startup time and memory", ["measurement", "result"], rows)


def format_platform() -> str:
    packages = "numpy", "numba", "pgx", "jax", "pettingzoo", "open_spiel", "rlcard"
    versions = ", ".join(f"{package} {version(package)}" for package in packages)
    return f"{os.cpu_count()} cores, Python {platform.python_version()}, {versions}"


def benchmark_headlines() -> None:
    import peers

    peer_jobs = {
        "pgx tic-tac-toe": peers.select_fastest_pgx_job("tic_tac_toe", 9),
        "pgx Leduc": peers.select_fastest_pgx_job("leduc_holdem", 8),
        "OpenSpiel Leduc": peers.create_openspiel_leduc_job(),
        "RLCard Leduc": peers.create_rlcard_leduc_job(),
        "PettingZoo tic-tac-toe": peers.create_pettingzoo_classic_job("tictactoe-v3"),
        "PettingZoo Leduc": peers.create_pettingzoo_classic_job("leduc_holdem-v4"),
    }
    baseline_factories = {
        "Games, 8,192": partial(create_engine_job, num_games=8192),
        "one thread": partial(create_engine_job, num_games=100_000),
        "default MaskablePPO": lambda _: peers.create_default_maskable_ppo_job(),
    }
    create_long_timer = partial(create_timer, min_seconds=0.15)
    rows = []
    throughputs = {}
    for name, create_job, baseline in HEADLINE_COMPARISONS:
        comparisons = [
            compare_throughput(
                create_long_timer(create_job(rules)),
                create_long_timer(peer_jobs.get(baseline) or baseline_factories[baseline](rules)),
                num_pairs=5,
            )
            for rules in map(Rules, PLAYER_COUNTS)
        ]
        throughputs[name], throughputs[baseline], _ = comparisons[0]
        cells = [name, format_si(throughputs[name]), baseline, format_si(throughputs[baseline])]
        rows.append(cells + [f"{comparison.speedup:.3g}x" for comparison in comparisons])
    plotted = "Games, 8,192", "Gymnasium vector, 4,096", "StealPileVecEnv, 4,096", "Game", "env()"
    plot_throughputs(
        {name: throughputs[name] for name in plotted},
        {name: throughputs[name] for name in peer_jobs},
    )
    header = ["Steal Pile", "moves/s", "baseline", "moves/s", "speedup", "3 players", "4 players"]
    table = TextTable(f"Throughput ({format_platform()})", header, rows)
    publish_tables("performance.md", "headlines", table, measure_startup_costs())


def plot_throughputs(
    steal_pile_throughputs: dict[str, float], peer_throughputs: dict[str, float]
) -> None:
    throughputs = steal_pile_throughputs | peer_throughputs
    names = sorted(throughputs, key=throughputs.get)
    values = [throughputs[name] for name in names]
    colors = ["#1f764b" if name in steal_pile_throughputs else "#9aa0a6" for name in names]
    figure, axes = create_figure(7, 3.8)
    bars = axes.barh(names, values, color=colors, log=True)
    axes.bar_label(bars, [format_si(value) for value in values], padding=3)
    axes.set(xlabel="random moves per second (green: Steal Pile)", xlim=(1e3, 3 * max(values)))
    write_atomically(DOCS_DIRECTORY / "speed.png", render_figure(figure))


def benchmark_vector_envs() -> None:
    env_counts = 1, 8, 64, 512
    rows = []
    for name, num_players in product(VECTOR_IMPLEMENTATIONS, PLAYER_COUNTS):
        row = [name, f"{num_players}"]
        for num_envs in env_counts:
            timers = [
                create_timer(create_vector_job(Rules(num_players), num_envs, implementation), 0.02)
                for implementation in (VECTOR_IMPLEMENTATIONS[name], "sync")
            ]
            row.append(f"{compare_throughput(*timers).speedup:.1f}x")
        rows.append(row)
    header = ["environment", "players", *map(str, env_counts)]
    title = "Speedup over SyncVectorEnv, by number of environments"
    publish_tables("performance.md", "vectors", TextTable(title, header, rows))


def benchmark_against_release() -> None:
    # (interface, name of a factory in `jobs`, sizes, further arguments of the factory)
    cases = [
        *(
            (name, "create_vector_job", (8, 64, 4096), implementation)
            for name, implementation in VECTOR_IMPLEMENTATIONS.items()
        ),
        ("Games", "create_engine_job", (64, 8192)),
        *((name, "create_policy_job", (1,), name) for name in ("search", "expert")),
    ]
    rows = []
    with start_release_worker() as create_release_timer:
        for name, factory_name, sizes, *args in cases:
            for size in sizes:
                row = [name, f"{size:,}"]
                for num_players in PLAYER_COUNTS:
                    job_spec = factory_name, num_players, size, *args
                    timers = create_timer_by_name(*job_spec), create_release_timer(*job_spec)
                    row.append(f"{compare_throughput(*timers, num_pairs=5).speedup:.1f}x")
                rows.append(row)
    header = ["interface", "games", "2 players", "3 players", "4 players"]
    print(TextTable("Speedup over version 0.2.0", header, rows).format_markdown())


def benchmark_all_interfaces() -> None:
    rows = []
    for name, unit, create_job, sizes in SWEEP_CASES:
        throughputs = [measure_throughput(create_job(Rules(), size)) for size in sizes]
        four_player_cells = [
            format_si(measure_throughput(create_job(rules, median_low(sizes))))
            for rules in FOUR_PLAYER_RULES.values()
        ]
        size_cell = " / ".join(map(format_si, sizes))
        two_player_cell = " / ".join(map(format_si, throughputs))
        rows.append([name, unit, size_cell, two_player_cell, *four_player_cells])
    header = ["interface", "unit", "size", "2 players", *FOUR_PLAYER_RULES]
    publish_tables(
        "performance.md",
        "sweep",
        TextTable("Throughput in units per second, on one core", header, rows),
    )


if __name__ == "__main__":
    run_benchmarks(
        headlines=benchmark_headlines,
        vectors=benchmark_vector_envs,
        sweep=benchmark_all_interfaces,
        release=benchmark_against_release,
    )
