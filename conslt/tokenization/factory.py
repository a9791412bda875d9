"""Fitting and loading the tokenizer of a splitting."""

from collections.abc import Iterable
from pathlib import Path

from conslt.tokenization.base import Tokenizer
from conslt.tokenization.normalization import Splitting
from conslt.tokenization.subword import SubwordTokenizer
from conslt.tokenization.word import WordTokenizer


def fit_tokenizer(sentences: Iterable[str], splitting: Splitting) -> Tokenizer:
    return SubwordTokenizer.fit(sentences) if splitting == "subwords" else WordTokenizer.fit(sentences, splitting)


def load_tokenizer(directory: Path, name: str, splitting: Splitting) -> Tokenizer:
    if splitting == "subwords":
        return SubwordTokenizer.load(directory, name)
    return WordTokenizer.load(directory, name, splitting)
