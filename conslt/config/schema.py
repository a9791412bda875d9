"""Every setting of a training, with its type and range."""

import operator
import re
from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError, ValidationInfo, field_validator, model_validator

from conslt.config.setting_names import assign_setting, check_name, flatten_settings
from conslt.errors import InputError
from conslt.runtime import DEVICE_PATTERN

type Scalar = bool | int | float | str | None
type SettingValue = Scalar | tuple[Scalar, ...]  # a plug-in's argument, or the teachers, may be a sequence
type Settings = dict[str, SettingValue]  # by dotted name

# These do not identify a training, so they may change when it resumes.
MACHINE_SETTINGS = ("train.threads", "train.device", "train.compile", "train.cuda_graph")
MAX_BEAM = 64
BUILT_IN_METRICS = ("bleu", "chrf", "loss")
_RESERVED_METRIC_NAME = re.compile(
    r"bleu[1-4]?|chrf|rouge_l(_papers)?|\w+_slrt|exact_match|wer|loss|signature|train_overlap_percent|values"
)
_CASE_SENSITIVE_FIELDS = (
    "pretrained",
    "pretrained_revision",
    "source_language",
    "target_language",
    "init_from",
    "teachers",
)
_CLASS_PATH = re.compile(r"[^\W\d]\w*(\.[^\W\d]\w*)*:[^\W\d]\w*")
_SCIENTIFIC_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)[eE][+-]?\d+")  # YAML 1.1 reads 1e-3 as text


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @field_validator("*", mode="before")
    @classmethod
    def _normalize_value(cls, value: Any, info: ValidationInfo) -> Any:
        if isinstance(value, bool) and cls.model_fields[str(info.field_name)].annotation is not bool:
            raise ValueError("true and false are not values of this setting")  # pydantic would take them as 1 and 0
        if not isinstance(value, str):
            return value
        return value.strip() if info.field_name in _CASE_SENSITIVE_FIELDS else value.strip().lower()


class DataConfig(Section):
    input: Literal["glosses", "features"] = Field("glosses", description="The model's input.")
    normalize_glosses: bool = Field(False, description="Strip PHOENIX14T's markers (`__ON__`, `loc-`, `-PLUSPLUS`).")
    frame_stride: int = Field(1, ge=1, le=64, description="Subsample frames by pooling windows of this size.")
    frame_pooling: Literal["mean", "concatenate"] = Field(
        "mean", description="`concatenate` makes the model's first layer a strided convolution."
    )
    pose_features: bool = Field(False, description="Select and normalize keypoints, if their layout is known.")
    tokenizer: Literal["auto", "word", "character", "subword"] = Field(
        "auto", description="Unit of the text's tokens; `auto` is [chosen from train](data.md#rare-words)."
    )
    gloss_separator: str | None = Field(
        None, min_length=1, max_length=8, description="What separates a row's glosses, besides spaces."
    )
    train_fraction: float = Field(
        1.0, gt=0, le=1, description="Train on a fixed random subset, which contains those of smaller fractions."
    )
    skip_missing: bool = Field(False, description="Drop training rows without glosses or a feature file.")
    allow_overlap: bool = Field(False, description="Accept clips, or mostly the same pairs, in two splits.")


class AugmentConfig(Section):
    speed: float = Field(0.0, ge=0, le=1, description="Resample each clip to a length of up to e^± this times its own.")
    frame_dropout: float = Field(0.0, ge=0, le=0.9, description="Probability of removing each frame.")
    affine: float = Field(0.0, ge=0, le=0.5, description="Poses: strength of random rotation, scale, shear and shift.")
    mirror: float = Field(0.0, ge=0, le=1, description="Poses: probability of exchanging a clip's left and right.")
    hand_dropout: float = Field(0.0, ge=0, le=0.9, description="Poses: probability of masking a hand in a span.")


class ModelConfig(Section):
    width: int = Field(512, ge=4, le=4096, description="Size of embeddings and states.")
    feed_forward: int = Field(2048, ge=4, le=32768, description="Inner size of the feed-forward blocks.")
    conv_layers: int = Field(0, ge=0, le=16, description="Temporal convolutions before the encoder; for features.")
    encoder_layers: int = Field(2, ge=1, le=48, description="Encoder depth.")
    decoder_layers: int = Field(2, ge=1, le=48, description="Decoder depth.")
    heads: int = Field(8, ge=1, le=64, description="Attention heads; must divide the width.")
    dropout: float = Field(0.3, ge=0, le=0.95, description="On embeddings, residual branches and feed-forward units.")
    init_gain: float = Field(1.0, gt=0, le=10, description="Gain of the Xavier initialisation of linear layers.")
    copy_attention: bool = Field(False, description="Let the decoder copy tokens from the glosses.")
    reverse_layers: int = Field(
        0, ge=0, le=48, description="Encoder and decoder depth of a [reverse model](method.md#decoding); 0 is none."
    )
    pretrained: str | None = Field(
        None, min_length=1, description="A [Hugging Face encoder-decoder](pretrained.md), by id or directory."
    )
    pretrained_revision: str | None = Field(
        None, description="Its commit on the Hub, by default the latest; for a directory, a digest that ConSLT sets."
    )
    lora_rank: int = Field(0, ge=0, le=1024, description="Train LoRA adapters of this rank; 0 trains the whole model.")
    target_language: str | None = Field(None, description="The text's code in a multilingual model, such as `de_DE`.")
    source_language: str | None = Field(None, description="The glosses' code; unset, the text's.")


class ContrastiveConfig(Section):
    temperature: float = Field(0.1, gt=0, description="τ, which divides the distances.")
    weight: float = Field(0.5, ge=0, description="α, the loss's weight; 0 is the plain baseline.")
    negatives: int = Field(500, ge=1, description="K, negatives for each token; all eligible words if fewer.")
    level: Literal["token", "sentence"] = Field("token", description="One vector a token, or their mean a sentence.")
    distance: Literal["kl", "cosine"] = Field("kl", description="Symmetric KL divergence, or 1 − cosine.")
    pool: Literal["vocabulary_minus_sentence", "vocabulary", "batch_minus_sentence", "batch"] = Field(
        "vocabulary_minus_sentence", description="The words that token negatives are drawn from."
    )


class TrainConfig(Section):
    seed: int = Field(0, ge=0, lt=2**32, description="Fixes initial weights, batch order, dropout and negatives.")
    init_from: str | None = Field(None, description="The model directory of `--init-from`.")
    init_digest: str | None = Field(None, description="A digest of that model, which ConSLT sets.")
    max_epochs: int = Field(30, ge=1, le=100_000, description="Passes over the training data.")
    max_steps: int | None = Field(None, ge=1, description="Updates, if that ends training before the epochs do.")
    batch_size: int = Field(2048, ge=1, description="Size of a batch, in `batch_unit`.")
    batch_unit: Literal["tokens", "sentences"] = Field(
        "tokens", description="Tokens are real ones, on each row's longer side."
    )
    accumulation_steps: int = Field(1, ge=1, le=1024, description="Batches whose gradients make one update.")
    min_batches: int = Field(1, ge=1, description="On a small corpus, shrink batches to get this many an epoch.")
    optimizer: Literal["adam", "muon"] = Field("adam", description="`muon` leaves embeddings and vectors to Adam.")
    learning_rate: float = Field(1e-3, gt=0, description="Peak learning rate.")
    schedule: Literal["linear", "noam", "plateau"] = Field(
        "linear",
        description="After warm-up: down to zero, as 1/√step, or ×0.7 after 8 validations without improvement.",
    )
    warmup_steps: int = Field(
        0, ge=0, description="Steps up to the peak rate; with `linear`, at most a fifth of the run."
    )
    weight_decay: float = Field(
        0.0, ge=0, description="With `adam`, an L2 penalty; with `muon`, each step shrinks matrices by rate × this."
    )
    max_gradient_norm: float | None = Field(None, gt=0, description="Clip each update's gradient to this norm.")
    label_smoothing: float = Field(
        0.1, ge=0, lt=1, description="Probability mass distributed uniformly over the vocabulary."
    )
    average_decay: float = Field(0.0, ge=0, lt=1, description="Decay of the moving average of weights; 0 is none.")
    two_passes: bool = Field(False, description="Run each batch twice even when no loss compares the passes.")
    rdrop_weight: float = Field(0.0, ge=0, description="Weight of R-Drop: symmetric KL between the passes' outputs.")
    ctc_weight: float = Field(
        0.0, ge=0, description="Weight of CTC gloss recognition from features; 0 is no gloss head."
    )
    validate_every: int | None = Field(None, ge=1, description="Steps between validations; unset, once an epoch.")
    patience: int = Field(10, ge=1, description="Early stopping: validations without improvement.")
    metric: str = Field(
        "bleu",
        description="The dev metric that selects checkpoints and trials: `bleu`, `chrf`, `loss`, or a plug-in's name.",
    )
    precision: Literal["auto", "float32", "bfloat16"] = Field(
        "auto", description="`auto` is bfloat16 [where that is faster](performance.md#bfloat16)."
    )
    device: str = Field("auto", pattern=DEVICE_PATTERN, description="`auto`, `cpu`, `cuda` or `cuda:N`.")
    threads: int | None = Field(None, ge=1, le=1024, description="CPU threads; unset, the cores allotted to the job.")
    compile: bool = Field(False, description="Compile the model with `torch.compile`; meant for GPUs.")
    cuda_graph: bool = Field(False, description="Replay each step as one CUDA graph. Not yet run on a GPU.")


class DistillationConfig(Section):
    teachers: tuple[str, ...] = Field((), max_length=64, description="The model directories of `--teacher`.")
    digest: str | None = Field(None, description="A digest of those models, which ConSLT sets.")
    weight: float = Field(
        0.6, ge=0, le=1, description="Weight of the teachers' distribution in each target; the reference has the rest."
    )
    synthetic_ratio: float = Field(
        0.0,
        ge=0,
        le=16,
        description="Synthetic rows for each training row: recombined glosses, translated by the teachers.",
    )

    @field_validator("teachers", mode="before")
    @classmethod
    def _wrap_single_teacher(cls, value: Any) -> Any:
        return [value] if isinstance(value, str) else value or ()


class DecodeConfig(Section):
    beam: int = Field(8, ge=1, le=MAX_BEAM, description="Beam size of the finished model; validation is greedy.")
    lexicon_weight: float = Field(
        0.0,
        ge=0,
        le=100,
        description="Weight of log p(glosses given words) in a hypothesis's score; unused for features.",
    )
    reverse_weight: float = Field(
        0.8, ge=0, le=100, description="Weight of the reverse model's score, if there is one."
    )
    ranking: Literal["likeliest", "consensus"] = Field(
        "likeliest", description="The highest score, or minimum Bayes risk: the best expected BLEU within the beam."
    )


class PluginConfig(BaseModel):
    """A user's class. Unlike those of a `Section`, its values keep their letter case."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    class_path: str | None = None
    init_args: dict[str, SettingValue] = Field(default_factory=dict)
    source_digest: str | None = Field(None, pattern="^[0-9a-f]{16}$")  # set by `bind_plugin`

    @field_validator("class_path")
    @classmethod
    def _check_class_path(cls, value: str | None) -> str | None:
        if value is not None and not _CLASS_PATH.fullmatch(value):
            raise ValueError("write module:Class, such as my_method:MarginLoss for a class in my_method.py")
        return value

    @field_validator("init_args")
    @classmethod
    def _parse_numbers(cls, arguments: dict[str, SettingValue]) -> dict[str, SettingValue]:
        return {
            name: float(value) if isinstance(value, str) and _SCIENTIFIC_NUMBER.fullmatch(value) else value
            for name, value in arguments.items()
        }

    @property
    def module_name(self) -> str:
        return str(self.class_path).partition(":")[0]

    @property
    def class_name(self) -> str:
        return str(self.class_path).partition(":")[2]


class LossPluginConfig(PluginConfig):
    weight: float = Field(1.0, ge=0)


class _Sections(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    data: DataConfig = DataConfig.model_construct()
    augment: AugmentConfig = AugmentConfig.model_construct()
    model: ModelConfig = ModelConfig.model_construct()
    contrastive: ContrastiveConfig = ContrastiveConfig.model_construct()
    train: TrainConfig = TrainConfig.model_construct()
    distillation: DistillationConfig = DistillationConfig.model_construct()
    decode: DecodeConfig = DecodeConfig.model_construct()
    losses: dict[str, LossPluginConfig] = Field(default_factory=dict, exclude_if=operator.not_)
    metrics: dict[str, PluginConfig] = Field(default_factory=dict, exclude_if=operator.not_)
    encoder: PluginConfig | None = Field(default=None, exclude_if=operator.not_)


class Config(_Sections):
    @model_validator(mode="after")
    def _validate_combination(self) -> Self:
        if self.model.width % self.model.heads:
            raise ValueError(f"model.heads ({self.model.heads}) must divide model.width ({self.model.width})")
        if self.model.copy_attention and self.data.input != "glosses":
            raise ValueError("model.copy_attention copies from glosses, so it needs data.input=glosses")
        if self.model.reverse_layers and (self.data.input != "glosses" or self.model.pretrained):
            raise ValueError(
                "model.reverse_layers needs data.input=glosses, and cannot be combined with model.pretrained"
            )
        if self.distillation.synthetic_ratio and self.data.input != "glosses":
            raise ValueError("distillation.synthetic_ratio recombines glosses, so it needs data.input=glosses")
        if self.train.ctc_weight and self.data.input != "features":
            raise ValueError("train.ctc_weight recognises glosses from features, so it needs data.input=features")
        frame_settings = {"model.conv_layers": self.model.conv_layers} | {
            f"augment.{key}": value for key, value in self.augment
        }
        for name, value in frame_settings.items():
            if value and self.data.input != "features":
                raise ValueError(f"{name} applies to frames, so it needs data.input=features")
        return self

    @model_validator(mode="after")
    def _validate_pretrained(self) -> Self:
        model = self.model
        if model.pretrained and (model.copy_attention or self.encoder):
            name = "encoder.class_path" if self.encoder else "model.copy_attention"
            raise ValueError(f"{name} is part of the built-in model, so it cannot be combined with model.pretrained")
        return self

    @model_validator(mode="after")
    def _validate_plugins(self) -> Self:
        for section, plugin in self.plugins.items():
            if plugin.class_path is None:
                raise ValueError(f"{section} needs a class. Add --set {section}.class_path=module:Class")
        for name in filter(_RESERVED_METRIC_NAME.fullmatch, self.metrics):
            raise ValueError(f"metrics.{name} has the name of a built-in score. Choose another")
        if self.train.metric not in (names := [*BUILT_IN_METRICS, *self.metrics]):
            raise ValueError(
                f"train.metric cannot be {self.train.metric!r:.60}: it should be one of {', '.join(names)}"
            )
        return self

    @property
    def plugins(self) -> dict[str, PluginConfig]:
        """By section, such as `losses.margin`."""
        losses = {f"losses.{name}": plugin for name, plugin in self.losses.items()}
        return {**losses, **self.model_plugins, **self.metric_plugins}

    @property
    def model_plugins(self) -> dict[str, PluginConfig]:
        """Those that translation needs."""
        return {"encoder": self.encoder} if self.encoder else {}

    @property
    def metric_plugins(self) -> dict[str, PluginConfig]:
        return {f"metrics.{name}": plugin for name, plugin in self.metrics.items()}

    @property
    def has_shared_vocabulary(self) -> bool:
        """Whether glosses and text have the same tokenizer and embeddings."""
        is_shared = self.model.pretrained or self.model.copy_attention or self.data.tokenizer == "subword"
        return self.data.input == "glosses" and bool(is_shared)

    @property
    def has_lexicon(self) -> bool:
        return self.decode.lexicon_weight > 0 and self.data.input == "glosses"

    def get_settings(self) -> Settings:
        """Every value, by dotted name."""
        return flatten_settings(self.model_dump())

    def get_identity_settings(self) -> Settings:
        return exclude_machine_settings(self.get_settings())

    def dump_portable(self) -> dict[str, Settings]:
        """The sections without `MACHINE_SETTINGS`, for use as a preset on any machine."""
        return self.model_dump(exclude={"train": {name.removeprefix("train.") for name in MACHINE_SETTINGS}})

    def apply_overrides(self, overrides: Mapping[str, object], origin: str = "") -> "Config":
        """A validated copy with `overrides`, given by dotted name. Errors name `origin` as their source."""
        prefix = f"{origin}: " if origin else ""
        sections = self.model_dump()
        for name, value in overrides.items():
            check_setting_name(name, prefix)
            assign_setting(sections, name, value)
        try:
            return Config.model_validate(sections)
        except ValidationError as error:
            raise _convert_validation_error(error, prefix) from error


def exclude_machine_settings(settings: Mapping[str, SettingValue]) -> Settings:
    return {name: value for name, value in settings.items() if name not in MACHINE_SETTINGS}


def _convert_validation_error(error: ValidationError, prefix: str) -> InputError:
    first = error.errors()[0]
    reason = first["msg"].removeprefix("Value error, ").replace("Input should", "it should")
    if len(first["loc"]) < 2:
        return InputError(f"{prefix}{reason}.")
    location = first["loc"]
    depth = location.index("init_args") + 2 if "init_args" in location else len(location)  # the rest names a type
    if "init_args" in location:
        reason = "it should be a number, text, true, false, null, or a list of those"
    return InputError(f"{prefix}{'.'.join(map(str, location[:depth]))} cannot be {first['input']!r:.60}: {reason}.")


def parse_setting_value(name: str, value: Any, origin: str = "") -> Any:
    """The value in the setting's own type. Constraints between settings are left to `Config.apply_overrides`."""
    check_setting_name(name, f"{origin}: " if origin else "")
    try:
        return flatten_settings(_Sections.model_validate(assign_setting({}, name, value)).model_dump())[name]
    except ValidationError as error:
        raise _convert_validation_error(error, f"{origin}: " if origin else "") from error


SETTING_NAMES = tuple(Config().get_settings())


def check_setting_name(name: str, prefix: str = "") -> None:
    check_name(name, SETTING_NAMES, prefix)
