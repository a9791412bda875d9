"""The key-value cache for incremental decoding."""

import torch
import torch.nn.functional as F
from torch import Tensor

from conslt.models.base import DecoderState, select_parents
from conslt.models.transformer.copy_attention import CopySource
from conslt.models.transformer.layers import compute_attention, split_heads

_MIN_GROWTH_STEP_COUNT = 4  # decoding steps by which a full buffer grows


class KeyValueCache(DecoderState):
    """All hypotheses of a sentence share one buffer of keys and values, and each attends to its ancestors by a mask.

    Reordering the beam therefore permutes that mask, and never copies keys or values. A slot whose token is no
    hypothesis's ancestor is reused, which keeps the buffer short.
    """

    def __init__(
        self, source_keys_and_values: list[tuple[Tensor, ...]], source_mask: Tensor, copy_source: CopySource | None
    ) -> None:
        self.source_mask, self.copy_source, self.step_count = source_mask, copy_source, 0
        # For each layer, (2, sentence_count, head_count, length or slot_count, head_size).
        self.source_buffers = [torch.stack(pair) for pair in source_keys_and_values]
        self.target_buffers = [buffer[:, :, :, :0] for buffer in self.source_buffers]
        self.ancestor_mask = source_mask.new_zeros(source_mask.size(0), 1, 0)  # (sentence_count, beam_size, slot_count)

    @property
    def beam_size(self) -> int:
        return self.ancestor_mask.size(1)

    def add_step(self) -> int:
        """Reserve a slot for the next token of each hypothesis, and return that token's position."""
        slot_count, is_used = self.ancestor_mask.size(2), self.ancestor_mask.any(1)
        max_used_count = int(is_used.sum(1).max()) if is_used.is_cpu else slot_count  # without synchronizing
        added_count = max(0, max_used_count + self.beam_size - slot_count)
        if slot_count + added_count > (capacity := self.target_buffers[0].size(3)):
            growth = (0, 0, 0, max(_MIN_GROWTH_STEP_COUNT * self.beam_size, capacity // 2))
            for index, buffer in enumerate(self.target_buffers):  # one at a time, so that only one is held twice
                self.target_buffers[index] = F.pad(buffer, growth)
        # (sentence_count, beam_size): the first free slots
        self.new_slots = F.pad(is_used, (0, added_count)).byte().argsort(dim=1, stable=True)[:, : self.beam_size]
        self.ancestor_mask = F.pad(self.ancestor_mask, (0, added_count)).scatter_(2, self.new_slots[:, :, None], True)
        self.step_count += 1
        return self.step_count - 1

    def compute_self_attention(self, layer_index: int, projected: Tensor) -> Tensor:
        buffer = self.target_buffers[layer_index][:, :, :, : self.ancestor_mask.size(2)]
        parts = projected.view(*self.new_slots.shape, 3, buffer.size(2), -1).permute(2, 0, 3, 1, 4)
        sentence_indices = torch.arange(len(self.new_slots), device=buffer.device)[:, None]
        buffer[:, sentence_indices, :, self.new_slots] = parts[1:].permute(1, 3, 0, 2, 4)
        return compute_attention(parts[0], buffer[0], buffer[1], self.ancestor_mask).flatten(0, 1)

    def compute_cross_attention(self, layer_index: int, projected: Tensor) -> Tensor:
        key, value = self.source_buffers[layer_index]
        (query,) = split_heads(projected.unflatten(0, (-1, self.beam_size)), 1, key.size(1))
        return compute_attention(query, key, value, self.source_mask[:, None]).flatten(0, 1)

    def reorder_hypotheses(self, parent_indices: Tensor) -> None:
        self.ancestor_mask = select_parents(self.ancestor_mask, parent_indices)

    def select_sentences(self, sentence_indices: Tensor) -> None:
        self.source_buffers = [buffer.index_select(1, sentence_indices) for buffer in self.source_buffers]
        self.target_buffers = [buffer.index_select(1, sentence_indices) for buffer in self.target_buffers]
        self.source_mask, self.ancestor_mask = self.source_mask[sentence_indices], self.ancestor_mask[sentence_indices]
        self.copy_source = self.copy_source and self.copy_source.select_sentences(sentence_indices)
