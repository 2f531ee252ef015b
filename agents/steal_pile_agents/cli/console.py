"""Console output. Rich markup is disabled, since the text may contain user input."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from time import monotonic
from typing import TYPE_CHECKING

from steal_pile_env.records import View
from steal_pile_env.utils import escape_control_characters, escape_for_stdout

from ..utils.tables import TextTable

if TYPE_CHECKING:
    from rich.console import Console

_MAX_TERMINAL_COLUMN_WIDTH = 30  # Longer cells, such as policy names, wrap.
_LOG_INTERVAL_SECONDS = 30


def create_console() -> Console:
    from rich.console import Console

    return Console(markup=False, emoji=False, highlight=False)


def print_message(text: str, style: str | None = None) -> None:
    create_console().print(_escape_text(text), style=style, soft_wrap=True)


def print_table(table: TextTable) -> None:
    """Print `table`, split by columns if it is wider than the terminal, so no number wraps."""
    from rich import box
    from rich.table import Table

    console = create_console()
    rows = [[*map(_escape_text, row)] for row in (table.header, *table.rows)]
    max_column_width = _MAX_TERMINAL_COLUMN_WIDTH if console.is_terminal else 10_000
    if not console.is_terminal:
        console.width = 100_000
    print_message(table.title, "bold")
    for columns in _iterate_column_groups(rows, max_column_width, console.width):
        rich_table = Table(
            box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0)
        )
        for column in columns:
            rich_table.add_column(rows[0][column], overflow="fold", max_width=max_column_width)
        for row in rows[1:]:
            rich_table.add_row(*(row[column] for column in columns))
        console.print(rich_table, "")


def print_tables(tables: Iterable[TextTable]) -> None:
    for table in tables:
        print_table(table)


def _iterate_column_groups(
    rows: list[list[str]], max_column_width: int, max_table_width: int
) -> Iterator[list[int]]:
    """Yield groups of column indices that fit in `max_table_width`, each starting with 0."""
    from rich.cells import cell_len

    widths = [
        2 + min(max_column_width, max(map(cell_len, cells))) for cells in zip(*rows, strict=True)
    ]
    group = [0]
    for column in range(1, len(widths)):
        if len(group) > 1 and sum(widths[i] for i in [*group, column]) > max_table_width + 2:
            yield group
            group = [0]
        group.append(column)
    yield group


def _escape_text(text: str) -> str:
    return escape_for_stdout(escape_control_characters(text))


def print_cards(text: str, style: str = "") -> None:
    """Print `text` with each card in its suit's color on a white background."""
    from rich.text import Text

    styled_text = Text(escape_for_stdout(text), style)
    styled_text.highlight_regex(r"(10|[2-9JQKA])[♦♥]", "bold red on bright_white")
    styled_text.highlight_regex(r"(10|[2-9JQKA])[♣♠]", "bold black on bright_white")
    styled_text.highlight_regex(r"\?\?", "white on blue")
    styled_text.highlight_regex(r"(?m)^> .*?(?=  pile)", "bold yellow")
    create_console().print(styled_text, soft_wrap=True)


def print_view(view: View) -> None:
    print_cards(f"\n{view.format_board()}")
    print_cards(view.format_status(), "bold")


@contextmanager
def track_progress(description: str) -> Iterator[Callable[..., None]]:
    """Yield a function `(completed, total, description=...)` that shows the progress on stderr.

    A terminal shows a bar. Anything else, such as a log file, gets a line every 30 seconds.
    """
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

    columns = BarColumn(20), TimeRemainingColumn(), TextColumn("{task.description}", markup=False)
    console, printed_at = Console(stderr=True), monotonic()
    bar = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
    task_id = bar.add_task(escape_control_characters(description), total=None)

    def update_progress(
        completed: float, total: float | None, description: str = description
    ) -> None:
        nonlocal printed_at
        description = escape_control_characters(description)
        bar.update(task_id, completed=completed, total=total, description=description)
        if bar.disable and monotonic() - printed_at >= _LOG_INTERVAL_SECONDS:
            printed_at = monotonic()
            print(
                f"{description}: {completed / total:.0%} done" if total else description,
                file=sys.stderr,
            )

    with bar:
        yield update_progress
