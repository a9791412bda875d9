"""A contrastive loss that gives rare words more weight.

conslt train --out weighted --set losses.weighted.class_path=examples.frequency_weighted_loss:FrequencyWeightedLoss
"""

import torch
import torch.nn.functional as F

import conslt


class FrequencyWeightedLoss(torch.nn.Module):
    """InfoNCE on cosine similarities: a token's second view is the positive, and other words' embeddings are negatives.

    A token's weight is its training count to the power of `-exponent`. The temperature is learned.
    """

    pass_count = 2

    def __init__(self, token_counts: torch.Tensor, exponent: float = 0.5, initial_temperature: float = 0.2) -> None:
        super().__init__()
        self.token_weights = torch.nn.Buffer(token_counts.clamp(min=1) ** -exponent)
        self.log_temperature = torch.nn.Parameter(torch.tensor(initial_temperature).log())

    def forward(self, output: conslt.ModelOutput, batch: conslt.Batch) -> torch.Tensor:
        anchors = F.normalize(output.decoder_states, dim=1)
        positives = F.cosine_similarity(anchors, output.second_decoder_states)
        similarities = (anchors @ F.normalize(output.output_embeddings, dim=1).T).float()
        # The positive takes the column of the token's own word, which is therefore never a negative.
        similarities = similarities.scatter(1, batch.target_ids[:, None], positives.float()[:, None])
        losses = F.cross_entropy(similarities / self.log_temperature.exp(), batch.target_ids, reduction="none")
        weights = self.token_weights[batch.target_ids]
        return (weights * losses).sum() / weights.sum()
