"""Excel and OpenDocument workbooks."""

import re
import zipfile
from pathlib import Path
from typing import Any

from conslt.data.readers.columns import MAX_TITLE_LINES, Columns, count_roles, create_missing_column_error
from conslt.data.readers.table import Table, build_table
from conslt.errors import InputError
from conslt.storage.text_files import report_read_errors

SPREADSHEET_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
MAX_WORKBOOK_BYTES = 2**29  # decompressed
MAX_SHEET_CELLS = 2 * 10**7
_SHEET_DIMENSION = re.compile(rb'<dimension ref="\w+:([A-Z]{1,3})(\d{1,8})"')


def read_spreadsheet_table(path: Path, columns: Columns) -> Table:
    """The one visible sheet that has a header with a text column."""
    sheets = _read_sheets(path)
    header_indices = {}
    for name, rows in sheets.items():
        counts = [count_roles(list(map(_format_cell, row)), columns) for row in rows[:MAX_TITLE_LINES]]
        if any(counts):
            header_indices[name] = counts.index(max(counts))
    if not header_indices:
        first_row = next((row for rows in sheets.values() for row in rows if sum(map(bool, row)) > 1), [])
        raise create_missing_column_error(
            str(path), list(map(_format_cell, first_row)), columns.get("text", ()), "column"
        )
    if len(header_indices) > 1:
        raise InputError(
            f"{path} has a text column in several sheets: {', '.join(header_indices):.200}. "
            "Hide all but one, or save each as a file of its own."
        )
    ((name, index),) = header_indices.items()
    header = list(map(_format_cell, sheets[name][index]))
    located = [(f"{path}, row {number}", row) for number, row in enumerate(sheets[name][index + 1 :], start=index + 2)]
    table = build_table(
        str(path), header, ((location, list(map(_format_cell, row))) for location, row in located), columns
    )
    # A spreadsheet turns text such as "-ING" or "1-2" into an error or a date, and the original is lost.
    for heading in (*table.roles["text"], *table.roles.get("glosses", [])):
        column = table.header.index(heading)
        for location, row in located:
            if not isinstance(row[column], str | int | float):
                raise InputError(
                    f"{location}: '{heading}' holds a date or a formula error ({_format_cell(row[column])}). "
                    "Format the cell as text, and type it again."
                )
    return table


def _read_sheets(path: Path) -> dict[str, list[list[Any]]]:
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    with report_read_errors(path), path.open("rb") as file:
        try:
            _check_workbook_size(path)
            workbook = CalamineWorkbook.from_filelike(file)
            return {
                sheet.name: workbook.get_sheet_by_name(sheet.name, load_merged_cells=False).to_python(
                    skip_empty_area=False, preserve_errors=True
                )
                for sheet in workbook.sheets_metadata
                if sheet.visible == SheetVisibleEnum.Visible
            }
        except InputError:
            raise
        except Exception as error:  # zipfile raises many classes for a damaged file
            cause = f" ({error!s:.80})" if isinstance(error, CalamineError) else ""
            raise InputError(f"{path} is not a readable workbook{cause}. Save it as .xlsx or CSV.") from error


def _check_workbook_size(path: Path) -> None:
    """calamine allocates every cell of a sheet's range, and aborts the process if it cannot."""
    if not zipfile.is_zipfile(path):
        return
    with zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_WORKBOOK_BYTES:
            raise InputError(f"{path} expands past the limit of {MAX_WORKBOOK_BYTES:,} bytes. Save it as CSV.")
        for name in archive.namelist():
            with archive.open(name) as member:
                match = _SHEET_DIMENSION.search(member.read(4096))
            if match:
                column_count = sum((letter - 64) * 26**power for power, letter in enumerate(reversed(match[1])))
                if column_count * int(match[2]) > MAX_SHEET_CELLS:
                    raise InputError(
                        f"{path} has a sheet that extends to cell {(match[1] + match[2]).decode()}, past the limit of "
                        f"{MAX_SHEET_CELLS:,} cells. Delete its unused rows and columns."
                    )


def _format_cell(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(getattr(value, "value", value))  # a CellError's value is its text, such as #NAME?
