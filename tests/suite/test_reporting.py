import csv

import msgspec
import pytest
from msgspec.structs import replace

from steal_pile_agents import suite
from steal_pile_agents.suite import TASKS, Result
from steal_pile_agents.suite.results import EvaluationPoint, format_file_name
from steal_pile_agents.utils.tables import TextTable
from steal_pile_env.utils.files import format_json


def create_results(algorithm, task, final_scores):
    """Return one result per score, with a budget of 20 and half the score at 10 decisions."""
    seeds = tuple(range(len(final_scores)))
    results = []
    for seed, score in enumerate(final_scores):
        points = (
            EvaluationPoint(10, score / 2, {"x": 0.5}, 0),
            EvaluationPoint(20, score, {"x": 0.5}, 0),
        )
        results.append(
            Result(1, algorithm, task, seed, algorithm, "", (task,), seeds, {}, 20, 20, points)
        )
    return results


@pytest.fixture
def planned_results():
    return create_results("a", "duel-v1", [0.1, 0.2, 0.3, 0.4])


@pytest.fixture
def result_paths(planned_results, tmp_path):
    """Save all but the last of `planned_results` in `tmp_path`, and return the paths."""
    paths = []
    for result in planned_results[:-1]:
        path = tmp_path / format_file_name(result.algorithm, result.task, result.seed)
        path.write_text(format_json(result))
        paths.append(path)
    return paths


def test_report_pools_equal_seed_counts_and_compares_on_common_tasks():
    report = suite.report(
        create_results("a", "duel-v1", [0.1, 0.2]) + create_results("a", "four-v1", [0.5, 0.8]),
        create_results("b", "duel-v1", [0.3, 0.4])
        + create_results("b", "four-v1", [0.6, 0.7, 0.9]),
        create_results("c", "duel-v1", [0.15]),
        references=False,
    )
    scores, improvements = report.create_tables()
    assert scores.header == ["algorithm", "seeds", "duel-v1", "four-v1", "all"]
    assert [[cell.split()[0] for cell in row] for row in scores.rows] == [
        ["a", "2", "0.150", "0.650", "0.350"],
        ["b", "2/3", "0.350", "0.733", "-"],
        ["c", "1", "0.150", "-", "-"],
    ]
    assert [
        [*pair, estimate.split()[0], tasks] for *pair, estimate, tasks in improvements.rows
    ] == [
        ["a", "b", "0.17", "duel-v1, four-v1"],
        ["a", "c", "0.50", "duel-v1"],
        ["b", "c", "1.00", "duel-v1"],
    ]
    assert report.curves["a", "four-v1"][10].value == pytest.approx(0.325)


def test_task_versions_are_not_pooled():
    report = suite.report(
        create_results("a", "duel-v0", [0, 0]) + create_results("a", "duel-v1", [1, 1])
    )
    assert report.scores("a", "duel-v1").tolist() == [1, 1] and not report.overall_scores
    assert {task for algorithm, task in report.runs if algorithm != "a"} == {"duel-v1"}


def test_report_lists_missing_runs_and_ignores_duplicates(result_paths, tmp_path):
    report = suite.report(tmp_path, result_paths[0])
    assert report.create_tables()[-1][::2] == ("Missing runs", [["a", "duel-v1", "3"]])
    assert len(report.scores("a", "duel-v1")) == 3


def test_report_rejects_conflicting_scores_for_same_seed(result_paths, tmp_path):
    with pytest.raises(ValueError, match="two results for duel-v1, seed 0"):
        suite.report(tmp_path, create_results("a", "duel-v1", [0.9]))


def test_report_rejects_different_learners_with_same_name(planned_results, result_paths, tmp_path):
    with pytest.raises(ValueError, match="different learners or arguments"):
        suite.report(tmp_path, [replace(planned_results[-1], learner="other")])


def test_report_lists_learner_files_that_changed(planned_results, result_paths, tmp_path):
    report = suite.report(tmp_path, [replace(planned_results[-1], learner_sha256="x")])
    section = report.create_tables()[-1]
    assert "changed between runs" in section.title and section.rows == [["a", "2"]]


def test_report_rejects_other_file_formats(tmp_path):
    (tmp_path / "game.json").write_text('{"format": "steal-pile-record", "version": 2}')
    with pytest.raises(ValueError, match="has format 'steal-pile-record'"):
        suite.report(tmp_path / "game.json")


def test_report_error_lists_every_corrupt_file(result_paths, tmp_path):
    paths = result_paths
    paths[0].write_text(paths[0].read_text()[:-9])
    paths[1].write_text(paths[1].read_text().replace('"budget": 20', '"budget": 30'))
    with pytest.raises(ValueError, match=f"(?s){paths[0].name} is corrupt.*{paths[1].name} is"):
        suite.report(tmp_path)


def test_algorithm_names_are_escaped_in_every_output_format(tmp_path):
    names = r"=1+$\frac_{&}%|", "_under", "[x]\x1b"
    report = suite.report(*(create_results(name, "duel-v1", [0.1, 0.2]) for name in names))
    report.save(tmp_path)
    assert r"=1+\$\\frac\_{\&}%\|" in (tmp_path / "report.md").read_text()
    assert r"=1+\$\textbackslash{}frac\_\{\&\}\%\textbar{}" in (tmp_path / "tables.tex").read_text()
    for file_name in "scores.csv", "runs.csv", "improvement.csv":
        rows = csv.DictReader((tmp_path / file_name).read_text().splitlines())
        assert next(rows)["algorithm"] == f"'{names[0]}"
    assert (tmp_path / "curves.pdf").read_bytes().startswith(b"%PDF")
    legend = report.figure().axes[-1].get_legend()
    assert [text.get_text() for text in legend.get_texts()][:3] == [*names[:2], r"[x]\x1b"]
    assert "\n{[}x] \\\\\n" in TextTable("", [""], [["[x]"]]).format_latex()


def test_reference_results_are_complete_and_score_below_one():
    report = suite.report()
    assert report.tasks == [task.id for task in TASKS.values()] and not report.missing_runs
    assert len(report.algorithms) == 5 and len(report.runs) == 33
    for results in report.runs.values():
        assert len(results) == 5 and max(result.score for result in results) < 1


def test_save_overwrites_report_only_with_replace(tmp_path):
    (tmp_path / "report.md").write_text("earlier")
    report = suite.report(create_results("a", "duel-v1", [0.1]), references=False)
    with pytest.raises(FileExistsError, match="replace=True"):
        report.save(tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]
    report.save(tmp_path, replace=True)
    assert "duel-v1" in (tmp_path / "report.md").read_text()


def test_task_with_one_evaluation_point_is_visible_in_figure():
    results = create_results("a", "optimal-v1", [0.1, 0.2])
    results = [msgspec.structs.replace(result, points=result.points[-1:]) for result in results]
    low, high = suite.report(results, references=False).figure().axes[0].get_xlim()
    assert low * 2 < results[0].budget < high / 2
