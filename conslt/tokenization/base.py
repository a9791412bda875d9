"""The interface between text and token ids."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterable
from pathlib import Path

from conslt.tokenization.normalization import Splitting


class Tokenizer(ABC):
    """Owns its special token ids and its files. Two tokenizers are equal if they assign the same ids."""

    splitting: Splitting  # stored with a model, to load the tokenizer again
    pad_id: int
    unk_id: int
    bos_id: int
    eos_id: int

    @property
    def special_ids(self) -> tuple[int, ...]:
        """Ids that a translation never contains."""
        return self.pad_id, self.unk_id, self.bos_id, self.eos_id

    @property
    def word_count(self) -> int:
        """The number of tokens that are not special."""
        return len(self) - len(set(self.special_ids))

    @abstractmethod
    def __len__(self) -> int:
        """The vocabulary size, including special tokens."""

    @abstractmethod
    def encode(self, sentence: str) -> list[int]:
        """The token ids of `sentence`, without BOS and EOS."""

    def encode_source(self, sentence: str) -> list[int]:
        """The token ids that an encoder takes, ending in a special token."""
        return [*self.encode(sentence), self.eos_id]

    @abstractmethod
    def decode(self, token_ids: Iterable[int]) -> str:
        """The text of `token_ids`. Special tokens are skipped."""

    def extend_vocabulary(self, sentences: Iterable[str]) -> "Tokenizer":
        """A tokenizer with the same ids, followed by new ones for the tokens of `sentences` that it lacks."""
        return self  # subwords already spell every word

    @abstractmethod
    def save(self, directory: Path, name: str) -> None:
        """Write the tokenizer to files in `directory` whose stem is `name`."""

    @abstractmethod
    def compute_file_digests(self, name: str) -> dict[str, str]:
        """A digest of the content that `save` writes, by file name."""


def compute_text_digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]
