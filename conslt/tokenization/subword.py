"""Byte-pair encoding in which a word has the same subwords in any letter case, and beside any punctuation.

That is what lets a decoder copy "Audy" from the gloss "MR-AUDY". Every character is representable, as bytes.
"""

import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Self

import regex
import tokenizers

from conslt.errors import InputError
from conslt.storage.atomic_writes import write_text
from conslt.storage.text_files import read_text
from conslt.tokenization.base import Tokenizer, compute_text_digest

_FILE_SUFFIX = ".bpe.json"
_MAX_VOCABULARY_SIZE = 8000
# Rarer sequences stay split, so that training has examples of spelling a word from several subwords.
_MIN_MERGE_COUNT = 10
# Control characters. Two follow a lower-cased word; the third follows punctuation that is attached to the next word.
_TITLE_CASE, _UPPER_CASE, _JOINER = "\x01", "\x02", "\x03"
_WORD = r"[\p{L}\p{M}\p{N}]"
_SEGMENT = regex.compile(rf"(?P<word>{_WORD}+)|(?P<space> ?)(?P<mark>[^\s\x01-\x03](?<!{_WORD}))(?=(?P<next>{_WORD}?))")
_CASED_WORD = regex.compile(rf"({_WORD}*)([{_TITLE_CASE}{_UPPER_CASE}])")


class SubwordTokenizer(Tokenizer):
    pad_id, unk_id, bos_id, eos_id = range(4)
    splitting = "subwords"

    def __init__(self, serialized: str) -> None:
        self.serialized = serialized
        bpe = tokenizers.Tokenizer.from_str(serialized)
        self._model = bpe.model
        self._tokens = [str(bpe.id_to_token(index)) for index in range(bpe.get_vocab_size())]

    @classmethod
    def fit(cls, sentences: Iterable[str]) -> Self:
        """Deterministic. Repeated sentences count once, since a repetition does not make a word common."""
        bpe = tokenizers.Tokenizer(tokenizers.models.BPE())
        trainer = tokenizers.trainers.BpeTrainer(
            vocab_size=_MAX_VOCABULARY_SIZE,
            min_frequency=_MIN_MERGE_COUNT,
            initial_alphabet=list(map(chr, range(256))),
            show_progress=False,
        )
        bpe.train_from_iterator((piece for text in dict.fromkeys(sentences) for piece in _split_pieces(text)), trainer)
        return cls(bpe.to_str())

    @classmethod
    def load(cls, directory: Path, name: str) -> Self:
        serialized = read_text(path := directory / f"{name}{_FILE_SUFFIX}")
        try:
            return cls(serialized)
        except Exception as error:  # the library raises no subclass
            raise InputError(f"{path} is damaged: {error}.") from error

    def save(self, directory: Path, name: str) -> None:
        write_text(directory / f"{name}{_FILE_SUFFIX}", self.serialized)

    def compute_file_digests(self, name: str) -> dict[str, str]:
        return {f"{name}{_FILE_SUFFIX}": compute_text_digest(self.serialized)}

    def __len__(self) -> int:
        return len(self.special_ids) + len(self._tokens)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, SubwordTokenizer) and self.serialized == other.serialized

    def encode(self, sentence: str) -> list[int]:
        offset = len(self.special_ids)
        return [offset + token.id for piece in _split_pieces(sentence) for token in self._model.tokenize(piece)]

    def decode(self, token_ids: Iterable[int]) -> str:
        offset = len(self.special_ids)
        content = "".join(self._tokens[token_id - offset] for token_id in token_ids if token_id >= offset)
        text = _CASED_WORD.sub(_restore_case, content.encode("latin-1").decode(errors="ignore"))
        return " ".join(unicodedata.normalize("NFC", text.replace(f"{_JOINER} ", "").replace(_JOINER, "")).split())


def _split_pieces(sentence: str) -> Iterator[str]:
    """The sequences within which bytes merge, with one character for each byte.

    NFD separates accents, and the letters of a Hangul syllable, whose last one often belongs to a suffix.
    """
    for match in _SEGMENT.finditer(" " + unicodedata.normalize("NFD", sentence)):
        if word := match["word"]:
            lower = word.lower()
            by_case = {lower.upper(): [lower, _UPPER_CASE], _capitalize(lower): [lower, _TITLE_CASE], lower: [lower]}
            first, *case = by_case.get(word, [word])
            pieces = [" " + first, *case]
        else:
            pieces = [match["space"] + match["mark"] + (_JOINER if match["next"] else "")]
        yield from (piece.encode().decode("latin-1") for piece in pieces)


def _restore_case(match: regex.Match[str]) -> str:
    return match[1].upper() if match[2] == _UPPER_CASE else _capitalize(match[1])


def _capitalize(word: str) -> str:
    return word[:1].upper() + word[1:]
