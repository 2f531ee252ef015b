"""The learning curve, evaluated at the same step counts in every run."""

from pathlib import Path
from typing import Any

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
    champion_win_share: float | None = None  # with its interval, if the rules have a champion
    champion_low: float | None = None
    champion_high: float | None = None


def get_due_steps(last_evaluated_step: int, global_step: int, step_budget: int | None) -> list[int]:
    """Return the grid steps in (last_evaluated_step, global_step]. `step_budget` ends the grid."""
    grid = _STEP_GRID
    if step_budget is not None:
        grid = (*(step for step in grid if step < step_budget), step_budget)
    return [step for step in grid if last_evaluated_step < step <= global_step]


def plot_learning_curve(path: Path, curve: tuple[CurvePoint, ...], rules: Rules) -> None:
    figure, axes = create_figure(6.4, 3.6)
    # The scale is set first, because the legend fixes the limits.
    axes.set_xscale("symlog", linthresh=100_000, linscale=0.5)
    last_point = curve[-1]
    lines: dict[str, list[Any]] = {
        last_point.against: [(x.steps, x.win_share, x.low, x.high) for x in curve]
    }
    lines["champion"] = lines.get("champion") or [
        (x.steps, x.champion_win_share, x.champion_low, x.champion_high)
        for x in curve
        if x.champion_win_share is not None
    ]
    for opponent, points in lines.items():
        if points:
            steps, win_shares, lows, highs = zip(*points, strict=True)
            axes.fill_between(steps, lows, highs, alpha=0.25)
            label = f"against {format_plot_label(opponent, 30)}"
            axes.plot(steps, win_shares, marker=".", label=label)
    for text in axes.legend(loc="lower right").get_texts():
        text.set_parse_math(False)
    axes.axhline(rules.baseline_win_share, color="gray", linestyle=":")
    axes.set_ylabel("win share")
    axes.set_xlabel("decisions learned from")
    axes.set_title(
        f"{rules.num_players} players, {last_point.seconds:.0f} s of training; "
        f"95% intervals, {last_point.games:,} games a point",
        fontsize="medium",
    )
    write_atomically(path, render_figure(figure))
