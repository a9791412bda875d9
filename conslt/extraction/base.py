"""The interface of an extractor, and the record that identifies its features."""

import hashlib
import json
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import numpy as np
from pydantic import Field, JsonValue

from conslt.errors import InputError
from conslt.storage.json_records import Record

if TYPE_CHECKING:
    from torch import Tensor

type FrameSize = tuple[int, int]  # height and width

POSE_EXTRACTOR = "pose"
EXTRACTOR_FILE = "extractor.json"  # beside the feature files
MAX_FPS = 1000
PREPROCESSING_VERSION = 1  # of decoding, resampling, resizing and pooling


class ExtractorRecord(Record):
    """All that decides a video's features. `revision` and `digest` are known once the extractor has been loaded."""

    name: str  # "pose", "module:Class", or a Hugging Face model's id or absolute directory
    init_args: dict[str, JsonValue] = Field(default_factory=dict)
    fps: float = Field(gt=0, le=MAX_FPS)
    preprocessing_version: int = PREPROCESSING_VERSION
    revision: str | None = None  # the commit on the Hugging Face Hub, or the digest of a class's source
    digest: str | None = None  # of the weights and of the extractor's own preprocessing

    @property
    def is_plugin(self) -> bool:
        return bool(re.fullmatch(r"[\w.]+:\w+", self.name))

    @property
    def label(self) -> str:
        arguments = [f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in self.init_args.items()]
        details = [*arguments, f"{self.fps:g} fps", *([f"digest {self.digest}"] if self.digest else [])]
        return f"{self.name} ({', '.join(details)})"


class Extractor(ABC):
    digest: str
    revision: str | None = None
    frame_size: FrameSize | None = None  # to which the decoder resizes frames
    frames_per_feature = 1.0

    @abstractmethod
    def extract(self, frames: Iterator[np.ndarray]) -> Iterator[np.ndarray]:
        """From one clip's (height, width, 3) uint8 RGB frames to consecutive blocks of its features."""


def compute_weights_digest(tensors: Iterable["Tensor"]) -> bytes:
    """Independent of the tensors' names and order, which releases of a library change."""
    digests = (hashlib.sha256(tensor.float().contiguous().numpy(force=True)).digest() for tensor in tensors)
    return hashlib.sha256(b"".join(sorted(digests))).digest()


@contextmanager
def require_extra(extra: str) -> Iterator[None]:
    """Convert a failed import into an InputError that names the package's `extra`."""
    try:
        yield
    except ImportError as error:
        raise InputError(f"{error}. This needs the {extra} extra: pip install '.[{extra}]'") from error
