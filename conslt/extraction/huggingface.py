"""A frozen image or video encoder from the Hugging Face Hub or a directory."""

import hashlib
from collections import deque
from collections.abc import Iterator
from itertools import batched, islice
from typing import Any

import numpy as np
import torch
import transformers
from transformers.utils.hub import resolve_revision

from conslt.errors import InputError
from conslt.extraction.base import Extractor, compute_weights_digest

CPU_BATCH_SIZE, _GPU_BATCH_SIZE = 8, 64  # in frames
_PROBE_FRAME_SHAPE = (224, 224, 3)
_WINDOW_SETTINGS = ("num_frames", "frames_per_clip")
_FEATURE_METHODS = ("get_video_features", "get_vision_features", "get_image_features", "forward")
_DEFAULT_WINDOW_STRIDE = 2


class HuggingFaceExtractor(Extractor):
    """One feature vector for every `stride` frames: of that frame, or of the window that is centered on it."""

    def __init__(self, name: str, revision: str | None, device: str, stride: int | None = None) -> None:
        if stride is not None and (type(stride) is not int or stride < 1):
            raise InputError(f"--init-arg stride must be a positive integer, not {stride!r:.40}.")
        self.revision = getattr(resolve_revision(name, revision), "resolved", revision)
        options = {"revision": self.revision, "trust_remote_code": False}
        config = transformers.AutoConfig.from_pretrained(name, **options)
        vision_config = getattr(config, "vision_config", config)
        self._window = next((getattr(vision_config, key) for key in _WINDOW_SETTINGS if hasattr(vision_config, key)), 0)
        self.frames_per_feature = self._stride = stride or (_DEFAULT_WINDOW_STRIDE if self._window else 1)
        processor_class = transformers.AutoVideoProcessor if self._window else transformers.AutoImageProcessor
        self._processor = processor_class.from_pretrained(name, **options)
        if hasattr(config, "mask_ratio"):
            config.mask_ratio = 0.0  # a masked autoencoder would drop random patches
        model, loading_info = transformers.AutoModel.from_pretrained(
            name, config=config, dtype=torch.float32, output_loading_info=True, **options
        )
        # Missing weights are random, so they would differ between processes. Classifiers often omit the pooler.
        missing_keys = set(loading_info["missing_keys"])
        if untrained := sorted(key for key in missing_keys if "pooler" not in key):
            raise InputError(f"{name} has no weights for {untrained[0]}, which {type(model).__name__} needs.")
        self._has_trained_pooler = not missing_keys
        self.model, self._device = model.eval(), device
        self._forward = next(getattr(model, method) for method in _FEATURE_METHODS if hasattr(model, method))
        self.frame_size, self.digest = self._probe_preprocessing(missing_keys)
        model.to(device)

    def _probe_preprocessing(self, missing_keys: set[str]) -> tuple[tuple[int, int] | None, str]:
        """The model's input size, and a digest of the weights, that size and the normalization."""
        frames = [np.zeros(_PROBE_FRAME_SHAPE, np.uint8)] * (self._window or 1)
        pixels = next(iter(self._processor([frames] if self._window else frames, return_tensors="pt").values()))
        frame_size = tuple(pixels.shape[-2:]) if pixels.ndim > 3 else None  # else a sequence of patches
        statistics: list[Any] = [getattr(self._processor, key, None) for key in ("image_mean", "image_std")]
        normalization = [np.ravel(values).tolist() for values in statistics]
        digest = hashlib.sha256(repr((frame_size, self._window, normalization)).encode())
        tensors = [tensor for key, tensor in self.model.state_dict().items() if key not in missing_keys]
        digest.update(compute_weights_digest(tensors))
        return frame_size, digest.hexdigest()[:16]

    def extract(self, frames: Iterator[np.ndarray]) -> Iterator[np.ndarray]:
        batches: Iterator[Any]
        if self._window:
            batches = ([np.stack(window)] for window in slide_window(frames, self._window, self._stride))
        else:
            batch_size = CPU_BATCH_SIZE if self._device == "cpu" else _GPU_BATCH_SIZE
            batches = map(np.stack, batched(islice(frames, 0, None, self._stride), batch_size))
        for batch in batches:
            yield self.encode(self.preprocess(batch))

    def preprocess(self, batch: Any) -> dict[str, torch.Tensor]:
        """The decoder has resized the whole frame, since the processor's center crop would cut off the hands."""
        options = {"do_resize": False, "do_center_crop": False} if self.frame_size else {}
        options |= {"do_sample_frames": False} if self._window else {}
        inputs = self._processor(list(batch), return_tensors="pt", input_data_format="channels_last", **options)
        return dict(inputs.to(self._device))

    @torch.inference_mode()
    def encode(self, inputs: dict[str, torch.Tensor]) -> np.ndarray:
        """The model's pooled output, or else the mean of its last hidden states."""
        (_, pixels), *other_inputs = inputs.items()  # processors and models do not agree on the name of the pixels
        output = self._forward(pixels, **dict(other_inputs))
        pooled = getattr(output, "pooler_output", None) if self._has_trained_pooler else None
        states = pooled if pooled is not None else getattr(output, "last_hidden_state", output)
        if states.ndim > 2:  # (batch, tokens, width), or (batch, channels, height, width)
            states = states.mean(1) if states.ndim == 3 else states.flatten(2).mean(2)
        return states.numpy(force=True).copy()  # a view would keep all of the batch's hidden states in memory


def slide_window(frames: Iterator[np.ndarray], size: int, stride: int) -> Iterator[list[np.ndarray]]:
    """The `size` frames around every `stride`-th frame. The first and last frames repeat beyond the clip's ends."""
    window: deque[np.ndarray] = deque(maxlen=size)
    for index, frame in enumerate(_repeat_ends(frames, size // 2, (size - 1) // 2), start=1 - size):
        window.append(frame)
        if index >= 0 and index % stride == 0:
            yield list(window)


def _repeat_ends(frames: Iterator[np.ndarray], before_count: int, after_count: int) -> Iterator[np.ndarray]:
    frame = next(frames)
    yield from [frame] * (before_count + 1)
    for frame in frames:
        yield frame
    yield from [frame] * after_count
