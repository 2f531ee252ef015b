"""Timing utilities. Comparisons are interleaved, because a shared machine's speed fluctuates.

As a script, this is the worker of `start_release_worker`: it reads one job specification per line
from stdin, and prints that job's throughput. It must therefore also run on version 0.2.0.
"""

import json
import os
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache, partial
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import Any, NamedTuple

import jobs
from jobs import Job

from steal_pile_env import Rules

RELEASE_COMMIT = "008b8e3"  # version 0.2.0
Timer = Callable[[], float]
"""Repeats a job for a minimum duration, and returns its throughput in units per second."""


class Comparison(NamedTuple):
    """Medians over interleaved pairs of measurements."""

    throughput: float
    baseline_throughput: float
    speedup: float


def create_timer(job: Job, min_seconds: float = 0.06) -> Timer:
    def sample_throughput() -> float:
        start = perf_counter()
        unit_count = job()
        while perf_counter() - start < min_seconds:
            unit_count += job()
        return unit_count / (perf_counter() - start)

    return sample_throughput


@lru_cache(maxsize=1)
def create_timer_by_name(factory_name: str, num_players: int, *args: Any) -> Timer:
    """Return a timer for `jobs.<factory_name>(Rules(num_players), *args)`."""
    return create_timer(getattr(jobs, factory_name)(Rules(num_players), *args))


def measure_throughput(job: Job) -> float:
    """Return the median of three measurements, or the first if it takes more than a second."""
    job()  # warm-up, which includes JIT compilation
    timer = create_timer(job)
    start = perf_counter()
    first_throughput = timer()
    return first_throughput if perf_counter() - start > 1 else median(timer() for _ in range(3))


def compare_throughput(timer: Timer, baseline_timer: Timer, num_pairs: int = 7) -> Comparison:
    """Alternate the two timers `num_pairs` times, after one warm-up pair."""
    pairs = [(timer(), baseline_timer()) for _ in range(1 + num_pairs)][1:]
    speedup = median(throughput / baseline for throughput, baseline in pairs)
    return Comparison(*map(median, zip(*pairs, strict=True)), speedup)


@contextmanager
def start_release_worker() -> Iterator[Callable[..., Timer]]:
    """Yield an equivalent of `create_timer_by_name` whose jobs run on version 0.2.0."""
    with tempfile.TemporaryDirectory() as directory:
        repository = Path(__file__).parents[1]
        archive = subprocess.check_output(["git", "archive", RELEASE_COMMIT], cwd=repository)
        subprocess.run(["tar", "-x", "-C", directory], input=archive, check=True)
        python_path = os.pathsep.join([directory, f"{directory}/agents"])
        with subprocess.Popen(
            [sys.executable, __file__],
            env=os.environ | {"PYTHONPATH": python_path},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        ) as worker:

            def request_throughput(job_spec: tuple[Any, ...]) -> float:
                print(json.dumps(job_spec), file=worker.stdin, flush=True)
                return float(worker.stdout.readline())

            yield lambda *job_spec: partial(request_throughput, job_spec)


def run_cli(arguments: str) -> tuple[str, float]:
    """Run `steal-pile ARGUMENTS`, and return its stdout and its wall time in seconds."""
    executable = Path(sys.executable).with_name("steal-pile")
    start = perf_counter()
    stdout = subprocess.check_output([executable, *shlex.split(arguments)], text=True)
    return stdout, perf_counter() - start


def measure_cli_time(arguments: str, num_runs: int = 5) -> float:
    """Return the median wall time of `steal-pile ARGUMENTS`, in seconds."""
    return median(run_cli(arguments)[1] for _ in range(num_runs))


def measure_first_move_times() -> tuple[float, float]:
    """Return the seconds of a process that plays one move, with a cold and a warm Numba cache."""
    code = "import steal_pile_env as s; g = s.Game(); g.reset(); g.step(g.observe()[1].argmax())"
    durations = []
    with tempfile.TemporaryDirectory() as cache_directory:
        environment = os.environ | {"NUMBA_CACHE_DIR": cache_directory}
        for _ in range(4):
            start = perf_counter()
            subprocess.run([sys.executable, "-c", code], env=environment, check=True)
            durations.append(perf_counter() - start)
    return durations[0], median(durations[1:])


def measure_import_time() -> float:
    """Return the median seconds to import `steal_pile_env` after `pettingzoo`."""
    code = "import time, pettingzoo; t = time.time(); import steal_pile_env; print(time.time() - t)"
    return median(float(subprocess.check_output([sys.executable, "-c", code])) for _ in range(5))


if __name__ == "__main__":
    for line in sys.stdin:
        print(create_timer_by_name(*json.loads(line))(), flush=True)
