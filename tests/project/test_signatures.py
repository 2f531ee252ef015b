"""The parameters of public functions."""

from inspect import signature

import pytest

from steal_pile_agents import from_function, from_sb3
from steal_pile_agents.analysis.regret_report import Analysis
from steal_pile_agents.suite.reporting import Report
from steal_pile_agents.tournament import report
from steal_pile_agents.training.run import Run
from steal_pile_env import Games, Layout, Rules


@pytest.mark.parametrize("function", [Run.new, Run.resume, report.save, Report.save, Analysis.save])
def test_directory_parameter_has_its_documented_name(function):
    assert "directory" in signature(function).parameters


@pytest.mark.parametrize(
    "call",
    [
        lambda: Layout(Rules(), "history"),
        lambda: from_sb3("model", "env"),
        lambda: Games().copy("indices"),
        lambda: Report.save("report", "directory", "name"),
    ],
)
def test_flags_are_keyword_only(call):
    with pytest.raises(TypeError, match="positional argument"):
        call()


def test_from_function_rejects_rules_as_observation_type():
    with pytest.raises(ValueError, match="observation must be 'summary'"):
        from_function(max, Rules())
