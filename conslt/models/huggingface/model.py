"""A transformers encoder-decoder behind the interface of `Seq2SeqModel`."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from conslt.config.schema import ModelConfig
from conslt.data.packing import PackedSequences
from conslt.data.processor import Processor
from conslt.errors import InputError
from conslt.models.base import DecoderState, ModelOutput, Seq2SeqModel, flatten_parent_indices
from conslt.models.huggingface.loading import add_adapters, load_network, merge_adapters
from conslt.models.huggingface.padding import skip_padding
from conslt.models.transformer.embeddings import FrameEmbedding
from conslt.tokenization.huggingface import HuggingFaceTokenizer

_NETWORK_PREFIX = "network."  # of state-dict keys
_EMBEDDING_SAMPLE_COUNT = 1000


@dataclass
class HuggingFaceState(DecoderState):
    """Each tensor has a row for every hypothesis: (sentence_count × beam_size, ...)."""

    encoder_states: Tensor
    attention_mask: Tensor
    beam_size: int = 1
    cache: Any = None

    def reorder_hypotheses(self, parent_indices: Tensor) -> None:
        rows = flatten_parent_indices(parent_indices, self.beam_size)
        if parent_indices.size(1) != self.beam_size:
            self.beam_size = parent_indices.size(1)
            self._select_rows(rows)
        elif self.beam_size > 1:  # the cross-attention cache is equal within a sentence
            self.cache.self_attention_cache.reorder_cache(rows)

    def select_sentences(self, sentence_indices: Tensor) -> None:
        offsets = torch.arange(self.beam_size, device=sentence_indices.device)
        self._select_rows((sentence_indices[:, None] * self.beam_size + offsets).flatten())

    def _select_rows(self, rows: Tensor) -> None:
        self.encoder_states, self.attention_mask = self.encoder_states[rows], self.attention_mask[rows]
        self.cache.reorder_cache(rows)


class HuggingFaceModel(Seq2SeqModel[HuggingFaceState]):
    """`stored_weights` are those of a finished model, and replace a download. The caller loads the other layers'."""

    def __init__(self, config: ModelConfig, processor: Processor, stored_weights: dict[str, Tensor]) -> None:
        super().__init__()
        tokenizer = processor.text_tokenizer
        assert isinstance(tokenizer, HuggingFaceTokenizer)
        weights = {
            key.removeprefix(_NETWORK_PREFIX): weight
            for key, weight in stored_weights.items()
            if key.startswith(_NETWORK_PREFIX)
        }
        self.network = load_network(config, tokenizer.model_config, weights or None)
        self.max_length: int | None = getattr(self.network.config, "max_position_embeddings", None)
        # The trainer and the beam search supply the last token of the prefix, as BOS.
        self.hidden_prefix = nn.Buffer(torch.tensor(tokenizer.decoder_prefix[:-1], dtype=torch.long), persistent=False)
        with torch.no_grad():
            token_ids = torch.linspace(0, len(tokenizer) - 1, _EMBEDDING_SAMPLE_COUNT).long()
            embeddings = self.network.get_input_embeddings()(token_ids)
            self.has_linear_output = self._probe_linear_output(token_ids[None, 1:3])
        self.frame_embedding = self.gloss_head = None
        if processor.feature_width:
            self.frame_embedding = FrameEmbedding(processor.source_width, embeddings.size(1))
            # Frames must be on the scale of the embeddings, which differs 100-fold between models.
            self.frame_scale = nn.Buffer(embeddings.square().mean().sqrt())
        if processor.has_gloss_head:
            self.gloss_head = nn.Linear(embeddings.size(1), len(processor.require_gloss_tokenizer()))

    @property
    def output_embeddings(self) -> Tensor:
        return self.network.get_output_embeddings().weight

    def add_adapters(self, rank: int) -> None:
        add_adapters(self.network, rank)

    def prepare_export(self) -> None:
        merge_adapters(self.network)
        self.requires_grad_()

    def get_weights(self) -> dict[str, Tensor]:
        """Tied weights occur once. Those that LoRA freezes are omitted, since `model.pretrained` restores them."""
        parameters = dict(self.named_parameters(remove_duplicate=False))
        trainable = {key for key, parameter in self.named_parameters() if parameter.requires_grad}
        return {key: weight for key, weight in self.state_dict().items() if key in trainable or key not in parameters}

    def load_weights(self, weights: dict[str, Tensor]) -> None:
        if differing := weights.keys() ^ self.get_weights().keys():
            raise RuntimeError(f"{min(differing)} is missing or unexpected")
        self.load_state_dict(weights, strict=False)

    def get_hidden_matrices(self) -> list[nn.Parameter]:
        head = self.network.get_output_embeddings()
        layers: list[Any] = [module for module in self.network.modules() if isinstance(module, nn.Linear)]
        return [layer.weight for layer in layers if layer is not head]

    def forward(self, source: PackedSequences, decoder_input_ids: PackedSequences, pass_count: int = 1) -> ModelOutput:
        packing, start = decoder_input_ids.packing, len(self.hidden_prefix)
        # Padding follows each sentence, so the causal mask hides it.
        input_ids = self._prepend_prefix(packing.pad(decoder_input_ids.values))
        with skip_padding(source.packing.mask, nn.functional.pad(packing.mask, (start, 0), value=True)):
            encoded = self._encode_source(source)
            states, logits = self._run_decoder(encoded, source.packing.mask, input_ids, not self.has_linear_output)
        encoder_states = source.packing.unpad(encoded)
        return ModelOutput(
            all_encoder_states=encoder_states,
            all_decoder_states=packing.unpad(states[:, start:]),
            output_embeddings=self.output_embeddings,
            all_gloss_logits=self.gloss_head(encoder_states) if self.gloss_head else None,
            pass_count=pass_count,
            compute_log_probabilities=None
            if self.has_linear_output
            else partial(torch.log_softmax, packing.unpad(logits[:, start:]), -1, torch.float32),
        )

    def start_decoding(self, source: PackedSequences) -> HuggingFaceState:
        return HuggingFaceState(self._encode_source(source), source.packing.mask)

    def decode_step(self, token_ids: Tensor, state: HuggingFaceState) -> Tensor:
        input_ids = token_ids.reshape(-1, 1)
        output = self.network(
            encoder_outputs=(state.encoder_states,),
            attention_mask=state.attention_mask,
            decoder_input_ids=self._prepend_prefix(input_ids) if state.cache is None else input_ids,
            cache=state.cache,
            use_cache=True,
        )
        state.cache = output.cache
        return output.logits[:, -1].log_softmax(-1).unflatten(0, token_ids.shape)

    def compute_gloss_logits(self, source: PackedSequences) -> Tensor:
        assert self.gloss_head is not None
        return self.gloss_head(source.packing.unpad(self._encode_source(source)))

    def _encode_source(self, source: PackedSequences) -> Tensor:
        """(batch_size, length, hidden_size)."""
        packing = source.packing
        self._check_length(packing.mask.size(1), "an input")
        if self.frame_embedding:
            inputs = {"inputs_embeds": packing.pad(self.frame_embedding(source.values) * self.frame_scale)}
        else:
            inputs = {"input_ids": packing.pad(source.values)}
        return self.network.get_encoder()(**inputs, attention_mask=packing.mask).last_hidden_state

    def _prepend_prefix(self, input_ids: Tensor) -> Tensor:
        self._check_length(len(self.hidden_prefix) + input_ids.size(1), "a sentence")
        return torch.cat([self.hidden_prefix.expand(len(input_ids), -1), input_ids], dim=1)

    def _run_decoder(
        self, encoded: Tensor, attention_mask: Tensor | None, input_ids: Tensor, needs_logits: bool
    ) -> tuple[Tensor, Tensor]:
        """The input of the output projection, and the logits, which are empty unless `needs_logits`."""
        captured = []

        def capture_states(_: nn.Module, arguments: tuple[Tensor]) -> Tensor:
            captured.append(arguments[0])
            return arguments[0] if needs_logits else arguments[0][:, :0]

        with self.network.get_output_embeddings().register_forward_pre_hook(capture_states):
            output = self.network(
                encoder_outputs=(encoded,), attention_mask=attention_mask, decoder_input_ids=input_ids, use_cache=False
            )
        return captured[0], output.logits

    def _probe_linear_output(self, token_ids: Tensor) -> bool:
        """False for a model that adds a bias to its logits or caps them."""
        encoded = self.network.get_encoder()(input_ids=token_ids).last_hidden_state
        states, logits = self._run_decoder(encoded, None, token_ids, needs_logits=True)
        return torch.allclose(logits, states @ self.output_embeddings.T, rtol=1e-5, atol=1e-5)

    def _check_length(self, length: int, description: str) -> None:
        if self.max_length and length > self.max_length:
            hint = " Raise data.frame_stride." if self.frame_embedding else ""
            raise InputError(f"{description} has {length:,} tokens; model.pretrained takes {self.max_length:,}.{hint}")
