"""Learning curves, with one subplot per task."""

from math import ceil
from typing import Any

import numpy as np

from ..utils.intervals import Estimate
from ..utils.outputs import format_plot_label

type Curves = dict[tuple[str, str], dict[int, Estimate]]  # [algorithm, task][decision count]
# Nine markers cycle against ten colors, so lines stay distinct, in grayscale too.
_MARKERS = "os^Dv<>PX"


def plot_learning_curves(curves: Curves, algorithms: list[str], tasks: list[str]) -> Any:
    """Return a Matplotlib figure with one subplot per task and a last one for the legend."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter

    num_columns = min(3, len(tasks) + 1)
    num_rows = ceil((len(tasks) + 1) / num_columns)
    figure = Figure((3.3 * num_columns, 2.8 * num_rows), layout="constrained")
    lines = {}
    for subplot_index, task in enumerate(tasks, 1):
        axes = figure.add_subplot(
            num_rows, num_columns, subplot_index, xscale="log", xlabel="decisions"
        )
        counts = {count for key, curve in curves.items() if key[1] == task for count in curve}
        # Autoscaling fails for one value, which the first curve may have.
        low_margin, high_margin = (50, 2.5) if len(counts) == 1 else (1.2, 1.2)
        axes.set_xlim(min(counts, default=1) / low_margin, max(counts, default=1) * high_margin)
        for algorithm_index, algorithm in enumerate(algorithms):
            if curve := curves.get((algorithm, task)):
                lines[algorithm_index] = _plot_curve(axes, curve, algorithm_index)
        axes.axhline(1, color="gray", linestyle=":")
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.set_title(format_plot_label(task, 30), parse_math=False)
        is_first_column = subplot_index % num_columns == 1
        axes.set(ylabel="score" if is_first_column else None, ylim=_compute_y_limits(axes))
    legend_axes = figure.add_subplot(num_rows, num_columns, len(tasks) + 1)
    legend_axes.axis("off")
    # `legend` omits labels that start with an underscore, so the labels are set afterward.
    legend = legend_axes.legend(
        [lines[index] for index in sorted(lines)],
        ["-"] * len(lines),
        loc="center",
        title="interquartile mean, 95% interval",
        frameon=False,
    )
    for text, algorithm in zip(legend.get_texts(), algorithms, strict=True):
        text.set(text=format_plot_label(algorithm, 32), parse_math=False)
    return figure


def _plot_curve(axes: Any, curve: dict[int, Estimate], style_index: int) -> Any:
    """Plot `curve` with its confidence band, and return the line."""
    values, lows, highs = np.transpose(list(curve.values()))
    color = f"C{style_index}"
    axes.fill_between(list(curve), lows, highs, color=color, alpha=0.2, linewidth=0)
    if len(curve) == 1:
        axes.vlines(list(curve), lows, highs, color=color)
    marker = _MARKERS[style_index % len(_MARKERS)]
    return axes.plot(list(curve), values, color=color, marker=marker, markersize=4)[0]


def _compute_y_limits(axes: Any) -> tuple[float, float]:
    """Return limits from the lines only, so that a wide confidence band does not flatten them."""
    scores = np.concatenate([line.get_ydata() for line in axes.lines])
    return min(0, scores.min()) - 0.05, scores.max() + 0.05
