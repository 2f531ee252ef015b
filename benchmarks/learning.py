"""Train on five seeds, evaluate on held-out decks, and write the results into docs/.

Usage: python benchmarks/learning.py [minute] [processes] [examples]
"""

import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from runpy import run_path
from time import process_time
from typing import Any

import numpy as np
from joblib import Parallel, delayed
from publishing import (
    DOCS_DIRECTORY,
    REPOSITORY_ROOT,
    format_mean_and_range,
    publish_tables,
    run_benchmarks,
)

from steal_pile_agents import arena
from steal_pile_agents.training.run import Run
from steal_pile_agents.utils.tables import TextTable
from steal_pile_env import Rules

TRAINING_SEEDS = range(5)
EVALUATION_SEED = 2027  # its decks were not used in any tuning
NUM_EVALUATION_GAMES = 48_000
# (num_players, flags of train.py)
TRAINER_CASES = [
    (2, []),
    (3, ["--players", "3"]),
    (4, ["--players", "4"]),
    (2, ["--network", "mlp"]),
]
PROCESS_CASES = ["--jobs", "1"], ["--jobs", "2"], ["--jobs", "2", "--minutes", "0.583"]
EXAMPLE_NAMES = "ppo", "deep_monte_carlo", "clone_with_minari"


def estimate_win_share(policy: Any, opponent: Any, rules: Rules) -> float:
    entrants = {"policy": policy, "opponent": opponent}
    result = arena(
        entrants, rules, games=NUM_EVALUATION_GAMES, seed=EVALUATION_SEED, tables="first"
    )
    return result["cross_table"]["policy"]["opponent"]["value"]


def run_over_seeds(measure: Callable[..., list[float]], *args: Any) -> Any:
    """Return `measure(*args, seed)` as (num_metrics, num_seeds). Each call uses one core."""
    metrics = np.array(Parallel(-1)(delayed(measure)(*args, seed) for seed in TRAINING_SEEDS)).T
    print(*args, metrics.round(4).tolist(), flush=True)
    return metrics


def measure_trainer(
    num_players: int, flags: list[str], seed: int, opponent: str = "greedy"
) -> list[float]:
    """Return the thousands of decisions per second, and the win share against `opponent`."""
    with tempfile.TemporaryDirectory() as run_directory:
        run_flags = "--seed", str(seed), "--out", run_directory, "--games", "60"
        command = [sys.executable, REPOSITORY_ROOT / "train.py", *flags, *run_flags]
        subprocess.run(command, check=True, capture_output=True)
        if flags == ["--jobs", "2"] and seed == 0:
            shutil.copy(Path(run_directory) / "curve.png", DOCS_DIRECTORY)
        state = Run.resume(run_directory).load_checkpoint()[0]
        win_share = estimate_win_share(run_directory, opponent, Rules(num_players))
        return [state.steps / state.seconds / 1000, win_share]


def benchmark_processes() -> None:
    """The runs alternate, and each has the machine to itself."""
    metrics = [
        [measure_trainer(2, flags, seed, "champion") for flags in PROCESS_CASES]
        for seed in TRAINING_SEEDS
    ]
    throughputs, win_shares = np.transpose(metrics)  # each (cases, seeds)
    rows = [
        [
            " ".join(flags),
            format_mean_and_range(throughputs[case], ".0f"),
            format_mean_and_range(throughputs[case] / throughputs[0], ".2f"),
            format_mean_and_range(win_shares[case]),
        ]
        for case, flags in enumerate(PROCESS_CASES)
    ]
    header = ["options", "thousand decisions a second", "speedup", "against champion"]
    publish_tables("training.md", "processes", TextTable("One process and two", header, rows))


def benchmark_trainer() -> None:
    rows = []
    for num_players, options in TRAINER_CASES:
        flags = ["--jobs", "1", *options]
        throughputs, win_shares = run_over_seeds(measure_trainer, num_players, flags)
        command = " ".join(["train.py", *flags])
        rows.append(
            [command, format_mean_and_range(throughputs, ".0f"), format_mean_and_range(win_shares)]
        )
    header = ["command", "thousand decisions a second", "against greedy"]
    publish_tables("training.md", "minute", TextTable("Win share after one minute", header, rows))


def train_and_evaluate_example(name: str, seed: int, **options: Any) -> tuple[Any, list[float]]:
    """Return the trained policy, and [training CPU seconds, win share against greedy]."""
    import torch

    torch.set_num_threads(1)
    train = run_path(str(REPOSITORY_ROOT / f"examples/{name}.py"))["train"]
    start = process_time()
    policy = train(seed, **options)
    return policy, [process_time() - start, estimate_win_share(policy, "greedy", Rules())]


def measure_example(name: str, seed: int) -> list[float]:
    return train_and_evaluate_example(name, seed)[1]


def measure_recurrence_ablation(seed: int) -> list[float]:
    """Return the recurrent and feedforward policies' metrics, then the head-to-head win share."""
    recurrent, recurrent_metrics = train_and_evaluate_example("recurrent_ppo", seed)
    feedforward, feedforward_metrics = train_and_evaluate_example(
        "recurrent_ppo", seed, is_recurrent=False
    )
    win_share = estimate_win_share(recurrent, feedforward, Rules())
    return [*recurrent_metrics, *feedforward_metrics, win_share]


def benchmark_examples() -> None:
    metrics = {f"{name}.py": run_over_seeds(measure_example, name) for name in EXAMPLE_NAMES}
    *ablation_metrics, head_to_head = run_over_seeds(measure_recurrence_ablation)
    metrics["recurrent_ppo.py"] = ablation_metrics[:2]
    metrics["the same, without memory"] = ablation_metrics[2:]
    rows = [
        [name, f"{seconds.mean():.0f}", format_mean_and_range(win_shares)]
        for name, (seconds, win_shares) in metrics.items()
    ]
    ablation_row = ["with memory against without", format_mean_and_range(head_to_head)]
    publish_tables(
        "agents.md",
        "examples",
        TextTable("Win share, with two players", ["script", "seconds", "against greedy"], rows),
        TextTable("Memory", ["match", "win share"], [ablation_row]),
    )


if __name__ == "__main__":
    run_benchmarks(
        minute=benchmark_trainer, processes=benchmark_processes, examples=benchmark_examples
    )
