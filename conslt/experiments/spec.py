"""Resolves a command's data, preset and settings to a validated corpus and config, before Ray starts."""

import uuid
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from conslt.config.plugins import bind_plugins, describe_plugins
from conslt.config.presets import choose_pretrained_preset, list_presets, load_preset, read_preset
from conslt.config.schema import MACHINE_SETTINGS, Config, Settings, exclude_machine_settings, parse_setting_value
from conslt.config.setting_names import flatten_settings
from conslt.data.corpus import Corpus, Split
from conslt.data.datasets.demo import DEMO_CORPORA
from conslt.data.loading import CorpusSource
from conslt.data.split_names import SPLITS
from conslt.data.validation import check_recognizable
from conslt.data.vocabulary import choose_vocabulary_settings, describe_tokenization
from conslt.data.writing import DataArgument, store_data
from conslt.errors import InputError
from conslt.evaluation.metrics import is_too_short_for_bleu
from conslt.experiments.manifest import STUDY_FILE, CommandArguments, CorpusLocation, Manifest
from conslt.experiments.model_loading import list_model_directories
from conslt.experiments.output_directory import INPUTS_DIRECTORY
from conslt.formatting import LOSS_SYMBOLS, format_params
from conslt.jobs.external_models import (
    bind_external_models,
    bind_teachers,
    check_model_settings,
    get_content_digests,
    inherit_config,
)
from conslt.jobs.identity import Identity
from conslt.jobs.results import BEST_FILE, BestResult
from conslt.storage.paths import format_relative_path


@dataclass(frozen=True)
class ExperimentSpec:
    corpus: Corpus
    corpus_path: Path | None  # None for a built-in corpus
    config: Config
    arguments: CommandArguments
    preset_label: str

    @property
    def identity(self) -> Identity:
        return Identity(data=self.corpus.describe(self.config.data.input), config=self.config)

    @property
    def test_fingerprint(self) -> str | None:
        return self.corpus.splits["test"].fingerprint if "test" in self.corpus.splits else None

    @cached_property
    def train_overlap_percent(self) -> dict[str, float]:
        return self.corpus.sample_train(self.config.data.train_fraction).train_overlap_percent

    def build_manifest(self, kind: str, directory: Path) -> Manifest:
        path = self.corpus_path and self.corpus_path.resolve()
        return Manifest(
            id=uuid.uuid4().hex,
            kind=kind,
            data=self.identity.data,
            config=self.config,
            location=CorpusLocation(relative=format_relative_path(path, directory), absolute=str(path))
            if path
            else None,
            arguments=self.arguments,
            preset_label=self.preset_label,
            bleu_tokenizer=self.corpus.bleu_tokenizer,
        )

    def describe(self, varied: Collection[str]) -> list[str]:
        """The lines that precede training. `varied` names the settings that differ between the command's jobs."""
        settings, decode = self.config.get_settings(), self.config.decode
        loss = format_params({name: "varied" if name in varied else settings[name] for name in LOSS_SYMBOLS})
        decoding = [f"beam {decode.beam}"]
        decoding += [f"lexicon weight {decode.lexicon_weight:g}"] if self.config.has_lexicon else []
        decoding += [f"reverse model weight {decode.reverse_weight:g}"] if self.config.model.reverse_layers else []
        decoding += ["minimum Bayes risk" if decode.ranking == "consensus" else "highest score"]
        decoding += [f"{name} varied" for name in varied if name.startswith("decode.")]
        tokenization = describe_tokenization(self.corpus.splits["train"], self.config)
        lines = [
            *self.corpus.sources,
            tokenization,
            f"Preset {self.preset_label}: {loss}; decoding: {', '.join(decoding)}",
        ]
        if teachers := self.config.distillation.teachers:
            lines.append(
                f"Teachers, which run before the first step unless their output is cached: {', '.join(teachers)}"
            )
        if self.config.plugins:
            lines.append(f"Running plug-ins: {describe_plugins(self.config.plugins)}")
        if self.config.train.metric == "chrf" and not (
            self.arguments.study or "train.metric" in self.arguments.overrides
        ):
            lines.append("Selecting by dev chrF, because most training sentences are too short for BLEU-4.")
        return lines


def build_spec(
    data: DataArgument,
    preset: str | Path | Config | None,
    settings: Mapping[str, object],
    test: bool | None,
    trust_code: bool = False,
) -> ExperimentSpec:
    """Reads the test split only if `test` is true, or if it is None and the corpus has one."""
    overrides = {
        name: parse_setting_value(name, value) for name, value in flatten_settings(settings, "settings").items()
    }
    base = load_preset(preset) if isinstance(preset, str | Path) else preset
    preset_name = str(preset) if isinstance(preset, str | Path) else None
    content = read_preset(preset_name) if preset_name and preset_name not in list_presets() else None
    arguments = CommandArguments(preset=preset_name, settings=overrides, preset_content=content)
    stored_plugins = []  # whose source is the one stored with the model, not a file of the user's
    if init_from := arguments.overrides.get("train.init_from"):
        base = inherit_config(Path(str(init_from)).expanduser(), base, arguments.overrides, trust_code)
        stored_plugins = [
            section
            for section, plugin in base.plugins.items()
            if plugin.source_digest and f"{section}.class_path" not in overrides
        ]

    data_overrides = {name: value for name, value in overrides.items() if name.startswith("data.")}
    data_config = Config(data=(base or Config()).data).apply_overrides(data_overrides).data
    source = CorpusSource(store_data(data, INPUTS_DIRECTORY), data_config)
    splits = SPLITS if test or (test is None and "test" in source.splits) else SPLITS[:2]
    corpus = source.load(splits, data_config.input if base or "data.input" in overrides else None)

    if base is None:
        preset_name, base = _choose_default_preset(source, corpus.splits["train"], overrides)
    config = bind_external_models(base.apply_overrides(overrides), overrides)
    config = bind_teachers(config, list_model_directories(*config.distillation.teachers), trust_code)
    config = bind_plugins(config, stored_plugins)
    if not (isinstance(preset, Config) or "format" in (content or {})):  # a stored config is complete
        defaults = _choose_corpus_defaults(source, corpus.splits["train"], config)
        # An explicit data.tokenizer=auto is still resolved.
        config = config.apply_overrides(
            {name: value for name, value in defaults.items() if arguments.overrides.get(name, "auto") == "auto"}
        )
    if config.train.ctc_weight:
        check_recognizable(corpus.splits["train"], config.data)
    return ExperimentSpec(corpus, source.path, config, arguments, preset_name or f"of {init_from}")


def _choose_default_preset(source: CorpusSource, train: Split, overrides: Settings) -> tuple[str, Config]:
    """A pretrained model takes its preprocessing of features from the built-in model's default."""
    family = "demo" if source.path is None and source.name in DEMO_CORPORA else "compact"
    name = f"{family}-sign" if train.features else family
    config = load_preset(name)
    if pretrained_name := choose_pretrained_preset(overrides):
        return pretrained_name, load_preset(pretrained_name).model_copy(
            update={"data": config.data, "augment": config.augment}
        )
    return name, config


def _choose_corpus_defaults(source: CorpusSource, train: Split, config: Config) -> Settings:
    """They become part of the config, so a stored one means the same after these rules change."""
    # The presets of the built-in corpora are tuned for words.
    defaults = choose_vocabulary_settings(train, config) if source.path or config.model.copy_attention else {}
    if config.train.init_from:
        defaults = {}
    if config.train.metric == "bleu" and is_too_short_for_bleu(train.texts):
        defaults["train.metric"] = "chrf"
    return defaults


def build_winner_spec(
    study_directory: Path,
    data: DataArgument | None,
    settings: Mapping[str, object],
    test: bool | None,
    trust_code: bool = False,
) -> ExperimentSpec:
    name, best = study_directory.name, BestResult.load_if_exists(study_directory / BEST_FILE)
    if best is None:
        raise InputError(f"study {name} has not finished. Wait for its search to end, or rerun that command.")
    manifest = Manifest.load(study_directory / STUDY_FILE)
    config = _copy_machine_settings(Config(), best.config)  # the search's machine does not constrain this one
    data = manifest.locate_corpus(study_directory) if data is None else data
    spec = build_spec(data, config, settings, test, trust_code)
    preset_label = manifest.preset_label or (manifest.arguments and manifest.arguments.preset) or "default"
    return replace(
        spec, arguments=spec.arguments.replace(study=name), preset_label=f"{preset_label}, as tuned in {name}"
    )


def restore_config(spec: ExperimentSpec, manifest_path: Path) -> ExperimentSpec:
    """Take the config from the manifest if it was created with the same arguments.

    A run therefore resumes after its preset has changed. With other arguments `spec` keeps its config, which
    `create_or_validate_manifest` accepts only if it equals the stored one.
    """
    manifest, requested = Manifest.load_if_exists(manifest_path), spec.arguments
    if requested.study or manifest is None:
        return spec
    config, stored = _copy_machine_settings(spec.config, manifest.config), manifest.arguments
    if config == spec.config or config.plugins.keys() != spec.config.plugins.keys():
        return spec
    config = config.apply_overrides(get_content_digests(spec.config))  # an edited file must differ from the manifest
    if config == spec.config:
        return spec
    if stored is None or (requested.preset_content and not stored.preset_content and stored.preset == requested.preset):
        preset_label = _infer_preset(config, requested)
    else:
        preset_label = spec.preset_label if stored.selects_same_config(requested) else None
    return (
        replace(spec, config=config, preset_label=f"{preset_label}, as stored in {manifest_path}")
        if preset_label
        else spec
    )


def _copy_machine_settings(source: Config, target: Config) -> Config:
    return target.apply_overrides({name: source.get_settings()[name] for name in MACHINE_SETTINGS})


def _infer_preset(config: Config, arguments: CommandArguments) -> str | None:
    """The built-in preset that gives `config` with the user's overrides, among those that `arguments` allow.

    Format 1 stored no arguments in run.json, and no content of a preset file in study.json.
    """
    content, overrides = arguments.preset_content, exclude_machine_settings(arguments.overrides)
    named = arguments.preset if content is None else content.get("preset")
    inactive = (
        set() if config.contrastive.weight else {"contrastive.temperature", "contrastive.negatives"} - overrides.keys()
    )
    for name in [str(named).strip().lower()] if named else list_presets():
        expected = load_preset(name).get_identity_settings() | overrides
        if {key for key, value in config.get_identity_settings().items() if value != expected[key]} <= inactive:
            return name
    return None


def check_external_code(config: Config, corpus: Corpus) -> None:
    """Only a config that needs the check imports torch."""
    if config.plugins or config.model.pretrained or config.train.init_from or config.distillation.teachers:
        from conslt.training.preflight import run_preflight

        run_preflight(config, corpus)


def check_effective_settings(spec: ExperimentSpec, varied: Collection[str] = ()) -> None:
    """Refuse a setting, given or `varied`, that cannot affect any training."""
    check_model_settings(spec.config, spec.arguments.settings, varied)
    loss, content = spec.config.contrastive, spec.arguments.preset_content or {}
    # A file that states α is complete in itself, and --set contrastive.weight=0 may make its control.
    names = [*spec.arguments.settings, *varied, *(() if "contrastive.weight" in content else content)]
    inactive = [name for name in names if name.startswith("contrastive.") and name != "contrastive.weight"]
    if inactive and not loss.weight and "contrastive.weight" not in varied:
        if "contrastive.weight" not in spec.arguments.settings:
            raise InputError(
                f"{inactive[0]} has no effect, because contrastive.weight is 0 in preset {spec.preset_label}. "
                "Add --set contrastive.weight=0.5."
            )
        if inactive[0] not in content:
            remedy = "a --space without it" if inactive[0] in varied else "omit it"
            raise InputError(
                f"{inactive[0]} has no effect with contrastive.weight=0. Give a weight above 0, or {remedy}."
            )
    if "contrastive.pool" in names and loss.level == "sentence" and "contrastive.level" not in varied:
        raise InputError("contrastive.pool has no effect with contrastive.level=sentence. Omit one of them.")
