"""The statistics and problems that `conslt data check` shows."""

from collections import Counter
from itertools import combinations
from statistics import fmean
from typing import Annotated

from conslt.config.schema import Config
from conslt.data.corpus import Split, count_shared_sentences
from conslt.data.features.store import Features
from conslt.data.loading import CorpusSource
from conslt.data.vocabulary import choose_vocabulary_settings, describe_tokenization
from conslt.storage.json_records import OMIT_IF_NONE, Record
from conslt.tokenization.normalization import Splitting, choose_splitting, normalize_glosses, split_tokens


class TokenStatistics(Record):
    mean_length: float
    max_length: int
    vocabulary: int
    unknown_percent: float
    empty: int


class FrameStatistics(Record):
    mean_length: float
    max_length: int
    width: int


class SplitStatistics(Record):
    origin: str
    rows: int
    fingerprint: str
    text: Annotated[TokenStatistics | None, OMIT_IF_NONE]
    glosses: Annotated[TokenStatistics | None, OMIT_IF_NONE]
    frames: Annotated[FrameStatistics | None, OMIT_IF_NONE]
    train_overlap_percent: Annotated[float | None, OMIT_IF_NONE]


class CorpusSummary(Record):
    name: str
    synthetic: bool
    input: str
    glosses: str
    tokenizer: str
    sources: list[str]
    skipped_row_count: int
    splits: dict[str, SplitStatistics]
    shared: dict[str, dict[str, int]]  # by pair of splits, the counts of sentences, names and signers
    problems: list[str]


def check_corpus(source: CorpusSource, model_input: str | None = None) -> CorpusSummary:
    """Statistics of each split, what splits share, and every problem. Raises only if a split's rows cannot be read."""
    corpus, model_input, problems = source.load_with_problems(source.splits or ["train"], model_input)
    splits = corpus.splits
    missing_splits = [f"there is no {name} split." for name in ("train", "dev") if name not in splits]
    first_split = next(iter(splits.values()))
    config = Config(data=source.settings).apply_overrides({"data.input": model_input})
    if source.path and first_split.glosses:
        config = config.apply_overrides(choose_vocabulary_settings(first_split, config))
    splitting = choose_splitting(first_split.texts, config.data.tokenizer)
    texts = {name: part.texts for name, part in splits.items()}
    glosses = {name: part.glosses or [] for name, part in splits.items()}
    if source.settings.normalize_glosses:
        glosses = {name: list(map(normalize_glosses, lines)) for name, lines in glosses.items()}
    text_statistics, gloss_statistics = _count_tokens(texts, splitting), _count_tokens(glosses, "spaces")
    statistics = {
        name: SplitStatistics(
            origin=part.origin,
            rows=len(part),
            fingerprint=part.fingerprint,
            text=text_statistics.get(name),
            glosses=gloss_statistics.get(name),
            frames=_count_frames(part.features) if part.features else None,
            train_overlap_percent=corpus.train_overlap_percent.get(name) if "train" in splits else None,
        )
        for name, part in splits.items()
    }
    return CorpusSummary(
        name=source.name,
        synthetic=source.synthetic,
        input=model_input,
        glosses=corpus.gloss_kind,
        tokenizer=splitting,
        sources=[*corpus.sources, describe_tokenization(first_split, config)],
        skipped_row_count=corpus.skipped_row_count,
        splits=statistics,
        shared={
            f"{first} and {second}": _count_shared(splits[first], splits[second])
            for first, second in combinations(splits, 2)
        },
        problems=[*missing_splits, *problems],
    )


def _count_tokens(sentences_by_split: dict[str, list[str]], splitting: Splitting) -> dict[str, TokenStatistics]:
    """A token is unknown if the first split lacks it in any letter case."""
    statistics, known = {}, None
    for name, sentences in sentences_by_split.items():
        counts: Counter[str] = Counter()
        lengths = []
        for sentence in sentences:
            tokens = split_tokens(sentence, splitting)
            counts.update(tokens)
            lengths.append(len(tokens))
        if known is None:
            known = {token.casefold() for token in counts}
        if sentences:
            unknown_count = sum(count for token, count in counts.items() if token.casefold() not in known)
            statistics[name] = TokenStatistics(
                mean_length=fmean(lengths),
                max_length=max(lengths),
                vocabulary=len(counts),
                unknown_percent=100 * unknown_count / max(sum(lengths), 1),
                empty=sentences.count(""),
            )
    return statistics


def _count_frames(features: Features) -> FrameStatistics:
    return FrameStatistics(mean_length=fmean(features.lengths), max_length=max(features.lengths), width=features.width)


def _count_shared(earlier: Split, later: Split) -> dict[str, int]:
    """Sentences and names count the rows of `later` that `earlier` also has; signers count people."""
    names = set(earlier.names or ()) - {""}
    return {
        "sentences": count_shared_sentences(earlier, later),
        "names": sum(name in names for name in later.names or ()),
        "signers": len(set(earlier.signers or ()) & set(later.signers or ()) - {""}),
    }
