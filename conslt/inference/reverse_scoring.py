"""Noisy-channel scores: the probability of the glosses given a hypothesis, under a reverse model."""

from collections.abc import Sequence

import torch

from conslt.data.batch_sampler import batch_by_length
from conslt.data.packing import PackedSequences
from conslt.data.processor import Processor
from conslt.inference.lexicon import TokenIds
from conslt.models.base import Seq2SeqModel

_TOKENS_PER_BATCH = {"cpu": 2048, "cuda": 16384}
_LOGITS_PER_BATCH = 2**25


@torch.inference_mode()
def compute_reverse_log_probabilities(
    networks: Sequence[Seq2SeqModel], glosses: Sequence[TokenIds], sentences: Sequence[TokenIds], processor: Processor
) -> list[float]:
    """log p(glosses | sentence) of each row, averaged over `networks`. Unknown glosses are ignored."""
    tokenizer, text_bos_id = processor.require_gloss_tokenizer(), processor.text_tokenizer.bos_id
    device = networks[0].device
    lengths = [max(map(len, row)) + 1 for row in zip(glosses, sentences, strict=True)]
    totals = torch.zeros(len(sentences))
    for indices in batch_by_length(lengths, min(_TOKENS_PER_BATCH[device.type], _LOGITS_PER_BATCH // len(tokenizer))):
        text = PackedSequences.from_sequences([torch.tensor([text_bos_id, *sentences[row]]) for row in indices], device)
        target = PackedSequences.from_sequences(
            [torch.tensor([*glosses[row], tokenizer.eos_id]) for row in indices], device
        )
        input_ids, is_unknown = target.shift_right(tokenizer.bos_id), target.values == tokenizer.unk_id
        for network in networks:
            log_p = network(text, input_ids).all_log_probabilities
            token_scores = log_p.gather(1, target.values[:, None])[:, 0].masked_fill(is_unknown, 0)
            totals[indices] += target.packing.pad(token_scores).sum(1).cpu()
    return (totals / len(networks)).tolist()
