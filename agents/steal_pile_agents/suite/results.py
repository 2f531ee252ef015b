"""The file format of a trial's result, and functions to read it."""

import reprlib
from collections.abc import Iterable
from hashlib import sha256
from os import PathLike
from pathlib import Path

import msgspec

from steal_pile_env.utils import decode_versioned, read_text, report_corruption

from ..utils.outputs import slugify

FORMAT_VERSION = 1
MAX_FILE_BYTES = 100_000
FILE_SUFFIX = ".trial.json"
REFERENCE_SUFFIX = " (reference)"  # marks a reference algorithm in a report with user results
REFERENCES_DIRECTORY = Path(__file__).parent / "references"


class EvaluationPoint(msgspec.Struct, frozen=True):
    """One evaluation of the submitted policy."""

    decisions: int  # a value of `Task.grid`; the policy had trained on at most this many
    score: float
    shares: dict[str, float]  # the win share in each match
    seconds: float  # CPU time since the trial started, excluding evaluation


class Result(msgspec.Struct, frozen=True, tag_field="format", tag="steal-pile-trial"):
    """The result of one algorithm on one task with one seed, as stored in a .trial.json file.

    Attributes:
        version: The version of this format.
        algorithm: The algorithm's name in reports.
        task: The task ID, such as `"duel-v1"`.
        seed: The trial's seed.
        learner: The learner's name and keyword arguments.
        learner_sha256: The SHA-256 of the file that defines the learner, or "" if there is none.
        planned_tasks: The task IDs of the same `run` call, so that a report can list missing runs.
        planned_seeds: The seeds of the same `run` call.
        packages: The versions of steal-pile and of the numerical libraries in use.
        budget: The maximum number of decisions.
        decisions: The number of decisions that were counted.
        points: The evaluations, by increasing decision count. The last one is at `budget`.
    """

    version: int
    algorithm: str
    task: str
    seed: int
    learner: str
    learner_sha256: str
    planned_tasks: tuple[str, ...]
    planned_seeds: tuple[int, ...]
    packages: dict[str, str]
    budget: int
    decisions: int
    points: tuple[EvaluationPoint, ...]

    def __post_init__(self) -> None:
        grid = [point.decisions for point in self.points]
        if grid != sorted(set(grid)) or grid[-1:] != [self.budget] or grid[0] < 1:
            raise ValueError(
                "the decision counts of points must be positive, strictly increasing and end at "
                f"budget={self.budget}, got {reprlib.repr(grid)}"
            )

    @property
    def score(self) -> float:
        """The final score, at `budget`."""
        return self.points[-1].score


def format_file_name(algorithm: str, task: str, seed: int | str) -> str:
    """Return a result's file name. A digest separates names that differ in case or punctuation."""
    digest = sha256(ascii(algorithm).encode()).hexdigest()[:6]
    return f"{slugify(algorithm)}-{digest}.{task}.{seed}{FILE_SUFFIX}"


def get_policy_path(result_path: Path) -> Path:
    return result_path.with_name(result_path.name.removesuffix(FILE_SUFFIX) + ".safetensors")


def read_result(path: Path) -> Result:
    with report_corruption("delete it, and run the same command with --resume"):
        return decode_versioned(path, read_text(path, MAX_FILE_BYTES), Result, FORMAT_VERSION)


def read_results(paths: Iterable[str | PathLike[str]]) -> list[Result]:
    """Read result files, searching directories recursively. One `ValueError` lists all errors."""
    results, errors = [], []
    for path in map(Path, paths):
        files = sorted(path.rglob(f"[!.]*{FILE_SUFFIX}")) if path.is_dir() else [path]
        if not files:
            errors.append(
                f"{path} contains no *{FILE_SUFFIX} files: pass the --out directory of "
                "steal-pile suite run"
            )
        for file in files:
            try:
                results.append(read_result(file))
            except (OSError, ValueError) as error:
                errors.append(str(error))
    if errors:
        raise ValueError("\n".join(errors))
    return results
