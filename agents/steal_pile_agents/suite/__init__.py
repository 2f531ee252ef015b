"""A benchmark for learning algorithms: versioned tasks, one trial per seed, and reports."""

from .reporting import Report, report
from .results import Result
from .runner import run
from .tasks import TASKS, Task
from .trial import Trial

__all__ = ["TASKS", "Report", "Result", "Task", "Trial", "report", "run"]
