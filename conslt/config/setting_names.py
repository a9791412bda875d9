"""Dotted names of settings, such as `model.dropout` and `losses.margin.init_args.margin`."""

import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from conslt.errors import InputError, suggest_correction

_PLUGIN_SETTING = re.compile(
    r"(?P<section>encoder|(?:losses|metrics)\.[a-z][a-z0-9_-]{0,39})\."
    r"(?P<key>class_path|source_digest|weight|init_args\.[^\W\d]\w*)"
)
_PLUGIN_FORMS = {
    "losses": "losses.NAME.class_path, losses.NAME.weight or losses.NAME.init_args.ARGUMENT",
    "metrics": "metrics.NAME.class_path or metrics.NAME.init_args.ARGUMENT",
    "encoder": "encoder.class_path or encoder.init_args.ARGUMENT",
}


def normalize_setting_name(name: str) -> str:
    """Lower case, except for the name of a plug-in's argument."""
    section, separator, argument = [*re.split(r"(\.init_args\.)", name.strip(), maxsplit=1, flags=re.I), "", ""][:3]
    return (section + separator).lower() + argument


def split_plugin_setting(name: str) -> tuple[str, str] | None:
    """Such as ("losses.margin", "init_args.margin"). None if `name` is not a plug-in's setting."""
    match = _PLUGIN_SETTING.fullmatch(name)
    is_valid = match and (match["key"] != "weight" or name.startswith("losses."))
    return (match["section"], match["key"]) if match and is_valid else None


def check_name(name: str, known_names: Collection[str], prefix: str) -> None:
    if name in known_names or split_plugin_setting(name):
        return
    same_key = [known for known in known_names if known.endswith(f".{name.rpartition('.')[2]}")]
    hint = f" Did you mean '{same_key[0]}'?" if same_key else suggest_correction(name, known_names)
    if forms := _PLUGIN_FORMS.get(name.partition(".")[0]):
        hint = f" Write {forms}."
    raise InputError(f"{prefix}unknown setting '{name:.80}'.{hint}")


def iterate_settings(nested: Mapping[str, Any], leaf_keys: Collection[str] = ()) -> Iterator[tuple[str, Any]]:
    """Dotted names and values, from any mixture of maps and dotted names. A map with one of `leaf_keys` is a value."""

    def descend(name: str, content: Any) -> Iterator[tuple[str, Any]]:
        if not isinstance(content, dict) or not _has_children(name) or _is_leaf(name, content, leaf_keys):
            yield name, content
            return
        for key, value in content.items():
            yield from descend(normalize_setting_name(f"{name}.{key}"), value)

    for key, value in nested.items():
        yield from descend(normalize_setting_name(key), value)


def flatten_settings(nested: Mapping[str, Any], origin: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in iterate_settings(nested):
        if name in flat:
            raise InputError(f"{origin}: '{name}' is given twice.")
        flat[name] = value
    return flat


def assign_setting(nested: dict[str, Any], name: str, value: Any) -> dict[str, Any]:
    """Set the entry of `nested` that the dotted `name` denotes, and return `nested`."""
    *section_names, key = name.split(".")
    section = nested
    for section_name in section_names:
        section = section.setdefault(section_name, {})
    section[key] = value
    return nested


def _has_children(name: str) -> bool:
    return "." not in name or bool(re.fullmatch(r"(losses|metrics)\.[^.]+|.*\.init_args", name))


def _is_leaf(name: str, content: dict[str, Any], leaf_keys: Collection[str]) -> bool:
    return not name.endswith(".init_args") and any(key in content for key in leaf_keys)
