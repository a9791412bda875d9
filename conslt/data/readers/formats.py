"""Choosing the reader for a file that holds whole rows."""

from pathlib import Path

from conslt.data.features.clips import FEATURE_SUFFIXES, VIDEO_SUFFIXES
from conslt.data.readers.columns import Columns
from conslt.data.readers.delimited import find_header, parse_delimited
from conslt.data.readers.elan import align_tier_columns, parse_tier_rows, read_eaf_table
from conslt.data.readers.objects import read_json_table
from conslt.data.readers.pickles import GZIP_MAGIC, PICKLE_SUFFIXES, read_pickle_table
from conslt.data.readers.spreadsheets import SPREADSHEET_SUFFIXES, read_spreadsheet_table
from conslt.data.readers.table import Table
from conslt.errors import InputError
from conslt.storage.text_files import read_lines, report_read_errors

TEXT_TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl")
DOCUMENT_SUFFIXES = (".json", ".eaf", *SPREADSHEET_SUFFIXES)
_WORKBOOK_MAGIC_NUMBERS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_PICKLE_MAGIC_NUMBERS = (GZIP_MAGIC, b"\x80")


def read_table(path: Path, columns: Columns) -> Table:
    """Binary formats are recognized by content, since pickles have no usual suffix."""
    suffix = path.suffix.lower()
    with report_read_errors(path), path.open("rb") as file:
        prefix = file.read(4)
    if suffix in (*VIDEO_SUFFIXES, *FEATURE_SUFFIXES):
        raise InputError(
            f"{path} is a {'video' if suffix in VIDEO_SUFFIXES else 'feature file'}, not a table. "
            "Give a table with a row for each clip, and the columns 'name' and 'text'."
        )
    if suffix in PICKLE_SUFFIXES or prefix.startswith(_PICKLE_MAGIC_NUMBERS):
        return read_pickle_table(path, columns)
    if suffix == ".eaf":
        return read_eaf_table(path, columns)
    if suffix in SPREADSHEET_SUFFIXES or prefix.startswith(_WORKBOOK_MAGIC_NUMBERS):
        table = read_spreadsheet_table(path, columns)
    elif suffix in (".json", ".jsonl"):
        return read_json_table(path, columns)
    else:
        lines = read_lines(path)
        if export := parse_tier_rows(path, lines, columns):
            return export
        table = parse_delimited(path, lines, columns)
    return align_tier_columns(table) if table.column_kind == "tier" else table


def is_text_table(path: Path, columns: Columns) -> bool:
    """Whether a file with a suffix such as `.txt` holds a table, rather than one sentence a line."""
    lines = read_lines(path)
    return bool(find_header(lines, columns) or any("\t" in line for line in lines[:3]))
