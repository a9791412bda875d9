import sys
import unicodedata

import pytest
from commands import run
from hypothesis import given
from hypothesis import strategies as st

from conslt.tokenization.subword import SubwordTokenizer

SENTENCES = [f"The minutes of session {number} were approved, Mr President." for number in range(30)]
TOKENIZER = SubwordTokenizer.fit(SENTENCES)


@given(st.text(st.characters(exclude_categories=["C"]) | st.sampled_from("aAßİǅ -'.")))
def test_subword_decode_inverts_encode(text):
    text = " ".join(unicodedata.normalize("NFC", text).split())
    assert TOKENIZER.decode(TOKENIZER.encode(text)) == text


@pytest.mark.parametrize("form", ["Audy", "AUDY", "mr-audy", "(audy),"])
def test_word_has_same_subwords_in_any_case_and_context(form):
    expected, token_ids = TOKENIZER.encode("audy"), TOKENIZER.encode(form)
    assert any(token_ids[start : start + len(expected)] == expected for start in range(len(token_ids)))


def test_frequent_word_is_one_token():
    assert len(TOKENIZER.encode("minutes")) == 1 < len(TOKENIZER.encode("audy"))


@pytest.mark.integration
def test_fit_is_equal_in_another_process():
    program = f"from conslt.tokenization.subword import SubwordTokenizer as T; print(T.fit({SENTENCES!r}).serialized)"
    assert run([sys.executable, "-X", "utf8", "-c", program]).stdout == TOKENIZER.serialized + "\n"
