"""The interface through which training and inference use a model."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor, nn

from conslt.data.packing import PackedSequences


@dataclass(frozen=True)
class ModelOutput:
    """The result of a teacher-forced forward pass.

    Tokens are packed, without padding except in a static-shape batch (see `Batch.target_mask`). The `all_` tensors
    concatenate the batch's passes, which differ in their dropout masks.
    """

    all_encoder_states: Tensor  # (pass_count × source_token_count, hidden_size)
    all_decoder_states: Tensor  # (pass_count × target_token_count, hidden_size)
    output_embeddings: Tensor  # (vocabulary_size, hidden_size)
    all_gloss_logits: Tensor | None = None  # (pass_count × source_token_count, gloss_vocabulary_size)
    pass_count: int = 1
    # Set unless the model `has_linear_output`. It returns `all_log_probabilities`.
    compute_log_probabilities: Callable[[], Tensor] | None = None

    @property
    def encoder_states(self) -> Tensor:
        """(source_token_count, hidden_size), of the first pass."""
        return self.all_encoder_states.chunk(self.pass_count)[0]

    @property
    def decoder_states(self) -> Tensor:
        """(target_token_count, hidden_size), of the first pass."""
        return self._decoder_states_by_pass[0]

    @property
    def second_decoder_states(self) -> Tensor:
        """(target_token_count, hidden_size), of the second pass."""
        if self.pass_count < 2:
            raise ValueError(f"second_decoder_states requires pass_count = 2, but pass_count is {self.pass_count}")
        return self._decoder_states_by_pass[1]

    @cached_property
    def all_log_probabilities(self) -> Tensor:
        """(pass_count × target_token_count, vocabulary_size), in float32. Computed on first use, as it is large."""
        if self.compute_log_probabilities:
            return self.compute_log_probabilities()
        return (self.all_decoder_states @ self.output_embeddings.T).float().log_softmax(-1)

    @cached_property
    def _decoder_states_by_pass(self) -> tuple[Tensor, ...]:
        return self.all_decoder_states.chunk(self.pass_count)


def flatten_parent_indices(parent_indices: Tensor, parent_count: int) -> Tensor:
    """Indices among each sentence's `parent_count` hypotheses, to indices among those of all sentences."""
    offsets = parent_count * torch.arange(len(parent_indices), device=parent_indices.device)
    return (parent_indices + offsets[:, None]).flatten()


def select_parents(values: Tensor, parent_indices: Tensor) -> Tensor:
    """`values` (sentence_count, parent_count, ...) at `parent_indices` (sentence_count, beam_size)."""
    selected = values.flatten(0, 1).index_select(0, flatten_parent_indices(parent_indices, values.size(1)))
    return selected.unflatten(0, parent_indices.shape)


class DecoderState(ABC):
    """What a model caches between decoding steps. A sentence has one hypothesis until the first reordering."""

    @abstractmethod
    def reorder_hypotheses(self, parent_indices: Tensor) -> None:
        """Make each hypothesis continue the one of its sentence at `parent_indices` (sentence_count, beam_size)."""

    @abstractmethod
    def select_sentences(self, sentence_indices: Tensor) -> None:
        """Discard every sentence that is not in `sentence_indices`."""


class Seq2SeqModel[State: DecoderState](nn.Module, ABC):
    """An encoder-decoder. `source` holds gloss ids or frames."""

    has_linear_output = True  # whether the logits are the product of decoder states and output embeddings

    @property
    def device(self) -> torch.device:
        return self.output_embeddings.device

    @property
    @abstractmethod
    def output_embeddings(self) -> Tensor:
        """(vocabulary_size, hidden_size): the projection from decoder states to logits."""

    def get_reverse_model(self) -> "Seq2SeqModel | None":
        """A submodule that translates text into glosses, and rescores hypotheses. Its source starts with BOS."""
        return None

    def get_weights(self) -> dict[str, Tensor]:
        """What a checkpoint stores, and after `prepare_export` what a finished model does."""
        return self.state_dict()

    def load_weights(self, weights: dict[str, Tensor]) -> None:
        """The inverse of `get_weights`. Raises RuntimeError if keys or shapes differ."""
        self.load_state_dict(weights)

    def prepare_export(self) -> None:
        """Take the form in which the model is saved. It is not trained afterwards."""

    @abstractmethod
    def get_hidden_matrices(self) -> list[nn.Parameter]:
        """The weight matrices of the encoder and decoder layers, without embeddings and heads. Muon updates these."""

    @abstractmethod
    def forward(self, source: PackedSequences, decoder_input_ids: PackedSequences, pass_count: int = 1) -> ModelOutput:
        """Run with teacher forcing, on inputs that hold their sentences `pass_count` times."""

    @abstractmethod
    def start_decoding(self, source: PackedSequences) -> State:
        """Encode `source`, and return the state before the first decoding step."""

    @abstractmethod
    def decode_step(self, token_ids: Tensor, state: State) -> Tensor:
        """Append `token_ids` (sentence_count, beam_size) to `state`.

        Returns the next token's log-probabilities, (sentence_count, beam_size, vocabulary_size).
        """

    @abstractmethod
    def compute_gloss_logits(self, source: PackedSequences) -> Tensor:
        """(source_token_count, gloss_vocabulary_size). Requires a model with a gloss head."""
