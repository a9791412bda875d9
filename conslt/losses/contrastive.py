"""ConSLT's token-level contrastive loss, and the variants in the paper's ablations."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from conslt.config.schema import Config, ContrastiveConfig
from conslt.data.packing import Batch
from conslt.losses.base import LossTerm
from conslt.losses.distances import NormalizedVectors
from conslt.losses.negatives import sample_negatives
from conslt.losses.reduction import compute_masked_mean
from conslt.models.base import ModelOutput

# A logit this far below the largest changes no float32 sum, but its gradient is denormal, which is slow on CPUs.
_NEGLIGIBLE_LOGIT_GAP = 40.0


class ContrastiveLoss(nn.Module):
    """InfoNCE between two dropout views of each token, with the embeddings of other words as negatives.

    Negatives are sampled from torch's global generator. Memory is O(token_count × negatives), whatever the hidden size.

    Args:
        temperature: τ, which divides the distances.
        negatives: K, the number of negatives for each token.
        special_ids: token ids that are never negatives.
        level: as the setting `contrastive.level`.
        distance: as the setting `contrastive.distance`.
        pool: as the setting `contrastive.pool`.

    Example:
        loss = ContrastiveLoss(temperature=0.1, negatives=500)(states, positives, targets, mask, embeddings)
    """

    def __init__(
        self,
        temperature: float = 0.1,
        negatives: int = 500,
        special_ids: Sequence[int] = (0, 1, 2, 3),
        level: str = "token",
        distance: str = "kl",
        pool: str = "vocabulary_minus_sentence",
    ) -> None:
        super().__init__()
        arguments = {
            "temperature": temperature,
            "negatives": negatives,
            "level": level,
            "distance": distance,
            "pool": pool,
        }
        overrides = {f"contrastive.{name}": value for name, value in arguments.items()}
        self.config = Config().apply_overrides(overrides).contrastive
        self.special_ids = tuple(special_ids)

    def forward(self, states: Tensor, positives: Tensor, targets: Tensor, mask: Tensor, embeddings: Tensor) -> Tensor:
        """The mean loss over real tokens, or over sentences at sentence level.

        Args:
            states: (batch_size, length, hidden_size).
            positives: like `states`, from a second pass with independent dropout.
            targets: (batch_size, length), token ids.
            mask: (batch_size, length), True at real tokens.
            embeddings: (vocabulary_size, hidden_size).
        """
        if not (states.shape == positives.shape and states.shape[:2] == targets.shape == mask.shape):
            shapes = ", ".join(str(tuple(tensor.shape)) for tensor in (states, positives, targets, mask))
            raise ValueError(
                "states and positives must be (batch_size, length, hidden_size), and targets and mask "
                f"(batch_size, length), but their shapes are {shapes}"
            )
        mask = mask.bool()
        nonempty_rows = mask[mask.any(1)]
        if not len(nonempty_rows):
            return states[mask].sum()
        sentence_indices = nonempty_rows.nonzero()[:, 0]
        return self.compute_packed_loss(
            states[mask], positives[mask], targets[mask], sentence_indices, nonempty_rows.shape, embeddings
        )

    def compute_packed_loss(
        self,
        states: Tensor,
        positives: Tensor,
        target_ids: Tensor,
        sentence_indices: Tensor,
        padded_shape: Sequence[int],
        embeddings: Tensor,
        mask: Tensor | None = None,
    ) -> Tensor:
        """The same loss on packed tokens. `padded_shape` is an upper bound on (sentence_count, length).

        Tokens where `mask` is False are padding, and their target ids must be special ids.
        """
        with torch.autocast(states.device.type, enabled=False):
            if self.config.level == "sentence":
                return self._compute_sentence_loss(states, positives, sentence_indices, padded_shape[0], mask)
            candidate_ids, negative_mask = self._sample_negative_tokens(
                target_ids, sentence_indices, padded_shape, embeddings.size(0)
            )
            candidates = embeddings.index_select(0, candidate_ids)
            losses = self._compute_info_nce(states, positives, candidates, negative_mask[sentence_indices])
            return compute_masked_mean(losses, mask)

    def _sample_negative_tokens(
        self, target_ids: Tensor, sentence_indices: Tensor, padded_shape: Sequence[int], vocabulary_size: int
    ) -> tuple[Tensor, Tensor]:
        sentence_count, max_length = padded_shape
        is_in_sentence = torch.zeros(sentence_count, vocabulary_size, dtype=torch.bool, device=target_ids.device)
        is_in_sentence.view(-1).index_fill_(0, sentence_indices * vocabulary_size + target_ids, True)
        pool = self.config.pool
        is_eligible = is_in_sentence.any(0) if pool.startswith("batch") else torch.ones_like(is_in_sentence[0])
        for special_id in self.special_ids:
            is_eligible[special_id : special_id + 1].fill_(False)
        is_excluded = is_in_sentence if pool.endswith("minus_sentence") else torch.zeros_like(is_in_sentence)
        return sample_negatives(is_eligible, is_excluded, self.config.negatives, max_length)

    def _compute_sentence_loss(
        self, states: Tensor, positives: Tensor, sentence_indices: Tensor, sentence_count: int, mask: Tensor | None
    ) -> Tensor:
        is_member = sentence_indices == torch.arange(sentence_count, device=states.device)[:, None]
        if mask is not None:
            is_member &= mask
        is_nonempty = is_member.any(1)
        dtype = torch.promote_types(states.dtype, torch.float32)
        pooling = (is_member / is_member.sum(1, keepdim=True).clamp(min=1)).to(dtype)
        means, positive_means = pooling @ states.to(dtype), pooling @ positives.to(dtype)
        identity = torch.eye(sentence_count, dtype=torch.bool, device=states.device)
        candidate_indices, negative_mask = sample_negatives(is_nonempty, identity, self.config.negatives, 1)
        losses = self._compute_info_nce(means, positive_means, means.index_select(0, candidate_indices), negative_mask)
        return compute_masked_mean(losses, None if mask is None else is_nonempty)

    def _compute_info_nce(
        self, anchors: Tensor, positives: Tensor, candidates: Tensor, negative_mask: Tensor
    ) -> Tensor:
        """The loss of each anchor. `negative_mask` (anchor_count, candidate_count) selects its negatives."""
        distance = self.config.distance
        vectors = NormalizedVectors.from_vectors(anchors, distance)
        positive_distances = vectors.compute_row_distances(NormalizedVectors.from_vectors(positives, distance))[:, None]
        negative_distances = vectors.compute_pairwise_distances(NormalizedVectors.from_vectors(candidates, distance))
        margins = (positive_distances - negative_distances) / self.config.temperature
        del negative_distances  # as large as `margins`, and the backward pass does not need it
        # The positive pair's own margin is zero, in the first column.
        logits = nn.functional.pad(margins.masked_fill(~negative_mask, -torch.inf), (1, 0))
        max_logits = logits.detach().amax(1, keepdim=True)
        shifted = nn.functional.threshold(logits - max_logits, -_NEGLIGIBLE_LOGIT_GAP, -torch.inf)
        return (shifted.exp().sum(1, keepdim=True).log() + max_logits).squeeze(1)


class ContrastiveTerm(LossTerm):
    """`ContrastiveLoss` on the decoder states, with negatives from the output embeddings."""

    pass_count = 2

    def __init__(self, config: ContrastiveConfig, special_ids: Sequence[int]) -> None:
        super().__init__()
        self.loss = ContrastiveLoss(special_ids=special_ids, **config.model_dump(exclude={"weight"}))

    def forward(self, output: ModelOutput, batch: Batch) -> Tensor:
        return self.loss.compute_packed_loss(
            output.decoder_states,
            output.second_decoder_states,
            batch.target_ids,
            batch.target_sentence_indices,
            (batch.sentence_count, batch.decoder_input_ids.packing.mask.size(1)),
            output.output_embeddings,
            batch.target_mask,
        )
