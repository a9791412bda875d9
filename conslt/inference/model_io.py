"""A model directory. Weights are safetensors and the other files are text. Plug-in code runs only if trusted."""

from dataclasses import dataclass
from pathlib import Path

import torch
import yaml
from pydantic import Field, JsonValue
from torch import Tensor

from conslt.config.plugins import save_plugins, trust_plugins
from conslt.config.presets import load_preset
from conslt.config.schema import Config, Settings
from conslt.data.corpus import DataDescription
from conslt.data.features.keypoints import KeypointLayout
from conslt.data.processor import Processor
from conslt.errors import InputError
from conslt.inference.lexicon import Lexicon
from conslt.inference.model_files import CONFIG_FILE, WEIGHTS_FILE
from conslt.inference.tensor_files import read_tensors, write_tensors
from conslt.models.base import Seq2SeqModel
from conslt.models.factory import build_model, compute_expected_shapes, restore_model
from conslt.storage.atomic_writes import write_text
from conslt.storage.json_records import FORMAT_VERSION, Record
from conslt.tokenization.base import Tokenizer
from conslt.tokenization.factory import load_tokenizer
from conslt.tokenization.huggingface import HuggingFaceTokenizer
from conslt.tokenization.normalization import Splitting

_TEXT_TOKENIZER_NAME, _GLOSS_TOKENIZER_NAME = "words", "glosses"
_LEXICON_PREFIX = "lexicon."  # of the lexicon's keys in the weights file


@dataclass(frozen=True)
class TrainedModel:
    config: Config
    processor: Processor
    network: Seq2SeqModel
    length_penalty: float
    data: DataDescription
    lexicon: Lexicon | None = None

    def get_word_embeddings(self) -> Tensor:
        """The output embeddings in order of token id, without those of special tokens."""
        return _drop_special_rows(self.network.output_embeddings.detach(), self.processor.text_tokenizer)


class ModelMetadata(Record):
    """The metadata of the weights file. Format 1 has neither `bleu_tokenizer` nor `signature`."""

    splitting: Splitting
    feature_width: int
    max_words: int
    bleu_tokenizer: str | None = None
    keypoints: KeypointLayout | None = None
    extractor: dict[str, JsonValue] | None = None
    length_penalty: float
    output_embeddings_key: str = "target_embedding.weight"
    data: DataDescription
    signature: Settings = Field(default_factory=dict)


def save_model(model: TrainedModel, directory: Path) -> None:
    processor = model.processor
    write_text(directory / CONFIG_FILE, yaml.safe_dump({"format": FORMAT_VERSION, **model.config.dump_portable()}))
    save_plugins(model.config.plugins, directory)
    for name, tokenizer in _get_tokenizers(processor).items():
        tokenizer.save(directory, name)
    weights, embeddings = model.network.get_weights(), model.network.output_embeddings
    metadata = ModelMetadata(
        output_embeddings_key=next(key for key, weight in weights.items() if weight.is_set_to(embeddings)),
        splitting=processor.text_tokenizer.splitting,
        feature_width=processor.feature_width,
        max_words=processor.max_output_length,
        bleu_tokenizer=processor.bleu_tokenizer,
        keypoints=processor.keypoints,
        extractor=processor.extractor,
        length_penalty=model.length_penalty,
        data=model.data,
        signature=_compute_signature(model.config, processor),
    )
    lexicon = {_LEXICON_PREFIX + name: tensor for name, tensor in vars(model.lexicon).items()} if model.lexicon else {}
    write_tensors(directory / WEIGHTS_FILE, weights | lexicon, metadata)


def load_model(directory: Path, trust_code: bool = False) -> TrainedModel:
    if not (directory / WEIGHTS_FILE).is_file():
        raise InputError(f"{directory} is not a finished model: it has no {WEIGHTS_FILE}.")
    weights, metadata = read_tensors(directory / WEIGHTS_FILE, ModelMetadata)
    config = load_preset(directory / CONFIG_FILE)
    processor = _load_processor(directory, config, metadata)
    _check_shapes(config, processor, weights, directory)
    for name, value in _compute_signature(config, processor).items():
        if metadata.signature.get(name, value) != value:
            raise InputError(f"{directory}: {name} has changed since {WEIGHTS_FILE} was trained. Restore it.")
    trust_plugins(config.model_plugins, directory, trust_code)
    lexicon_keys = [key for key in weights if key.startswith(_LEXICON_PREFIX)]
    lexicon_tensors = {key.removeprefix(_LEXICON_PREFIX): weights.pop(key) for key in lexicon_keys}
    try:
        network = restore_model(config, processor, weights)
        lexicon = Lexicon(**lexicon_tensors) if config.has_lexicon else None
    except (RuntimeError, TypeError) as error:
        raise InputError(f"{directory}: {WEIGHTS_FILE} does not fit {CONFIG_FILE} and the vocabularies.") from error
    return TrainedModel(config, processor, network, metadata.length_penalty, metadata.data, lexicon)


def load_processor(directory: Path) -> Processor:
    _, metadata = read_tensors(directory / WEIGHTS_FILE, ModelMetadata)
    return _load_processor(directory, load_preset(directory / CONFIG_FILE), metadata)


def build_initial_model(config: Config, processor: Processor) -> Seq2SeqModel:
    """The model with which a training starts: a new one, or that of `train.init_from`, which the driver has trusted."""
    if not config.train.init_from:
        return build_model(config, processor)
    with torch.random.fork_rng([]):
        weights = load_model(Path(config.train.init_from), trust_code=True).network.get_weights()
    return build_model(config, processor, weights)


def load_word_embeddings(directory: Path) -> Tensor:
    """The output embeddings of the model in `directory`, without special tokens. Runs no plug-in."""
    weights, metadata = read_tensors(directory / WEIGHTS_FILE, ModelMetadata)
    return _drop_special_rows(weights[metadata.output_embeddings_key], load_processor(directory).text_tokenizer)


def _drop_special_rows(embeddings: Tensor, tokenizer: Tokenizer) -> Tensor:
    return embeddings[sorted(set(range(len(embeddings))) - set(tokenizer.special_ids))]


def _get_tokenizers(processor: Processor) -> dict[str, Tokenizer]:
    tokenizers = {_TEXT_TOKENIZER_NAME: processor.text_tokenizer}
    if processor.gloss_tokenizer and not processor.has_shared_vocabulary:
        tokenizers[_GLOSS_TOKENIZER_NAME] = processor.gloss_tokenizer
    return tokenizers


def _load_processor(directory: Path, config: Config, metadata: ModelMetadata) -> Processor:
    text_tokenizer = (
        HuggingFaceTokenizer.load(directory, config.model)
        if config.model.pretrained
        else load_tokenizer(directory, _TEXT_TOKENIZER_NAME, metadata.splitting)
    )
    gloss_tokenizer = text_tokenizer if config.has_shared_vocabulary else None
    if not gloss_tokenizer and (config.data.input == "glosses" or config.train.ctc_weight):
        gloss_tokenizer = load_tokenizer(directory, _GLOSS_TOKENIZER_NAME, "spaces")
    return Processor(
        config=config.data,
        text_tokenizer=text_tokenizer,
        gloss_tokenizer=gloss_tokenizer,
        feature_width=metadata.feature_width,
        max_output_length=metadata.max_words,
        bleu_tokenizer=metadata.bleu_tokenizer,
        keypoints=metadata.keypoints,
        extractor=metadata.extractor,
    )


def _compute_signature(config: Config, processor: Processor) -> Settings:
    """The settings and files that the weights depend on, but that their shapes do not reveal."""
    signature = {
        f"{name} in {CONFIG_FILE}": config.get_settings()[name]
        for name in ("model.heads", "data.frame_stride", "data.normalize_glosses")
    }
    for name, tokenizer in _get_tokenizers(processor).items():
        signature.update(tokenizer.compute_file_digests(name))
    return signature


def _check_shapes(config: Config, processor: Processor, weights: dict[str, Tensor], directory: Path) -> None:
    """Must precede `restore_model`, which would allocate whatever sizes an edited config states."""
    for key, expected_shape in compute_expected_shapes(config, processor).items():
        if key not in weights or weights[key].shape != expected_shape:
            problem = f"has shape {tuple(weights[key].shape)}" if key in weights else "is absent"
            raise InputError(
                f"{directory}: {WEIGHTS_FILE} does not fit {CONFIG_FILE} and the vocabularies: {key} {problem}, "
                f"expected {expected_shape}. Restore the edited file."
            )
