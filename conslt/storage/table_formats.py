"""A table as Markdown, LaTeX and CSV. A user's text is escaped in each."""

import csv
import io
import re
from dataclasses import dataclass
from pathlib import Path

from conslt.formatting import Table, escape_control_characters
from conslt.storage.atomic_writes import write_text

SIGNIFICANCE_MARK = "†"
_LATEX_ESCAPES = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "[": "{[}", "*": "{*}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"},
    **{"τ": r"$\tau$", "α": r"$\alpha$", "β": r"$\beta$", "±": r"$\pm$", SIGNIFICANCE_MARK: r"$^\dagger$"},
}


@dataclass(frozen=True)
class Estimate:
    """A cell with a mean, its standard deviation if known, and a mark if it is significant."""

    mean: float
    std: float | None
    is_significant: bool

    def __str__(self) -> str:
        deviation = "" if self.std is None else f" ± {self.std:.2f}"
        return f"{self.mean:.2f}{deviation}{SIGNIFICANCE_MARK * self.is_significant}"


def format_markdown(table: Table) -> str:
    def escape(text: str) -> str:
        return re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", escape_control_characters(text))

    header, *body = ("| " + " | ".join(map(escape, row)) + " |" for row in (table.headings, *table.cells))
    return "\n".join([escape(table.caption), "", header, "|---" * len(table.headings) + "|", *body, ""])


def format_latex(table: Table) -> str:
    escapes = str.maketrans(_LATEX_ESCAPES)
    header, *body = (
        " & ".join(cell.translate(escapes) for cell in row) + r" \\" for row in (table.headings, *table.cells)
    )
    alignment = "".join("r" if isinstance(cell, int | float) else "l" for cell in table.rows[0])
    tabular = [rf"\begin{{tabular}}{{{alignment}}}", r"\hline", header, r"\hline", *body, r"\hline", r"\end{tabular}"]
    caption = rf"\caption{{{escape_control_characters(table.caption).translate(escapes)}}}"
    has_estimates = any(isinstance(cell, Estimate) for cell in table.rows[0])  # whose columns are wide
    sizing = [r"\scriptsize\setlength{\tabcolsep}{2pt}"] if has_estimates else []
    return "\n".join([r"\begin{table}", r"\centering", *sizing, *tabular, caption, r"\end{table}", ""])


def format_csv(table: Table) -> str:
    def escape(cell: object) -> object:
        # A spreadsheet evaluates a cell that starts like a formula.
        return re.sub(r"^[=+@-]", r"'\g<0>", escape_control_characters(cell)) if isinstance(cell, str) else cell

    text = io.StringIO()
    csv.writer(text).writerows(map(escape, row) for row in (table.headings, *table.rows))
    return "\ufeff" + text.getvalue()  # Excel reads UTF-8 only after a byte order mark


def write_table(table: Table, stem: Path) -> None:
    for suffix, format_table in ((".md", format_markdown), (".tex", format_latex), (".csv", format_csv)):
        write_text(stem.with_suffix(suffix), format_table(table))
