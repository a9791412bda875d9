"""The built-in presets, which are the YAML files beside this module, and users' preset files."""

from pathlib import Path

from conslt.config.schema import Config, Settings, exclude_machine_settings
from conslt.config.setting_names import flatten_settings
from conslt.errors import InputError
from conslt.storage.json_records import strip_format_version
from conslt.storage.yaml_files import read_yaml_map

PRESET_DIRECTORY = Path(__file__).parent


def find_yaml(name: str | Path, built_in_directory: Path, kind: str) -> Path:
    """The built-in file of that name, or else the user's file."""
    built_in = {path.stem: path for path in sorted(built_in_directory.glob("*.yaml"))}
    path = built_in.get(str(name), Path(name))
    if not path.is_file():
        raise InputError(f"no {kind} '{name}'. Give a YAML file or one of: {', '.join(built_in)}.")
    return path


def list_presets() -> list[str]:
    return sorted(path.stem for path in PRESET_DIRECTORY.glob("*.yaml"))


def read_preset(preset: str | Path) -> Settings:
    """The entries of a built-in preset or of a user's file, by dotted name."""
    path = find_yaml(preset, PRESET_DIRECTORY, "preset")
    return flatten_settings(read_yaml_map(path), str(path))


def choose_pretrained_preset(overrides: Settings) -> str | None:
    """The default preset, if `overrides` name a pretrained model."""
    if not overrides.get("model.pretrained"):
        return None
    return "pretrained-lora" if overrides.get("model.lora_rank") else "pretrained"


def load_preset(preset: str | Path) -> Config:
    """A built-in preset, or a file of overrides to the preset that it names under `preset` (by default `compact`)."""
    path, content = find_yaml(preset, PRESET_DIRECTORY, "preset"), read_preset(preset)
    if "format" in content:  # a model's config.yaml is complete, so a later change to a preset does not affect it
        settings = strip_format_version(content, path)
        # Format 1 recorded the device and thread count of the worker that trained the model.
        return Config().apply_overrides(
            exclude_machine_settings(settings) if content["format"] == 1 else settings, str(path)
        )
    base = Config()
    if "preset" in content or path.parent != PRESET_DIRECTORY:
        base_name = str(content.pop("preset", choose_pretrained_preset(content) or "compact")).strip().lower()
        if base_name not in list_presets():
            raise InputError(f"{path}: 'preset' must be one of {', '.join(list_presets())}.")
        base = load_preset(base_name)
    return base.apply_overrides(content, str(path))
