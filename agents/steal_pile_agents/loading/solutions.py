"""The built-in policy `nash`. The solver is imported on first use."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from steal_pile_env import Rules

from ..solver.limits import TABLE_NAME, check_solvable, is_solved_on_demand
from ..utils.flags import format_rule_flags

if TYPE_CHECKING:
    from ..solver.nash import Nash

TABLES_DIRECTORY = Path(__file__).parent.parent / "solver" / "tables"
BUNDLED_TABLES = {Rules(): "standard.npz", Rules(num_ranks=10, hand_size=3): "argentine.npz"}


def load_nash(rules: Rules, path: str | os.PathLike[str] | None = None) -> Nash:
    """Load the solution at `path`. By default, use a bundled one or solve a small deck."""
    if path is None and check_solvable(rules) in BUNDLED_TABLES:
        path = TABLES_DIRECTORY / BUNDLED_TABLES[rules]
    if path is None and not has_solution(rules):
        raise ValueError(
            f"no solution is bundled for {rules.format_differences(Rules())}. Compute one with: "
            f"steal-pile solve {format_rule_flags(rules)} --out solution, and then name it as "
            "nash:path=solution where a policy is expected, and otherwise as --solution solution"
        )
    from ..solver.nash import create_nash

    if path is None:
        return create_nash(rules, None, 0)
    path = Path(os.path.expanduser(path)).resolve()  # noqa: PTH111 (pathlib raises on an unknown user)
    path = path / TABLE_NAME if path.is_dir() else path
    if not path.exists():
        raise FileNotFoundError(
            f"there is no value table {path}: check the path, or finish its steal-pile solve run"
        )
    return create_nash(rules, path, path.stat().st_mtime_ns)


def has_solution(rules: Rules) -> bool:
    """Return whether `load_nash` needs no path for `rules`."""
    return rules in BUNDLED_TABLES or (rules.num_players == 2 and is_solved_on_demand(rules))
