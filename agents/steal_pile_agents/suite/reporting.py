"""Compare trial results: scores aggregated over seeds, learning curves and missing runs."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import cached_property
from itertools import combinations
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import replace

from steal_pile_env.utils import Array, write_files

from ..utils.intervals import Estimate
from ..utils.locking import check_no_outputs
from ..utils.outputs import format_csv, render_figure
from ..utils.tables import TextTable
from .aggregation import estimate_improvement_probability, estimate_interquartile_mean
from .plots import Curves, plot_learning_curves
from .results import REFERENCE_SUFFIX, REFERENCES_DIRECTORY, Result, read_results
from .tasks import TASKS, get_task

_PATTERNS = "report.md", "tables.tex", "scores.csv", "runs.csv", "improvement.csv", "curves.p*"
ALL_TASKS = "all"  # the name of the column that pools the tasks
type ResultSource = str | PathLike[str] | Result


def report(*sources: ResultSource | Iterable[ResultSource], references: bool = True) -> Report:
    """Aggregate trial results over seeds.

    Args:
        *sources: Results that `run` returned, result files, directories to search recursively,
            or iterables of these. With no sources, the report covers the reference results.
        references: Whether to add the package's reference results for the same tasks.

    Returns:
        The report. Next to other results, a reference algorithm's name ends in " (reference)".

    Raises:
        ValueError: If a file is missing or corrupt, a directory contains no results, two results
            conflict, or there are no results at all.
    """
    items = [
        item
        for source in sources
        for item in ([source] if isinstance(source, str | PathLike | Result) else source)
    ]
    user_results = read_results(item for item in items if not isinstance(item, Result))
    user_results += [item for item in items if isinstance(item, Result)]
    reference_results = read_results([REFERENCES_DIRECTORY]) if references else []
    if not user_results:
        return Report(reference_results, [])
    tasks = {task for result in user_results for task in (result.task, *result.planned_tasks)}
    matching_references = [
        replace(result, algorithm=result.algorithm + REFERENCE_SUFFIX)
        for result in reference_results
        if result.task in tasks
    ]
    return Report(user_results, matching_references)


class Report:
    """Trial results aggregated over seeds. `suite.report` creates one from files or results.

    Each version of a task is a separate task here, so scores of different versions are never mixed.

    Args:
        results: The results to report on.
        references: Baseline results, which are compared with `results` but not with each other.

    Attributes:
        runs: The results of each `(algorithm, task ID)`, sorted by seed.
        algorithms: The names of all algorithms, with the references last.
        user_algorithms: The names of the algorithms in `results`.
        tasks: The task IDs, such as `"duel-v1"`.
        missing_runs: `[algorithm, task ID, seeds]` rows for planned runs that have no result.

    Raises:
        ValueError: If `results` is empty, one algorithm name is used for different learners, or
            one run has two different scores.
    """

    def __init__(self, results: list[Result], references: list[Result]) -> None:
        if not results:
            raise ValueError(
                "there are no results to report: pass the --out directory of steal-pile suite run"
            )
        self.runs = _group_results([*results, *references])
        self.user_algorithms = list(dict.fromkeys(result.algorithm for result in results))
        self.algorithms = list(dict.fromkeys(algorithm for algorithm, _ in self.runs))
        task_indices = {task.id: index for index, task in enumerate(TASKS.values())}
        self.tasks = sorted(
            {task for _, task in self.runs}, key=lambda task: (task_indices.get(task, 99), task)
        )
        self.missing_runs = _find_missing_runs(results)
        self._edits = _find_edited_learners(results)

    def scores(self, algorithm: str, task: str) -> Array:
        """Return the final score of each seed.

        Args:
            algorithm: One of `algorithms`.
            task: A task ID such as `"duel-v1"`, or a name such as `"duel"` for its current version.

        Returns:
            A float64 array of shape `(num_seeds,)`, sorted by seed.

        Raises:
            ValueError: If `task` is unknown, or `algorithm` has no results on it.
        """
        task_id = task if task in self.tasks else get_task(task).id
        if (algorithm, task_id) not in self.runs:
            raise ValueError(
                f"algorithm {algorithm!r} has no results on task {task}: the keys of Report.runs "
                "are the available pairs"
            )
        return np.array([result.score for result in self.runs[algorithm, task_id]])

    @cached_property
    def curves(self) -> Curves:
        """The learning curve of each `(algorithm, task ID)`.

        A curve maps a decision count to the interquartile mean over seeds. It omits the decision
        counts at which some seed was not evaluated.
        """
        curves = {}
        for key, results in self.runs.items():
            scores_by_decision_count = defaultdict(list)
            for point in (point for result in results for point in result.points):
                scores_by_decision_count[point.decisions].append(point.score)
            curves[key] = {
                decision_count: estimate_interquartile_mean([np.array(scores)])
                for decision_count, scores in sorted(scores_by_decision_count.items())
                if len(scores) == len(results)
            }
        return curves

    @cached_property
    def overall_scores(self) -> dict[str, Estimate]:
        """Each algorithm's interquartile mean of the final scores, pooled over all tasks.

        An algorithm is included only if it has equally many seeds on every task, so that tasks
        have equal weight. The dict is empty if there is only one task, or two versions of a task.
        """
        if len({task.rpartition("-")[0] for task in self.tasks}) < max(2, len(self.tasks)):
            return {}
        return {
            algorithm: estimate_interquartile_mean([self.scores(algorithm, x) for x in self.tasks])
            for algorithm in self.algorithms
            if len({*self._count_seeds(algorithm)}) == 1
        }

    @cached_property
    def improvements(self) -> dict[tuple[str, str], Estimate]:
        """The probability of improvement of `first` over `second`, on their common tasks.

        The keys are `(first, second)`, where `first` is in `user_algorithms` and precedes `second`
        in `algorithms`.
        """
        return {
            (first, second): estimate_improvement_probability(
                [self.scores(first, task) for task in tasks],
                [self.scores(second, task) for task in tasks],
            )
            for first, second in combinations(self.algorithms, 2)
            if first in self.user_algorithms and (tasks := self._get_common_tasks(first, second))
        }

    def create_tables(self, *, include_missing: bool = True) -> list[TextTable]:
        """Create the sections that `steal-pile suite report` prints.

        Args:
            include_missing: Whether to list planned runs that have no result.

        Returns:
            The final scores, then each of these that is not empty: the probabilities of
            improvement, the missing runs, the runs that used less than half of their budget, and
            the algorithms whose file changed between runs.
        """
        columns = [*self.tasks, *[ALL_TASKS] * bool(self.overall_scores)]
        rows = [
            [
                algorithm,
                self._format_seed_counts(algorithm),
                *(_format_estimate(self._get_final_estimate(algorithm, task)) for task in columns),
            ]
            for algorithm in self.algorithms
        ]
        title = "Score at the budget: interquartile mean over seeds (95% interval)"
        sections = [TextTable(title, ["algorithm", "seeds", *columns], rows)]
        title = "Probability that a run of the first beats a run of the second (95% interval)"
        rows = [
            [*pair, _format_estimate(estimate, ".2f"), ", ".join(self._get_common_tasks(*pair))]
            for pair, estimate in self.improvements.items()
        ]
        sections.append(TextTable(title, ["first", "second", "probability", "over"], rows))
        rows = self.missing_runs if include_missing else []
        sections.append(TextTable("Missing runs", ["algorithm", "task", "seeds"], rows))
        title = "Runs under half their budget: they stopped early, or used uncounted games"
        rows = [
            [result.algorithm, result.task, f"{result.seed}", f"{result.decisions:,}"]
            for results in self.runs.values()
            for result in results
            if result.decisions < result.budget / 2
        ]
        sections.append(TextTable(title, ["algorithm", "task", "seed", "decisions"], rows))
        title = "Learner files that changed between runs: check that their runs may be pooled"
        sections.append(TextTable(title, ["algorithm", "versions of the file"], self._edits))
        return [section for section in sections if section.rows]

    def figure(self) -> Any:
        """Return the learning curves as a Matplotlib figure, with one subplot per task."""
        return plot_learning_curves(self.curves, self.algorithms, self.tasks)

    def save(self, directory: str | PathLike[str], *, replace: bool = False) -> None:
        """Write the results as Markdown, LaTeX and CSV, and the learning curves as PNG and PDF.

        Args:
            directory: The output directory. It is created if it does not exist.
            replace: Whether to overwrite an existing report.

        Raises:
            FileExistsError: If `directory` already contains a report and `replace` is false.
        """
        remedy = "add --replace (replace=True), or choose another output directory"
        check_no_outputs(directory := Path(directory), () if replace else _PATTERNS, remedy)
        figure = self.figure()
        files: dict[str, str | bytes] = {
            "report.md": self._repr_markdown_(),
            "tables.tex": "\n".join(section.format_latex() for section in self.create_tables()),
            "scores.csv": self._format_scores(),
            "runs.csv": self._format_runs(),
            "curves.png": render_figure(figure),
            "curves.pdf": render_figure(figure, "pdf"),
        }
        if self.improvements:
            files["improvement.csv"] = self._format_improvements()
        write_files(directory, files)
        if not self.improvements:
            (directory / "improvement.csv").unlink(missing_ok=True)

    def _repr_markdown_(self) -> str:
        return "\n".join(section.format_markdown() for section in self.create_tables())

    def _get_common_tasks(self, *algorithms: str) -> list[str]:
        """Return the tasks on which all `algorithms` have results, each in its latest version."""
        common_tasks = [
            task
            for task in self.tasks
            if all((algorithm, task) in self.runs for algorithm in algorithms)
        ]
        latest = {task.rpartition("-")[0]: task for task in sorted(sorted(common_tasks), key=len)}
        return [task for task in common_tasks if task in latest.values()]

    def _get_final_estimate(self, algorithm: str, task: str) -> Estimate | None:
        if task == ALL_TASKS:
            return self.overall_scores.get(algorithm)
        curve = self.curves.get((algorithm, task))
        return curve[max(curve)] if curve else None

    def _count_seeds(self, algorithm: str) -> list[int]:
        return [len(self.runs.get((algorithm, task), ())) for task in self.tasks]

    def _format_seed_counts(self, algorithm: str) -> str:
        """Return the number of seeds, such as "5", or "5/3" if it differs between tasks."""
        counts = self._count_seeds(algorithm)
        return str(max(counts)) if len({*counts} - {0}) == 1 else "/".join(map(str, counts))

    def _format_scores(self) -> str:
        columns = "algorithm", "task", "decisions", "seeds", "score", "low", "high"
        rows: list[tuple[Any, ...]] = [
            (*key, decision_count, len(self.runs[key]), *estimate)
            for key, curve in self.curves.items()
            for decision_count, estimate in curve.items()
        ]
        rows += [
            (algorithm, ALL_TASKS, None, self._count_seeds(algorithm)[0], *estimate)
            for algorithm, estimate in self.overall_scores.items()
        ]
        return format_csv(columns, rows)

    def _format_runs(self) -> str:
        columns = "algorithm", "task", "seed", "decisions", "score", "match", "win_share"
        rows = [
            (*key, result.seed, point.decisions, point.score, match, win_share)
            for key, results in self.runs.items()
            for result in results
            for point in result.points
            for match, win_share in point.shares.items()
        ]
        return format_csv(columns, rows)

    def _format_improvements(self) -> str:
        columns = "algorithm", "improves_on", "tasks", "probability", "low", "high"
        rows = [
            (*pair, " ".join(self._get_common_tasks(*pair)), *estimate)
            for pair, estimate in self.improvements.items()
        ]
        return format_csv(columns, rows)


def _format_estimate(estimate: Estimate | None, format_spec: str = ".3f") -> str:
    if estimate is None:
        return "-"
    return format(estimate.value if np.isnan(estimate.low) else estimate, format_spec)


def _group_results(results: list[Result]) -> dict[tuple[str, str], list[Result]]:
    """Group `results` by algorithm and task, sorted by seed and without duplicates."""
    groups: dict[tuple[str, str], dict[int, Result]] = defaultdict(dict)
    learners: dict[str, str] = {}
    for result in results:
        algorithm, task, seed = result.algorithm, result.task, result.seed
        if learners.setdefault(algorithm, result.learner) != result.learner:
            raise ValueError(
                f"the results named {algorithm!r} come from different learners or arguments "
                f"({learners[algorithm]!r} and {result.learner!r}): report them separately, or "
                "change `algorithm` in the files of one of them"
            )
        if groups[algorithm, task].setdefault(seed, result).score != result.score:
            raise ValueError(
                f"{algorithm!r} has two results for {task}, seed {seed}, with different scores: "
                "exclude one of them"
            )
    return {key: [group[seed] for seed in sorted(group)] for key, group in groups.items()}


def _find_edited_learners(results: list[Result]) -> list[list[str]]:
    """Return `[algorithm, version count]` rows for algorithms with several `learner_sha256`."""
    versions = {(result.algorithm, result.learner_sha256) for result in results}
    version_counts = Counter(algorithm for algorithm, _ in sorted(versions))
    return [[algorithm, str(count)] for algorithm, count in version_counts.items() if count > 1]


def _find_missing_runs(results: list[Result]) -> list[list[str]]:
    """Return `[algorithm, task, seeds]` rows for planned runs that have no result."""
    plans = {(result.algorithm, result.planned_tasks, result.planned_seeds) for result in results}
    planned_runs = {
        (algorithm, task, seed)
        for algorithm, tasks, seeds in plans
        for task in tasks
        for seed in seeds
    }
    completed_runs = {(result.algorithm, result.task, result.seed) for result in results}
    missing_seeds = defaultdict(list)
    for algorithm, task, seed in sorted(planned_runs - completed_runs):
        missing_seeds[algorithm, task].append(str(seed))
    return [[*key, ", ".join(seeds)] for key, seeds in missing_seeds.items()]
