"""Evaluation on dev during training, and on dev and test afterwards."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F

from conslt.data.batch_sampler import batch_by_length
from conslt.data.corpus import Corpus, Split
from conslt.data.processor import preprocess_glosses
from conslt.evaluation.embedding_geometry import compute_embedding_geometry
from conslt.evaluation.metrics import Scorer, compute_word_error_rate
from conslt.evaluation.plugin_metrics import PluginMetrics
from conslt.inference.model_io import TrainedModel
from conslt.inference.translator import Translator
from conslt.jobs.records import NamedScore, Scores
from conslt.runtime.device import disable_cudnn_attention
from conslt.storage.atomic_writes import write_lines
from conslt.training.dataset import EncodedDataset

LENGTH_PENALTIES = (0.0, 0.5, 1.0, 1.5, 2.0, 2.5, 3.0, 4.0, 5.0)
_TOKENS_PER_BATCH = 2048


class Validator:
    def __init__(self, split: Split, dataset: EncodedDataset, plugin_metrics: PluginMetrics) -> None:
        self.split, self.dataset, self.plugin_metrics = split, dataset, plugin_metrics
        self.scorer = Scorer(split.references, dataset.processor.bleu_tokenizer)

    def compute_metrics(self, model: TrainedModel, hypotheses: list[str] | None = None) -> dict[str, Any]:
        """The dev metrics, by field name of `HistoryEntry`. `hypotheses` defaults to the greedy translations."""
        metric = model.config.train.metric
        hypotheses = hypotheses or Translator([model]).translate(self.dataset.inputs, beam=1)
        metrics: dict[str, Any] = {"dev_bleu": self.scorer.compute_bleu(hypotheses)}
        if metric == "loss":
            metrics["dev_loss"] = self._compute_cross_entropy(model)
            metrics["score"] = -metrics["dev_loss"]
        else:
            metrics["score"] = metrics["dev_bleu"] if metric == "bleu" else self._compute_score(metric, hypotheses)
        if metric == "chrf":
            metrics["dev_chrf"] = metrics["score"]
        elif metric in model.config.metrics:
            metrics["dev_plugin_score"] = NamedScore(name=metric, value=metrics["score"])
        if self.dataset.gloss_ids:
            metrics["dev_wer"] = _compute_gloss_error_rate(model, self.split)
        return metrics | compute_embedding_geometry(model.get_word_embeddings())

    def tune_length_penalty(self, model: TrainedModel) -> tuple[TrainedModel, list[str]]:
        """The model with the length penalty that scores best on dev, and its translations."""
        translations = Translator([model]).translate_with_penalties(self.dataset.inputs, LENGTH_PENALTIES)
        by_penalty = dict(zip(LENGTH_PENALTIES, translations, strict=True))
        # Penalties often give the same translations, and a plug-in metric may be slow.
        compute_score = cache(partial(self._compute_score, model.config.train.metric))
        best_penalty = max(by_penalty, key=lambda penalty: compute_score(tuple(by_penalty[penalty])))
        return replace(model, length_penalty=best_penalty), by_penalty[best_penalty]

    def _compute_score(self, metric: str, hypotheses: Sequence[str]) -> float:
        """The dev loss does not depend on `hypotheses`, so chrF replaces it."""
        if metric in self.plugin_metrics.metrics:
            return self.plugin_metrics.compute_score(metric, hypotheses, self.split.texts)
        return self.scorer.compute_bleu(hypotheses) if metric == "bleu" else self.scorer.compute_chrf(hypotheses)

    @torch.inference_mode()
    @disable_cudnn_attention()
    def _compute_cross_entropy(self, model: TrainedModel) -> float:
        """The mean over in-vocabulary tokens. The unknown token is never a training target."""
        loss_sum, token_count, unk_id = 0.0, 0, model.processor.text_tokenizer.unk_id
        for example_indices in batch_by_length(self.dataset.lengths, _TOKENS_PER_BATCH):
            batch = self.dataset.build_batch(example_indices, 1, model.network.device)
            log_p = model.network(batch.source, batch.decoder_input_ids).all_log_probabilities
            loss_sum += F.nll_loss(log_p, batch.target_ids, ignore_index=unk_id, reduction="sum").item()
            token_count += int((batch.target_ids != unk_id).sum())
        return loss_sum / token_count


def score_split(
    model: TrainedModel,
    corpus: Corpus,
    split_name: str,
    directory: Path,
    plugin_metrics: PluginMetrics,
    hypotheses: list[str] | None = None,
) -> Scores:
    """All scores of the finished model on a split. Its translations are written to `directory`."""
    split = corpus.splits[split_name]
    hypotheses = hypotheses or Translator([model]).translate(model.processor.get_inputs(split))
    write_lines(directory / f"{split_name}.hyp", hypotheses)
    scores = Scorer(split.references, model.processor.bleu_tokenizer).compute_scores(hypotheses)
    scores.update(plugin_metrics.compute_scores(hypotheses, split.texts))
    if model.processor.has_gloss_head and split.glosses:
        scores["wer"] = _compute_gloss_error_rate(model, split)
    overlap_percent = corpus.sample_train(model.config.data.train_fraction).train_overlap_percent[split_name]
    return Scores.model_validate(scores | {"train_overlap_percent": overlap_percent})


def _compute_gloss_error_rate(model: TrainedModel, split: Split) -> float:
    references = [preprocess_glosses(line, model.config.data) for line in split.glosses or ()]
    return compute_word_error_rate(Translator([model]).recognize(model.processor.get_inputs(split)), references)
