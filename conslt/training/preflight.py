"""A forward and backward pass on a few examples, which finds errors in users' code and models before Ray starts."""

from pathlib import Path

import torch

from conslt.config.schema import Config
from conslt.data.corpus import Corpus
from conslt.errors import InputError
from conslt.evaluation.plugin_metrics import PluginMetrics
from conslt.extraction.model_input import check_extractor
from conslt.inference.model_io import build_initial_model, load_processor
from conslt.training.dataset import EncodedDataset, encode_corpus
from conslt.training.distillation.teachers import load_teachers
from conslt.training.objective import Objective, build_loss_terms

_EXAMPLE_COUNT = 3
_MAX_UNKNOWN_FRACTION = 0.05


def run_preflight(config: Config, corpus: Corpus) -> None:
    """Raises InputError. Runs on the CPU, and leaves torch's random state unchanged."""
    # Without these terms' second pass, on which a plug-in that lacks `pass_count = 2` must not depend.
    config = config.apply_overrides({"contrastive.weight": 0, "train.rdrop_weight": 0})
    texts = corpus.splits["dev"].texts[:_EXAMPLE_COUNT]
    with torch.random.fork_rng([]):
        PluginMetrics(config.metrics).compute_scores(texts[::-1], texts)
        dataset, _ = encode_corpus(corpus, config)
        _check_unknown_tokens(config, dataset)
        if config.distillation.teachers:
            load_teachers(config, corpus.splits["train"], dataset.processor, torch.device("cpu"))
        if config.train.init_from:
            initial_extractor = load_processor(Path(config.train.init_from)).extractor
            check_extractor(initial_extractor, dataset.processor.extractor, corpus.splits["train"].origin)
        model = build_initial_model(config, dataset.processor).train()
        objective = Objective(model, build_loss_terms(config, dataset, model))
        example_indices = list(range(len(dataset.lengths)))[:_EXAMPLE_COUNT]
        loss, _ = objective(dataset.build_batch(example_indices, objective.pass_count, model.device))
        try:
            loss.backward()
        except RuntimeError as error:
            raise InputError(f"the backward pass through {', '.join(config.plugins)} failed: {error}") from error


def _check_unknown_tokens(config: Config, dataset: EncodedDataset) -> None:
    """Only a pretrained tokenizer can lack tokens of the training text."""
    target_ids = torch.cat(dataset.target_ids)
    fraction = (target_ids == dataset.processor.text_tokenizer.unk_id).float().mean().item()
    if fraction > _MAX_UNKNOWN_FRACTION:
        raise InputError(
            f"{config.model.pretrained} cannot spell {fraction:.0%} of the training text's tokens. "
            "Set model.pretrained to a model that knows its script."
        )
