"""A search space: a YAML map from any setting to a range or a list of choices."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import pydantic

from conslt.config.plugins import is_float_argument
from conslt.config.presets import find_yaml
from conslt.config.schema import (
    MACHINE_SETTINGS,
    Config,
    Scalar,
    Settings,
    check_setting_name,
    parse_setting_value,
)
from conslt.config.setting_names import iterate_settings, split_plugin_setting
from conslt.errors import InputError, suggest_correction
from conslt.storage.json_records import OMIT_IF_NONE
from conslt.storage.yaml_files import read_yaml_map

SPACE_DIRECTORY = Path(__file__).parent / "spaces"
_RANGE_KEYS = ("low", "high", "log", "first")
# Searching the seed would optimize noise. The others change the objective, the data or only the machine.
_UNSEARCHABLE_SETTINGS = (
    "train.seed",
    "train.metric",
    "data.input",
    "data.tokenizer",
    "data.gloss_separator",
    "data.train_fraction",
    "model.pretrained",
    "model.pretrained_revision",
    "train.init_from",
    "train.init_digest",
    "distillation.teachers",
    "distillation.digest",
    "data.skip_missing",
    "data.allow_overlap",
    *MACHINE_SETTINGS,
)
_UNSEARCHABLE_PLUGIN_SETTINGS = r"metrics\..*|.*\.(class_path|source_digest)"


@pydantic.dataclasses.dataclass(frozen=True)
class Range:
    low: int | float  # int for an integer setting
    high: int | float
    log: bool = False
    first: Annotated[int | float | None, OMIT_IF_NONE] = None  # the value in trial 0

    def __contains__(self, value: Any) -> bool:
        return value is not None and self.low <= value <= self.high


type Dimension = Range | list[Scalar]
type Space = dict[str, Dimension]


def load_space(name: str | Path, fixed: Iterable[str] = ()) -> Space:
    """The space without the settings that the user has `fixed` with --set."""
    path = find_yaml(name, SPACE_DIRECTORY, "space")
    space = parse_space(read_yaml_map(path), str(path))
    searched = {setting: dimension for setting, dimension in space.items() if setting not in fixed}
    if not searched:
        raise InputError(f"{path} leaves nothing to search{': --set fixes all its settings' if space else ''}.")
    return searched


def parse_space(content: Mapping[str, Any], origin: str) -> Space:
    space: Space = {}
    for setting, dimension in iterate_settings(content, leaf_keys=("low", "high")):
        check_setting_name(setting, f"{origin}: ")
        if setting in space:
            raise InputError(f"{origin}: {setting} is given twice.")
        if setting in _UNSEARCHABLE_SETTINGS or re.fullmatch(_UNSEARCHABLE_PLUGIN_SETTINGS, setting):
            raise InputError(f"{origin}: {setting} cannot be searched.")
        space[setting] = _parse_dimension(setting, dimension, origin)
    return space


def _parse_dimension(setting: str, entry: Any, origin: str) -> Dimension:
    if isinstance(entry, list) and entry:
        choices = list(dict.fromkeys(parse_setting_value(setting, choice, origin) for choice in entry))
        if any(isinstance(choice, tuple) for choice in choices):
            raise InputError(f"{origin}: a choice of {setting} cannot be a list. Search a name or number for it.")
        return choices
    location = f"{origin}: {setting}"
    entry = {str(key).lower(): value for key, value in entry.items()} if isinstance(entry, dict) else {}
    for key in entry.keys() - set(_RANGE_KEYS):
        raise InputError(f"{location} has the unknown entry '{key:.40}'.{suggest_correction(key, _RANGE_KEYS)}")
    if not {"low", "high"} <= entry.keys() or not isinstance(entry.get("log", False), bool):
        raise InputError(f"{location} must be a list of choices, or a range such as {{low: 0.1, high: 1, log: true}}.")
    values = {key: parse_setting_value(setting, value, origin) for key, value in entry.items() if key != "log"}
    if not all(type(value) in (int, float) for value in values.values()):
        raise InputError(f"{location}: a range needs numbers. Give a list of choices.")
    if any(isinstance(value, float) for value in values.values()):  # a plug-in's argument has no declared type
        values = {key: float(value) for key, value in values.items()}
    dimension = Range(**values, log=entry.get("log", False))
    if dimension.low >= dimension.high or (dimension.first is not None and dimension.first not in dimension):
        raise InputError(f"{location}: low must be less than high, and first must lie between them.")
    if dimension.log and dimension.low <= 0:
        raise InputError(f"{location}: a log range must start above 0.")
    return dimension


def list_extreme_values(dimension: Dimension) -> list[Any]:
    """The bounds of a range, or all choices."""
    return [dimension.low, dimension.high] if isinstance(dimension, Range) else dimension


def get_largest_settings(space: Space, config: Config) -> Settings:
    """The config's settings, with each searched size at the value that needs the most memory."""
    settings = dict(config.get_settings())
    for name, dimension in space.items():
        if all(type(value) is int for value in list_extreme_values(dimension)):
            settings[name] = (min if name == "data.frame_stride" else max)(list_extreme_values(dimension))
    return settings


def cap_negatives(space: Space, word_count: int) -> Space:
    """Every K above the vocabulary's size trains the same model, so trials there would be wasted."""
    dimension = space.get("contrastive.negatives")
    if not isinstance(dimension, Range) or dimension.high <= word_count:
        return space
    capped: Dimension = (
        replace(dimension, high=word_count, first=dimension.first and min(dimension.first, word_count))
        if dimension.low < word_count
        else [word_count]
    )
    return space | {"contrastive.negatives": capped}


def resolve_argument_ranges(space: Space, config: Config) -> Space:
    """A range with integer bounds becomes continuous if the plug-in's constructor takes a float there."""
    resolved = dict(space)
    for name, dimension in space.items():
        if isinstance(dimension, Range) and (parts := split_plugin_setting(name)):
            section, key = parts
            if is_float_argument(section, config.plugins[section], key.removeprefix("init_args.")):
                resolved[name] = replace(dimension, low=float(dimension.low), high=float(dimension.high))
    return resolved


def get_initial_params(space: Space, config: Config) -> Settings:
    """Trial 0's values: each range's `first`, or else the preset's value if the space holds it."""
    params = {}
    for setting, dimension in space.items():
        first = dimension.first if isinstance(dimension, Range) else None
        value = config.get_settings().get(setting) if first is None else first
        if value in dimension:
            params[setting] = value
    return params
