"""Encoders with tiny configurations and random weights."""

import weakref

import numpy as np
import pytest
import torch
from extraction.video_files import generate_random_frames, read_frames, write_video

from conslt.data.features.clips import FileClip
from conslt.errors import InputError
from conslt.extraction.base import ExtractorRecord
from conslt.extraction.factory import extract_features, load_extractor

LAYERS = {"hidden_size": 24, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
VISION = LAYERS | {"image_size": 32, "patch_size": 16}
SQUARE = {"height": 32, "width": 32}
CROPPING = {"size": {"shortest_edge": 48}, "crop_size": SQUARE}
# The model's class, its settings, the processor's class and its settings.
ENCODERS = {
    "dinov2": ("Dinov2Model", VISION, "BitImageProcessor", CROPPING),
    "classifier": ("ViTForImageClassification", VISION, "ViTImageProcessor", {"size": SQUARE}),
    "resnet": (
        "ResNetModel",
        {"embedding_size": 8, "hidden_sizes": [24], "depths": [1]},
        "ConvNextImageProcessor",
        {"size": {"shortest_edge": 32}},
    ),
    "clip": (
        "CLIPModel",
        {"vision_config": VISION, "text_config": LAYERS, "projection_dim": 24},
        "CLIPImageProcessor",
        CROPPING,
    ),
    "videomae": ("VideoMAEModel", VISION | {"num_frames": 4}, "VideoMAEVideoProcessor", CROPPING),
    "timesformer": ("TimesformerModel", VISION | {"num_frames": 4}, "TimesformerVideoProcessor", CROPPING),
    "vjepa2": (
        "VJEPA2Model",
        LAYERS | {"crop_size": 32, "frames_per_clip": 4, "pred_hidden_size": 24, "pred_num_hidden_layers": 1},
        "VJEPA2VideoProcessor",
        {"crop_size": 32},
    ),
}


def save_encoder(kind, directory):
    import transformers

    model_name, settings, processor_name, processor_settings = ENCODERS[kind]
    model_class = getattr(transformers, model_name)
    model = model_class(model_class.config_class(**settings)).eval()
    model.save_pretrained(directory)
    getattr(transformers, processor_name)(**processor_settings).save_pretrained(directory)
    return model


def load(directory, digest=None, **init_args):
    return load_extractor(ExtractorRecord(name=str(directory), fps=25, init_args=init_args, digest=digest), "cpu", 1)


@pytest.fixture
def clip(tmp_path):
    return FileClip(write_video(tmp_path / "a.mp4", generate_random_frames(11)))


@pytest.mark.parametrize("kind", ENCODERS)
def test_extract_features_is_equal_after_reloading(tmp_path, clip, kind):
    save_encoder(kind, tmp_path / kind)
    extractor = load(tmp_path / kind)
    features = extract_features(extractor, clip, 25)
    assert features.shape == (6 if "Video" in ENCODERS[kind][2] else 11, 24)
    assert len(np.unique(features, axis=0)) == len(features)
    assert np.array_equal(features, extract_features(load(tmp_path / kind, extractor.digest), clip, 25))


def test_image_encoder_matches_model_on_whole_normalized_frames(tmp_path, clip):
    from transformers.image_utils import OPENAI_CLIP_MEAN, OPENAI_CLIP_STD

    model = save_encoder("dinov2", tmp_path / "encoder")
    pixels = (np.stack(read_frames(clip.path, size=(32, 32))) / 255 - OPENAI_CLIP_MEAN) / OPENAI_CLIP_STD
    expected = model(torch.tensor(pixels).float().permute(0, 3, 1, 2)).pooler_output.detach().numpy()
    assert extract_features(load(tmp_path / "encoder"), clip, 25) == pytest.approx(expected, abs=1e-4)
    assert extract_features(load(tmp_path / "encoder", stride=3), clip, 25) == pytest.approx(expected[::3], abs=1e-4)


def test_slide_window_is_centered_and_repeats_ends():
    from conslt.extraction.huggingface import slide_window

    assert list(slide_window(iter(range(5)), 4, 2)) == [[0, 0, 0, 1], [0, 1, 2, 3], [2, 3, 4, 4]]
    assert list(slide_window(iter([7]), 3, 2)) == [[7, 7, 7]]


@pytest.mark.parametrize("kind", ["dinov2", "videomae"])
def test_extract_long_clip_holds_one_batch_of_frames(tmp_path, kind):
    save_encoder(kind, tmp_path)
    references = []

    def generate_frames():
        for _ in range(100):
            references.append(weakref.ref(frame := np.zeros((32, 32, 3), np.uint8)))
            yield frame

    live_counts = [sum(ref() is not None for ref in references) for _ in load(tmp_path).extract(generate_frames())]
    assert len(references) == 100
    assert max(live_counts) <= 8


def test_load_extractor_changed_weights_are_refused(tmp_path):
    save_encoder("dinov2", tmp_path)
    digest = load(tmp_path).digest
    save_encoder("dinov2", tmp_path)
    with pytest.raises(InputError, match=f"has changed.*extracted with {digest}"):
        load(tmp_path, digest)


def test_load_extractor_invalid_model_or_argument_is_refused(tmp_path):
    with pytest.raises(InputError, match="cannot load the extractor"):
        load(tmp_path)
    model = save_encoder("dinov2", tmp_path)
    with pytest.raises(InputError, match="takes only stride"):
        load(tmp_path, strid=2)
    with pytest.raises(InputError, match="stride must be a positive integer"):
        load(tmp_path, stride=0)
    model.config.num_hidden_layers = 2
    model.config.save_pretrained(tmp_path)
    with pytest.raises(InputError, match="has no weights for"):
        load(tmp_path)


def test_load_extractor_model_code_is_not_run(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}')
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(InputError, match="custom code"):
        load(tmp_path)
    assert not (tmp_path / "ran").exists()
