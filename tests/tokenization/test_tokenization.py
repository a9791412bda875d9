import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from conslt.data.batch_sampler import batch_by_length, sample_epoch_batches
from conslt.tokenization.normalization import (
    choose_splitting,
    join_tokens,
    normalize_glosses,
    normalize_text,
    split_tokens,
)
from conslt.tokenization.word import WordTokenizer


@given(st.text('ab ü.,"(!)«»', max_size=30))
def test_join_tokens_after_split_restores_text(text):
    assert join_tokens(split_tokens(normalize_text(text), "words"), "words") == normalize_text(text)


def test_word_tokenizer_attached_punctuation_is_separate_token():
    assert WordTokenizer.fit(['rain, "rain" and rain. rain'], "words").tokens[0] == "rain"


@pytest.mark.parametrize(
    ("sentence", "tokens"),
    [("我有12个iPhone，很好。", "我 有 12 个 iPhone ， 很 好 。"), ("今天 天气 很 好 。", "今天 天气 很 好 。")],
)
def test_choose_splitting_chinese_splits_by_character_unless_segmented(sentence, tokens):
    splitting = choose_splitting([sentence])
    assert split_tokens(sentence, splitting) == tokens.split()
    assert join_tokens(tokens.split(), splitting) == sentence


@pytest.mark.parametrize(
    "sentence",
    [
        "あしたは東京であめがふります。",
        "พรุ่งนี้ฝนจะตกที่กรุงเทพ อากาศเย็นลงเล็กน้อย",
        "ថ្ងៃស្អែកនឹងមានភ្លៀង",
        "ມື້ອື່ນຝົນຈະຕົກ",
        "မနက်ဖြန်မိုးရွာမည်",
    ],
    ids=["japanese", "thai", "khmer", "lao", "burmese"],
)
def test_choose_splitting_unspaced_script_splits_by_code_point(sentence):
    splitting = choose_splitting([sentence])
    assert len(split_tokens(sentence, splitting)) == len(sentence)
    assert join_tokens(split_tokens(sentence, splitting), splitting) == sentence
    assert split_tokens(sentence, choose_splitting([sentence], "word")) == sentence.split()


@pytest.mark.parametrize("words", ["明日 は 雨 が 降り ます 。", "ថ្ងៃ ស្អែក នឹង មាន ភ្លៀង"])
@pytest.mark.parametrize("separator", [" ", "\u200b"])
def test_choose_splitting_segmented_text_keeps_words(words, separator):
    sentence = normalize_text(words.replace(" ", separator))
    assert split_tokens(sentence, choose_splitting([sentence])) == words.split()


def test_normalize_glosses_strips_markers():
    assert normalize_glosses("__ON__ loc-NORD cl-REGEN-PLUSPLUS poss-MEIN __OFF__") == "NORD REGEN poss-MEIN"


def test_word_tokenizer_special_token_spelling_is_ordinary_word():
    tokenizer = WordTokenizer.fit(["<unk> </s> a"], "spaces")
    assert tokenizer.decode(tokenizer.encode("</s> <unk>")) == "</s> <unk>"
    assert tokenizer.encode("b") == [tokenizer.unk_id]


@given(st.lists(st.integers(1, 300), min_size=1, max_size=80), st.integers(1, 80))
def test_sample_epoch_batches_covers_each_example_once(lengths, batch_count):
    batch_count = min(batch_count, len(lengths))
    batches = sample_epoch_batches(lengths, lengths, batch_count, seed=0, epoch=0)
    assert len(batches) == batch_count and all(batches)
    assert sorted(row for batch in batches for row in batch) == list(range(len(lengths)))


def test_sample_epoch_batches_are_balanced_and_vary_by_epoch():
    lengths = np.random.default_rng(0).integers(3, 40, 2000)
    first, second = (sample_epoch_batches(lengths, lengths, 20, 0, epoch) for epoch in (0, 1))
    assert first != second
    assert [lengths[batch].sum() for batch in first] == pytest.approx([lengths.sum() / 20] * 20, abs=40)
    assert np.mean([lengths[batch].std() for batch in first]) < 0.8 * lengths.std()


@given(st.lists(st.integers(1, 60), max_size=50))
def test_batch_by_length_respects_token_limit(lengths):
    batches = batch_by_length(lengths, 50)
    assert sorted(row for batch in batches for row in batch) == list(range(len(lengths)))
    assert all(len(batch) == 1 or len(batch) * max(lengths[row] for row in batch) <= 50 for batch in batches)


def test_word_tokenizer_saved_and_loaded_is_equal(tmp_path):
    tokenizer = WordTokenizer.fit(["b a, b"], "words")
    tokenizer.save(tmp_path, "text")
    assert WordTokenizer.load(tmp_path, "text", "words") == tokenizer != WordTokenizer.fit(["a b, a"], "words")
    assert [path.name for path in tmp_path.iterdir()] == list(tokenizer.compute_file_digests("text"))
