"""Batches of one fixed shape, as a CUDA graph requires, gathered from a copy of the corpus on the device."""

import math
from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from conslt.data.batch_sampler import pack_into_rows
from conslt.data.packing import Batch, PackedSequences, StaticPacking
from conslt.training.dataset import EncodedDataset

_LENGTH_QUANTILE = 0.999  # longer sentences do not lengthen the rows; their batches run eagerly
_SENTENCES_PER_ROW = 4  # of mean length: fewer leave more padding, and more cost attention
_SOURCE_MARGIN = 1.1  # the ratio of source to target tokens varies between batches
_SENTENCE_COUNT_MARGIN = 1.25
_ROW_ALIGNMENT = 8  # the fused attention kernel copies masks of other lengths


class StaticBatcher:
    """Packs a batch's sentences into `row_count` rows of `row_lengths` source and target positions.

    The row lengths follow from the corpus, and the row and sentence counts from `sample_batches`. `plan_layout` runs
    on the host; `build_batch` runs on the device without synchronization, so it can be captured.
    """

    def __init__(
        self, dataset: EncodedDataset, sample_batches: Sequence[list[int]], pass_count: int, device: torch.device
    ) -> None:
        assert dataset.source_ids is not None
        self.pass_count = pass_count
        self.lengths = np.array([list(map(len, side)) for side in (dataset.source_ids, dataset.target_ids)]).T
        self.row_lengths = _choose_row_lengths(self.lengths)
        placements = [self._pack_sentences(batch) for batch in sample_batches]
        self.row_count = max((int(rows[:, 0].max()) + 1 for rows in placements if rows is not None), default=1)
        # The last sentence index is the padding's.
        self.sentence_count = math.ceil(_SENTENCE_COUNT_MARGIN * max(map(len, sample_batches))) + 1
        # Column 0 of each token table is the padding token.
        self._first_columns = 1 + self.lengths.cumsum(0) - self.lengths
        source_pad_id = dataset.processor.require_gloss_tokenizer().pad_id
        target_pad_id = dataset.processor.text_tokenizer.pad_id
        self._source_table = _build_token_table(source_pad_id, dataset.source_ids).to(device)
        self._target_table = _build_token_table(target_pad_id, dataset.decoder_input_ids, dataset.target_ids).to(device)
        self._soft_targets = dataset.soft_targets.copy_to_device(device) if dataset.soft_targets else None

    def plan_layout(self, example_indices: list[int]) -> Tensor | None:
        """The token table column and sentence index of each position, or None if the batch does not fit.

        The result is (2, row_count, source row length + target row length), on the CPU.
        """
        placements = self._pack_sentences(example_indices) if len(example_indices) < self.sentence_count else None
        if placements is None or placements[:, 0].max() >= self.row_count:
            return None
        layout = np.zeros((2, self.row_count, sum(self.row_lengths)), dtype=np.int64)
        layout[1] = self.sentence_count - 1
        for side, side_offset in enumerate((0, self.row_lengths[0])):
            sentence_indices, positions = _enumerate_tokens(self.lengths[example_indices, side])
            rows = placements[sentence_indices, 0]
            offsets = side_offset + placements[sentence_indices, 1 + side] + positions
            columns = self._first_columns[example_indices, side][sentence_indices] + positions
            layout[:, rows, offsets] = columns, sentence_indices
        return torch.from_numpy(layout)

    def build_batch(self, layout: Tensor) -> Batch:
        """The batch that `layout`, a result of `plan_layout` copied to the device, describes."""
        source_layout, target_layout = layout.repeat(1, self.pass_count, 1).split(list(self.row_lengths), dim=2)
        source_packing, (source_ids,) = _gather_tokens(self._source_table, source_layout)
        target_packing, (input_ids, target_ids) = _gather_tokens(self._target_table, target_layout)
        token_indices = (target_layout[0].flatten() - 1).clamp(min=0)  # padding takes the first token's, and is masked
        return Batch(
            source=PackedSequences(source_ids, source_packing),
            decoder_input_ids=PackedSequences(input_ids, target_packing),
            all_target_ids=target_ids,
            gloss_ids=None,
            pass_count=self.pass_count,
            sentence_count=self.sentence_count,
            all_target_mask=target_packing.mask.flatten(),
            all_soft_targets=self._soft_targets.select_tokens(token_indices) if self._soft_targets else None,
        )

    def _pack_sentences(self, example_indices: list[int]) -> np.ndarray | None:
        lengths = self.lengths[example_indices]
        return pack_into_rows(lengths, self.row_lengths) if (lengths <= self.row_lengths).all() else None


def _choose_row_lengths(lengths: np.ndarray) -> tuple[int, int]:
    """Rows that hold nearly any sentence, with source and target positions in the corpus's proportion."""
    means = lengths.mean(0)
    sentences_per_row = max(_SENTENCES_PER_ROW, (np.quantile(lengths, _LENGTH_QUANTILE, axis=0) / means).max())
    source, target = np.ceil(sentences_per_row * means * (_SOURCE_MARGIN, 1) / _ROW_ALIGNMENT) * _ROW_ALIGNMENT
    return int(source), int(target)


def _enumerate_tokens(lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sentence index and the position of each token, for sentences of `lengths` after concatenation."""
    sentence_indices = np.repeat(np.arange(len(lengths)), lengths)
    return sentence_indices, np.arange(len(sentence_indices)) - (lengths.cumsum() - lengths)[sentence_indices]


def _build_token_table(pad_id: int, *fields: list[Tensor]) -> Tensor:
    """(1 + len(fields), 1 + token_count): each token's position, then its id in each of the aligned `fields`."""
    _, positions = _enumerate_tokens(np.array(list(map(len, fields[0]))))
    token_ids = F.pad(torch.stack([torch.cat(field) for field in fields]), (1, 0), value=pad_id)
    return torch.cat([F.pad(torch.from_numpy(positions), (1, 0))[None], token_ids])


def _gather_tokens(table: Tensor, layout: Tensor) -> tuple[StaticPacking, list[Tensor]]:
    columns, sentence_indices = layout
    position_ids, *token_ids = table.index_select(1, columns.flatten())
    return StaticPacking.from_grid(columns != 0, sentence_indices, position_ids.view(columns.shape)), token_ids
