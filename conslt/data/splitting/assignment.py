"""Which rows go to which split or fold."""

import random
import re
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from statistics import fmean

from conslt.data.corpus import Corpus
from conslt.data.features.overlap import compute_clip_keys, group_by_shared_keys
from conslt.data.readers.rows import Row
from conslt.data.splitting.folds import Fold
from conslt.data.validation import MAX_SINGLE_TOKEN_MEAN_LENGTH
from conslt.errors import InputError
from conslt.tokenization.normalization import choose_splitting, split_tokens

_ALLOW_OVERLAP = "--set data.allow_overlap=true"
_MAX_FOLD_COUNT = 100
_FRACTION_TOLERANCE = 0.3  # relative to the requested row count
_MIN_ISOLATED_ROWS_PER_SIGN = 2.5
_MAX_ISOLATED_LABEL_LENGTH = 3
_PUNCTUATION = re.compile(r"[\s.,;:!?¿¡\"'“”„«»()。，、！？]+")

Assignment = dict[str, list[int]]  # row indices by split


@dataclass(frozen=True)
class SplitRequest:
    fractions: Mapping[str, float]  # of dev and test
    seed: int = 0
    by_signer: bool = False
    allow_overlap: bool = False

    def __post_init__(self) -> None:
        if not (min(self.fractions.values()) >= 0 and self.fractions["dev"] > 0 and sum(self.fractions.values()) < 1):
            raise InputError("--dev must be above 0, --test at least 0, and together they must be below 1.")


def assign_rows(
    rows: Sequence[Row], clip_keys: Sequence[list[Hashable]], request: SplitRequest, origin: str
) -> tuple[Assignment, list[str]]:
    """The assignment, and notes on how it falls short of `request`. Rows that share a clip key stay together."""
    if request.by_signer:
        _check_signers(rows)
    required_keys = [
        [*keys, *([("signer", row.signer.casefold())] if request.by_signer else [])]
        for row, keys in zip(rows, clip_keys, strict=True)
    ]
    is_isolated = _are_isolated_signs(rows)
    if is_isolated and not (request.by_signer or request.allow_overlap):
        raise InputError(
            f"{origin} holds isolated signs. Keeping the rows of each text in one split would evaluate on signs that "
            f"train lacks. {_format_choices(rows)}"
        )
    keeps_sentences = not (request.allow_overlap or is_isolated)
    if keeps_sentences:
        groups = group_by_shared_keys(
            [*keys, *map(_get_sentence_key, (row.text, *row.extra_references))]
            for row, keys in zip(rows, required_keys, strict=True)
        )
        assignment = _assign_groups(groups, request)
        if assignment and _meets_fractions(assignment, request):
            return assignment, []
        if not request.by_signer:
            cause = f"{len(groups):,} groups of rows that share a sentence or a clip"
            if not assignment:
                raise InputError(f"{origin} has only {cause}, too few for each split. {_format_choices(rows)}")
            return assignment, [f"{_format_shortfall(assignment, request, cause)} {_format_choices(rows)}"]
    groups = group_by_shared_keys(required_keys)
    cause = f"{len(groups):,} {'signers, or groups of signers who share a clip' if request.by_signer else 'clips'}"
    choices = "Omit --by-signer" if request.by_signer else "Add rows"
    choices += f" and add {_ALLOW_OVERLAP}" if request.by_signer and is_isolated and not request.allow_overlap else ""
    if not (assignment := _assign_groups(groups, request)):
        raise InputError(
            f"{origin} has only {cause}, too few for each split. {choices}{', or set --test 0' * (len(groups) == 2)}"
        )
    notes = (
        [] if _meets_fractions(assignment, request) else [f"{_format_shortfall(assignment, request, cause)} {choices}"]
    )
    if keeps_sentences and _shares_sentences(rows, assignment):
        notes.append(
            "Signers share sentences, so the splits have different signers but some of the same sentences. "
            "Omit --by-signer to keep each sentence in one split instead."
        )
    return assignment, notes


def assign_folds(
    corpus: Corpus, rows: Sequence[Row], dev_rows: Sequence[Row], fold_count: int, by_signer: bool, allow_overlap: bool
) -> list[Fold]:
    """Partition `rows`, which the training split of `corpus` was loaded from, independently of any training's seed.

    Rows that share a clip stay together, as do those of one signer or else of one sentence. A fold's dev split omits
    the rows that have any of these in common with its held-out rows.
    """
    if not 2 <= fold_count <= _MAX_FOLD_COUNT:
        raise InputError(f"--folds must be from 2 to {_MAX_FOLD_COUNT}, not {fold_count}.")
    origin = corpus.splits["train"].origin
    if by_signer:
        _check_signers(rows)
    elif not allow_overlap and _are_isolated_signs(rows):
        raise InputError(
            f"{origin} holds isolated signs, so folds by sentence would hold out signs that no model has seen. "
            f"Add --by-signer, or {_ALLOW_OVERLAP}"
        )
    keys = _compute_fold_keys(corpus, [*rows, *dev_rows], by_signer, allow_overlap)
    groups = group_by_shared_keys(keys[: len(rows)])
    if len(groups) < fold_count:
        unit = (
            "signers, or groups of signers who share a clip"
            if by_signer
            else "groups of rows that share a sentence or a clip"
        )
        raise InputError(f"--folds {fold_count} is too many: {origin} has only {len(groups):,} {unit}.")
    random.Random(0).shuffle(groups)
    parts: list[list[int]] = [[] for _ in range(fold_count)]
    for group in sorted(groups, key=len, reverse=True):
        min(parts, key=len).extend(group)
    offsets = accumulate((1 + len(row.extra_references) for row in rows), initial=0)
    pairs, folds = [range(start, stop) for start, stop in pairwise(offsets)], []
    for number, part in enumerate(parts, start=1):
        held_out_pairs = {index: pairs[index] for index in sorted(part)}
        held_out_keys = {key for index in part for key in keys[index]}
        train_indices = [pair for index in range(len(rows)) if index not in held_out_pairs for pair in pairs[index]]
        dev_indices = [index for index, row_keys in enumerate(keys[len(rows) :]) if held_out_keys.isdisjoint(row_keys)]
        if not dev_indices:
            raise InputError(
                f"every row of {corpus.splits['dev'].origin} shares a {'signer' if by_signer else 'sentence'} with "
                f"fold {number}, so none is left to select its model. Split the corpus again with conslt data split."
            )
        folds.append(Fold(number, train_indices, dev_indices, held_out_pairs))
    return folds


def _compute_fold_keys(corpus: Corpus, rows: list[Row], by_signer: bool, allow_overlap: bool) -> list[list[Hashable]]:
    """`rows` are those of train, then those of dev."""
    stores = [corpus.splits[name].features for name in ("train", "dev")]
    digests: list[str | None] = [digest for store in stores if store for digest in store.clip_digests]
    keys = compute_row_keys(rows, digests or [None] * len(rows))
    for row, row_keys in zip(rows, keys, strict=True):
        if by_signer and row.signer:
            row_keys.append(("signer", row.signer.casefold()))
        elif not (by_signer or allow_overlap):
            row_keys += map(_get_sentence_key, (row.text, *row.extra_references))
    return keys


def compute_row_keys(rows: Sequence[Row], clip_digests: Sequence[str | None]) -> list[list[Hashable]]:
    """Keys that two rows have in common if they are of the same clip."""
    keys = compute_clip_keys([row.clip for row in rows], clip_digests)
    for row, row_keys in zip(rows, keys, strict=True):
        if row.name and not row.clip:  # a name alone may be a signer's
            row_keys.append(("name", row.name, row.glosses))
    return keys


def _check_signers(rows: Sequence[Row]) -> None:
    if unsigned := next((row for row in rows if not row.signer), None):
        raise InputError(f"{unsigned.location}: the signer is empty, and --by-signer needs it in a column 'signer'.")


def _get_sentence_key(text: str) -> str:
    return _PUNCTUATION.sub("", text.casefold()) or text


def _shares_sentences(rows: Sequence[Row], assignment: Assignment) -> bool:
    keys = [{_get_sentence_key(rows[index].text) for index in indices} for indices in assignment.values()]
    return sum(map(len, keys)) > len(set().union(*keys))


def _are_isolated_signs(rows: Sequence[Row]) -> bool:
    """Whether the rows are repetitions of single signs."""
    texts = list({row.text.casefold() for row in rows})
    if len(rows) < _MIN_ISOLATED_ROWS_PER_SIGN * len(texts):
        return False
    splitting = choose_splitting(texts)
    text_length = fmean(len(split_tokens(text, splitting)) for text in texts)
    if gloss_lengths := [len(row.glosses.split()) for row in rows if row.glosses]:
        return fmean(gloss_lengths) <= MAX_SINGLE_TOKEN_MEAN_LENGTH and (
            text_length <= _MAX_ISOLATED_LABEL_LENGTH or splitting == "code_points"
        )
    return text_length <= (_MAX_ISOLATED_LABEL_LENGTH if splitting in ("characters", "code_points") else 1.5)


def _format_choices(rows: Sequence[Row]) -> str:
    choices = [f"{_ALLOW_OVERLAP} lets a sentence be in several splits"]
    if len({row.signer for row in rows}) > 2 and all(row.signer for row in rows):
        choices.insert(0, "--by-signer holds out signers instead")
    return f"The choices: {'; '.join(choices)}; a column 'split' assigns each row."


def _assign_groups(groups: list[list[int]], request: SplitRequest) -> Assignment | None:
    """None if there are fewer groups than splits."""
    held_out = [name for name, fraction in request.fractions.items() if fraction]
    if len(groups) <= len(held_out):
        return None
    row_count, remaining = sum(map(len, groups)), list(groups)
    random.Random(request.seed).shuffle(remaining)
    assignment: Assignment = {}
    for position, name in enumerate(held_out):
        target, reserved_count = request.fractions[name] * row_count, len(held_out) - position
        indices: list[int] = []
        passed: list[list[int]] = []
        while remaining and len(remaining) + len(passed) > reserved_count:
            group = remaining.pop()
            overshoot = len(indices) + len(group) - target
            # A group may overshoot the target by less than it would otherwise be missed, within the tolerance.
            if overshoot <= min(len(group) / 2, max(1, _FRACTION_TOLERANCE * target)):
                indices += group
            else:
                passed.append(group)
        remaining += reversed(passed)
        if not indices:
            indices = min(reversed(remaining), key=len)
            remaining.remove(indices)
        assignment[name] = sorted(indices)
    return {"train": sorted(index for group in remaining for index in group), **assignment}


def _meets_fractions(assignment: Assignment, request: SplitRequest) -> bool:
    row_count = sum(map(len, assignment.values()))
    return all(
        abs(len(assignment.get(name, ())) - fraction * row_count) <= max(1, _FRACTION_TOLERANCE * fraction * row_count)
        for name, fraction in request.fractions.items()
    )


def _format_shortfall(assignment: Assignment, request: SplitRequest, cause: str) -> str:
    row_count = sum(map(len, assignment.values()))
    sizes = " and ".join(
        f"{name} has {len(assignment[name]) / row_count:.0%} of the rows instead of {fraction:.0%}"
        for name, fraction in request.fractions.items()
        if fraction
    )
    return f"The requested fractions cannot be met with {cause}: {sizes}."
