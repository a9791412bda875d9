"""Parsing of `--set KEY=VALUE` flags."""

from collections.abc import Iterable

from conslt.config.schema import Settings
from conslt.config.setting_names import normalize_setting_name
from conslt.errors import InputError
from conslt.storage.yaml_files import parse_yaml


def parse_assignments(assignments: Iterable[str]) -> Settings:
    """The values by dotted name, parsed as YAML and not yet validated."""
    overrides = {}
    for assignment in assignments:
        name, equals, value = assignment.partition("=")
        if not equals or not value.strip():
            raise InputError(f"--set {assignment}: write KEY=VALUE, such as model.dropout=0.2.")
        overrides[normalize_setting_name(name)] = parse_yaml(value, f"--set {name}")
    return overrides
