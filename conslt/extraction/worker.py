"""The part of an extraction that runs in each worker."""

import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from conslt.data.features.clips import FileClip
from conslt.errors import InputError
from conslt.extraction.base import ExtractorRecord
from conslt.extraction.factory import extract_features, load_extractor
from conslt.storage.atomic_writes import write_atomically


@dataclass(frozen=True)
class ClipTask:
    clip: FileClip
    output_path: Path


class ExtractionWorker:
    def __init__(self, record: ExtractorRecord) -> None:
        self.record = record

    def start(self, device: str, thread_count: int) -> ExtractorRecord:
        """Load the extractor, and return the record with its revision and digest."""
        self.extractor = load_extractor(self.record, device, thread_count)
        if torch := sys.modules.get("torch"):
            torch.set_num_threads(thread_count)
        return self.record.replace(revision=self.extractor.revision, digest=self.extractor.digest)

    def run(self, task: ClipTask) -> str | None:
        """Write the clip's features, or return the reason that it has none."""
        try:
            features = extract_features(self.extractor, task.clip, self.record.fps)
        except InputError as error:
            return str(error)
        with write_atomically(task.output_path) as partial, partial.open("wb") as file:
            np.save(file, features)
        return None
