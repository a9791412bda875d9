"""Gloss recognition from features by connectionist temporal classification."""

import torch.nn.functional as F
from torch import Tensor

from conslt.data.packing import Batch
from conslt.losses.base import LossTerm
from conslt.models.base import ModelOutput


class CTCTerm(LossTerm):
    """The negative log-likelihood of the glosses under the gloss head, summed over the batch."""

    is_token_sum = True

    def __init__(self, blank_id: int) -> None:
        super().__init__()
        self.blank_id = blank_id

    def forward(self, output: ModelOutput, batch: Batch) -> Tensor:
        frames, glosses = batch.source.packing, batch.gloss_ids
        assert output.all_gloss_logits is not None and glosses is not None
        log_p = frames.pad(output.all_gloss_logits.float().log_softmax(-1)).transpose(0, 1)
        return F.ctc_loss(log_p, glosses.values, frames.lengths, glosses.packing.lengths, self.blank_id, "sum")
