"""Formatting of scores, settings and tables, for the terminal and the report."""

import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import rich.table

LOSS_SYMBOLS = {"contrastive.temperature": "τ", "contrastive.weight": "α", "contrastive.negatives": "K"}
# C0 and C1 controls except the line feed, and the bidirectional overrides.
_CONTROL_CHARACTER = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202d\u202e]")


def escape_control_characters(text: str) -> str:
    """Replace each control character by its Python escape, so that a terminal or table shows it as text."""
    return _CONTROL_CHARACTER.sub(lambda match: ascii(match[0])[1:-1], text)


def print_to_stdout(text: str = "") -> None:
    print(escape_control_characters(text), flush=True)


def print_to_stderr(text: str) -> None:
    print(escape_control_characters(text), file=sys.stderr, flush=True)


def format_cell(value: object) -> str:
    """A table cell. A float is a score, and gets two decimals."""
    if isinstance(value, float):
        return f"{value:.2f}"
    return "" if value is None else escape_control_characters(str(value))


def format_setting_name(name: str) -> str:
    """Without its section. A plug-in's keeps the plug-in's name, as in `margin.weight`."""
    return LOSS_SYMBOLS.get(name) or re.sub(r"^(?!encoder\.)\w+\.|init_args\.", "", name)


def format_setting_value(value: object) -> str:
    return f"{value:.3g}" if isinstance(value, float) else format_cell(value)


def format_params(params: Mapping[str, object]) -> str:
    return " ".join(f"{format_setting_name(name)}={format_setting_value(value)}" for name, value in params.items())


def format_duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def describe_train_overlap(percent_by_split: Mapping[str, float]) -> str:
    """A sentence on the percentage of each split's sentences that also occur in train. Empty if none is known."""
    parts = ", ".join(f"{split} {percent:.1f}%" for split, percent in percent_by_split.items())
    return f"Sentences that also occur in train: {parts}." if parts else ""


@dataclass(frozen=True)
class Table:
    headings: Sequence[str]
    rows: Sequence[Sequence[object]]
    caption: str = ""

    @property
    def cells(self) -> list[list[str]]:
        return [[format_cell(cell) for cell in row] for row in self.rows]

    def render(self, styles: Mapping[str, str] | None = None) -> "rich.table.Table":
        """For the terminal. Cells are text, never markup; `styles` maps a cell's text to its style."""
        from rich import box, table, text  # slow to import for `conslt translate`

        result = table.Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
        for index, heading in enumerate(self.headings):
            result.add_column(text.Text(format_cell(heading)), justify="right" if index else "left", overflow="fold")
        for row in self.cells:
            result.add_row(*(text.Text(cell, (styles or {}).get(cell, "")) for cell in row))
        return result
