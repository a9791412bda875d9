"""Loads the teachers of a config, and computes their next-token distributions."""

from pathlib import Path

import torch
import torch.nn.functional as F

from conslt.config.schema import Config
from conslt.data.batch_sampler import batch_by_length
from conslt.data.corpus import Split
from conslt.data.packing import SoftTargets
from conslt.data.processor import Processor
from conslt.errors import InputError
from conslt.extraction.model_input import check_extractor
from conslt.inference.beam_search import find_top_values
from conslt.inference.translator import Translator, load_translator
from conslt.jobs.external_models import compute_models_digest
from conslt.runtime.device import disable_cudnn_attention
from conslt.training.dataset import EncodedDataset

_CANDIDATE_COUNT = 32  # the most probable tokens that are kept at each position
_TOKENS_PER_BATCH, _LOGITS_PER_BATCH = 2048, 2**25


def load_teachers(config: Config, train: Split, student: Processor, device: torch.device) -> Translator:
    """The ensemble, which must predict the student's tokens from an input that `train` has."""
    directories = list(map(Path, config.distillation.teachers))
    if compute_models_digest(directories) != config.distillation.digest:
        raise InputError(f"the teachers have changed since this training started: {directories[0]}. Restore them.")
    teachers = load_translator(directories, str(device), trust_code=True)  # the driver has trusted them
    processor, label = teachers.processor, f"teacher {directories[0]}"
    if processor.text_tokenizer != student.text_tokenizer:
        raise InputError(
            f"{label} has another text vocabulary ({len(processor.text_tokenizer):,} tokens) than the new model "
            f"({len(student.text_tokenizer):,}). Train both on the same sentences, with the same data.tokenizer."
        )
    if processor.feature_width:
        features = train.features if student.feature_width else None
        if not features or (features.width, features.keypoints) != (processor.feature_width, processor.keypoints):
            raise InputError(f"{label} translates features of width {processor.feature_width}, which train lacks.")
        check_extractor(processor.extractor, features.extractor, train.origin)
    elif not (train.glosses and all(train.glosses)):
        raise InputError(f"{label} translates glosses, so every row of {train.origin} needs them.")
    return teachers


@torch.inference_mode()
@disable_cudnn_attention()
def predict_soft_targets(teachers: Translator, split: Split) -> SoftTargets:
    """The mean of the teachers' distributions after each prefix of each text, renormalized over its top tokens."""
    dataset, networks = EncodedDataset(split, teachers.processor), teachers.networks
    vocabulary_size = len(teachers.processor.text_tokenizer)
    shape = sum(dataset.target_lengths), min(_CANDIDATE_COUNT, vocabulary_size)
    targets = SoftTargets(torch.empty(shape, dtype=torch.int32), torch.empty(shape))
    for example_indices in batch_by_length(
        dataset.lengths, min(_TOKENS_PER_BATCH, _LOGITS_PER_BATCH // vocabulary_size)
    ):
        batch = dataset.build_batch(example_indices, 1, networks[0].device)
        total = torch.zeros(batch.target_token_count, vocabulary_size, device=networks[0].device)
        for network in networks:
            total += network(batch.source, batch.decoder_input_ids).all_log_probabilities.exp_()
        probabilities, token_ids = find_top_values(total, shape[1])
        token_indices = torch.cat([dataset.target_token_indices[index] for index in example_indices])
        targets.token_ids[token_indices] = token_ids.int().cpu()
        targets.probabilities[token_indices] = F.normalize(probabilities, p=1).cpu()
    return targets
