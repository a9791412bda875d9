"""A trained model's input from a path: a video through the model's extractor, or features from that extractor."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path

import numpy as np
from pydantic import JsonValue, ValidationError

from conslt.data.corpus import Corpus
from conslt.data.features.clips import VIDEO_SUFFIXES, FileClip, load_feature_file
from conslt.errors import InputError
from conslt.extraction.base import EXTRACTOR_FILE, Extractor, ExtractorRecord
from conslt.extraction.factory import extract_features, load_extractor
from conslt.storage.text_files import report_read_errors

type ExtractorEntry = Mapping[str, JsonValue] | None  # `extractor` in corpus.yaml, which a user may have written


class ClipLoader:
    """Loads the model's extractor when the first video needs it."""

    def __init__(self, entry: ExtractorEntry, device: str, trust_code: bool) -> None:
        self._entry, self._device, self._trust_code = entry, device, trust_code

    def load_clip(self, path: Path) -> np.ndarray:
        if path.suffix.lower() not in VIDEO_SUFFIXES:
            if record := ExtractorRecord.load_if_exists(path.resolve().parent / EXTRACTOR_FILE):
                check_extractor(self._entry, record.model_dump(), str(path))
            return load_feature_file(path)
        with report_read_errors(path):
            path.stat()  # before the seconds that loading the extractor takes
        record = _parse_entry(self._entry)
        if record is None:
            raise InputError(
                f"{path} is a video, but this model records no extractor. Give features like those of its training, "
                "or train on the output of conslt data extract."
            )
        if record.is_plugin and not self._trust_code:
            raise InputError(
                f"this model's extractor is the class {record.name}. To run it on {path}, add --trust-code "
                "(trust_code=True in Python)."
            )
        return extract_features(self._extractor, FileClip(path), record.fps)

    def check_corpus(self, corpus: Corpus) -> None:
        for split in corpus.splits.values():
            check_extractor(self._entry, split.features.extractor if split.features else None, split.origin)

    @cached_property
    def _extractor(self) -> Extractor:
        import torch

        return load_extractor(ExtractorRecord.model_validate(self._entry), self._device, torch.get_num_threads())


def check_extractor(model_entry: ExtractorEntry, input_entry: ExtractorEntry, origin: str) -> None:
    """Refuse features from an extractor other than the model's. Features that record none cannot be checked."""
    if not (model_entry and input_entry):
        return
    expected, actual = _parse_entry(model_entry), _parse_entry(input_entry)
    if expected and actual:
        # A model's directory may have moved, and a later commit may have the same weights.
        is_same = expected == actual.replace(name=expected.name, revision=expected.revision)
        is_same = is_same and (not expected.is_plugin or expected.name == actual.name)
    else:
        is_same = model_entry == input_entry
    if not is_same:
        raise InputError(
            f"{origin} has features from {actual.label if actual else input_entry}, but the model was trained on "
            f"features from {expected.label if expected else model_entry}. Extract them with the model's extractor."
        )


def _parse_entry(entry: ExtractorEntry) -> ExtractorRecord | None:
    """None unless `conslt data extract` wrote `entry`."""
    try:
        return ExtractorRecord.model_validate(entry) if entry and entry.get("digest") else None
    except ValidationError:
        return None
