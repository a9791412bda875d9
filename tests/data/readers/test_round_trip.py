"""In every format, the rows read equal the rows written, or an error is raised."""

import tempfile
from pathlib import Path

import pytest
from data.factories import load_split, write_files
from data.table_writers import HEADER, WRITERS
from hypothesis import assume, given
from hypothesis import strategies as st

from conslt.data.loading import CorpusSource
from conslt.errors import InputError
from conslt.tokenization.normalization import normalize_text

PIECES = [*'""\',;|\\#=<&-  \t\n', "a", "B", "ü", "e\u0301", "天", "1", "0.5", "007", "NA", "null", "text", "\u2028"]
# The characters that a format has no way to write in a cell.
UNWRITABLE = {"unquoted_tsv": "\t\n", "unquoted_bars": "|\n", "parallel": "\n", "elan_tier_rows": "\t\n"}
# Elsewhere, some cells look like stray quotation marks or like columns of times.
UNAMBIGUOUS_FORMATS = {"parallel", "jsonl", "json", "pickle", "xlsx", "eaf"}


def generate_pairs(unwritable):
    pieces = st.sampled_from([piece for piece in PIECES if piece not in unwritable])
    cells = st.lists(pieces, min_size=1, max_size=6).map("".join).filter(normalize_text)
    return st.lists(st.tuples(cells, cells), min_size=1, max_size=5)


def read_pairs(name, pairs):
    file_name, write = WRITERS[name]
    with tempfile.TemporaryDirectory() as directory:
        write(Path(directory, file_name), pairs=pairs)
        return [(row.glosses, row.text) for row in CorpusSource(directory).read_rows("train").rows]


@pytest.mark.parametrize("name", WRITERS)
def test_reader_ordinary_rows_are_read_without_error(name):
    pairs = [("IX-1 TIRED", 'I said, "no"; then left.'), ("天 007", "1.50"), ("天 007", "1.50")]
    assert read_pairs(name, pairs) == pairs


@pytest.mark.parametrize("name", WRITERS)
@given(data=st.data())
def test_reader_generated_rows_are_read_as_written_or_refused(name, data):
    pairs = data.draw(generate_pairs(UNWRITABLE.get(name, "")))
    expected = [(normalize_text(glosses), normalize_text(text)) for glosses, text in pairs]
    assume(HEADER not in expected)
    if name in (
        "unquoted_tsv",
        "unquoted_bars",
        "elan_tier_rows",
    ):  # the same bytes as a quoted cell, which is how they are read
        assume(not any(cell.strip(" ")[0] == cell.strip(" ")[-1] == '"' for pair in pairs for cell in pair))
    if name == "tsv":  # the same bytes as two rows with a stray quotation mark each
        assume(not any("\t" in cell and "\n" in cell for pair in pairs for cell in pair))
    try:
        assert read_pairs(name, pairs) == expected
    except InputError:
        assert name not in UNAMBIGUOUS_FORMATS


@pytest.mark.parametrize("separator", "\t|")
@pytest.mark.parametrize("texts", [['"I am tired.', 'I want to sleep."', "c"], ['"Rain', '"Yes," she said', 'last."']])
def test_delimited_unbalanced_quotes_without_quoting_are_text(tmp_path, separator, texts):
    lines = [("id", "text", "gloss"), *((str(n), text, f"G{n}") for n, text in enumerate(texts))]
    assert load_split(write_files(tmp_path, {"train.tsv": "\n".join(map(separator.join, lines))})).texts == texts
