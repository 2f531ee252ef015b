"""Format an arena result as text, CSV and a heat map. Entrant names are never parsed as markup."""

from collections import Counter
from itertools import starmap
from pathlib import Path
from typing import Any, Final

import numpy as np

from steal_pile_env import Rules
from steal_pile_env.utils import format_json, write_files

from ..utils.intervals import Estimate, Interval
from ..utils.locking import check_no_outputs
from ..utils.outputs import create_figure, format_csv, format_plot_label, render_figure, slugify
from ..utils.replies import create_reply_tables
from ..utils.tables import TextTable
from .results import LineupResult, Result

__all__ = ["create_standings_table", "create_tables", "plot_heat_map", "save"]

OUTPUT_PATTERNS = "results.*", "heatmap.png", "games/[0-9][0-9]*-*.json"
_METRICS: Final = "share", "margin"


def _format_interval(interval: Interval | None, format_spec: str = ".3f") -> str:
    return format(Estimate(**interval), format_spec) if interval else "-"


def _format_lineup(names: list[str]) -> str:
    return ", ".join(
        name if count == 1 else f"{count} x {name}" for name, count in Counter(names).items()
    )


def format_duration(seconds: float) -> str:
    return f"{seconds * 1e3:.2f} ms" if seconds >= 1e-4 else f"{seconds * 1e6:.2f} µs"


def create_tables(result: Result) -> list[TextTable]:
    """Create the sections that `steal-pile arena` prints and results.md contains.

    Args:
        result: The return value of `arena`.

    Returns:
        One section per lineup, the paired differences, the cross table (with three or more
        entrants), any partner results, the standings, and any reply counts of text policies.
    """
    matrix_tables = []
    if len(result["entrants"]) > 2:
        title = "Win share of the row against copies of the column"
        matrix_tables.append(_create_matrix_table(title, result["cross_table"]))
    if partners := result.get("partners"):
        title = (
            f"Win share of the row with the column as partner, against {partners['against']} "
            f"({partners['games']:,} games; with itself {partners['games'] // 2:,})"
        )
        matrix_tables.append(_create_matrix_table(title, partners["shares"]))
    return [
        *starmap(_create_lineup_table, enumerate(result["tables"], 1)),
        _create_differences_table(result),
        *matrix_tables,
        create_standings_table(result),
        *create_reply_tables({x["name"]: x.get("answers", {}) for x in result["entrants"]}),
    ]


def _create_lineup_table(lineup_number: int, lineup_result: LineupResult) -> TextTable:
    rows = [
        [
            name,
            _format_interval(scores["share"]),
            f"{scores['ties']:.1%}",
            f"{scores['margin']['value']:+.1f}",
            "/".join(f"{win_share:.2f}" for win_share in scores["share_by_seat"]),
        ]
        for name, scores in lineup_result["results"].items()
    ]
    lineup = _format_lineup(lineup_result["lineup"])
    title = f"Lineup {lineup_number}: {lineup} ({lineup_result['games']:,} games)"
    return TextTable(
        title, ["entrant", "win share (95%)", "ties", "margin (cards)", "by seat"], rows
    )


def _create_differences_table(result: Result) -> TextTable:
    rows = [
        [
            str(lineup_number),
            f"{pair['first']} - {pair['second']}",
            _format_interval(pair["difference"], "+.3f"),
            "yes" if pair["significant"] else "no",
        ]
        for lineup_number, lineup_result in enumerate(result["tables"], 1)
        for pair in lineup_result["differences"]
    ]
    title = (
        f"Differences in win share, over {result['deals']:,} decks "
        "(significance at 5% with Bonferroni correction)"
    )
    return TextTable(title, ["lineup", "pair", "difference (95%)", "significant"], rows)


def _create_matrix_table(title: str, cells: dict[str, dict[str, Interval]]) -> TextTable:
    rows = [
        [name, *(_format_interval(row.get(column)) for column in cells)]
        for name, row in cells.items()
    ]
    return TextTable(title, ["", *cells], rows)


def create_standings_table(result: Result) -> TextTable:
    """Create the section with each entrant's rating, time per move and training opponents.

    Args:
        result: The return value of `arena`.

    Returns:
        One row per entrant, by descending rating. With two entrants there is no rating column.
    """
    has_ratings = len(result["entrants"]) > 2
    ranked_entrants = sorted(
        result["entrants"],
        key=lambda entrant: -entrant["rating"]["value"] if entrant["rating"] else 0,
    )
    rows = [
        [
            entrant["name"],
            *[_format_interval(entrant["rating"], "+.0f")] * has_ratings,
            format_duration(entrant["seconds_per_move"]),
            ", ".join(entrant["trained_against"] or ["-"]),
        ]
        for entrant in ranked_entrants
    ]
    header = ["entrant", *["rating (Elo)"] * has_ratings, "time per move", "trained against"]
    return TextTable("Entrants", header, rows)


def save(result: Result, directory: Path | str) -> None:
    """Write `result` as results.json, results.csv, results.md and heatmap.png.

    Partner results are also written to results.partners.csv, and the worst losses to games/.

    Args:
        result: The return value of `arena`.
        directory: The output directory. It is created if it does not exist.

    Raises:
        FileExistsError: If `directory` already contains results.
    """
    check_no_outputs(Path(directory), OUTPUT_PATTERNS)
    rows = _create_csv_rows(result)
    files: dict[str, str | bytes] = {
        "results.json": format_json(result),
        "results.csv": format_csv(rows[0], (row.values() for row in rows)),
        "results.md": "\n".join(table.format_markdown() for table in create_tables(result)),
        "heatmap.png": render_figure(plot_heat_map(result)),
    }
    if partners := result.get("partners"):
        header = "entrant", "partner", "against", *Estimate._fields
        pairs = (
            (entrant, partner, partners["against"], *Estimate(**win_share))
            for entrant, row in partners["shares"].items()
            for partner, win_share in row.items()
        )
        files["results.partners.csv"] = format_csv(header, pairs)
    for number, loss in enumerate(result["worst_losses"], 1):
        files[f"games/{number:02}-{slugify(loss['entrant'])}.json"] = format_json(loss["record"])
    write_files(Path(directory), files)


def _create_csv_rows(result: Result) -> list[dict[str, Any]]:
    seconds_per_move = {
        entrant["name"]: entrant["seconds_per_move"] for entrant in result["entrants"]
    }
    return [
        {
            "table": _format_lineup(lineup_result["lineup"]),
            "entrant": name,
            "games": lineup_result["games"],
            "deals": result["deals"],
        }
        | {f"{metric}_{key}": value for metric in _METRICS for key, value in scores[metric].items()}
        | {f"share_seat_{seat}": value for seat, value in enumerate(scores["share_by_seat"])}
        | {"ties": scores["ties"], "seconds_per_move": seconds_per_move[name]}
        for lineup_result in result["tables"]
        for name, scores in lineup_result["results"].items()
    ]


def plot_heat_map(result: Result) -> Any:
    """Plot `result["cross_table"]` as a heat map.

    Args:
        result: The return value of `arena`.

    Returns:
        A Matplotlib figure. White is `Rules.baseline_win_share`, the result of equal players.
    """
    from matplotlib.colors import CenteredNorm

    cells = result["cross_table"]
    names = list(cells)
    win_shares = np.array(
        [[cells[a].get(b, {}).get("value", np.nan) for b in names] for a in names]
    )
    figure, axes = create_figure(3 + 0.9 * len(names), 2 + 0.7 * len(names))
    norm = CenteredNorm(Rules().replace_options(**result["rules"]).baseline_win_share)
    figure.colorbar(axes.imshow(win_shares, "RdBu", norm, aspect="auto"), label="win share")
    for row, column in np.argwhere(~np.isnan(win_shares)):
        cell = cells[names[row]][names[column]]
        text = f"{cell['value']:.3f}\n±{Estimate(**cell).half_width:.3f}"
        text_color = "white" if abs(norm(cell["value"]) - 0.5) > 0.3 else "black"
        axes.text(column, row, text, ha="center", va="center", color=text_color)
    labels = [format_plot_label(name, 40) for name in names]
    axes.set_xticks(range(len(names)), labels, rotation=25, ha="right", parse_math=False)
    axes.set_yticks(range(len(names)), labels, parse_math=False)
    axes.set(xlabel="against copies of", title=f"{result['deals']:,} decks, 95% intervals")
    return figure
