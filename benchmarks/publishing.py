"""Utilities for the scripts that write measured tables into docs/."""

import re
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import fmean

from steal_pile_agents.utils.tables import TextTable
from steal_pile_env.utils import write_atomically

REPOSITORY_ROOT = Path(__file__).resolve().parent.parent
DOCS_DIRECTORY = REPOSITORY_ROOT / "docs"


def run_benchmarks(**benchmarks: Callable[[], None]) -> None:
    """Run the benchmarks named on the command line, or all of them if none is named."""
    if unknown_names := set(sys.argv[1:]) - set(benchmarks):
        sys.exit(f"benchmark must be one of {', '.join(benchmarks)}, got {min(unknown_names)!r}")
    for name in sys.argv[1:] or benchmarks:
        benchmarks[name]()


def format_mean_and_range(values: Sequence[float], spec: str = ".3f") -> str:
    return f"{fmean(values):{spec}} ({min(values):{spec}} to {max(values):{spec}})"


def publish_tables(page_name: str, marker: str, *tables: TextTable) -> None:
    """Print `tables`, and write them between `<!-- marker -->` and `<!-- end -->` in a page."""
    markdown = "\n".join(table.format_markdown() for table in tables)
    print(markdown, flush=True)
    path = DOCS_DIRECTORY / page_name
    pattern = re.compile(rf"(<!-- {marker} -->\n).*?(<!-- end -->)", re.DOTALL)
    content, match_count = pattern.subn(
        lambda match: match[1] + markdown + match[2], path.read_text("utf-8")
    )
    if not match_count:
        raise ValueError(f"{page_name} has no <!-- {marker} --> marker followed by <!-- end -->")
    write_atomically(path, content)
