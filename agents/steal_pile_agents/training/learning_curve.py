"""The learning curve, evaluated at the same step counts in every run."""

from pathlib import Path

import msgspec

from steal_pile_env import Rules
from steal_pile_env.utils import write_atomically

from ..utils.outputs import create_figure, format_plot_label, render_figure

_STEP_GRID = (0, *(factor * 10**power for power in range(4, 14) for factor in (2, 3, 5, 7, 10)))


class CurvePoint(msgspec.Struct, frozen=True):
    """An evaluation of the policy after the first update that reached `steps`."""

    steps: int
    seconds: float
    against: str
    games: int
    win_share: float
    low: float
    high: float
    learned_from: int | None = None  # the actual step count; None in format 1, where it is `steps`


def get_due_steps(last_evaluated_step: int, global_step: int, step_budget: int | None) -> list[int]:
    """Return the grid steps in (last_evaluated_step, global_step]. `step_budget` ends the grid."""
    grid = _STEP_GRID
    if step_budget is not None:
        grid = (*(step for step in grid if step < step_budget), step_budget)
    return [step for step in grid if last_evaluated_step < step <= global_step]


def plot_learning_curve(path: Path, curve: tuple[CurvePoint, ...], rules: Rules) -> None:
    figure, axes = create_figure(6.4, 3.6)
    steps = [point.steps for point in curve]
    last_point = curve[-1]
    axes.fill_between(
        steps, [point.low for point in curve], [point.high for point in curve], alpha=0.25
    )
    axes.plot(steps, [point.win_share for point in curve], marker=".")
    axes.axhline(rules.baseline_win_share, color="gray", linestyle=":")
    axes.set_xscale("symlog", linthresh=100_000, linscale=0.5)
    opponent_label = format_plot_label(last_point.against, 30)
    axes.set_ylabel(f"win share against {opponent_label}", parse_math=False)
    axes.set_xlabel("decisions learned from")
    axes.set_title(
        f"{rules.num_players} players, {last_point.seconds:.0f} s of training; "
        f"95% intervals, {last_point.games:,} games a point",
        fontsize="medium",
    )
    write_atomically(path, render_figure(figure))
