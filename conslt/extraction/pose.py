"""The signer's 133 COCO-WholeBody keypoints, from rtmlib's person detector and pose estimator.

MediaPipe is not used, since its Python package reports usage to Google and has no setting that stops it.
"""

import hashlib
import zipfile
from collections.abc import Iterator
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import huggingface_hub
import numpy as np
import onnxruntime
import rtmlib

from conslt.errors import InputError
from conslt.extraction.base import Extractor

MODEL_REPOSITORY = "Tau-J/RTMPose"  # the mirror of OpenMMLab's files that rtmlib's author keeps
_ORIGINAL_URL_PREFIX = "https://download.openmmlab.com/mmpose/v1/projects/"
_MODEL_MEMBER = "end2end.onnx"
_POINT_COUNT = 133


class PoseExtractor(Extractor):
    """(frame_count, 133, 3) values of x and y in pixels and a score, which are all 0 where no person is detected."""

    def __init__(self, revision: str | None, device: str, thread_count: int, mode: str = "balanced") -> None:
        if not isinstance(mode, str) or mode not in rtmlib.Wholebody.MODE:
            raise InputError(f"--init-arg mode must be one of {', '.join(rtmlib.Wholebody.MODE)}, not {mode!r:.40}.")
        cv2.setNumThreads(thread_count)
        settings, digest = rtmlib.Wholebody.MODE[mode], hashlib.sha256()
        # rtmlib prints each model's path, and its own download is neither atomic nor safe for concurrent workers.
        with TemporaryDirectory() as directory, redirect_stdout(StringIO()):
            tools = []
            for key, tool_class in (("det", rtmlib.YOLOX), ("pose", rtmlib.RTMPose)):
                model, revision = _download_model(get_archive_name(mode, key), revision)
                digest.update(model)
                (path := Path(directory) / f"{key}.onnx").write_bytes(model)
                tools.append(tool_class(str(path), settings[f"{key}_input_size"]))
                tools[-1].session = _create_session(model, device, thread_count)
        self._detector, self._estimator = tools
        self.revision, self.digest = revision, digest.hexdigest()[:16]

    def extract(self, frames: Iterator[np.ndarray]) -> Iterator[np.ndarray]:
        for frame in frames:
            image = np.ascontiguousarray(frame[..., ::-1])  # rtmlib takes OpenCV's BGR
            boxes = self._detector(image)
            if not len(boxes):
                yield np.zeros((1, _POINT_COUNT, 3))
                continue
            largest_box = max(boxes, key=lambda box: (box[2] - box[0]) * (box[3] - box[1]))
            points, scores = self._estimator(image, [largest_box])
            yield np.concatenate([points, scores[..., None]], axis=-1)


def get_archive_name(mode: str, key: str) -> str:
    """The path in MODEL_REPOSITORY of the detector (`key` "det") or the estimator ("pose")."""
    return rtmlib.Wholebody.MODE[mode][key].removeprefix(_ORIGINAL_URL_PREFIX)


def _download_model(archive_name: str, revision: str | None) -> tuple[bytes, str]:
    """The ONNX model, and the commit that it is from."""
    path = Path(huggingface_hub.hf_hub_download(MODEL_REPOSITORY, archive_name, revision=revision))
    with zipfile.ZipFile(path) as archive:
        member = next(name for name in archive.namelist() if Path(name).name == _MODEL_MEMBER)
        return archive.read(member), path.parts[-len(Path(archive_name).parts) - 1]


def _create_session(model: bytes, device: str, thread_count: int) -> onnxruntime.InferenceSession:
    """rtmlib's own session would start a thread for every core of the machine in each worker."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_count
    uses_gpu = device != "cpu" and "CUDAExecutionProvider" in onnxruntime.get_available_providers()
    gpu_providers = [("CUDAExecutionProvider", {"device_id": device.partition(":")[2] or "0"})] if uses_gpu else []
    return onnxruntime.InferenceSession(model, options, [*gpu_providers, "CPUExecutionProvider"])
