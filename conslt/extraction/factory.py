"""Loading the extractor that a record names, and computing one clip's features."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from conslt.data.features.clips import FileClip
from conslt.data.features.frames import MAX_FRAMES, validate_frames
from conslt.errors import InputError, report_library_errors
from conslt.extraction.base import POSE_EXTRACTOR, PREPROCESSING_VERSION, Extractor, ExtractorRecord, require_extra
from conslt.runtime.hub_environment import build_hub_environment
from conslt.runtime.process import override_environment

# Each library reads these when it is imported.
_LIBRARY_ENVIRONMENT = {
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
    "TRANSFORMERS_VERBOSITY": "error",
    "ORT_DISABLE_TELEMETRY": "1",
}


def load_extractor(record: ExtractorRecord, device: str, thread_count: int) -> Extractor:
    """Raises InputError if the record has a digest, and the extractor no longer matches it."""
    if record.preprocessing_version != PREPROCESSING_VERSION:
        raise InputError(f"{record.label} has preprocessing_version {record.preprocessing_version}. Upgrade ConSLT.")
    with override_environment(build_hub_environment() | _LIBRARY_ENVIRONMENT):
        extractor = _build_extractor(record, device, thread_count)
    if record.digest not in (None, extractor.digest):
        raise InputError(
            f"the extractor {record.name} has changed: its digest is {extractor.digest}, but the features were "
            f"extracted with {record.digest}. Restore it, or extract again into another --out."
        )
    return extractor


def _build_extractor(record: ExtractorRecord, device: str, thread_count: int) -> Extractor:
    if record.is_plugin:
        from conslt.extraction.plugin import PluginExtractor

        return PluginExtractor(record, device)
    build: Callable[..., Extractor]
    if record.name == POSE_EXTRACTOR:
        with require_extra("pose-estimation"):
            from conslt.extraction.pose import PoseExtractor
        build = partial(PoseExtractor, record.revision, device, thread_count)
    else:
        with require_extra("video"):
            from conslt.extraction.huggingface import HuggingFaceExtractor
        build = partial(HuggingFaceExtractor, record.name, record.revision, device)
    argument_names = inspect.signature(build).parameters
    for name in record.init_args.keys() - argument_names:
        raise InputError(f"--init-arg {name:.60}: {record.name} takes only {', '.join(argument_names)}.")
    with report_library_errors(f"cannot load the extractor {record.name}"):
        arguments: dict[str, Any] = record.init_args
        return build(**arguments)


def extract_features(extractor: Extractor, clip: FileClip, fps: float) -> np.ndarray:
    """The float32 features of `clip`. Only one batch of its frames is in memory at a time."""
    with require_extra("video"):
        from conslt.extraction.video import open_video

    blocks, feature_count = [], 0
    with report_library_errors(str(clip.path)), open_video(clip) as video:
        _check_feature_count(int(video.declared_seconds * fps / extractor.frames_per_feature), clip)
        for block in extractor.extract(video.read_frames(fps, extractor.frame_size)):
            blocks.append(block)
            _check_feature_count(feature_count := feature_count + len(block), clip)
        features = np.concatenate(blocks)
    validate_frames(features, str(clip.path))
    return features.astype(np.float32, copy=False)


def _check_feature_count(feature_count: int, clip: FileClip) -> None:
    if feature_count > MAX_FRAMES:
        raise InputError(
            f"{clip.path} gives more than the limit of {MAX_FRAMES:,} frames of features. "
            "Cut it into sentences with the columns start and end."
        )
