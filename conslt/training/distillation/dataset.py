"""A student's training data. The teachers' output is cached on disk, so that all seeds and trials share it."""

from pathlib import Path

import torch
from filelock import FileLock

from conslt.config.schema import Config
from conslt.data.corpus import Corpus, Split, compute_digest
from conslt.data.features.store import get_cache_directory
from conslt.data.packing import SoftTargets
from conslt.data.processor import Processor, preprocess_glosses
from conslt.inference.tensor_files import read_tensors, write_tensors
from conslt.storage.json_records import Record
from conslt.training.dataset import EncodedDataset
from conslt.training.distillation.recombination import recombine_glosses
from conslt.training.distillation.teachers import load_teachers, predict_soft_targets

_CACHE_VERSION = 1  # increment it when the teachers' output for the same input changes
_SYNTHETIC_BEAM = 4


class _SyntheticTexts(Record):
    texts: list[str]


def build_distillation_dataset(
    config: Config, corpus: Corpus, processor: Processor, device: torch.device
) -> EncodedDataset:
    """Train and the synthetic rows, with targets that mix each text's tokens and the teachers' distribution."""
    train, distillation = corpus.sample_train(config.data.train_fraction).splits["train"], config.distillation
    glosses = []
    if row_count := round(distillation.synthetic_ratio * len(train)):
        glosses = recombine_glosses([preprocess_glosses(line, config.data) for line in train.glosses or ()], row_count)
    key = compute_digest([_CACHE_VERSION, distillation.digest, train.fingerprint, glosses])
    path = get_cache_directory() / "distillation" / f"{key}.safetensors"
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_suffix(".lock")):
        if not path.exists():
            _write_teacher_output(config, train, glosses, processor, device, path)
    tensors, synthetic = read_tensors(path, _SyntheticTexts)
    dataset = EncodedDataset(_append_rows(train, glosses, synthetic.texts), processor)
    text_ids, weight = torch.cat(dataset.target_ids).int()[:, None], distillation.weight
    dataset.soft_targets = SoftTargets(
        torch.cat([text_ids, tensors["token_ids"]], dim=1),
        torch.cat([torch.full(text_ids.shape, 1.0 - weight), weight * tensors["probabilities"]], dim=1),
    )
    return dataset


def _write_teacher_output(
    config: Config, train: Split, glosses: list[str], processor: Processor, device: torch.device, path: Path
) -> None:
    teachers = load_teachers(config, train, processor, device)
    texts = teachers.translate(glosses, _SYNTHETIC_BEAM)
    targets = predict_soft_targets(teachers, _append_rows(train, glosses, texts))
    write_tensors(path, targets._asdict(), _SyntheticTexts(texts=texts))


def _append_rows(train: Split, glosses: list[str], texts: list[str]) -> Split:
    if not glosses:
        return train
    return Split(train.origin, train.texts + texts, [*(train.glosses or ()), *glosses])
