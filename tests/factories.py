"""Small synthetic corpora and models."""

import shutil

import torch

from conslt.config.schema import ModelConfig
from conslt.data.datasets.demo import generate_demo_rows
from conslt.data.packing import PackedSequences
from conslt.jobs.job import Job
from conslt.models.transformer.model import DataDimensions, Transformer
from conslt.training.job_runner import run_job

CPU = torch.device("cpu")
MARKUP = "=1+1 <script>document.title='ran'</script> R&D 100% a_b"
TINY = {
    "data.tokenizer": "word",
    "model.width": 32,
    "model.feed_forward": 32,
    "model.heads": 2,
    "train.max_epochs": 3,
    "train.batch_size": 200,
    "decode.beam": 2,
}


def write_tiny_corpus(directory):
    directory.mkdir(parents=True, exist_ok=True)
    for split, size in (("train", 150), ("dev", 20), ("test", 20)):
        rows = generate_demo_rows("demo", split).rows[:size]
        (directory / f"{split}.gloss").write_text("".join(f"{row.glosses}\n" for row in rows))
        (directory / f"{split}.en").write_text("".join(f"{row.text}\n" for row in rows))
    return directory


def write_project(directory, mlflow_template, has_markup=False):
    """A small corpus in `corpus`, a preset to match in `tiny.yaml`, and an empty MLflow database."""
    write_tiny_corpus(directory / "corpus")
    if has_markup:  # every sentence starts with it, so that the models' translations do too
        for path in (directory / "corpus").glob("*.en"):
            path.write_text("".join(f"{MARKUP} {line}\n" for line in path.read_text().splitlines()))
    (directory / "tiny.yaml").write_text("preset: demo\n" + "".join(f"{key}: {value}\n" for key, value in TINY.items()))
    shutil.copy(mlflow_template, directory)
    return directory


def train(config, corpus, directory):
    *_, progress = run_job(Job("job", config, directory), corpus)
    assert progress.metrics, progress.error
    return directory


def build_random_model(vocabulary_size=12, seed=0, dropout=0.0, **settings):
    torch.manual_seed(seed)
    config = ModelConfig(
        width=16, feed_forward=24, heads=2, encoder_layers=2, decoder_layers=2, dropout=dropout, **settings
    )
    model = Transformer(config, DataDimensions(vocabulary_size, gloss_vocabulary_size=10)).eval()
    with torch.no_grad():
        for parameter in model.parameters():  # so that tests are sensitive to biases and gains
            parameter += 0.1 * torch.randn_like(parameter)
    return model


def pack_sentences(*sentences):
    return PackedSequences.from_sequences([torch.tensor(sentence) for sentence in sentences], CPU)
