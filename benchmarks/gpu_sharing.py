"""Several trainings on one GPU, of `cascade` with the loss by default. Needs neither Ray, Optuna nor MLflow.

python benchmarks/gpu_sharing.py processes      # one process each, as in a search
python benchmarks/gpu_sharing.py streams        # one thread and CUDA stream each, in one process
python benchmarks/gpu_sharing.py memory-limit   # one exceeds its memory limit beside one that does not
python benchmarks/gpu_sharing.py seeds          # ten whole trainings of `compact`, one process each, with start-up
"""

import multiprocessing
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import torch
from gpu_measurement import EpochTiming, load_gpu_config, print_measurement, run_measurements, time_epochs

from conslt.config.schema import Settings
from conslt.data.loading import CorpusSource
from conslt.execution.resources import CUDA_CONTEXT_BYTES, estimate_gpu_bytes
from conslt.jobs.job import Job
from conslt.runtime.process import configure_process
from conslt.training.job_runner import run_job
from conslt.training.trainer import Trainer

TRAINING_COUNTS = (1, 4, 8)
SEEDS = range(1, 11)
BARRIER_TIMEOUT_SECONDS = 120
INSUFFICIENT_BYTES = 0.5e9
SPAWN_CONTEXT = multiprocessing.get_context("spawn")

type TimingByCount = dict[int, EpochTiming]  # by the number of concurrent trainings


def warm_up_trainer(settings: Settings, directory: Path) -> Trainer:
    trainer = Trainer(
        load_gpu_config("cascade", settings), CorpusSource("phoenix14t").load(["train", "dev"]), directory
    )
    trainer.train_until_validation()
    return trainer


def time_concurrent_rounds(trainer: Trainer, index: int, barrier: threading.Barrier) -> TimingByCount:
    """Time `trainer` in each round of `TRAINING_COUNTS` that includes training `index`."""
    results = {}
    for count in TRAINING_COUNTS:
        barrier.wait(BARRIER_TIMEOUT_SECONDS)
        if index < count:
            results[count] = time_epochs(trainer)
    return results


def print_throughput(measurement: str, results: list[TimingByCount]) -> None:
    """Over the wall time of the slowest training, validation included, since the trainings' phases overlap."""
    for count in TRAINING_COUNTS:
        timings = [result[count] for result in results[:count]]
        seconds = max(timing.train_seconds + timing.validation_seconds for timing in timings)
        token_count = sum(timing.target_token_count for timing in timings)
        print_measurement(measurement, training_count=count, tokens_per_second=round(token_count / seconds))


def train_in_process(settings: Settings, index: int, barrier: threading.Barrier) -> TimingByCount:
    with tempfile.TemporaryDirectory() as directory:
        return time_concurrent_rounds(warm_up_trainer(settings, Path(directory)), index, barrier)


def measure_processes(settings: Settings) -> None:
    count = max(TRAINING_COUNTS)
    with SPAWN_CONTEXT.Manager() as manager, ProcessPoolExecutor(count, SPAWN_CONTEXT, configure_process) as pool:
        barrier = manager.Barrier(count)
        results = list(pool.map(train_in_process, [settings] * count, range(count), [barrier] * count))
    print_throughput("processes", results)


def measure_streams(settings: Settings) -> None:
    count = max(TRAINING_COUNTS)
    barrier, streams = threading.Barrier(count), [torch.cuda.Stream() for _ in range(count)]
    generator = torch.cuda.default_generators[0]
    trainers: list[Trainer] = []

    def train_in_thread(index: int) -> TimingByCount:
        with torch.cuda.stream(streams[index]):
            return time_concurrent_rounds(trainers[index], index, barrier)

    with tempfile.TemporaryDirectory() as directory, ThreadPoolExecutor(count) as pool:
        for index, stream in enumerate(streams):
            # Graphs that replay concurrently need separate generator states.
            generator.graphsafe_set_state(generator.clone_state())
            with torch.cuda.stream(stream):
                trainers.append(warm_up_trainer(settings, Path(directory, str(index))))
        print_throughput("streams", list(pool.map(train_in_thread, range(count))))


def train_with_memory_limit(settings: Settings, limit_bytes: float | None, barrier: threading.Barrier) -> None:
    """Without `limit_bytes`, the limit is the smallest that `--gpus-per-trial auto` would give the trial."""
    config = load_gpu_config("cascade", {"train.max_epochs": 3, **settings})
    corpus = CorpusSource("phoenix14t").load(["train", "dev"])
    limit_bytes = limit_bytes or estimate_gpu_bytes(config, corpus) - CUDA_CONTEXT_BYTES
    torch.cuda.set_per_process_memory_fraction(limit_bytes / torch.cuda.mem_get_info()[1])
    barrier.wait(BARRIER_TIMEOUT_SECONDS)
    with tempfile.TemporaryDirectory() as directory:
        *_, progress = run_job(Job("trial", config, Path(directory)), corpus)
    print_measurement(
        "memory-limit",
        limit_gb=limit_bytes / 1e9,
        peak_gb=torch.cuda.max_memory_reserved() / 1e9,
        finished=bool(progress.metrics),
        error=progress.error,
    )


def measure_memory_limit(settings: Settings) -> None:
    with SPAWN_CONTEXT.Manager() as manager, ProcessPoolExecutor(2, SPAWN_CONTEXT, configure_process) as pool:
        barrier = manager.Barrier(2)
        list(pool.map(train_with_memory_limit, [settings] * 2, [INSUFFICIENT_BYTES, None], [barrier] * 2))


def train_seed(settings: Settings, seed: int) -> float:
    """Return the dev BLEU-4 of one whole training of `compact`."""
    config = load_gpu_config("compact", {**settings, "train.seed": seed})
    with tempfile.TemporaryDirectory() as directory:
        corpus = CorpusSource("phoenix14t").load(["train", "dev"])
        *_, progress = run_job(Job(f"seed {seed}", config, Path(directory)), corpus)
    assert progress.metrics, progress.error
    return round(progress.metrics.dev.bleu, 2)


def measure_seeds(settings: Settings) -> None:
    start_time = time.perf_counter()
    with ProcessPoolExecutor(len(SEEDS), SPAWN_CONTEXT, configure_process) as pool:
        scores = list(pool.map(train_seed, [settings] * len(SEEDS), SEEDS))
    print_measurement("seeds", total_seconds=time.perf_counter() - start_time, dev_bleu=scores)


if __name__ == "__main__":
    run_measurements(
        __doc__,
        {
            "processes": measure_processes,
            "streams": measure_streams,
            "memory-limit": measure_memory_limit,
            "seeds": measure_seeds,
        },
    )
