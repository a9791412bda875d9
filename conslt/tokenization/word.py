"""A tokenizer with one id for each word or character of the training text."""

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Self

from conslt.storage.atomic_writes import write_lines
from conslt.storage.text_files import read_lines
from conslt.tokenization.base import Tokenizer, compute_text_digest
from conslt.tokenization.normalization import Splitting, join_tokens, split_tokens

_FILE_SUFFIX = ".vocab"


class WordTokenizer(Tokenizer):
    """Special tokens have ids but no spelling, so a corpus may contain "<unk>" or "</s>" as ordinary words."""

    pad_id, unk_id, bos_id, eos_id = range(4)

    def __init__(self, tokens: Sequence[str], splitting: Splitting) -> None:
        self.tokens, self.splitting = list(tokens), splitting
        entries = list(enumerate(tokens, start=len(self.special_ids)))
        self._ids = {token: token_id for token_id, token in entries}
        self._casefolded_ids = {token.casefold(): token_id for token_id, token in reversed(entries)}

    @classmethod
    def fit(cls, sentences: Iterable[str], splitting: Splitting) -> Self:
        """A tokenizer for every token of `sentences`, with ids in order of descending frequency."""
        counts = Counter(token for sentence in sentences for token in split_tokens(sentence, splitting))
        return cls(sorted(counts, key=lambda token: (-counts[token], token)), splitting)

    def extend_vocabulary(self, sentences: Iterable[str]) -> "WordTokenizer":
        tokens = self.fit(sentences, self.splitting).tokens
        return WordTokenizer([*self.tokens, *(token for token in tokens if token not in self._ids)], self.splitting)

    @classmethod
    def load(cls, directory: Path, name: str, splitting: Splitting) -> Self:
        return cls(read_lines(directory / f"{name}{_FILE_SUFFIX}"), splitting)

    def save(self, directory: Path, name: str) -> None:
        write_lines(directory / f"{name}{_FILE_SUFFIX}", self.tokens)

    def compute_file_digests(self, name: str) -> dict[str, str]:
        return {f"{name}{_FILE_SUFFIX}": compute_text_digest("\n".join(self.tokens))}

    def __len__(self) -> int:
        return len(self.special_ids) + len(self.tokens)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, WordTokenizer) and (self.tokens, self.splitting) == (other.tokens, other.splitting)

    def encode(self, sentence: str) -> list[int]:
        """A token without an exact match takes the id of the most frequent case-insensitive match."""
        tokens = split_tokens(sentence, self.splitting)
        return [self._ids.get(token) or self._casefolded_ids.get(token.casefold(), self.unk_id) for token in tokens]

    def decode(self, token_ids: Iterable[int]) -> str:
        offset = len(self.special_ids)
        tokens = [self.tokens[token_id - offset] for token_id in token_ids if token_id >= offset]
        return join_tokens(tokens, self.splitting)
