"""Label-smoothed cross-entropy, plain and fused with the output projection."""

from math import log
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from conslt.data.packing import Batch, SoftTargets
from conslt.losses.base import LossTerm
from conslt.losses.reduction import compute_masked_mean
from conslt.models.base import ModelOutput

# On a CPU, a block of logits should fit in the cache; on a GPU, kernels should be few and large.
_LOGITS_PER_BLOCK = {"cpu": 2**21, "cuda": 2**26}
_MIN_BLOCK_ROW_COUNT = 512
# cuBLAS has fast half-precision kernels only for dimensions that are multiples of 8.
_VOCABULARY_ALIGNMENT = {"cpu": 1, "cuda": 8}


def _convert_to_soft_targets(targets: Tensor | SoftTargets) -> SoftTargets:
    if isinstance(targets, SoftTargets):
        return targets
    return SoftTargets(targets[:, None], torch.ones(len(targets), 1, device=targets.device))


class _FusedCrossEntropy(torch.autograd.Function):
    """Computes the gradients in the forward pass, block by block, so the full logits are never materialized."""

    @staticmethod
    def forward(context: Any, states: Tensor, embeddings: Tensor, targets: SoftTargets, smoothing: float) -> Tensor:
        vocabulary_size = embeddings.size(0)
        block_row_count = max(_MIN_BLOCK_ROW_COUNT, _LOGITS_PER_BLOCK[states.device.type] // vocabulary_size)
        # Label smoothing is linear in the logits, so its terms need no pass over them.
        mean_embedding, state_sum = embeddings.mean(0), states.sum(0, dtype=embeddings.dtype)
        loss_sum = -smoothing * (mean_embedding * state_sum).sum()
        if padding_count := -vocabulary_size % _VOCABULARY_ALIGNMENT[states.device.type]:
            embeddings = F.pad(embeddings, (0, 0, 0, padding_count))
        state_gradients, embedding_gradient = [], (-smoothing / vocabulary_size * state_sum).repeat(len(embeddings), 1)
        blocks = zip(*(tensor.split(block_row_count) for tensor in (states, *targets)), strict=True)
        for block, target_ids, probabilities in blocks:
            logits = block @ embeddings.T
            logits[:, vocabulary_size:].fill_(-torch.inf)
            logits, product_dtype = logits.to(embeddings.dtype), logits.dtype
            max_logits = logits.amax(1, keepdim=True)
            target_logits = (logits.gather(1, target_ids) * probabilities).sum(1, keepdim=True)
            # The softmax stays unnormalized: dividing the operands and results of the products is cheaper.
            logit_gradient = logits.sub_(max_logits).exp_()
            normalizers = logit_gradient.sum(1, keepdim=True)
            loss_sum += (normalizers.log() + max_logits - (1 - smoothing) * target_logits).sum()
            logit_gradient.scatter_add_(1, target_ids, (smoothing - 1) * normalizers * probabilities)
            logit_gradient = logit_gradient.to(product_dtype)  # once; autocast would convert it for each product
            state_gradients.append(logit_gradient @ embeddings / normalizers - smoothing * mean_embedding)
            if context.needs_input_grad[1]:  # LoRA freezes the embeddings
                embedding_gradient += logit_gradient.T @ (block / normalizers)
            del logits, logit_gradient  # before the next block's are allocated
        context.save_for_backward(torch.cat(state_gradients).to(states.dtype), embedding_gradient[:vocabulary_size])
        return loss_sum / len(states)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor | None, None, None]:
        state_gradient, embedding_gradient = context.saved_tensors
        scale = gradient / len(state_gradient)
        return state_gradient * scale, embedding_gradient * scale if context.needs_input_grad[1] else None, None, None


def compute_fused_cross_entropy(
    states: Tensor, embeddings: Tensor, targets: Tensor | SoftTargets, smoothing: float, mask: Tensor | None = None
) -> Tensor:
    """Equals `cross_entropy(states @ embeddings.T, targets, label_smoothing=smoothing)` where `mask` is True."""
    targets = _convert_to_soft_targets(targets)
    if mask is None:
        return _FusedCrossEntropy.apply(states, embeddings, targets, smoothing)
    # A zeroed state passes no gradient to either input, and its loss is exactly log(vocabulary size).
    mean = _FusedCrossEntropy.apply(states * mask[:, None], embeddings, targets, smoothing)
    uniform_loss = log(embeddings.size(0))
    return (mean - uniform_loss) * len(mask) / mask.sum() + uniform_loss


class FusedCrossEntropyTerm(LossTerm):
    """The mean over the target tokens of all passes, without materializing the logits."""

    def __init__(self, label_smoothing: float) -> None:
        super().__init__()
        self.label_smoothing = label_smoothing

    def forward(self, output: ModelOutput, batch: Batch) -> Tensor:
        states, embeddings = output.all_decoder_states, output.output_embeddings
        targets = batch.all_soft_targets or batch.all_target_ids
        return compute_fused_cross_entropy(states, embeddings, targets, self.label_smoothing, batch.all_target_mask)


class CrossEntropyTerm(LossTerm):
    """The same mean from `ModelOutput.all_log_probabilities`, where the model or another term needs those."""

    def __init__(self, label_smoothing: float) -> None:
        super().__init__()
        self.label_smoothing = label_smoothing

    def forward(self, output: ModelOutput, batch: Batch) -> Tensor:
        log_p, smoothing = output.all_log_probabilities, self.label_smoothing
        token_ids, probabilities = _convert_to_soft_targets(batch.all_soft_targets or batch.all_target_ids)
        losses = (smoothing - 1) * (log_p.gather(1, token_ids) * probabilities).sum(1) - smoothing * log_p.mean(1)
        return compute_masked_mean(losses, batch.all_target_mask)
