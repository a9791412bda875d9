"""The schema of corpus.yaml."""

from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, Field, JsonValue, StrictBool, StrictStr, ValidationError

from conslt.data.readers.columns import ROLE_HEADINGS
from conslt.data.split_names import SPLIT_NAMES
from conslt.errors import InputError, suggest_correction
from conslt.storage.yaml_files import read_yaml_map

CORPUS_FILE = "corpus.yaml"
PARALLEL_ROLES = ("text", "glosses", "skeletons", "names")


def _lowercase(value: object) -> object:
    if isinstance(value, dict):
        return {str(key).lower(): item for key, item in value.items()}
    return value.lower() if isinstance(value, str) else value


def _wrap_in_list(value: object) -> object:
    return value if isinstance(value, list) else [] if value is None else [value]


type NamesByRole = Annotated[
    dict[str, Annotated[list[StrictStr], BeforeValidator(_wrap_in_list)]],
    BeforeValidator(_lowercase),
    Field(min_length=1),
]
type _PointCount = Annotated[int, Field(strict=True, gt=0)]


class CorpusFile(BaseModel):
    """Each description completes the error message "'KEY' must …"."""

    splits: dict[str, StrictStr | NamesByRole] = Field(
        description=f"name a file, or map any of {', '.join(PARALLEL_ROLES)} to names"
    )
    columns: NamesByRole | None = Field(None, description=f"map any of {', '.join(ROLE_HEADINGS)} to names")
    features: StrictStr | None = Field(None, description="name a directory or a file")
    fps: float | None = Field(None, gt=0, le=1000, strict=True, description="be a number above 0 and at most 1000")
    glosses: Annotated[Literal["gold", "predicted"] | None, BeforeValidator(_lowercase)] = Field(
        None, description="be gold or predicted"
    )
    keypoints: StrictStr | Annotated[list[StrictStr | _PointCount], Field(min_length=1)] | None = Field(
        None, description="name a layout, or list its parts and the counts of unused points between them"
    )
    extractor: dict[str, JsonValue] | None = Field(None, description="map names to numbers, text, lists or maps")
    synthetic: StrictBool = Field(False, description="be true or false")


def read_corpus_file(path: Path) -> CorpusFile:
    content = {key.lower(): value for key, value in read_yaml_map(path).items()}
    _check_keys(content, [*SPLIT_NAMES, *(name for name in CorpusFile.model_fields if name != "splits")], f"{path}:")
    splits = {}
    for key in [key for key in content if key in SPLIT_NAMES]:
        if SPLIT_NAMES[key] in splits:
            raise InputError(f"{path} gives the {SPLIT_NAMES[key]} split twice.")
        splits[SPLIT_NAMES[key]] = content.pop(key)
    try:
        corpus_file = CorpusFile(splits=splits, **content)
    except ValidationError as error:
        name, *location = error.errors()[0]["loc"]
        key = str(location[0] if name == "splits" else name)
        raise InputError(f"{path}: '{key}' must {CorpusFile.model_fields[str(name)].description}.") from error
    _check_keys(corpus_file.columns or {}, ROLE_HEADINGS, f"{path}: 'columns' has the")
    for split, entry in corpus_file.splits.items():
        if isinstance(entry, dict):
            _check_keys(entry, PARALLEL_ROLES, f"{path}: '{split}' has the")
            if not all(entry.values()):
                raise InputError(f"{path}: each entry of '{split}' must name a file.")
    return corpus_file


def _check_keys(keys: Iterable[str], allowed: Collection[str], prefix: str) -> None:
    for key in keys:
        if key not in allowed:
            raise InputError(f"{prefix} unknown entry '{key:.60}'.{suggest_correction(key, allowed)}")
