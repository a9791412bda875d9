"""R-Drop (Liang et al., 2021)."""

from torch import Tensor

from conslt.data.packing import Batch
from conslt.losses.base import LossTerm
from conslt.losses.distances import compute_symmetric_kl
from conslt.losses.reduction import compute_masked_mean
from conslt.models.base import ModelOutput


class RDropTerm(LossTerm):
    """The mean symmetric KL divergence between the output distributions of two dropout passes."""

    pass_count = 2

    def forward(self, output: ModelOutput, batch: Batch) -> Tensor:
        return compute_masked_mean(compute_symmetric_kl(*output.all_log_probabilities.chunk(2)), batch.target_mask)
