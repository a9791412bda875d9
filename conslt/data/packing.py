"""Concatenated sequences, so that only attention computes on padding."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import torch
from torch import Tensor

from conslt.data.batch_sampler import pack_into_rows


@dataclass(frozen=True)
class Packing:
    """The index of each packed token in the padded (batch_size, length) grid."""

    mask: Tensor  # (batch_size, length), True at real tokens
    sentence_indices: Tensor  # (token_count,)
    position_ids: Tensor  # (token_count,)
    grid_indices: Tensor  # (token_count,), into the flattened grid
    lengths: Tensor  # (batch_size,), on the CPU

    @classmethod
    def from_lengths(cls, lengths: Tensor, device: torch.device) -> Self:
        """Computed on the CPU, because `nonzero` would synchronize with a GPU."""
        mask = torch.arange(int(lengths.max())) < lengths[:, None]
        sentence_indices, position_ids = mask.nonzero(as_tuple=True)
        grid_indices = sentence_indices * mask.size(1) + position_ids
        mask, sentence_indices, position_ids, grid_indices = (
            copy_to_device(tensor, device) for tensor in (mask, sentence_indices, position_ids, grid_indices)
        )
        return cls(mask, sentence_indices, position_ids, grid_indices, lengths)

    def pad(self, packed: Tensor) -> Tensor:
        """(token_count, ...) to (batch_size, length, ...), with zeros as padding."""
        grid = packed.new_zeros(self.mask.numel(), *packed.shape[1:])
        return grid.index_put_((self.grid_indices,), packed).unflatten(0, self.mask.shape)

    def unpad(self, padded: Tensor) -> Tensor:
        """(batch_size, length, ...) to (token_count, ...)."""
        return padded.flatten(0, 1).index_select(0, self.grid_indices)

    def split_by_sentence(self, token_ids: Tensor) -> list[list[int]]:
        """(token_count,) to a list for each sentence."""
        return [sentence.tolist() for sentence in token_ids.cpu().split(self.lengths.tolist())]

    def build_attention_mask(self, keys: "Packing") -> Tensor:
        """(batch_size, query_length or 1, key_length), True where a token may attend to a token of `keys`."""
        return keys.mask[:, None]

    def build_causal_mask(self) -> Tensor | None:
        """The decoder's self-attention mask. None selects the attention kernel's own causal mask."""
        return None


@dataclass(frozen=True)
class RowPacking(Packing):
    """A grid with several sentences in each row, separated by block-diagonal attention masks."""

    @classmethod
    def from_placements(cls, packing: Packing, row_indices: Tensor, offsets: Tensor) -> Self:
        """The tokens of `packing` in rows of the same length. The other arguments are (sentence_count,)."""
        row_length = packing.mask.size(1)
        grid_indices = (row_indices * row_length + offsets)[packing.sentence_indices] + packing.position_ids
        mask = packing.mask.new_zeros(int(row_indices.max()) + 1, row_length)
        mask.view(-1)[grid_indices] = True
        return cls(mask, packing.sentence_indices, packing.position_ids, grid_indices, packing.lengths)

    def build_attention_mask(self, keys: Packing) -> Tensor:
        is_same_sentence = self.pad(self.sentence_indices)[:, :, None] == keys.pad(keys.sentence_indices)[:, None]
        # Padding attends to every key, because a softmax over no keys is undefined.
        return is_same_sentence & keys.mask[:, None] | ~self.mask[:, :, None]

    def build_causal_mask(self) -> Tensor:
        return self.build_attention_mask(self).tril()


@dataclass(frozen=True)
class StaticPacking(RowPacking):
    """Padding positions count as tokens, so no shape depends on the batch. No real sentence has their index."""

    @classmethod
    def from_grid(cls, mask: Tensor, sentence_indices: Tensor, position_ids: Tensor) -> Self:
        """All three arguments are (row_count, row_length)."""
        grid_indices = torch.arange(mask.numel(), device=mask.device)
        lengths = torch.full((mask.size(0),), mask.size(1))
        return cls(mask, sentence_indices.flatten(), position_ids.flatten(), grid_indices, lengths)

    def pad(self, packed: Tensor) -> Tensor:
        return packed.unflatten(0, self.mask.shape)

    def unpad(self, padded: Tensor) -> Tensor:
        return padded.flatten(0, 1)


def copy_to_device(tensor: Tensor, device: torch.device) -> Tensor:
    """Copy from pinned memory, so that the host does not synchronize with the GPU."""
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor


@dataclass(frozen=True)
class PackedSequences:
    """Token ids (token_count,) or vectors (token_count, width), with their packing."""

    values: Tensor
    packing: Packing
    row_packing: RowPacking | None = None  # the same tokens in a grid with less padding

    @property
    def attention_packing(self) -> Packing:
        return self.row_packing or self.packing

    @classmethod
    def from_sequences(cls, sequences: list[Tensor], device: torch.device) -> Self:
        lengths = torch.tensor([sequence.shape[0] for sequence in sequences])
        return cls(copy_to_device(torch.cat(sequences), device), Packing.from_lengths(lengths, device))

    def shift_right(self, bos_id: int) -> Self:
        """The decoder input whose targets are these token ids."""
        return replace(self, values=self.values.roll(1).masked_fill_(self.packing.position_ids == 0, bos_id))


def add_row_packings(source: PackedSequences, target: PackedSequences) -> tuple[PackedSequences, PackedSequences]:
    """Each sentence has the same row on both sides, as cross-attention requires. Both must be on the CPU."""
    lengths = torch.stack([source.packing.lengths, target.packing.lengths], dim=1).numpy()
    row_lengths = source.packing.mask.size(1), target.packing.mask.size(1)
    row_indices, source_offsets, target_offsets = torch.from_numpy(pack_into_rows(lengths, row_lengths)).T
    return (
        replace(source, row_packing=RowPacking.from_placements(source.packing, row_indices, source_offsets)),
        replace(target, row_packing=RowPacking.from_placements(target.packing, row_indices, target_offsets)),
    )


class SoftTargets(NamedTuple):
    """A sparse distribution over the vocabulary for each target token. An id may occur twice in a row."""

    token_ids: Tensor  # (token_count, candidate_count)
    probabilities: Tensor  # (token_count, candidate_count); each row sums to 1

    def select_tokens(self, indices: Tensor) -> "SoftTargets":
        return SoftTargets(self.token_ids.index_select(0, indices).long(), self.probabilities.index_select(0, indices))

    def copy_to_device(self, device: torch.device) -> "SoftTargets":
        return SoftTargets(*(copy_to_device(tensor, device) for tensor in self))


@dataclass(frozen=True)
class Batch:
    """A training batch. Its fields hold all sentences once for each pass; its properties describe one pass."""

    source: PackedSequences
    decoder_input_ids: PackedSequences
    all_target_ids: Tensor  # (pass_count × target_token_count,)
    gloss_ids: PackedSequences | None  # the gloss head's targets
    pass_count: int
    sentence_count: int  # of one pass; in a static-shape batch, an upper bound
    all_target_mask: Tensor | None = None  # like `all_target_ids`, False at the padding of a static-shape batch
    all_soft_targets: SoftTargets | None = None  # in distillation, they replace `all_target_ids` in the cross-entropy

    @property
    def target_token_count(self) -> int:
        """Includes the padding of a static-shape batch."""
        return len(self.all_target_ids) // self.pass_count

    @property
    def target_ids(self) -> Tensor:
        """(target_token_count,)."""
        return self.all_target_ids[: self.target_token_count]

    @property
    def target_mask(self) -> Tensor | None:
        """(target_token_count,), or None if every token is real."""
        return None if self.all_target_mask is None else self.all_target_mask[: self.target_token_count]

    @property
    def target_sentence_indices(self) -> Tensor:
        """(target_token_count,)."""
        return self.decoder_input_ids.packing.sentence_indices[: self.target_token_count]
