from pathlib import Path

import numpy as np
import pytest
from extraction.video_files import generate_random_frames, write_video

from conslt.data.features.clips import FileClip
from conslt.errors import InputError
from conslt.extraction.base import ExtractorRecord
from conslt.extraction.factory import extract_features, load_extractor

SOURCE = """
import torch

class Projection(torch.nn.Module):
    batch_size = 4

    def __init__(self, width=5):
        super().__init__()
        self.linear, self.dropout = torch.nn.Linear(3, width), torch.nn.Dropout()

    def forward(self, frames):
        return self.dropout(self.linear(frames.float().mean((1, 2))))

class Failing:
    def __call__(self, frames):
        return frames[999]

class Scalar:
    def __call__(self, frames):
        return frames.mean()
"""


@pytest.fixture
def clip(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("own_extractors.py").write_text(SOURCE)
    return FileClip(write_video(tmp_path / "a.mp4", generate_random_frames(10)))


def test_module_features_are_reproducible_until_source_changes(clip):
    record = ExtractorRecord(name="own_extractors:Projection", init_args={"width": 7}, fps=25)
    extractor = load_extractor(record, "cpu", 1)
    record = record.replace(revision=extractor.revision, digest=extractor.digest)
    features = extract_features(extractor, clip, 25)
    assert features.shape == (10, 7)
    assert np.array_equal(features, extract_features(load_extractor(record, "cpu", 1), clip, 25))
    Path("own_extractors.py").write_text(SOURCE.replace("mean((1, 2))", "amax((1, 2))"))
    with pytest.raises(InputError, match="has changed"):
        load_extractor(record.replace(revision=None), "cpu", 1)


@pytest.mark.parametrize(
    ("class_name", "fps", "message"),
    [
        ("Failing", 25, r"(?s)own_extractors.py.*frames\[999\].*IndexError"),
        ("Scalar", 25, "must return"),
        ("Projection", 10**5, "limit of 10,000 frames"),
    ],
)
def test_extract_features_error_names_cause(clip, class_name, fps, message):
    extractor = load_extractor(ExtractorRecord(name=f"own_extractors:{class_name}", fps=25), "cpu", 1)
    with pytest.raises(InputError, match=message):
        extract_features(extractor, clip, fps)
