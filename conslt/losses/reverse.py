"""The loss of the reverse model, which translates each text into its glosses."""

from torch import Tensor

from conslt.data.packing import Batch
from conslt.losses.base import LossTerm
from conslt.losses.cross_entropy import compute_fused_cross_entropy
from conslt.models.base import ModelOutput, Seq2SeqModel


class ReverseTerm(LossTerm):
    """The mean cross-entropy of the gloss tokens of all passes."""

    def __init__(self, reverse_model: Seq2SeqModel, gloss_bos_id: int, label_smoothing: float) -> None:
        super().__init__()
        self.run_model = reverse_model.forward  # the module itself would add its parameters to this term's
        self.gloss_bos_id, self.label_smoothing = gloss_bos_id, label_smoothing

    def forward(self, output: ModelOutput, batch: Batch) -> Tensor:
        source = batch.source
        reverse = self.run_model(batch.decoder_input_ids, source.shift_right(self.gloss_bos_id))
        mask = None if batch.all_target_mask is None else source.packing.mask.flatten()
        return compute_fused_cross_entropy(
            reverse.all_decoder_states, reverse.output_embeddings, source.values, self.label_smoothing, mask
        )
