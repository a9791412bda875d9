"""Typed JSON records with a format version."""

import json
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from conslt.errors import InputError
from conslt.storage.atomic_writes import write_text
from conslt.storage.text_files import read_text

FORMAT_VERSION = 2
RESTORE_HINT = "Restore it from a backup, or run again with another --out or --name."
OMIT_IF_NONE = Field(exclude_if=lambda value: value is None)  # annotates a field whose key is absent when unset


class Record(BaseModel):
    """Field names are stored keys: renaming one requires an alias or a migration."""

    model_config = ConfigDict(frozen=True)

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            return cls.model_validate(strip_format_version(json.loads(read_text(path)), path))
        except json.JSONDecodeError as error:
            raise InputError(f"{path} is damaged at line {error.lineno}: {error.msg}. {RESTORE_HINT}") from error
        except ValidationError as error:
            first = error.errors()[0]
            key = ".".join(map(str, first["loc"]))
            raise InputError(f"{path} is damaged at '{key}': {first['msg'].lower()}. {RESTORE_HINT}") from error

    @classmethod
    def load_if_exists(cls, path: Path) -> Self | None:
        return cls.load(path) if path.exists() else None

    def save(self, path: Path) -> None:
        write_text(
            path, json.dumps({"format": FORMAT_VERSION, **self.model_dump()}, indent=2, ensure_ascii=False) + "\n"
        )

    def replace(self, **changes: object) -> Self:
        return self.model_copy(update=changes)


def strip_format_version(content: Any, path: Path) -> dict[str, Any]:
    """Return stored `content` without its `format` key, after checking that this release reads that version."""
    if not isinstance(content, dict) or not isinstance(content.get("format"), int):
        raise InputError(f"{path} was not written by ConSLT: it has no format number.")
    if content["format"] > FORMAT_VERSION:
        raise InputError(
            f"{path} has format {content['format']}; this release reads up to {FORMAT_VERSION}. Upgrade ConSLT."
        )
    return {key: value for key, value in content.items() if key != "format"}
