"""From what `--data` names to a validated corpus."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from conslt.config.schema import DataConfig
from conslt.data.corpus import Corpus, Split, compute_digest
from conslt.data.corpus_file import CORPUS_FILE
from conslt.data.datasets.demo import DEMO_CORPORA, generate_demo_rows
from conslt.data.datasets.phoenix14t import NAMED_CORPORA, fetch_split
from conslt.data.features.clips import VIDEO_SUFFIXES, FileClip, InlineClip, InvalidClip
from conslt.data.features.index import FeatureIndex, is_torch_file
from conslt.data.features.keypoints import describe_keypoints, resolve_keypoint_entry
from conslt.data.features.store import Features, load_features
from conslt.data.layout import find_layout
from conslt.data.readers.parallel import read_parallel_table
from conslt.data.readers.rows import Row, Rows
from conslt.data.readers.table_rows import build_rows, join_clips
from conslt.data.split_names import SPLITS, find_split_name
from conslt.data.validation import find_corpus_problems, find_row_problems
from conslt.errors import CorpusError, InputError, suggest_correction
from conslt.formatting import escape_control_characters

BUILT_IN = (*DEMO_CORPORA, *NAMED_CORPORA)
_MAX_NAMED_UNREAD_FILES = 3


class CorpusSource:
    """A built-in corpus, a directory or a YAML file. Each split is read only when it is requested."""

    def __init__(self, data: str | Path, settings: DataConfig | None = None) -> None:
        self.settings = settings or DataConfig.model_construct()
        self.path = None if data in BUILT_IN else Path(data).expanduser()
        if self.path is None:
            self.name, self.layout = str(data), None
            return
        if not os.path.exists(self.path):
            raise InputError(
                f"no corpus '{data}'. Give a directory, a YAML file or one of: {', '.join(BUILT_IN)}."
                f"{suggest_correction(str(data), BUILT_IN)}"
            )
        path = self.path.resolve()
        self.name = path.parent.name if path.name == CORPUS_FILE else path.name if path.is_dir() else path.stem
        self.layout = find_layout(self.path)

    @property
    def synthetic(self) -> bool:
        return self.layout.synthetic if self.layout else self.name in DEMO_CORPORA

    @property
    def splits(self) -> list[str]:
        return [name for name in SPLITS if self.layout is None or name in self.layout.files]

    def read_rows(self, name: str) -> Rows:
        """One split's rows, without reading frames or validating."""
        return self._read_rows(name, {})

    def read_split(self, name: str) -> Split:
        """One split's text, without reading frames or validating."""
        return make_split(self.read_rows(name), None)

    def _read_rows(self, name: str, indices: dict[Path, FeatureIndex]) -> Rows:
        """`indices` keeps the listing of each feature root for the other splits."""
        if self.name in DEMO_CORPORA and self.layout is None:
            return generate_demo_rows(self.name, name)
        if self.layout is None:
            files = {role: [path] for role, path in fetch_split(self.name, name).items()}
            table = read_parallel_table(files, NAMED_CORPORA[self.name][1])
            return build_rows(table, [], None, self.settings.gloss_separator)
        table, root = self.layout.read_table(name)
        index = indices.setdefault(root, FeatureIndex(root, self.layout.fps, self.layout.feature_root is not None))
        table, clips = join_clips(table, index, self.layout.columns, name)
        rows = build_rows(table, clips, index, self.settings.gloss_separator)
        return replace(rows, gloss_kind=self.layout.gloss_kind or rows.gloss_kind)

    def load(self, names: Iterable[str], model_input: str | None = None) -> Corpus:
        """The splits `names`, train first. Without `model_input`, features are read if the corpus has them."""
        corpus, _, problems = self.load_with_problems(names, model_input)
        if problems:
            raise CorpusError(problems)
        return corpus

    def load_with_problems(self, names: Iterable[str], model_input: str | None = None) -> tuple[Corpus, str, list[str]]:
        """The corpus, its input, and every problem. Raises only if a split's rows cannot be read."""
        indices: dict[Path, FeatureIndex] = {}
        rows_by_split: dict[str, Rows] = {}
        splits: dict[str, Split] = {}
        problems: list[str] = []
        skipped_row_count = 0
        for name in names:
            rows = self._read_rows(name, indices)
            model_input = model_input or rows.default_input
            if name == "train" and self.settings.skip_missing:
                kept = [row for row in rows.rows if not is_input_missing(row, model_input)]
                skipped_row_count, rows = len(rows.rows) - len(kept), replace(rows, rows=kept)
            problems += find_row_problems(rows, name, model_input)
            features = None
            if model_input == rows.default_input == "features":
                try:
                    features = self._apply_corpus_file(_load_row_features(rows, name))
                except CorpusError as error:
                    problems += error.problems
            splits[name] = make_split(rows, features)
            rows_by_split[name] = rows = _release_inline_frames(rows, model_input)
        model_input = model_input or "glosses"
        problems += find_corpus_problems(rows_by_split, splits, model_input, self.settings)
        if "train" in splits:
            splits["train"] = _expand_references(splits["train"])
        sources = [describe_roles(rows, name) for name, rows in rows_by_split.items()]
        if skipped_row_count:
            sources.append(f"data.skip_missing dropped {skipped_row_count:,} training rows without {model_input}")
        features = splits["train"].features if "train" in splits else None
        if features and not (self.layout and self.layout.keypoints == "none"):
            sources += describe_keypoints(features.keypoints, features.width)
        skipped_splits = set(self.splits) - set(splits)
        sources += describe_unread_files(list(rows_by_split.values()), indices.values(), model_input, skipped_splits)
        gloss_kind = next((rows.gloss_kind for rows in rows_by_split.values()), "unstated")
        sources = list(map(escape_control_characters, sources))
        return Corpus(self.name, splits, gloss_kind, self.synthetic, sources, skipped_row_count), model_input, problems

    def _apply_corpus_file(self, features: Features) -> Features:
        """Add the entries of corpus.yaml that describe the frames."""
        if self.layout is None:
            return features
        if self.layout.keypoints:
            keypoints = resolve_keypoint_entry(self.layout.keypoints, features.width, str(self.path))
            if keypoints != features.keypoints:  # the same numbers now mean something else
                digest = compute_digest([features.digest, keypoints and keypoints.model_dump()])
                features = replace(features, keypoints=keypoints, digest=digest)
        return replace(features, extractor=self.layout.extractor)


def is_input_missing(row: Row, model_input: str) -> bool:
    return not row.glosses if model_input == "glosses" else isinstance(row.clip, InvalidClip) and row.clip.is_missing


def make_split(rows: Rows, features: Features | None) -> Split:
    def get_column(values: list[str]) -> list[str] | None:
        return values if any(values) else None

    has_extra_references = any(row.extra_references for row in rows.rows)
    return Split(
        rows.origin,
        [row.text for row in rows.rows],
        get_column([row.glosses for row in rows.rows]),
        features,
        get_column([row.name for row in rows.rows]),
        get_column([row.signer for row in rows.rows]),
        [list(row.extra_references) for row in rows.rows] if has_extra_references else None,
    )


def _load_row_features(rows: Rows, split: str) -> Features:
    hint = (
        "Restore it, or drop such training rows with --set data.skip_missing=true"
        if split == "train"
        else f"Restore it, or remove the row. data.skip_missing drops training rows only, never those of {split}."
    )
    clips = [
        InvalidClip(f"{row.clip.reason} {hint}")
        if isinstance(row.clip, InvalidClip) and row.clip.is_missing
        else row.clip
        for row in rows.rows
        if row.clip
    ]
    return load_features(clips, [row.location for row in rows.rows])


def _release_inline_frames(rows: Rows, model_input: str) -> Rows:
    """A pickle's frames stay in memory for as long as a row refers to them."""
    if not (rows.rows and isinstance(clip := rows.rows[0].clip, InlineClip)):
        return rows
    notes = [f"the frames in {clip.path}, since the input is glosses"] if model_input == "glosses" and clip.path else []
    return replace(rows, rows=[replace(row, clip=None) for row in rows.rows], notes=[*rows.notes, *notes])


def _expand_references(split: Split) -> Split:
    """One training pair for each reference."""
    if not split.extra_references:
        return split
    indices = [index for index, references in enumerate(split.references) for _ in references]

    def repeat(column: list[str] | None) -> list[str] | None:
        return [column[index] for index in indices] if column else None

    texts = [text for references in split.references for text in references]
    features = replace(split.features, clip_indices=indices) if split.features else None
    return Split(split.origin, texts, repeat(split.glosses), features, repeat(split.names), repeat(split.signers))


def describe_roles(rows: Rows, label: str) -> str:
    """One line that says which file and column has each role."""
    roles = ", ".join(f"{role} from {description}" for role, description in rows.role_descriptions.items())
    return f"{label}: {roles or rows.origin}" if rows.unused_headings is None else f"{label}: {rows.origin}: {roles}"


def describe_unread_files(
    splits: Sequence[Rows], indices: Iterable[FeatureIndex], model_input: str, skipped_splits: set[str]
) -> list[str]:
    """A line for each part of the files that was left unread. Files named after `skipped_splits` are not listed."""
    lines = [f"unread: {note}" for rows in splits for note in rows.notes]
    clip_paths = {row.clip.path for rows in splits for row in rows.rows if isinstance(row.clip, FileClip)}
    read_paths = {os.path.normpath(path) for path in clip_paths} if model_input == "features" else set()
    for index in indices:
        unread = [
            index.get_relative_name(path) or "."
            for path in index.paths
            if os.path.normpath(path) not in read_paths
            and find_split_name(index.get_relative_name(path)) not in skipped_splits
            and (path.suffix.lower() != ".pt" or not find_split_name(path.name) or is_torch_file(path))
        ]
        videos = [name for name in unread if name.lower().endswith(VIDEO_SUFFIXES)]
        cause = "the input is glosses" if clip_paths and not read_paths else "no row that was read names them"
        for kind, names, reason in (
            ("feature", sorted(set(unread) - set(videos)), cause),
            ("video", videos, "the model reads features, not videos; see conslt data extract"),
        ):
            if names:
                listed = ", ".join([*names[:_MAX_NAMED_UNREAD_FILES], *["…"] * (len(names) > _MAX_NAMED_UNREAD_FILES)])
                count = f"{len(names):,} {kind} file{'s' * (len(names) > 1)}"
                lines.append(f"unread: {count} under {index.directory} ({listed}): {reason}")
    return lines
