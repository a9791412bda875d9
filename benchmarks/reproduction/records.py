"""What a run is, and the record that it leaves. A record has no translations, because they often equal corpus rows."""

import base64
import json
import zlib
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np

from conslt.config.presets import load_preset
from conslt.config.schema import Config, Settings
from conslt.data.corpus import DataDescription, compute_digest
from conslt.storage.atomic_writes import write_text
from conslt.storage.json_records import FORMAT_VERSION, Record

RECORDS_DIRECTORY = Path(__file__).parents[1] / "results" / "runs"
_STATISTIC_COUNT = 10  # of sacreBLEU, for each sentence


def select_non_default_settings(config: Config) -> Settings:
    """Without the teachers' paths and digest, which differ between machines."""
    defaults = Config().get_settings()
    return {
        name: value
        for name, value in config.get_identity_settings().items()
        if value != defaults[name] and name not in ("distillation.teachers", "distillation.digest")
    }


@dataclass(frozen=True)
class Training:
    data: str
    preset: str
    settings: Settings = field(default_factory=dict)
    teachers: tuple["Training", ...] = ()
    scores_test: bool = False

    @cached_property
    def config(self) -> Config:
        return load_preset(self.preset).apply_overrides(self.settings)

    @cached_property
    def id(self) -> str:
        """Equal for equal configs, so a run that several tables share is trained once."""
        digest = compute_digest([select_non_default_settings(self.config), [teacher.id for teacher in self.teachers]])
        return f"{self.data}-{digest[:10]}"

    @property
    def dependencies(self) -> tuple["Training", ...]:
        return self.teachers

    def apply_settings(self, settings: Settings) -> Self:
        return replace(self, settings=self.settings | settings)


@dataclass(frozen=True)
class Ensemble:
    dependencies: tuple[Training, ...]
    scores_test: bool = False

    @property
    def data(self) -> str:
        return self.dependencies[0].data

    @property
    def id(self) -> str:
        return f"{self.data}-ensemble-{compute_digest([member.id for member in self.dependencies])[:10]}"


type Run = Training | Ensemble


class SplitResult(Record):
    scores: dict[str, float]  # with the model's own decoding, and BLEU-4 in the other conventions
    packed_statistics: str  # each sentence's BLEU statistics, from which intervals are computed

    @classmethod
    def from_statistics(cls, scores: dict[str, float], statistics: list[list[int]]) -> Self:
        packed = zlib.compress(np.array(statistics, dtype="<u2").T.tobytes(), 9)
        scores = {name: round(score, 4) for name, score in scores.items()}
        return cls(scores=scores, packed_statistics=base64.b64encode(packed).decode())

    @property
    def statistics(self) -> np.ndarray:
        """(sentence_count, 10)."""
        content = zlib.decompress(base64.b64decode(self.packed_statistics))
        return np.frombuffer(content, dtype="<u2").reshape(_STATISTIC_COUNT, -1).T.astype(float)


class RunRecord(Record):
    settings: Settings  # those that differ from the schema's defaults
    dependency_ids: list[str]  # the teachers of a training, or the members of an ensemble
    data: DataDescription
    machine: dict[str, str]
    version: str
    signature: str
    details: dict[str, float]  # of a training: its length, duration and embedding geometry
    splits: dict[str, SplitResult]


type Records = dict[str, RunRecord]  # by run id


def read_records(directory: Path) -> Records:
    return {path.stem: RunRecord.load(path) for path in directory.glob("*.json")}


def write_record(record: RunRecord, path: Path) -> None:
    """One line for each field."""
    fields = {"format": FORMAT_VERSION, **record.model_dump()}
    write_text(path, "{\n" + ",\n".join(f'"{key}": {json.dumps(value)}' for key, value in fields.items()) + "\n}\n")


def is_recorded(run: Run, records: Records) -> bool:
    return run.id in records and (not run.scores_test or "test" in records[run.id].splits)
