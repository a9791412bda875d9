"""One training on one GPU. Needs neither Ray, Optuna nor MLflow.

python benchmarks/gpu.py steps       # throughput on PHOENIX14T, with the CUDA graph and eagerly
python benchmarks/gpu.py whole       # the time of a whole training, by phase
python benchmarks/gpu.py joeynmt     # JoeyNMT's throughput; install it with benchmarks/peers.py
python benchmarks/gpu.py sign2text   # on synthetic frames
"""

import tempfile
import time
from dataclasses import replace
from functools import partial
from itertools import islice, product
from pathlib import Path

import torch
from features import generate_clip
from gpu_measurement import load_gpu_config, print_measurement, run_measurements, time_epochs

from conslt.config.schema import Settings
from conslt.data.features.clips import InlineClip
from conslt.data.features.store import load_features
from conslt.data.loading import CorpusSource
from conslt.runtime.device import choose_device
from conslt.training.trainer import Trainer

VARIANTS: dict[str, tuple[str, Settings]] = {  # by name: a preset and its overrides
    "cascade": ("cascade", {}),
    "cascade without the loss": ("cascade", {"contrastive.weight": 0}),
    "compact": ("compact", {}),
    "compact-loss": ("compact-loss", {}),
}
PEER_WARMUP_STEP_COUNT, PEER_STEP_COUNT = 30, 120
SIGN2TEXT_ROW_COUNTS = {"train": 640, "dev": 64}


def measure_steps(settings: Settings) -> None:
    corpus = CorpusSource("phoenix14t").load(["train", "dev"])
    for (name, (preset, overrides)), cuda_graph in product(VARIANTS.items(), (True, False)):
        with tempfile.TemporaryDirectory() as directory:
            config = load_gpu_config(preset, {**overrides, **settings, "train.cuda_graph": cuda_graph})
            trainer = Trainer(config, corpus, Path(directory))
            trainer.train_until_validation()
            timing = time_epochs(trainer)
        print_measurement(
            "steps",
            variant=name,
            cuda_graph=cuda_graph,
            tokens_per_second=timing.tokens_per_second,
            step_milliseconds=timing.step_milliseconds,
            loss=trainer.history[-1].loss,
        )


def measure_whole_training(settings: Settings) -> None:
    corpus = CorpusSource("phoenix14t").load(["train", "dev"])
    for preset in ("cascade", "compact"):
        with tempfile.TemporaryDirectory() as directory:
            start_time = time.perf_counter()
            trainer = Trainer(load_gpu_config(preset, settings), corpus, Path(directory))
            while not trainer.is_done:
                trainer.train_until_validation()
            trained_time = time.perf_counter()
            trainer.save_checkpoint()
            saved_time = time.perf_counter()
            trainer.export_best_model()
            export_seconds = time.perf_counter() - saved_time
        final_entry = trainer.history[-1]
        print_measurement(
            "whole",
            preset=preset,
            epochs=final_entry.epoch,
            total_seconds=trained_time - start_time + export_seconds,
            train_seconds=final_entry.train_seconds,
            validation_seconds=final_entry.validation_seconds,
            export_seconds=export_seconds,
            one_checkpoint_seconds=saved_time - trained_time,
        )


def measure_joeynmt(settings: Settings) -> None:
    """The body of JoeyNMT's training loop, without its logging, in both of its precisions."""
    import peers  # puts JoeyNMT on the path

    # isort: split
    from joeynmt.training import TrainManager

    config = load_gpu_config("cascade", settings)
    device = choose_device(config.train.device)
    for half_precision in (False, True):
        with tempfile.TemporaryDirectory() as directory:
            arguments, model, train_dataset, _ = peers.build_joeynmt(config, Path(directory))
            autocast = {"device_type": device.type, "enabled": half_precision, "dtype": torch.float16}
            manager = TrainManager(
                0, model.to(device), Path(directory), device, 1, autocast=autocast, train_args=arguments.train
            )
            special_ids = {"eos_index": model.eos_index, "pad_index": model.pad_index}
            batches = train_dataset.make_iter(
                config.train.batch_size, "token", shuffle=True, device=device, **special_ids
            )
            samples, token_count = [], 0
            for step, batch in enumerate(islice(batches, PEER_WARMUP_STEP_COUNT + PEER_STEP_COUNT)):
                manager._train_step(batch)  # reads the loss, and so synchronizes
                if manager.scaler is None:
                    manager.optimizer.step()
                else:
                    manager.scaler.step(manager.optimizer)
                    manager.scaler.update()
                manager.scheduler.step(step)
                model.zero_grad()
                token_count += int(batch.ntokens)
                samples.append((token_count, time.perf_counter()))
        timed_samples = samples[PEER_WARMUP_STEP_COUNT - 1 :]
        tokens, seconds = timed_samples[-1][0] - timed_samples[0][0], timed_samples[-1][1] - timed_samples[0][1]
        print_measurement(
            "joeynmt",
            precision="float16" if half_precision else "float32",
            tokens_per_second=round(tokens / seconds),
            step_milliseconds=1000 * seconds / (len(timed_samples) - 1),
        )


def measure_sign2text(settings: Settings) -> None:
    """The `sign2text` preset with a CTC head, on synthetic frames generated from PHOENIX14T's first glosses."""
    corpus = CorpusSource("phoenix14t").load(SIGN2TEXT_ROW_COUNTS)
    for name, row_count in SIGN2TEXT_ROW_COUNTS.items():
        split = corpus.splits[name]
        gloss_lines = (split.glosses or [])[:row_count]
        keys = [f"synthetic-{name}-{index}" for index in range(row_count)]
        clips = [
            InlineClip(None, key, partial(generate_clip, glosses, key))
            for key, glosses in zip(keys, gloss_lines, strict=True)
        ]
        features = load_features(clips, keys)
        corpus.splits[name] = replace(split, texts=split.texts[:row_count], glosses=gloss_lines, features=features)
    config = load_gpu_config("sign2text", {"train.ctc_weight": 1, "train.validate_every": None, **settings})
    with tempfile.TemporaryDirectory() as directory:
        trainer = Trainer(config, replace(corpus, synthetic=True), Path(directory))
        trainer.train_until_validation()
        timing = time_epochs(trainer)
        trainer.export_best_model()
    print_measurement(
        "sign2text",
        tokens_per_second=timing.tokens_per_second,
        step_milliseconds=timing.step_milliseconds,
        losses=[round(entry.loss, 2) for entry in trainer.history],
    )


if __name__ == "__main__":
    run_measurements(
        __doc__,
        {
            "steps": measure_steps,
            "whole": measure_whole_training,
            "joeynmt": measure_joeynmt,
            "sign2text": measure_sign2text,
        },
    )
