"""The weighted sum of loss terms that a training step minimizes."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor, nn

from conslt.config.schema import Config
from conslt.data.packing import Batch, PackedSequences
from conslt.losses.base import LossTerm
from conslt.losses.contrastive import ContrastiveTerm
from conslt.losses.cross_entropy import CrossEntropyTerm, FusedCrossEntropyTerm
from conslt.losses.ctc import CTCTerm
from conslt.losses.plugin import PluginTerm
from conslt.losses.rdrop import RDropTerm
from conslt.losses.reverse import ReverseTerm
from conslt.models.base import ModelOutput, Seq2SeqModel
from conslt.training.dataset import EncodedDataset

type ModelFunction = Callable[[PackedSequences, PackedSequences, int], ModelOutput]


class WeightedTerm(NamedTuple):
    term: LossTerm
    weight: float


def build_loss_terms(config: Config, dataset: EncodedDataset, model: Seq2SeqModel) -> dict[str, WeightedTerm]:
    """The terms with a nonzero weight, by name. Their order determines the rounding of the sum and its gradients."""
    train, processor, tokenizer = config.train, dataset.processor, dataset.processor.text_tokenizer
    terms: dict[str, WeightedTerm] = {}
    # R-Drop needs the full log-probabilities, which the cross-entropy then reuses.
    cross_entropy = FusedCrossEntropyTerm if model.has_linear_output and not train.rdrop_weight else CrossEntropyTerm
    terms["cross_entropy"] = WeightedTerm(cross_entropy(train.label_smoothing), 1)
    if train.rdrop_weight:
        terms["rdrop"] = WeightedTerm(RDropTerm(), train.rdrop_weight)
    if train.ctc_weight:
        terms["ctc"] = WeightedTerm(CTCTerm(blank_id=processor.require_gloss_tokenizer().pad_id), train.ctc_weight)
    if reverse_model := model.get_reverse_model():
        reverse = ReverseTerm(reverse_model, processor.require_gloss_tokenizer().bos_id, train.label_smoothing)
        terms["reverse"] = WeightedTerm(reverse, 1)
    if weight := config.contrastive.weight:
        terms["contrastive"] = WeightedTerm(ContrastiveTerm(config.contrastive, tokenizer.special_ids), weight)
    provided: dict[str, Callable[[], object]] = {
        "hidden_size": lambda: model.output_embeddings.size(1),
        "vocabulary_size": lambda: len(tokenizer),
        "special_ids": lambda: tokenizer.special_ids,
        "token_counts": lambda: torch.cat(dataset.target_ids).bincount(minlength=len(tokenizer)),
    }
    for name, plugin in config.losses.items():
        if plugin.weight:
            term = PluginTerm(f"losses.{name}", plugin, provided).to(model.device)
            terms[term.section] = WeightedTerm(term, plugin.weight)
    return terms


def _compile_model(model: Seq2SeqModel) -> ModelFunction:
    """Without row packing, whose index computations take minutes to trace."""
    compiled = torch.compile(model, dynamic=True)
    return lambda source, target, pass_count: compiled(
        replace(source, row_packing=None), replace(target, row_packing=None), pass_count
    )


class Objective:
    def __init__(self, model: Seq2SeqModel, terms: dict[str, WeightedTerm], should_compile: bool = False) -> None:
        self.terms = terms
        self.modules = nn.ModuleList(term for term, _ in terms.values())  # a plug-in may have parameters and buffers
        self.run_model: ModelFunction = _compile_model(model) if should_compile else model

    @property
    def pass_count(self) -> int:
        """The number of passes that the terms require of a batch."""
        return max(term.pass_count for term, _ in self.terms.values())

    def __call__(self, batch: Batch) -> tuple[Tensor, dict[str, Tensor]]:
        """The total loss per target token, and the unweighted value of each of `terms`."""
        output = self.run_model(batch.source, batch.decoder_input_ids, batch.pass_count)
        total, values = None, {}
        for name, (term, weight) in self.terms.items():
            values[name] = term(output, batch)
            weighted = weight * values[name]
            if term.is_token_sum:
                weighted = weighted / len(batch.all_target_ids)
            total = weighted if total is None else total + weighted
        assert total is not None
        return total, values
