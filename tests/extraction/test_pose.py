"""rtmlib and ONNX Runtime are real. The models are synthetic graphs with the inputs and outputs of the real ones."""

import zipfile

import numpy as np
import pytest
from extraction.video_files import write_video

from conslt.data.features.clips import FileClip
from conslt.errors import InputError
from conslt.extraction.base import ExtractorRecord
from conslt.extraction.factory import extract_features, load_extractor

COMMIT = "0" * 40
HEADER = '<ir_version: 8, opset_import: ["" : 13]>'
# A small box in a corner and a large one, whose scores are the maximum of the red channel, which is the last in BGR.
DETECTOR = """detector (float[1, 3, 640, 640] image) => (float[1, 2, 5] boxes)
<float[1, 2, 4] corners = {0, 0, 40, 40, 0, 0, 640, 480}, int64 red = {2}, int64[3] shape = {1, 2, 1}> {
    channel = Gather <axis = 1> (image, red)
    level = ReduceMax <keepdims = 0> (channel)
    padding = Constant <value = float {114}> ()
    score = Sub (level, padding)
    scores = Expand (score, shape)
    boxes = Concat <axis = 2> (corners, scores)
}"""
# Every point is at the reddest pixel. The outputs are scores for each half pixel.
ESTIMATOR = """estimator (float[1, 3, 256, 192] image) => (float[1, 133, 384] x, float[1, 133, 512] y)
<int64[1] red = {2}, int64[3] x_shape = {1, 133, 384}, int64[3] y_shape = {1, 133, 512}> {
    channel = Gather <axis = 1> (image, red)
    columns = ReduceMax <axes = [2], keepdims = 0> (channel)
    rows = ReduceMax <axes = [3], keepdims = 0> (channel)
    x = Resize (columns, , , x_shape)
    y = Resize (rows, , , y_shape)
}"""


@pytest.fixture
def model_cache(tmp_path, monkeypatch):
    """An offline cache of the Hugging Face Hub that holds the two models."""
    import onnx.parser

    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")
    from conslt.extraction.pose import MODEL_REPOSITORY, get_archive_name

    repository = tmp_path / f"models--{MODEL_REPOSITORY.replace('/', '--')}"
    for key, graph in (("det", DETECTOR), ("pose", ESTIMATOR)):
        path = repository / "snapshots" / COMMIT / get_archive_name("balanced", key)
        path.parent.mkdir(parents=True, exist_ok=True)
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("model/end2end.onnx", onnx.parser.parse_model(HEADER + graph).SerializeToString())
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(COMMIT)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)


def test_pose_extractor_gives_pixels_of_largest_person_or_zeros(tmp_path, model_cache, capfd):
    frames = np.zeros((3, 120, 160, 3), np.uint8)
    frames[:, 100:110, 10:20, 2] = 255
    frames[0, 28:32, 98:102, 0] = frames[2, 78:82, 48:52, 0] = 255
    extractor = load_extractor(ExtractorRecord(name="pose", fps=25), "cpu", 1)
    features = extract_features(extractor, FileClip(write_video(tmp_path / "a.mp4", frames)), 25)
    assert (features.shape, extractor.revision) == ((3, 133, 3), COMMIT)
    assert features[[0, 2], 5, :2] == pytest.approx(np.array([[100, 30], [50, 80]]), abs=2.5)
    assert (features[[0, 2], :, 2] > 0.3).all()
    assert not features[1].any()
    assert capfd.readouterr().out == ""


def test_pose_extractor_unknown_mode_or_absent_model_is_refused(model_cache):
    for mode, message in (("fast", "mode must be one of"), ("lightweight", "cannot load the extractor pose")):
        with pytest.raises(InputError, match=message):
            load_extractor(ExtractorRecord(name="pose", fps=25, init_args={"mode": mode}), "cpu", 1)
