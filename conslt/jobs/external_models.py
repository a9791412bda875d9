"""Binds a config to the models that it learns from: a pretrained one, that of `--init-from`, and teachers."""

from collections.abc import Collection, Iterable
from pathlib import Path

from conslt.config.huggingface import resolve_model
from conslt.config.plugins import trust_plugins
from conslt.config.presets import load_preset
from conslt.config.schema import Config, Settings
from conslt.errors import InputError
from conslt.inference.model_files import CONFIG_FILE, WEIGHTS_FILE
from conslt.storage.digests import compute_files_digest

# Prefixes of the settings that a model's weights and vocabulary fix.
_ARCHITECTURE_SETTINGS = ("model.", "encoder.", "data.input", "data.tokenizer", "data.frame_", "data.pose_")
_ADJUSTABLE_SETTINGS = ("model.dropout", "model.lora_rank")
# These concern one corpus, so a further training must ask for them again.
_UNINHERITED_SETTINGS = (
    "data.train_fraction",
    "data.skip_missing",
    "data.allow_overlap",
    "distillation.teachers",
    "distillation.digest",
    "distillation.synthetic_ratio",
)
_BUILT_IN_MODEL_SETTINGS = (
    "model.width",
    "model.feed_forward",
    "model.conv_layers",
    "model.encoder_layers",
    "model.decoder_layers",
    "model.heads",
    "model.init_gain",
    "data.tokenizer",
)
_PRETRAINED_MODEL_SETTINGS = (
    "model.lora_rank",
    "model.pretrained_revision",
    "model.source_language",
    "model.target_language",
)


def inherit_config(directory: Path, preset: Config | None, overrides: Settings, trust_code: bool) -> Config:
    """The config of the model in `directory`, or else `preset` with that model's architecture."""
    stored = _load_model_config(directory, "--init-from")
    settings, defaults = stored.get_settings(), Config().get_settings()
    for name, value in overrides.items():
        if _is_architecture_setting(name) and value != settings.get(name):
            raise InputError(f"{name} is {settings.get(name)} in {directory}, and --init-from cannot change it.")
    if preset:
        config = preset.apply_overrides({name: settings[name] for name in filter(_is_architecture_setting, settings)})
    else:
        config = stored.apply_overrides({name: defaults[name] for name in _UNINHERITED_SETTINGS})
    trust_plugins(stored.model_plugins if preset else stored.plugins, directory, trust_code)
    return config


def bind_external_models(config: Config, overrides: Settings) -> Config:
    """Record what `train.init_from` or `model.pretrained` holds now, so that a change to it never resumes."""
    model = config.model
    if config.train.init_from:
        directory = Path(config.train.init_from).expanduser().resolve()
        digest = compute_models_digest([directory])
        return config.apply_overrides({"train.init_from": str(directory), "train.init_digest": digest})
    if not model.pretrained:
        return config
    is_inherited_revision = "model.pretrained" in overrides and "model.pretrained_revision" not in overrides
    location, revision = resolve_model(model.pretrained, None if is_inherited_revision else model.pretrained_revision)
    return config.apply_overrides({"model.pretrained": location, "model.pretrained_revision": revision})


def bind_teachers(config: Config, teachers: Iterable[Path], trust_code: bool) -> Config:
    """Record the model directories `teachers` and what they hold now, so that a change to them never resumes."""
    directories = [teacher.resolve() for teacher in teachers]
    for directory in directories:
        trust_plugins(_load_model_config(directory, "--teacher").model_plugins, directory, trust_code)
    digest = compute_models_digest(directories) if directories else None
    return config.apply_overrides({"distillation.teachers": list(map(str, directories)), "distillation.digest": digest})


def compute_models_digest(directories: Iterable[Path]) -> str:
    return compute_files_digest(directory / name for directory in directories for name in (WEIGHTS_FILE, CONFIG_FILE))


def get_content_digests(config: Config) -> Settings:
    """The settings that identify local files. A Hub model's revision is not one, since it can be downloaded again."""
    digests: Settings = {f"{section}.source_digest": plugin.source_digest for section, plugin in config.plugins.items()}
    if Path(config.model.pretrained or "").is_absolute():
        digests["model.pretrained_revision"] = config.model.pretrained_revision
    return digests | {"train.init_digest": config.train.init_digest, "distillation.digest": config.distillation.digest}


def check_model_settings(config: Config, given: Collection[str], searched: Collection[str]) -> None:
    """Refuse a setting that the model ignores, or that is `searched` although `train.init_from` fixes it."""
    pretrained = config.model.pretrained
    has_teachers = bool(config.distillation.teachers)
    if config.distillation.synthetic_ratio and not has_teachers:
        raise InputError("distillation.synthetic_ratio needs models that translate its rows. Add --teacher MODEL.")
    for name in (*given, *searched):
        if not has_teachers and name in ("distillation.weight", "distillation.synthetic_ratio"):
            raise InputError(f"{name} has no effect without a teacher. Add --teacher MODEL.")
        if name == "decode.reverse_weight" and not (config.model.reverse_layers or "model.reverse_layers" in searched):
            raise InputError(f"{name} has no effect without a reverse model. Add --set model.reverse_layers=2.")
        if pretrained and name in _BUILT_IN_MODEL_SETTINGS:
            raise InputError(f"{name} has no effect, because {pretrained} determines it. Omit it.")
        if not pretrained and name in _PRETRAINED_MODEL_SETTINGS:
            raise InputError(f"{name} has no effect without model.pretrained. Add --set model.pretrained=ID.")
        if config.train.init_from and name in searched and _is_architecture_setting(name):
            raise InputError(f"{name} cannot be searched, because the model of train.init_from fixes it.")


def _load_model_config(directory: Path, option: str) -> Config:
    if not (directory / WEIGHTS_FILE).is_file():
        raise InputError(f"{option} {directory} is not a finished model: it has no {WEIGHTS_FILE}.")
    return load_preset(directory / CONFIG_FILE)


def _is_architecture_setting(name: str) -> bool:
    return name.startswith(_ARCHITECTURE_SETTINGS) and name not in _ADJUSTABLE_SETTINGS
