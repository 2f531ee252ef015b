"""Markdown and LaTeX tables. Cells are escaped, so user-supplied text cannot inject markup."""

import re
from typing import NamedTuple

from steal_pile_env.utils import escape_control_characters

_LATEX_ESCAPES = {char: f"\\{char}" for char in "#$%&_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    # Braces stop these from forming a ligature or an option of the preceding line break.
    **{char: f"{{{char}}}" for char in "[*`"},
}


class TextTable(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]

    def format_markdown(self) -> str:
        def escape_markdown(text: str) -> str:
            return re.sub(r"([\\`*_\[\]<>|&~$])", r"\\\1", escape_control_characters(text))

        def format_row(cells: list[str]) -> str:
            return f"| {' | '.join(map(escape_markdown, cells))} |\n"

        lines = map(format_row, [self.header, ["---"] * len(self.header), *self.rows])
        return f"{escape_markdown(self.title)}\n\n{''.join(lines)}"

    def format_latex(self) -> str:
        """Return a `tabular` environment, which requires the booktabs package."""

        def format_row(cells: list[str]) -> str:
            escaped_cells = (
                escape_control_characters(cell).translate(str.maketrans(_LATEX_ESCAPES))
                for cell in cells
            )
            return " & ".join(escaped_cells) + r" \\"

        lines = [
            f"% {escape_control_characters(self.title)}",
            rf"\begin{{tabular}}{{{'l' * len(self.header)}}}",
            *(r"\toprule", format_row(self.header), r"\midrule"),
            *map(format_row, self.rows),
            *(r"\bottomrule", r"\end{tabular}", ""),
        ]
        return "\n".join(lines)
