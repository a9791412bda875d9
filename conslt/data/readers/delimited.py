"""Tables separated by commas, semicolons, tabs or bars."""

import csv
from collections.abc import Iterator
from pathlib import Path

from conslt.data.readers.columns import MAX_TITLE_LINES, Columns, count_roles, create_missing_column_error
from conslt.data.readers.table import Table, build_table
from conslt.errors import InputError

_SEPARATORS = "\t|;,"
_UNQUOTED_SEPARATORS = "\t|"  # such files are often written without quoting, and a quotation mark is then text


def find_header(lines: list[str], columns: Columns) -> tuple[int, str] | None:
    """The index and separator of the first line that names the most roles."""
    candidates = [(index, separator) for index in range(min(len(lines), MAX_TITLE_LINES)) for separator in _SEPARATORS]
    counts = [count_roles(_split_line(lines[index], separator), columns) for index, separator in candidates]
    return candidates[counts.index(max(counts))] if any(counts) else None


def parse_delimited(path: Path, lines: list[str], columns: Columns) -> Table:
    if (found := find_header(lines, columns)) is None:
        rows = [_split_line(line, separator) for line in lines[:MAX_TITLE_LINES] for separator in _SEPARATORS]
        raise create_missing_column_error(
            str(path), max(rows[:8], key=len, default=[]), columns.get("text", ()), "column"
        )
    start, separator = found
    header = _split_line(lines[start], separator)
    while not header[-1].strip():
        header.pop()
    try:
        numbered = list(_parse_quoted(path, lines, start + 1, separator, len(header)))
    except InputError:
        if separator not in _UNQUOTED_SEPARATORS or lines[start].startswith('"'):
            raise
        numbered = [
            (number, split_unquoted_line(line, separator))
            for number, line in enumerate(lines[start + 1 :], start=start + 2)
        ]
        cell_counts = (len(header), lines[start].count(separator) + 1)
        if any(len(cells) not in cell_counts for number, cells in numbered if '"' in lines[number - 1]):
            raise  # the file makes no more sense without quoting
    # An editor that trims trailing whitespace removes a TSV's empty last cells. One cell alone is a wrapped line.
    min_cell_count = min(2, len(header) - 1) if separator == "\t" else len(header)
    for number, cells in numbered:
        if "".join(cells[len(header) :] if len(cells) >= min_cell_count else cells).strip():
            raise InputError(
                f"{path}, line {number}: {len(cells)} cells under {len(header)} headings. Every row needs each cell, "
                "and a cell with the separator or a line break needs quotation marks around it."
            )
    return build_table(str(path), header, ((f"{path}, line {number}", cells) for number, cells in numbered), columns)


def split_unquoted_line(line: str, separator: str) -> list[str]:
    """Quotation marks are text, unless doubled ones show that a spreadsheet saved the line."""
    return _split_line(line, separator) if '""' in line else line.split(separator)


def _split_line(line: str, separator: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=separator, strict=True, skipinitialspace=separator != "\t"))
    except csv.Error:
        return line.split(separator)


def _parse_quoted(
    path: Path, lines: list[str], start: int, separator: str, column_count: int
) -> Iterator[tuple[int, list[str]]]:
    """The line number and cells of each record from `lines[start]` on."""
    reader = csv.reader(
        (f"{line}\n" for line in lines[start:]), delimiter=separator, strict=True, skipinitialspace=True
    )
    index = start
    try:
        for cells in reader:
            end = start + reader.line_num
            if '"' in lines[index] and _has_stray_quote(lines[index:end], cells, separator, column_count):
                raise csv.Error("a quoted cell runs on over what look like further cells or rows")
            yield index + 1, cells
            index = end
    except csv.Error as error:
        raise InputError(f"{path}, line {index + 1}: {error}. Check the quotation marks there.") from error


def _has_stray_quote(lines: list[str], cells: list[str], separator: str, column_count: int) -> bool:
    """Whether the quotation marks that made one record of `lines` are more likely text in separate cells or rows."""
    if not any(separator in cell for cell in cells):
        return False
    if len(lines) == 1:
        return separator in _UNQUOTED_SEPARATORS and len(cells) < column_count
    return separator == "\t" or all(line.count(separator) >= column_count - 1 for line in lines if line.strip())
