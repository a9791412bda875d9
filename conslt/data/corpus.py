"""A loaded corpus, independent of its file format."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Annotated, Any

from conslt.data.features.store import Features
from conslt.storage.json_records import OMIT_IF_NONE, Record
from conslt.tokenization.base import Tokenizer
from conslt.tokenization.factory import fit_tokenizer
from conslt.tokenization.normalization import choose_bleu_tokenizer, choose_splitting


@dataclass(frozen=True, eq=False)
class Split:
    """Aligned rows: the text, and glosses or features or both."""

    origin: str  # the file, for messages
    texts: list[str]
    glosses: list[str] | None = None
    features: Features | None = None
    names: list[str] | None = None
    signers: list[str] | None = None
    extra_references: list[list[str]] | None = None  # of each row, after the first; None if no row has any

    def __len__(self) -> int:
        return len(self.texts)

    @cached_property
    def references(self) -> list[list[str]]:
        """All references of each row, starting with the one in `texts`."""
        extras = self.extra_references or [[] for _ in self.texts]
        return [[text, *extra] for text, extra in zip(self.texts, extras, strict=True)]

    @cached_property
    def fingerprint(self) -> str:
        """Digest of the content as read, so the same rows in another file format have the same one."""
        content: list[object] = [self.texts, self.glosses, self.features.digest if self.features else None]
        return compute_digest([*content, self.extra_references] if self.extra_references else content)

    def select_rows(self, indices: Sequence[int]) -> "Split":
        columns: dict[str, Any] = {
            field.name: [column[index] for index in indices]
            for field in fields(self)
            if isinstance(column := getattr(self, field.name), list)
        }
        if features := self.features:
            clip_indices = [features.clip_indices[index] if features.clip_indices else index for index in indices]
            digest = compute_digest([features.digest, clip_indices])
            columns["features"] = replace(features, clip_indices=clip_indices, digest=digest)
        return replace(self, **columns)


def count_shared_sentences(earlier: Split, later: Split) -> int:
    """Number of rows of `later` with a reference that `earlier` also has, ignoring letter case."""
    known = {text.casefold() for references in earlier.references for text in references}
    return sum(any(text.casefold() in known for text in references) for references in later.references)


def compute_train_overlap_percent(train: Split, evaluation: Split) -> float:
    """Percentage of the rows of `evaluation` whose sentence also occurs in `train`."""
    return 100 * count_shared_sentences(train, evaluation) / max(len(evaluation), 1)


def compute_digest(content: object) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:16]


class DataDescription(Record):
    """The data that produced a result. It omits test, which no training depends on."""

    name: str
    synthetic: bool
    input: str
    glosses: str
    fingerprints: dict[str, str]  # by split
    skipped_row_count: Annotated[int | None, OMIT_IF_NONE] = None

    @property
    def label(self) -> str:
        return format_data_label(self.name, self.synthetic, self.input, self.glosses)


def format_data_label(name: str, is_synthetic: bool, model_input: str, gloss_kind: str) -> str:
    """Such as "phoenix14t, from predicted glosses"."""
    source = model_input if model_input == "features" or gloss_kind == "unstated" else f"{gloss_kind} glosses"
    return f"{name}{' (synthetic)' if is_synthetic else ''}, from {source}"


@dataclass(frozen=True, eq=False)
class Corpus:
    name: str
    splits: dict[str, Split]
    gloss_kind: str = "unstated"  # or "gold", or "predicted"
    synthetic: bool = False
    sources: list[str] = field(default_factory=list)  # printable: each role's file and column, unread feature files
    skipped_row_count: int = 0  # training rows that data.skip_missing dropped

    def describe(self, model_input: str) -> DataDescription:
        return DataDescription(
            name=self.name,
            synthetic=self.synthetic,
            input=model_input,
            glosses=self.gloss_kind,
            fingerprints={name: self.splits[name].fingerprint for name in ("train", "dev")},
            skipped_row_count=self.skipped_row_count or None,
        )

    def sample_train(self, fraction: float) -> "Corpus":
        """With a prefix of one fixed permutation of the training rows, so a smaller sample is part of a larger one."""
        if fraction == 1:
            return self
        train = self.splits["train"]
        indices = sorted(range(len(train)), key=compute_digest)[: max(1, round(fraction * len(train)))]
        return replace(self, splits=self.splits | {"train": train.select_rows(sorted(indices))})

    @cached_property
    def train_overlap_percent(self) -> dict[str, float]:
        """For each evaluation split, the percentage of its sentences that also occur in train."""
        train = self.splits["train"]
        return {
            name: compute_train_overlap_percent(train, split) for name, split in self.splits.items() if name != "train"
        }

    @cached_property
    def bleu_tokenizer(self) -> str:
        return choose_bleu_tokenizer(self.splits["train"].texts)

    def build_vocabulary(self, tokenizer: str) -> Tokenizer:
        """The vocabulary of the training texts under the setting `data.tokenizer`."""
        texts = self.splits["train"].texts
        return fit_tokenizer(texts, choose_splitting(texts, tokenizer))
