"""The columns that give a row's start and end within a video, in any unit."""

import math
import re
from contextlib import suppress
from dataclasses import replace
from typing import Literal

from conslt.data.readers.columns import Columns, normalize_heading
from conslt.data.readers.table import Table
from conslt.data.readers.table_rows import SPAN_ROLES
from conslt.errors import InputError

type TimeUnit = Literal["seconds", "milliseconds", "frames"]

_HEADING_PATTERNS = {
    role: re.compile(rf"{word}(?:_?time)?(?:_?\(?(?P<unit>s|secs?|seconds|ms|msec|milliseconds)\)?)?")
    for role, word in (("start", "(?:start|begin)"), ("end", "(?:end|stop)"))
}
_CLOCK_TIME = re.compile(r"(?:(\d{1,3}):)?(\d{1,3}):(\d\d(?:[.,]\d+)?)")


def parse_clock_time(text: str) -> float | None:
    """The seconds of `MM:SS` or `HH:MM:SS`, with any decimals. None for other text."""
    match = _CLOCK_TIME.fullmatch(text.strip())
    return 3600 * int(match[1] or 0) + 60 * int(match[2]) + float(match[3].replace(",", ".")) if match else None


def normalize_spans(table: Table, columns: Columns, unit: TimeUnit | None) -> tuple[Table, str | None]:
    """The table with its spans in milliseconds or frames, as for feature files, and the unit of the converted columns.

    Headings such as `start` have no role in other corpora, since they do not state their unit.
    """
    if any(role in table.roles for role in SPAN_ROLES):
        headings = {role: table.roles[role][0] for role in _HEADING_PATTERNS if role in table.roles}
        stated_unit: TimeUnit | None = "milliseconds"
    else:
        headings, stated_unit = _find_span_headings(table, columns)
    cells = [record.cells.get(heading, "").strip() for record in table.records for heading in headings.values()]
    if not any(_parse_time(cell) > 0 or math.isnan(_parse_time(cell)) for cell in cells if cell):
        return table, None  # PHOENIX14T's tables have -1 throughout
    unit = unit or stated_unit or _infer_unit(cells)
    if unit is None:
        raise InputError(
            f"{table.origin}: the unit of {' and '.join(map(repr, headings.values()))} is ambiguous. Give --time-unit "
            "seconds, milliseconds or frames; or for whole videos, --column start=none --column end=none"
        )
    roles = {role: names for role, names in table.roles.items() if role not in headings}
    roles |= {f"{role}_frame" if unit == "frames" else role: [heading] for role, heading in headings.items()}
    records = [
        replace(
            record,
            cells=record.cells | {name: _convert_cell(record.cells.get(name, ""), unit) for name in headings.values()},
        )
        for record in table.records
    ]
    return replace(table, roles=roles, records=records), unit


def _find_span_headings(table: Table, columns: Columns) -> tuple[dict[str, str], TimeUnit | None]:
    """The unused headings by role, and the unit that they state."""
    headings: dict[str, str] = {}
    unit: TimeUnit | None = None
    for role, pattern in _HEADING_PATTERNS.items():
        for heading in table.unused_headings if role not in columns else []:
            if role not in headings and (match := pattern.fullmatch(normalize_heading(heading))):
                headings[role] = heading
                if match["unit"]:
                    unit = "milliseconds" if match["unit"].startswith("m") else "seconds"
    return headings, unit


def _infer_unit(cells: list[str]) -> TimeUnit | None:
    """Only seconds have fractions. Integers may be in any unit."""
    return "seconds" if any(":" in cell or _parse_time(cell) % 1 != 0 for cell in cells if cell) else None


def _parse_time(cell: str) -> float:
    with suppress(ValueError):
        return float(cell.replace(",", "."))
    seconds = parse_clock_time(cell)
    return math.nan if seconds is None else seconds


def _convert_cell(cell: str, unit: TimeUnit) -> str:
    """Seconds become milliseconds. An invalid cell is left for the span's validation to report."""
    is_in_seconds = (unit == "seconds" or ":" in cell) and unit != "frames"
    return str(round(1000 * _parse_time(cell), 3)) if is_in_seconds and math.isfinite(_parse_time(cell)) else cell
