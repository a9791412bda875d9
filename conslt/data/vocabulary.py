"""Chooses between words and subwords with copying, from the statistics of the training split."""

import unicodedata
from collections import Counter

from conslt.config.schema import Config, Settings
from conslt.data.corpus import Split
from conslt.tokenization.normalization import choose_splitting, split_tokens

_MIN_COPYABLE_FRACTION = 0.02
_STEM_LENGTH = 4  # in NFD code points
_SPLITTING_LABELS = {"code_points": "characters (code points)", "spaces": "words (at spaces)"}


def compute_copyable_fraction(train: Split) -> float:
    """The fraction of tokens that occur in one sentence only, and whose start occurs in that sentence's glosses.

    By Good-Turing, this estimates the fraction of new text that words cannot produce but copying can.
    """
    glosses_by_text = dict(zip(map(_fold_text, train.texts), map(_fold_text, train.glosses or ()), strict=True))
    sentences = [split_tokens(text, "words") for text in glosses_by_text]
    sentence_counts = Counter(word for words in sentences for word in set(words))
    copyable_count = sum(
        sentence_counts[word] == 1 and word[:_STEM_LENGTH] in glosses
        for words, glosses in zip(sentences, glosses_by_text.values(), strict=True)
        for word in words
    )
    return copyable_count / max(sum(map(len, sentences)), 1)


def choose_vocabulary_settings(train: Split, config: Config) -> Settings:
    """What `data.tokenizer=auto` stands for on this corpus. Empty if it stays words, or characters for some scripts."""
    if config.data.tokenizer != "auto" or config.data.input != "glosses" or config.model.pretrained:
        return {}
    if config.model.copy_attention or (
        choose_splitting(train.texts) == "words" and compute_copyable_fraction(train) >= _MIN_COPYABLE_FRACTION
    ):
        return {"data.tokenizer": "subword", "model.copy_attention": True}
    return {}


def describe_tokenization(train: Split, config: Config) -> str:
    splitting, data = choose_splitting(train.texts, config.data.tokenizer), config.data
    unit = f"by {_SPLITTING_LABELS.get(splitting, splitting)}"
    unit = f"as in {config.model.pretrained}" if config.model.pretrained else unit
    if config.has_shared_vocabulary:
        tokenizer = f"text and glosses {unit}{', with copying' if config.model.copy_attention else ''}"
    else:
        separator = f" and '{data.gloss_separator}'" if data.gloss_separator else ""
        tokenizer = f"text {unit}" + (f", glosses at spaces{separator}" if train.glosses else "")
    return f"input: {data.input}; tokenizer: {tokenizer}"


def _fold_text(text: str) -> str:
    return unicodedata.normalize("NFD", text.lower())
