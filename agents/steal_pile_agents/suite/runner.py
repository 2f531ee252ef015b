"""Run a learner's trials in parallel, and save their results."""

import sys
import sysconfig
from collections.abc import Iterable
from functools import partial
from importlib.metadata import version
from itertools import islice, product
from os import PathLike
from pathlib import Path
from traceback import extract_tb

from threadpoolctl import threadpool_limits

from steal_pile_env.utils import format_json, validate_option, write_atomically

from ..networks.policy import NetworkPolicy
from ..networks.serialization import save_policy
from ..policies.errors import EntrantError
from ..utils.locking import lock_output_directory
from ..utils.parallel import PickledByValue, ProgressCallback, map_parallel
from ..utils.seeds import SEED_RANGE
from .learners import LearnerSpec, LearnFunction
from .results import (
    FORMAT_VERSION,
    REFERENCE_SUFFIX,
    Result,
    format_file_name,
    get_policy_path,
    read_result,
)
from .tasks import TASKS, Task, get_task
from .trial import Trial

MAX_SEEDS = 1000
MAX_NAME_LENGTH = 200
_RECORDED_PACKAGES = "numpy", "torch", "jax", "stable_baselines3"


def run(
    learner: str | LearnFunction,
    tasks: str | Iterable[str | Task] = tuple(TASKS),
    seeds: int | Iterable[int] = 5,
    *,
    name: str | None = None,
    out: str | PathLike[str] = "results",
    resume: bool = False,
    jobs: int | None = None,
    on_progress: ProgressCallback = lambda completed, total: None,
) -> list[Result]:
    """Run `learner(trial)` for each task and seed, and save each result when its trial ends.

    A final policy from the built-in trainer or from `load` is saved beside its result.

    Args:
        learner: A function that takes a `Trial` and may return a policy; an import string such as
            `"mine.py:learn"` or `"mine:learn:rate=0.01"`; or `"trainer"`, the built-in algorithm.
        tasks: A task name or ID, or an iterable of names, IDs or values of `TASKS`.
        seeds: The number of seeds, starting at 0, or an iterable of seeds. At most 1,000.
        name: The algorithm's name in file names and reports. Defaults to the learner's name.
        out: The output directory.
        resume: Whether to reuse existing results in `out`. It is off by default because the
            learner's code or data may have changed since they were saved.
        jobs: joblib's `n_jobs`. Each trial uses one thread.
        on_progress: Called with the completed and the total number of trials, at the start and
            after each trial.

    Returns:
        One result per trial, ordered by task and then by seed.

    Raises:
        ValueError: If an argument is invalid, or `out` contains a result with the same `name` that
            is corrupt or comes from another learner.
        FileNotFoundError: If `learner` names a Python file that does not exist.
        FileExistsError: If a requested result exists and `resume` is false, or another run is
            using `out`.
        EntrantError: If the learner or its policy raises an exception.
    """
    experiment = _Experiment(LearnerSpec.from_learner(learner), name, tasks, seeds, Path(out))
    with lock_output_directory(experiment.output_directory):
        experiment.check_existing_results(resume)
        trials = list(product(experiment.tasks, experiment.seeds))
        pending_trials = [
            trial for trial in trials if not experiment.get_result_path(*trial).exists()
        ]
        completed_count = len(trials) - len(pending_trials)
        on_progress(completed_count, len(trials))
        for _ in map_parallel(PickledByValue(experiment.run_trial), pending_trials, jobs):
            completed_count += 1
            on_progress(completed_count, len(trials))
    return [read_result(experiment.get_result_path(*trial)) for trial in trials]


class _Experiment:
    """The validated arguments of one `run` call."""

    def __init__(
        self,
        learner: LearnerSpec,
        name: str | None,
        tasks: str | Iterable[str | Task],
        seeds: int | Iterable[int],
        output_directory: Path,
    ) -> None:
        self.learner = learner
        self.algorithm = (name or learner.name).strip()
        self.output_directory = output_directory
        self.tasks = [*dict.fromkeys(map(get_task, [tasks] if isinstance(tasks, str) else tasks))]
        self.seeds = _validate_seeds(seeds)
        if not self.tasks:
            raise ValueError(f"tasks must contain one or more of {', '.join(TASKS)}, got none")
        if self.algorithm.endswith(REFERENCE_SUFFIX):
            raise ValueError(
                f"name must not end in {REFERENCE_SUFFIX!r}, which is reserved for the reference "
                f"results, got {self.algorithm!r}: choose another --name"
            )
        if not 0 < len(self.algorithm) <= MAX_NAME_LENGTH:
            raise ValueError(
                f"name must have 1 to {MAX_NAME_LENGTH} characters, got {len(self.algorithm)}: "
                "choose another --name"
            )

    def get_result_path(self, task: Task, seed: int) -> Path:
        return self.output_directory / format_file_name(self.algorithm, task.id, seed)

    def check_existing_results(self, resume: bool) -> None:
        planned_paths = {self.get_result_path(*trial) for trial in product(self.tasks, self.seeds)}
        for path in sorted(self.output_directory.glob(format_file_name(self.algorithm, "*", "*"))):
            saved_learner = read_result(path).learner
            if saved_learner != self.learner.description:  # `Report` would reject the mixture
                raise ValueError(
                    f"{path} has the same name but a different learner or arguments "
                    f"({saved_learner!r}, not {self.learner.description!r}): choose another "
                    "--name or --out, or delete the old results"
                )
            if path in planned_paths and not resume:
                raise FileExistsError(
                    f"{path} already exists. If the learner is unchanged, add --resume "
                    "(resume=True) to reuse it; otherwise choose another --name or --out"
                )

    def run_trial(self, task_and_seed: tuple[Task, int]) -> None:
        """Run one trial, and write its final policy and its result."""
        (task, seed), learner = task_and_seed, self.learner
        learn = partial(learner.load_function(), **learner.kwargs)
        learner_sha256 = learner.hash_file()
        try:
            with learner.enter_import_context(), threadpool_limits(1):
                trial = Trial(task, seed)
                points = trial.run_learner(learn)
        except (Exception, SystemExit) as error:
            raise EntrantError(
                f"{self.algorithm!r} failed on {task.name}, seed {seed}, with "
                f"{type(error).__name__}: {error}{_format_error_location(error)}"
            ) from error
        imported_packages = [package for package in _RECORDED_PACKAGES if package in sys.modules]
        result = Result(
            FORMAT_VERSION,
            self.algorithm,
            task.id,
            seed,
            learner.description,
            learner_sha256,
            tuple(task.id for task in self.tasks),
            self.seeds,
            {package: version(package) for package in ("steal-pile", *imported_packages)},
            task.budget,
            trial.decisions,
            tuple(points),
        )
        path = self.get_result_path(task, seed)
        if isinstance(trial.policy, NetworkPolicy):  # Any other policy would need a pickle.
            save_policy(get_policy_path(path), trial.policy)
        else:
            get_policy_path(path).unlink(missing_ok=True)  # of a result that was deleted
        write_atomically(path, format_json(result))


def _format_error_location(error: BaseException) -> str:
    """Return the file and line of the innermost traceback frame in user code, or "" if none."""
    library_paths = "steal_pile_", "site-packages", sysconfig.get_path("stdlib")
    user_frames = [
        frame
        for frame in extract_tb(error.__traceback__)
        if not any(path in frame.filename for path in library_paths)
    ]
    return f" (at {user_frames[-1].filename}, line {user_frames[-1].lineno})" if user_frames else ""


def _validate_seeds(seeds: int | Iterable[int]) -> tuple[int, ...]:
    allowed_counts = range(1, MAX_SEEDS + 1)
    if not isinstance(seeds, Iterable):
        seeds = range(validate_option("seeds", seeds, allowed_counts))
    seed_list = list(islice(seeds, MAX_SEEDS + 1))
    validate_option("the number of seeds", len(seed_list), allowed_counts)
    return tuple(dict.fromkeys(validate_option("a seed", seed, SEED_RANGE) for seed in seed_list))
