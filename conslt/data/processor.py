"""A model's preprocessing: its tokenizers, and the conversion of an input row to a tensor."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np
import torch
from pydantic import JsonValue
from torch import Tensor

from conslt.config.schema import Config, DataConfig
from conslt.data.corpus import Split
from conslt.data.features.augmentation import Augmentation
from conslt.data.features.keypoints import KeypointLayout
from conslt.data.features.pose_features import PoseEncoder
from conslt.errors import InputError
from conslt.tokenization.base import Tokenizer
from conslt.tokenization.factory import fit_tokenizer
from conslt.tokenization.huggingface import HuggingFaceTokenizer
from conslt.tokenization.normalization import choose_bleu_tokenizer, choose_splitting, normalize_glosses, normalize_text

type InputRow = str | np.ndarray  # a line of glosses, or features of shape (frame_count, feature_width)

_OUTPUT_LENGTH_MARGIN = 10  # tokens beyond the longest training sentence


@dataclass(frozen=True)
class Processor:
    config: DataConfig
    text_tokenizer: Tokenizer
    gloss_tokenizer: Tokenizer | None  # for the input, or for the gloss head
    feature_width: int  # 0 if the input is glosses
    max_output_length: int  # in tokens, without EOS
    bleu_tokenizer: str | None = field(default=None, compare=False)  # chosen from train; format 1 has none
    keypoints: KeypointLayout | None = None  # the layout of the input, if it is poses
    extractor: dict[str, JsonValue] | None = None  # `extractor` in the training corpus's corpus.yaml

    @classmethod
    def fit(cls, train: Split, full_config: Config, initial: "Processor | None" = None) -> Self:
        """With `initial`, its tokenizers are extended instead, so that every token keeps its id."""
        config, is_shared = full_config.data, full_config.has_shared_vocabulary
        glosses = [preprocess_glosses(line, config, is_shared) for line in train.glosses or ()]
        texts = train.texts + glosses if is_shared else train.texts
        if initial:
            text_tokenizer = initial.text_tokenizer.extend_vocabulary(texts)
        elif full_config.model.pretrained:
            text_tokenizer = HuggingFaceTokenizer.from_pretrained(full_config.model)
        else:
            text_tokenizer = fit_tokenizer(texts, choose_splitting(train.texts, config.tokenizer))
        gloss_tokenizer = text_tokenizer if is_shared else None
        if not is_shared and (config.input == "glosses" or full_config.train.ctc_weight):
            previous = initial and initial.gloss_tokenizer
            gloss_tokenizer = previous.extend_vocabulary(glosses) if previous else fit_tokenizer(glosses, "spaces")
        features = train.features if config.input == "features" else None
        max_length = max(len(text_tokenizer.encode(text)) for text in train.texts) + _OUTPUT_LENGTH_MARGIN
        if initial and features and (features.width, features.keypoints) != (initial.feature_width, initial.keypoints):
            raise InputError(
                f"{train.origin}: the features (width {features.width}) differ in width or keypoint layout from those "
                f"of the initial model (width {initial.feature_width})."
            )
        return cls(
            config,
            text_tokenizer,
            gloss_tokenizer,
            features.width if features else 0,
            max_length,
            choose_bleu_tokenizer(train.texts),
            keypoints=features.keypoints if features else None,
            extractor=features.extractor if features else None,
        )

    @property
    def has_gloss_head(self) -> bool:
        return bool(self.feature_width and self.gloss_tokenizer)

    @cached_property
    def pose_encoder(self) -> PoseEncoder | None:
        return PoseEncoder(self.keypoints) if self.keypoints and self.config.pose_features else None

    @property
    def source_width(self) -> int:
        """The width of the vectors that `encode_sources` returns; 0 if the input is glosses."""
        width = self.pose_encoder.width if self.pose_encoder else self.feature_width
        return width * self.config.frame_stride if self.config.frame_pooling == "concatenate" else width

    @property
    def has_shared_vocabulary(self) -> bool:
        return self.gloss_tokenizer is self.text_tokenizer

    def require_gloss_tokenizer(self) -> Tokenizer:
        assert self.gloss_tokenizer is not None
        return self.gloss_tokenizer

    def encode_glosses(self, glosses: str) -> list[int]:
        return self.require_gloss_tokenizer().encode(
            preprocess_glosses(glosses, self.config, self.has_shared_vocabulary)
        )

    def has_known_gloss(self, glosses: str) -> bool:
        return any(gloss_id != self.require_gloss_tokenizer().unk_id for gloss_id in self.encode_glosses(glosses))

    def encode_source(self, row: InputRow) -> Tensor:
        """The encoder's input: gloss ids followed by EOS, or preprocessed frames pooled by `data.frame_stride`."""
        if isinstance(row, str):
            return torch.tensor(self._encode_gloss_source(row))
        return self.encode_sources([row])[0]

    def encode_sources(self, rows: Sequence[InputRow], augmentation: Augmentation | None = None) -> list[Tensor]:
        """`encode_source` of each row. Poses are processed together, which is faster."""
        clips = [row for row in rows if not isinstance(row, str)]
        if not clips:
            return [self.encode_source(row) for row in rows]
        if encoder := self.pose_encoder:
            points, lengths = encoder.normalize_points(clips), np.array([len(clip) for clip in clips])
            if augmentation:
                points, lengths = augmentation.transform_poses(encoder, points, lengths)
            frames = torch.from_numpy(encoder.compute_features(points, lengths)).split(lengths.tolist())
            return [_pool_frames(clip, self.config) for clip in frames]
        clips = augmentation.resample_frames(clips) if augmentation else clips
        return [_pool_frames(torch.tensor(clip), self.config) for clip in clips]

    def compute_source_length(self, row: InputRow) -> int:
        """The length of `encode_source(row)`, without reading any frames."""
        return len(self._encode_gloss_source(row)) if isinstance(row, str) else -(-len(row) // self.config.frame_stride)

    def get_inputs(self, split: Split) -> Sequence[InputRow]:
        if self.feature_width:
            assert split.features is not None
            return [split.features[index] for index in range(len(split))]
        assert split.glosses is not None
        return split.glosses

    def _encode_gloss_source(self, glosses: str) -> list[int]:
        glosses = preprocess_glosses(glosses, self.config, self.has_shared_vocabulary)
        return self.require_gloss_tokenizer().encode_source(glosses)


def _pool_frames(frames: Tensor, config: DataConfig) -> Tensor:
    stride = config.frame_stride
    if stride == 1:
        return frames
    if config.frame_pooling == "concatenate":  # the last frame fills the last window
        return torch.cat([frames, *[frames[-1:]] * (-len(frames) % stride)]).view(-1, stride * frames.size(1))
    end = len(frames) // stride * stride  # of the last full window
    means = frames[:end].view(-1, stride, frames.size(1)).mean(1)
    return means if end == len(frames) else torch.cat([means, frames[end:].mean(0, keepdim=True)])


def preprocess_glosses(glosses: str, config: DataConfig, lower_case: bool = False) -> str:
    """Apply `data.gloss_separator` and `data.normalize_glosses`. `lower_case` makes glosses match the text's words."""
    glosses = normalize_text(glosses.replace(config.gloss_separator, " ") if config.gloss_separator else glosses)
    glosses = normalize_glosses(glosses) if config.normalize_glosses else glosses
    return glosses.lower() if lower_case else glosses
