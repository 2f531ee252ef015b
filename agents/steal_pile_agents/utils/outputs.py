"""The content of CSV files and plots, and sanitizing of user-supplied names."""

import csv
import re
from collections.abc import Iterable
from io import BytesIO, StringIO
from typing import Any

from steal_pile_env.utils import escape_control_characters, escape_missing_glyphs


def format_csv(header: Iterable[str], rows: Iterable[Iterable[Any]]) -> str:
    buffer = StringIO()
    csv.writer(buffer).writerows(map(_escape_csv_formula, row) for row in (header, *rows))
    return buffer.getvalue()


def _escape_csv_formula(value: Any) -> Any:
    """Escape control characters, and any prefix that a spreadsheet would run as a formula."""
    if not isinstance(value, str):
        return value
    return "'" * value.lstrip().startswith(("=", "+", "-", "@")) + escape_control_characters(value)


def slugify(name: str) -> str:
    """Return a slug of at most 40 characters from the end of `name`, for use in a file name."""
    return re.sub(r"[^A-Za-z0-9]+", "-", name)[-40:].strip("-")


def format_plot_label(name: str, max_length: int) -> str:
    """Escape glyphs that the plot font lacks, and return the last `max_length` characters."""
    return escape_missing_glyphs(name)[-max_length:]


def create_figure(width: float, height: float) -> tuple[Any, Any]:
    """Return a figure and its axes without using pyplot's global state. Sizes are in inches."""
    from matplotlib.figure import Figure

    figure = Figure((width, height), layout="constrained")
    return figure, figure.subplots()


def render_figure(figure: Any, image_format: str = "png") -> bytes:
    from matplotlib import rc_context

    buffer = BytesIO()
    with rc_context({"pdf.fonttype": 42}):  # Publishers reject the default Type 3 fonts.
        figure.savefig(buffer, format=image_format, dpi=110)
    return buffer.getvalue()
