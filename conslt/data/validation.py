"""Problems: what would make a training learn nothing, or a score misleading."""

import json
import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from itertools import combinations, pairwise
from statistics import fmean

from conslt.config.schema import DataConfig
from conslt.data.corpus import Split
from conslt.data.features.clips import FileClip
from conslt.data.features.overlap import compute_clip_keys, group_by_shared_keys
from conslt.data.readers.columns import format_column_hint, format_headings
from conslt.data.readers.rows import Row, Rows
from conslt.errors import InputError
from conslt.tokenization.normalization import (
    MAX_TOKENS,
    Splitting,
    choose_splitting,
    is_too_long,
    normalize_glosses,
    split_tokens,
)

MAX_SINGLE_TOKEN_MEAN_LENGTH = 1.2
_MAX_EMPTY_GLOSS_FRACTION = 0.1
_MAX_TRAINING_PAIR_FRACTION = 0.5
_MAX_SINGLE_TOKEN_UNKNOWN_FRACTION = 0.8
_SEPARATOR_CANDIDATE = re.compile(r"[\W_]")
_OVERLAP_HINT = (
    "Split it again with conslt data split CORPUS --out DIRECTORY, or accept that with --set data.allow_overlap=true"
)


def find_row_problems(rows: Rows, split_name: str, model_input: str) -> Iterator[str]:
    """The problems of one split that show without reading any frames."""
    yield from rows.problems
    if not rows.rows:
        yield f"{rows.origin}: there are no rows."
    elif model_input == "glosses":
        yield from _find_empty_glosses(rows, split_name)
    elif rows.default_input != "features":
        hint = " To train from its glosses: --set data.input=glosses" if any(row.glosses for row in rows.rows) else ""
        yield f"{rows.origin} cannot train Sign2Text: {rows.no_features_reason}.{hint}"
    location_by_name: dict[Hashable, str] = {}
    for row in rows.rows:
        if not row.text:
            yield f"{row.location}: the text is empty."
        if any(map(is_too_long, (row.text, row.glosses, *row.extra_references))):
            yield f"{row.location}: longer than the limit of {MAX_TOKENS:,} tokens. Give one sentence a row."
        if rows.joins_by_name and model_input == "features" and isinstance(row.clip, FileClip):
            first_location = location_by_name.setdefault((row.name, row.clip.span), row.location)
            if first_location != row.location:
                yield (
                    f"{row.location}: the name '{row.name:.200}' is already that of {first_location}, and names join "
                    "rows to features. Remove one row, or name another column "
                    + format_column_hint({"name": "HEADING"})
                )


def _find_empty_glosses(rows: Rows, split_name: str) -> Iterator[str]:
    empty = [row for row in rows.rows if not row.glosses]
    if len(empty) == len(rows.rows) and rows.default_input == "features":
        yield f"{rows.origin} has no glosses. To train from its features: --set data.input=features"
    elif len(empty) == len(rows.rows) and "glosses" not in rows.role_descriptions:
        hint = _format_other_columns_hint(rows, "glosses")
        yield f"{rows.origin} has no glosses, and {rows.no_features_reason}.{hint}"
    elif len(empty) == len(rows.rows) or len(empty) > max(1, _MAX_EMPTY_GLOSS_FRACTION * len(rows.rows)):
        hint = (
            "drop such training rows with --set data.skip_missing=true"
            if split_name == "train"
            else "drop such rows from every split by passing --set data.skip_missing=true to conslt data split"
        )
        yield (
            f"{len(empty):,} of {len(rows.rows):,} rows have empty glosses, the first at {empty[0].location}. "
            f"Fill them in, or {hint}"
        )


def find_corpus_problems(
    rows: Mapping[str, Rows], splits: Mapping[str, Split], model_input: str, settings: DataConfig
) -> Iterator[str]:
    """The problems that show across rows and splits. `rows` and `splits` are aligned."""
    widths = [(part.origin, part.features.width) for part in splits.values() if part.features]
    for origin, width in widths[1:]:
        if width != widths[0][1]:
            yield f"{origin}: its features are {width} wide, but those of {widths[0][0]} are {widths[0][1]}."
    inputs = {name: _get_inputs(part, model_input) for name, part in splits.items()}
    if problem := "train" in splits and _find_constant_column(rows["train"], inputs["train"], model_input):
        yield problem
        return  # the problems below would be its symptoms
    if "train" in splits and "dev" in splits:
        yield from _find_single_token_rows(rows["train"], splits["train"], splits["dev"], model_input, settings)
    if model_input == "features":
        for name in splits:
            yield from _find_conflicting_texts(rows[name].rows, inputs[name])
    if settings.allow_overlap:
        return
    for earlier, later in combinations(splits, 2):
        shared = _find_shared_clips(rows[earlier].rows, rows[later].rows, splits[earlier], splits[later])
        if earlier == "train" and model_input == "glosses":
            pairs = {
                (source, text)
                for row, source in zip(rows[earlier].rows, inputs[earlier], strict=False)
                for text in _fold_references(row)
            }
            pair_count = sum(
                any((source, text) in pairs for text in _fold_references(row))
                for row, source in zip(rows[later].rows, inputs[later], strict=False)
            )
            if pair_count > _MAX_TRAINING_PAIR_FRACTION * len(splits[later]):
                yield (
                    f"{pair_count:,} of the {len(splits[later]):,} rows of {splits[later].origin} are training "
                    f"pairs, so {later} scores would measure memorization. {_OVERLAP_HINT}"
                )
                continue
        if shared:
            yield (
                f"{len(shared):,} of the {len(splits[later]):,} rows of {later} have a clip that is also in {earlier}, "
                f"such as {shared[0][1].location} and {shared[0][0].location}. {_OVERLAP_HINT}"
            )


def _get_inputs(part: Split, model_input: str) -> list[str]:
    """Values that are equal if the model's inputs are. Empty if the split has no valid input."""
    if model_input == "features":
        return part.features.clip_digests if part.features else []
    return [glosses.casefold() for glosses in part.glosses or []]


def _fold_references(row: Row) -> list[str]:
    return [text.casefold() for text in (row.text, *row.extra_references)]


def _find_constant_column(train: Rows, inputs: Sequence[str], model_input: str) -> str | None:
    """A model outputs one sentence for each input, so few inputs for many sentences cannot be learnt."""
    pairs = {(source, row.text.casefold()) for source, row in zip(inputs, train.rows, strict=False) if source}
    text_counts = Counter(source for source, _ in pairs)
    input_count, sentence_count = len(text_counts), len({text for _, text in pairs})
    if sentence_count == 1 and input_count >= 5:
        return (
            f"{train.origin}: the text ({train.role_descriptions.get('text')}) is '{train.rows[0].text:.60}' "
            f"in every row.{_format_other_columns_hint(train, 'text')}"
        )
    if sentence_count < 2:
        return None
    # A large corpus may well have several translations of each input, and a small one a single repeated input.
    has_few_inputs = input_count == 1 or input_count <= len(pairs) / (3 if input_count <= 10 else 10)
    largest_count = max(text_counts.values())
    if not has_few_inputs and largest_count <= max(2, len(pairs) / 2):
        return None
    cause = (
        f"only {input_count:,} distinct value{'s' * (input_count > 1)} for {sentence_count:,} sentences"
        if has_few_inputs
        else f"the same value for {largest_count:,} of {sentence_count:,} sentences"
    )
    problem = (
        f"{train.origin}: the {model_input} ({train.role_descriptions.get(model_input)}) have {cause}, "
        "so the text cannot be learnt from them."
    )
    if model_input == "glosses":
        return problem + _format_other_columns_hint(train, "glosses")
    alternative = (
        ". To train from the glosses: --set data.input=glosses" if any(row.glosses for row in train.rows) else ""
    )
    return f"{problem} Extract the features again. {_format_span_hint()}{alternative}"


def _format_other_columns_hint(rows: Rows, role: str) -> str:
    if rows.unused_headings is None:
        return f" Name the right file under '{role}' for each split in the corpus's corpus.yaml."
    if not rows.unused_headings:
        return f" Add a column with the {role}, and name it {format_column_hint({role: 'HEADING'})}"
    heading = rows.unused_headings[0] if len(rows.unused_headings) == 1 else "HEADING"
    return (
        f" Its unused columns are {format_headings(rows.unused_headings)}. "
        f"Name the {role} {format_column_hint({role: heading})}"
    )


def _format_span_hint() -> str:
    hint = format_column_hint({"start_frame": "HEADING", "end_frame": "HEADING"})
    roles = "start_frame and end_frame or frame_count; or start and end, in milliseconds"
    return f"If rows are spans of one file, name the columns that give them ({roles}) {hint}"


def _find_single_token_rows(
    rows: Rows, train: Split, dev: Split, model_input: str, settings: DataConfig
) -> Iterator[str]:
    if model_input == "glosses" and train.glosses and dev.glosses:
        unknown_fraction = _compute_single_token_unknown_fraction(train.glosses, dev.glosses, "spaces")
        if unknown_fraction >= _MAX_SINGLE_TOKEN_UNKNOWN_FRACTION:
            problem = f"{train.origin}: each row has one gloss, and {unknown_fraction:.0%} of those of dev are unknown."
            if separator := _find_gloss_separator(train.glosses, dev.glosses):
                # YAML reads most other punctuation as syntax.
                value = separator if separator in "/_+;" else json.dumps(separator, ensure_ascii=False)
                assignment = shlex.quote(f"data.gloss_separator={value}")
                yield f"{problem} The glosses appear to be separated by '{separator}': add --set {assignment}"
            elif _has_enough_evidence(dev.glosses):
                yield (
                    f"{problem} Separate glosses by spaces, or set data.gloss_separator. These may also be ids "
                    f"rather than glosses.{_format_other_columns_hint(rows, 'glosses')}"
                )
    splitting = choose_splitting(train.texts, settings.tokenizer)
    unknown_fraction = _compute_single_token_unknown_fraction(train.texts, dev.texts, splitting)
    if unknown_fraction >= _MAX_SINGLE_TOKEN_UNKNOWN_FRACTION and _has_enough_evidence(dev.texts):
        yield (
            f"{train.origin}: each text is one token, and {unknown_fraction:.0%} of those of dev are unknown. "
            "If the text has no spaces between words, add --set data.tokenizer=character to the command. "
            "If the rows are isolated signs, each sign of dev must also be in train."
        )


def _compute_single_token_unknown_fraction(train: list[str], dev: list[str], splitting: Splitting) -> float:
    """The fraction of the tokens of `dev` that `train` lacks, or 0 unless the rows of `train` are single tokens."""
    known, token_count = set(), 0
    token_limit = MAX_SINGLE_TOKEN_MEAN_LENGTH * sum(map(bool, train))
    for sentence in train:
        tokens = split_tokens(sentence.casefold(), splitting)
        known.update(tokens)
        if (token_count := token_count + len(tokens)) > token_limit:
            return 0
    return _compute_unknown_fraction(
        known, [token for sentence in dev for token in split_tokens(sentence.casefold(), splitting)]
    )


def _compute_unknown_fraction(known: set[str], tokens: list[str]) -> float:
    return sum(token not in known for token in tokens) / max(len(tokens), 1)


def _has_enough_evidence(dev: list[str]) -> bool:
    """A few short unknown tokens may be rare signs. Long ones are unsegmented sentences or ids."""
    return len(dev) >= 10 or (len(dev) >= 3 and fmean(map(len, dev)) >= 4)


def _find_gloss_separator(train: list[str], dev: list[str]) -> str | None:
    """A character of most rows that splits dev into mostly known glosses."""
    row_counts = Counter(mark for line in train for mark in sorted(set(_SEPARATOR_CANDIDATE.findall(line)) - {" "}))
    for separator, row_count in row_counts.most_common(5):
        known, tokens = (" ".join(lines).casefold().replace(separator, " ").split() for lines in (train, dev))
        if 2 * row_count >= len(train) and _compute_unknown_fraction(set(known), tokens) < 0.5:
            return separator
    return None


def _find_conflicting_texts(rows: list[Row], clip_digests: list[str]) -> Iterator[str]:
    rows_by_digest = defaultdict(list)
    for row, digest in zip(rows, clip_digests, strict=False):
        rows_by_digest[digest].append(row)
    for first, *others in rows_by_digest.values():
        if conflicts := [row for row in others if row.text.casefold() != first.text.casefold()]:
            more = f" (and {len(conflicts) - 1:,} more rows)" if len(conflicts) > 1 else ""
            yield (
                f"{first.location} and {conflicts[0].location}{more} have different texts on the same frames. "
                f"Give several references of one clip in one row, as the columns text and text_2. {_format_span_hint()}"
            )


def _find_shared_clips(earlier: list[Row], later: list[Row], *splits: Split) -> list[tuple[Row, Row]]:
    """For each row of `later` whose clip is also in `earlier`, a row of `earlier` that has it and the row itself."""
    rows = [*earlier, *later]
    if splits[0].features and splits[1].features:
        digests = [*splits[0].features.clip_digests, *splits[1].features.clip_digests]
        groups = group_by_shared_keys(compute_clip_keys([row.clip for row in rows], digests))
        return [
            (rows[group[0]], rows[index])
            for group in groups
            if group[0] < len(earlier)
            for index in group
            if index >= len(earlier)
        ]
    # Without frames, a name identifies a clip unless it is a row number or, like a signer's name, repeats in a split.
    rows_by_name = {row.name: row for row in earlier if row.name and not row.name.isdecimal()}
    if len(rows_by_name) < len(earlier):
        return []
    return [(match, row) for row in later if (match := rows_by_name.get(row.name)) and match.text == row.text]


def check_recognizable(train: Split, settings: DataConfig) -> None:
    """A CTC alignment needs a frame for each gloss, and one more between equal neighbours."""
    if not (train.glosses and train.features):
        raise InputError(f"train.ctc_weight needs glosses to learn from, and {train.origin} has none.")
    for row, (line, frame_count) in enumerate(zip(train.glosses, train.features.lengths, strict=True), start=1):
        glosses = (normalize_glosses(line) if settings.normalize_glosses else line).split()
        required_count = len(glosses) + sum(first == second for first, second in pairwise(glosses))
        strided_count = -(-frame_count // settings.frame_stride)
        if strided_count < required_count:
            hint = (
                "Lower data.frame_stride" if frame_count >= required_count else "Fix the row, or set train.ctc_weight=0"
            )
            raise InputError(
                f"{train.origin}, row {row}: its glosses need {required_count} frames, "
                f"but it has {strided_count}. {hint}."
            )
