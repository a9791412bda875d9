import datetime

import openpyxl
import pytest
from data.factories import load_split

from conslt.errors import InputError


def write_sheets(directory, rows_by_sheet):
    workbook = openpyxl.Workbook()
    for name, rows in rows_by_sheet.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
    workbook.save(directory / "train.xlsx")
    return directory


def test_workbook_title_notes_sheet_and_numbers_reads_cells_as_shown(tmp_path):
    rows = [["My corpus"], [], [None, "ID", "Gloss", "Text"], [None, 1, 12, "twelve"], [], [None, 2, "A", 1.5]]
    split = load_split(write_sheets(tmp_path, {"notes": [["by", "me"]], "rows": rows}))
    assert (split.names, split.glosses, split.texts) == (["1", "2"], ["12", "A"], ["twelve", "1.5"])


@pytest.mark.parametrize(
    ("rows_by_sheet", "message"),
    [
        ({"a": [["gloss", "text"], ["#NAME?", "x"]]}, "row 2: 'gloss' holds a date or a formula error"),
        ({"a": [["gloss", "text"], ["A", datetime.date(2020, 1, 2)]]}, "row 2: 'text' holds a date"),
        ({"a": [["gloss", "text"]], "b": [["gloss", "text"]]}, "several sheets: a, b"),
        ({"a": [["DGS", "Deutsch"]]}, "It has 'DGS', 'Deutsch'"),
        ({"a": [["gloss", "text"], *[[]] * 2000, {"XFD": "x"}]}, "XFD2002, past the limit"),
    ],
)
def test_workbook_ambiguous_content_names_the_cause(tmp_path, rows_by_sheet, message):
    with pytest.raises(InputError, match=message):
        load_split(write_sheets(tmp_path, rows_by_sheet))
