"""Strict YAML parsing, with limits on size and depth."""

from collections.abc import Hashable
from pathlib import Path
from typing import Any

import yaml

from conslt.errors import InputError
from conslt.storage.text_files import read_text

MAX_YAML_CHARACTERS = 100_000
MAX_YAML_DEPTH = 10


class _StrictLoader(yaml.SafeLoader):
    """Rejects duplicate keys, of which PyYAML silently keeps the last."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise yaml.MarkedYAMLError(problem=f"'{key.value}' is given twice", problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


def _construct_decimal(loader: yaml.SafeLoader, node: yaml.ScalarNode) -> int | str:
    """Parse base 10 only: YAML 1.1 reads 010 as 8, and 1:30 as 90."""
    return int(node.value) if node.value.lstrip("+-").replace("_", "").isdecimal() else node.value


_StrictLoader.add_constructor("tag:yaml.org,2002:int", _construct_decimal)


def parse_yaml(text: str, origin: str) -> Any:
    if len(text) > MAX_YAML_CHARACTERS:
        raise InputError(f"{origin} is longer than {MAX_YAML_CHARACTERS:,} characters, too long for settings.")
    try:
        depth = 0
        for event in yaml.parse(text, yaml.SafeLoader):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > MAX_YAML_DEPTH:
                raise InputError(f"{origin} is nested more than {MAX_YAML_DEPTH} deep.")
            if isinstance(event, yaml.AliasEvent):  # a few lines of aliases can expand to gigabytes
                raise InputError(f"{origin} uses the alias *{event.anchor}. Write its value out.")
        return yaml.load(text, _StrictLoader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{origin}{line}: not valid YAML: {error.problem}.") from error
    except InputError:
        raise
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(f"{origin}: not valid YAML: {str(error).splitlines()[0]}.") from error


def read_yaml_map(path: Path) -> dict[str, Any]:
    content = parse_yaml(read_text(path), str(path))
    if not isinstance(content, dict):
        raise InputError(f"{path} must hold lines of the form 'name: value'.")
    return {str(key): value for key, value in content.items()}
