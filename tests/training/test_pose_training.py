"""The preset compact-sign, from keypoint arrays to a saved model."""

import numpy as np
import pytest
import torch
from data.factories import write_clips, write_corpus
from factories import TINY, train
from safetensors.torch import load_file

import conslt
from conslt.config.presets import load_preset
from conslt.data.loading import CorpusSource
from conslt.errors import InputError
from conslt.storage.text_files import read_lines
from conslt.training.trainer import Trainer

CONFIG = load_preset("compact-sign").apply_overrides(
    TINY | {"train.threads": 1, "train.device": "cpu", "train.min_batches": 2, "train.ctc_weight": 1}
)


@pytest.mark.parametrize("shape", [(7, 75, 3), (7, 6)], ids=["poses", "vectors"])
def test_augmented_training_resumes_exactly_and_saved_model_translates_raw_arrays(tmp_path, shape):
    write_clips(write_corpus(tmp_path / "corpus"), shape=shape)  # 7 frames are barely enough for CTC on 3 glosses
    corpus = CorpusSource(tmp_path / "corpus").load(["train", "dev"])
    Trainer(CONFIG, corpus, tmp_path / "resumed").train_until_validation()
    unaugmented = CONFIG.apply_overrides({f"augment.{key}": 0 for key, _ in CONFIG.augment})
    resumed, whole, plain = (
        load_file(train(config, corpus, tmp_path / name) / "model.safetensors")["convolutions.0.project.weight"]
        for name, config in (("resumed", CONFIG), ("whole", CONFIG), ("plain", unaugmented))
    )
    assert torch.equal(resumed, whole) and not torch.equal(whole, plain)
    clips = [np.load(tmp_path / "corpus" / f"{name}.npy") for name in corpus.splits["dev"].names]
    assert conslt.load(tmp_path / "whole").translate(clips) == read_lines(tmp_path / "whole" / "dev.hyp")


def test_augmentation_of_glosses_is_refused():
    with pytest.raises(InputError, match=r"augment\.speed applies to frames"):
        load_preset("compact").apply_overrides({"augment.speed": 0.2})


def test_default_recipe_recognizes_a_new_signer_after_three_epochs(real_data, tmp_path):
    corpus = CorpusSource(real_data / "lsa64-poses").load(["train", "dev"])
    settings = {"train.max_epochs": 3, "train.metric": "chrf", "train.threads": 1, "decode.beam": 1}
    model = train(load_preset("compact-sign").apply_overrides(settings), corpus, tmp_path)
    assert np.mean(np.array(read_lines(model / "dev.hyp")) == corpus.splits["dev"].texts) > 0.6
