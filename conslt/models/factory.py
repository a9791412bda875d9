"""Construction of the model that a config describes."""

import torch
from torch import Tensor

from conslt.config.schema import Config
from conslt.data.processor import Processor
from conslt.models.base import Seq2SeqModel
from conslt.models.huggingface.model import HuggingFaceModel
from conslt.models.transformer.model import DataDimensions, Transformer


def build_model(config: Config, processor: Processor, initial_weights: dict[str, Tensor] | None = None) -> Seq2SeqModel:
    """A model to train, on the CPU. What `initial_weights` lack is initialized from torch's global generator."""
    model = _construct_model(config, processor, initial_weights or {})
    if initial_weights:
        model.load_weights(
            {key: _extend_rows(initial_weights.get(key, weight), weight) for key, weight in model.get_weights().items()}
        )
    if config.model.lora_rank and isinstance(model, HuggingFaceModel):
        model.add_adapters(config.model.lora_rank)
    return model


def restore_model(config: Config, processor: Processor, weights: dict[str, Tensor]) -> Seq2SeqModel:
    """A finished model. Raises RuntimeError if `weights` do not fit."""
    model = _construct_model(config, processor, weights)
    model.load_weights(weights)
    return model.eval()


def compute_expected_shapes(config: Config, processor: Processor) -> dict[str, tuple[int, ...]]:
    """Shapes by state-dict key that cover every size by which `config` allocates. Allocates nothing itself."""
    if config.model.pretrained:  # its sizes are in a file that the model's signature covers
        return {}
    return Transformer.compute_expected_shapes(config.model, _get_dimensions(processor), not config.encoder)


def _construct_model(config: Config, processor: Processor, weights: dict[str, Tensor]) -> Seq2SeqModel:
    if config.model.pretrained:
        return HuggingFaceModel(config.model, processor, weights)
    return Transformer(config.model, _get_dimensions(processor), config.encoder)


def _extend_rows(trained: Tensor, initialized: Tensor) -> Tensor:
    """New tokens start near the mean of the trained rows, so they barely change other tokens' probabilities."""
    if trained.shape == initialized.shape:
        return trained
    return torch.cat([trained, trained.mean(0) + initialized[len(trained) :]])


def _get_dimensions(processor: Processor) -> DataDimensions:
    gloss_vocabulary_size = 0 if processor.has_shared_vocabulary else len(processor.gloss_tokenizer or ())
    return DataDimensions(len(processor.text_tokenizer), gloss_vocabulary_size, processor.source_width)
