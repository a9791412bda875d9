"""Sign2Text at full size, on synthetic frames generated from PHOENIX14T's glosses: conversion, then training.

python benchmarks/features.py    # writes 7 GB to the temporary directory
"""

import gzip
import os
import pickle
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from measurement import CONSLT, measure_command, print_machine_description

from conslt.config.presets import load_preset
from conslt.data.datasets.demo import generate_frames
from conslt.data.loading import CorpusSource
from conslt.runtime.process import configure_process
from conslt.training.trainer import Trainer

FEATURE_WIDTH = 1024
FRAMES_PER_GLOSS = (12, 19)  # PHOENIX14T has about 116 frames a sentence
TIMED_STEP_COUNT = 5


def generate_clip(glosses: str, name: str) -> np.ndarray:
    return generate_frames(glosses.split() or ["_"], name, FEATURE_WIDTH, FRAMES_PER_GLOSS)


def write_corpus() -> None:
    Path("corpus").mkdir()
    for split_name, split in CorpusSource("phoenix14t").load(["train", "dev"]).splits.items():
        names = [f"{split_name}{index}" for index in range(len(split))]
        rows = [
            {"name": name, "gloss": glosses, "text": text, "sign": torch.from_numpy(generate_clip(glosses, name))}
            for name, glosses, text in zip(names, split.glosses or [], split.texts, strict=True)
        ]
        with gzip.open(f"corpus/synthetic.{split_name}", "wb", compresslevel=0) as file:
            pickle.dump(rows, file)


def read_peak_memory_gb() -> float:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("VmHWM")) * 1024 / 1e9


def measure_training() -> None:
    """Train on the epoch's largest batch to measure memory, then on its first batches to measure throughput."""
    configure_process()
    trainer = Trainer(load_preset("sign2text"), CorpusSource("corpus").load(["train", "dev"]), Path("model"))
    # Reset the peak: in a search, the driver loads the corpus and a worker only trains.
    Path("/proc/self/clear_refs").write_text("5")

    def count_frames(example_indices: list[int]) -> int:
        return sum(trainer.dataset.lengths[index] for index in example_indices)

    batches = trainer.sample_batches(epoch=0)
    trainer.train_on_examples(max(batches, key=count_frames))
    timed_batches, start_time = batches[:TIMED_STEP_COUNT], time.perf_counter()
    for example_indices in timed_batches:
        trainer.train_on_examples(example_indices)
    seconds = time.perf_counter() - start_time
    token_count = sum(trainer.dataset.target_lengths[index] for batch in timed_batches for index in batch)
    print(
        f"`sign2text` with the loss: {token_count / seconds:.0f} target tokens/s, "
        f"{sum(map(count_frames, timed_batches)) / seconds:.0f} frames/s, peak {read_peak_memory_gb():.2f} GB"
    )


def main() -> None:
    print_machine_description()
    measure_command([sys.executable, __file__, "write"])
    size_gb = Path("corpus/synthetic.train").stat().st_size / 1e9
    result = measure_command([CONSLT, "data", "check", "corpus"])
    print(
        f"converting {size_gb:.2f} GB: {result.seconds:.0f} s, "
        f"peak {result.peak_gb:.2f} GB ({result.peak_gb / size_gb:.2f}×)"
    )
    result = measure_command([CONSLT, "data", "check", "corpus"])
    print(f"loading from the cache: {result.seconds:.1f} s, peak {result.peak_gb:.2f} GB", flush=True)
    print(measure_command([sys.executable, __file__, "train"]).stdout, end="")


if __name__ == "__main__":
    if sys.argv[1:]:
        {"write": write_corpus, "train": measure_training}[sys.argv[1]]()
    else:
        with tempfile.TemporaryDirectory() as temporary_directory:
            os.chdir(temporary_directory)
            os.environ["CONSLT_CACHE"] = temporary_directory
            main()
