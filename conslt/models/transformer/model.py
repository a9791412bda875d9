"""The encoder-decoder Transformer. Submodule attribute names in this package are stored, as state-dict keys."""

from dataclasses import dataclass, replace
from functools import partial
from typing import cast

from torch import Tensor, nn

from conslt.config.schema import ModelConfig, PluginConfig
from conslt.data.packing import PackedSequences
from conslt.models.base import ModelOutput, Seq2SeqModel
from conslt.models.plugin_encoder import PluginEncoder
from conslt.models.transformer.cache import KeyValueCache
from conslt.models.transformer.convolution import KERNEL_SIZE, ConvolutionBlock
from conslt.models.transformer.copy_attention import CopyAttention, mix_distributions
from conslt.models.transformer.dropout import Dropout
from conslt.models.transformer.embeddings import FrameEmbedding, TokenEmbedding, compute_position_encodings
from conslt.models.transformer.layers import DecoderLayer, EncoderLayer, build_attention, split_heads


@dataclass(frozen=True)
class DataDimensions:
    """The sizes that the corpus determines. A model with both features and a gloss vocabulary has a gloss head.

    One with neither embeds its glosses with the text's embeddings.
    """

    vocabulary_size: int
    gloss_vocabulary_size: int = 0
    feature_width: int = 0


class Transformer(Seq2SeqModel[KeyValueCache]):
    def __init__(self, config: ModelConfig, dimensions: DataDimensions, encoder: PluginConfig | None = None) -> None:
        super().__init__()
        self.hidden_size, self.head_count = config.width, config.heads
        self.source_embedding: nn.Module | None = None
        if dimensions.feature_width:
            self.source_embedding = FrameEmbedding(dimensions.feature_width, config.width)
        elif dimensions.gloss_vocabulary_size:
            self.source_embedding = TokenEmbedding(dimensions.gloss_vocabulary_size, config.width)
        self.target_embedding = TokenEmbedding(dimensions.vocabulary_size, config.width)
        self.convolutions = nn.ModuleList(ConvolutionBlock(config, index) for index in range(config.conv_layers))
        self.encoder = nn.ModuleList(EncoderLayer(config) for _ in range(0 if encoder else config.encoder_layers))
        self.decoder = nn.ModuleList(DecoderLayer(config) for _ in range(config.decoder_layers))
        self.encoder_norm = nn.LayerNorm(config.width)
        self.decoder_norm = nn.LayerNorm(config.width)
        self.dropout = Dropout(config.dropout)
        has_gloss_head = dimensions.feature_width and dimensions.gloss_vocabulary_size
        self.gloss_head = nn.Linear(config.width, dimensions.gloss_vocabulary_size) if has_gloss_head else None
        self.copy_attention = CopyAttention(config.width) if config.copy_attention else None
        self.has_linear_output = not config.copy_attention
        for module in self.modules():
            if isinstance(module, nn.Linear):
                nn.init.xavier_uniform_(module.weight, config.init_gain)
                nn.init.zeros_(module.bias)
        # Built last, so that it keeps its own initialization.
        self.plugin_encoder = PluginEncoder(encoder, config.width) if encoder else None
        self.reverse = Transformer(*_describe_reverse_model(config, dimensions)) if config.reverse_layers else None

    @staticmethod
    def compute_expected_shapes(
        config: ModelConfig, dimensions: DataDimensions, has_encoder_layers: bool
    ) -> dict[str, tuple[int, ...]]:
        """Listed explicitly, because building the model on the meta device imports slowly."""
        shapes: dict[str, tuple[int, ...]] = {"target_embedding.weight": (dimensions.vocabulary_size, config.width)}
        last_encoder_layers = [f"encoder.{config.encoder_layers - 1}"] if has_encoder_layers else []
        for last_layer in (*last_encoder_layers, f"decoder.{config.decoder_layers - 1}"):
            shapes[f"{last_layer}.feed_forward.expand.weight"] = (config.feed_forward, config.width)
        if dimensions.feature_width:
            shapes["source_embedding.project.weight"] = (config.width, dimensions.feature_width)
        if config.conv_layers:
            shapes[f"convolutions.{config.conv_layers - 1}.project.weight"] = (config.width, KERNEL_SIZE * config.width)
        if dimensions.gloss_vocabulary_size:
            key = "gloss_head.weight" if dimensions.feature_width else "source_embedding.weight"
            shapes[key] = (dimensions.gloss_vocabulary_size, config.width)
        if config.reverse_layers:
            reverse_shapes = Transformer.compute_expected_shapes(*_describe_reverse_model(config, dimensions), True)
            shapes |= {f"reverse.{key}": shape for key, shape in reverse_shapes.items()}
        return shapes

    @property
    def output_embeddings(self) -> Tensor:
        return self.target_embedding.weight

    def get_reverse_model(self) -> "Transformer | None":
        return self.reverse

    def get_hidden_matrices(self) -> list[nn.Parameter]:
        stacks = (self.convolutions, self.encoder, self.decoder)
        matrices = [weight for stack in stacks for weight in stack.parameters() if weight.dim() > 1]
        matrices += self.plugin_encoder.get_hidden_matrices() if self.plugin_encoder else []
        return matrices + (self.reverse.get_hidden_matrices() if self.reverse else [])

    def forward(self, source: PackedSequences, decoder_input_ids: PackedSequences, pass_count: int = 1) -> ModelOutput:
        encoded = self._encode_source(source)
        packing = decoder_input_ids.attention_packing
        states = self._embed_inputs(self.target_embedding, decoder_input_ids)
        self_attention = build_attention(packing, packing, self.head_count, is_causal=True)
        cross_attention = build_attention(packing, source.attention_packing, self.head_count)
        for layer, projected in zip(self.decoder, self._project_keys_and_values(encoded), strict=True):
            states = layer(states, self_attention, partial(cross_attention, keys_and_values=projected))
        states, compute_log_probabilities = self.decoder_norm(states), None
        if self.copy_attention:
            packing, copy_source = decoder_input_ids.packing, self.copy_attention.prepare_source(source, encoded.values)
            scores = self.copy_attention(packing.pad(states), packing.pad(decoder_input_ids.values), copy_source)
            source_ids = copy_source.token_ids[packing.sentence_indices]
            logits = states @ self.output_embeddings.T
            compute_log_probabilities = partial(mix_distributions, logits, packing.unpad(scores), source_ids)
        return ModelOutput(
            all_encoder_states=encoded.values,
            all_decoder_states=states,
            output_embeddings=self.output_embeddings,
            all_gloss_logits=None if self.gloss_head is None else self.gloss_head(encoded.values),
            pass_count=pass_count,
            compute_log_probabilities=compute_log_probabilities,
        )

    def start_decoding(self, source: PackedSequences) -> KeyValueCache:
        encoded = self._encode_source(source)
        copy_source = self.copy_attention.prepare_source(source, encoded.values) if self.copy_attention else None
        padded = map(source.packing.pad, self._project_keys_and_values(encoded))
        return KeyValueCache(
            [split_heads(pair, 2, self.head_count) for pair in padded], source.packing.mask, copy_source
        )

    def decode_step(self, token_ids: Tensor, state: KeyValueCache) -> Tensor:
        position_encoding = compute_position_encodings(state.add_step() + 1, self.hidden_size, token_ids.device)[-1]
        states = self.target_embedding(token_ids.flatten()) + position_encoding
        for index, layer in enumerate(self.decoder):
            states = layer(
                states, partial(state.compute_self_attention, index), partial(state.compute_cross_attention, index)
            )
        states = self.decoder_norm(states)
        logits = states @ self.output_embeddings.T
        if not (self.copy_attention and state.copy_source):
            return logits.log_softmax(-1).unflatten(0, token_ids.shape)
        scores = self.copy_attention(states.unflatten(0, token_ids.shape), token_ids, state.copy_source)
        source_ids = state.copy_source.token_ids.repeat_interleave(state.beam_size, dim=0)
        return mix_distributions(logits, scores.flatten(0, 1), source_ids).unflatten(0, token_ids.shape)

    def compute_gloss_logits(self, source: PackedSequences) -> Tensor:
        assert self.gloss_head is not None
        return self.gloss_head(self._encode_source(source).values)

    def _encode_source(self, source: PackedSequences) -> PackedSequences:
        states = self._embed_inputs(self.source_embedding or self.target_embedding, source)
        for block in self.convolutions:
            states = block(states, source.packing)
        self_attention = build_attention(source.attention_packing, source.attention_packing, self.head_count)
        for layer in self.encoder:
            states = layer(states, self_attention)
        if self.plugin_encoder:
            states = self.plugin_encoder(states, source.packing)
        return replace(source, values=self.encoder_norm(states))

    def _embed_inputs(self, embedding: nn.Module, inputs: PackedSequences) -> Tensor:
        encodings = compute_position_encodings(inputs.packing.mask.size(1), self.hidden_size, inputs.values.device)
        return self.dropout(embedding(inputs.values) + encodings.index_select(0, inputs.packing.position_ids))

    def _project_keys_and_values(self, encoded: PackedSequences) -> list[Tensor]:
        """The cross-attention keys and values of each decoder layer."""
        return [cast(DecoderLayer, layer).source_projection(encoded.values) for layer in self.decoder]


def _describe_reverse_model(config: ModelConfig, dimensions: DataDimensions) -> tuple[ModelConfig, DataDimensions]:
    depth = config.reverse_layers
    changes = {"encoder_layers": depth, "decoder_layers": depth, "reverse_layers": 0, "copy_attention": False}
    if dimensions.gloss_vocabulary_size:
        dimensions = DataDimensions(dimensions.gloss_vocabulary_size, dimensions.vocabulary_size)
    return config.model_copy(update=changes), dimensions
