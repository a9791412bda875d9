"""A split encoded for training, and its collation into batches."""

from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np
import torch

from conslt.config.schema import Config, SettingValue
from conslt.data.corpus import Corpus, Split
from conslt.data.features.augmentation import Augmentation
from conslt.data.packing import Batch, PackedSequences, SoftTargets, add_row_packings, copy_to_device
from conslt.data.processor import Processor
from conslt.inference.lexicon import Lexicon
from conslt.inference.model_io import load_processor

_ENCODING_SETTINGS = (  # prefixes
    "data.",
    "model.copy_attention",
    "model.pretrained",
    "model.source_language",
    "model.target_language",
    "train.ctc_weight",
    "train.init_",
)


class EncodedDataset:
    def __init__(self, split: Split, processor: Processor) -> None:
        self.processor, self.features = processor, split.features
        self.inputs = processor.get_inputs(split)
        # Frames stay in the shared store until a batch needs them.
        self.source_ids = None if processor.feature_width else [processor.encode_source(row) for row in self.inputs]
        tokenizer = processor.text_tokenizer
        sentences = [tokenizer.encode(text) for text in split.texts]
        self.decoder_input_ids = [torch.tensor([tokenizer.bos_id, *token_ids]) for token_ids in sentences]
        self.target_ids = [torch.tensor([*token_ids, tokenizer.eos_id]) for token_ids in sentences]
        self.target_lengths = [len(token_ids) + 1 for token_ids in sentences]
        self.soft_targets: SoftTargets | None = None  # in distillation, a row for each target token of all examples
        self.gloss_ids = None
        if processor.has_gloss_head and split.glosses:
            self.gloss_ids = [torch.tensor(processor.encode_glosses(line), dtype=torch.long) for line in split.glosses]
        self.lengths = [  # of each example's longer side
            max(processor.compute_source_length(row), target_length)
            for row, target_length in zip(self.inputs, self.target_lengths, strict=True)
        ]

    def plan_augmentation(self, example_indices: list[int], config: Config, step: int) -> Augmentation:
        """Determined by the seed and `step`, so that a resumed training needs no stored state."""
        # A CTC alignment needs at most two pooled frames for each gloss.
        gloss_counts = [len(self.gloss_ids[index]) if self.gloss_ids else 0 for index in example_indices]
        min_lengths = [2 * count * config.data.frame_stride for count in gloss_counts]
        seed = np.random.SeedSequence(config.train.seed, spawn_key=[step])
        return Augmentation(config.augment, np.random.default_rng(seed), min_lengths)

    def build_batch(
        self,
        example_indices: list[int],
        pass_count: int,
        device: torch.device,
        augmentation: Augmentation | None = None,
    ) -> Batch:
        """All passes see the same augmented frames."""
        if self.source_ids:
            sources = [self.source_ids[index] for index in example_indices]
        else:
            sources = self.processor.encode_sources([self.inputs[index] for index in example_indices], augmentation)
        if self.features:
            self.features.release()
        indices = example_indices * pass_count

        def pack_examples(sequences: list[torch.Tensor]) -> PackedSequences:
            return PackedSequences.from_sequences([sequences[index] for index in indices], device)

        source = PackedSequences.from_sequences(sources * pass_count, device)
        decoder_input_ids = pack_examples(self.decoder_input_ids)
        if device.type == "cpu":  # an eager step on a GPU is bound by the host, not by attention
            source, decoder_input_ids = add_row_packings(source, decoder_input_ids)
        return Batch(
            source=source,
            decoder_input_ids=decoder_input_ids,
            all_target_ids=copy_to_device(torch.cat([self.target_ids[index] for index in indices]), device),
            gloss_ids=pack_examples(self.gloss_ids) if self.gloss_ids else None,
            pass_count=pass_count,
            sentence_count=len(example_indices),
            all_soft_targets=self._select_soft_targets(indices, device),
        )

    def fit_lexicon(self) -> Lexicon:
        assert self.source_ids is not None
        glosses, sentences = ([ids[:-1].tolist() for ids in side] for side in (self.source_ids, self.target_ids))
        return Lexicon.fit(glosses, sentences, self.processor)

    @cached_property
    def target_token_indices(self) -> tuple[torch.Tensor, ...]:
        """For each example, the indices of its target tokens among those of all examples."""
        return torch.arange(sum(self.target_lengths)).split(self.target_lengths)

    def _select_soft_targets(self, example_indices: list[int], device: torch.device) -> SoftTargets | None:
        if self.soft_targets is None:
            return None
        token_indices = torch.cat([self.target_token_indices[index] for index in example_indices])
        return self.soft_targets.select_tokens(token_indices).copy_to_device(device)


def encode_corpus(corpus: Corpus, config: Config) -> tuple[EncodedDataset, EncodedDataset]:
    """Train and dev. Cached by the settings that they depend on, so that a worker encodes once for all its trials."""
    settings = config.get_settings() | {"train.ctc_weight": float(config.train.ctc_weight > 0)}
    return _encode_corpus(corpus, tuple(item for item in settings.items() if item[0].startswith(_ENCODING_SETTINGS)))


@lru_cache(maxsize=1)
def _encode_corpus(
    corpus: Corpus, settings: tuple[tuple[str, SettingValue], ...]
) -> tuple[EncodedDataset, EncodedDataset]:
    config = Config().apply_overrides(dict(settings))
    train = corpus.sample_train(config.data.train_fraction).splits["train"]
    initial = load_processor(Path(config.train.init_from)) if config.train.init_from else None
    processor = Processor.fit(train, config, initial)
    return EncodedDataset(train, processor), EncodedDataset(corpus.splits["dev"], processor)
