"""The complete state of an MLflow run. Writing a snapshot twice has the effect of writing it once."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from conslt.data.corpus import compute_digest

PARENT_KEY = "parent"


class MetricPoint(NamedTuple):
    name: str
    value: float
    time: float
    step: int


@dataclass(frozen=True)
class RunSnapshot:
    key: str  # unique among the runs of one output directory
    name: str
    status: str
    params: Mapping[str, object]
    tags: dict[str, str]
    metrics: list[MetricPoint] = field(default_factory=list)
    artifacts: list[Path] = field(default_factory=list)
    is_nested: bool = False
    model_directory: Path | None = None  # logged as an MLflow model

    @property
    def digest(self) -> str:
        content = [self.status, self.tags.get("conslt.state"), self.metrics]
        return compute_digest([*content, "model"] if self.model_directory else content)
