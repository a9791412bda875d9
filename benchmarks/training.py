"""Training throughput on PHOENIX14T against JoeyNMT, Eole and Marian, and the overhead of the contrastive loss.

python benchmarks/training.py compact cascade loss

Each system runs in its own process. Their steps are interleaved, so that background load affects all equally.
"""

import argparse
import multiprocessing
import resource
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, count
from multiprocessing.connection import Connection
from pathlib import Path

import torch
from measurement import print_machine_description
from peer_training import PEERS

from conslt.config.presets import load_preset
from conslt.config.schema import Settings
from conslt.data.loading import CorpusSource
from conslt.runtime.process import configure_process
from conslt.training.trainer import Trainer

NO_LOSS: Settings = {"contrastive.weight": 0}
TWO_PASSES: Settings = NO_LOSS | {"train.two_passes": True}
LARGE_VOCABULARY_SIZE = 30_000
WARMUP_STEP_COUNT = 2
MATRIX_SIZE, MATMULS_PER_STEP = 2048, 1
THREAD_IDLE_SECONDS = 0.05  # after a step, until that process's OpenMP threads stop spinning

type Workload = Callable[[], Iterator[float]]  # yields the amount of work in each step


@dataclass
class WorkloadMeasurement:
    amount: float = 0
    seconds: float = 0
    peak_gb: float = 0

    @property
    def rate(self) -> float:
        return self.amount / self.seconds


def build_trainer(settings: Settings, preset: str = "cascade", synthetic_word_count: int = 0) -> Trainer:
    """With `synthetic_word_count`, the training sentences keep their lengths but cycle through that many words."""
    corpus = CorpusSource("phoenix14t").load(["train", "dev"])
    if synthetic_word_count:
        train = corpus.splits["train"]
        words = (f"w{index % synthetic_word_count}" for index in count())
        corpus.splits["train"] = replace(
            train, texts=[" ".join(next(words) for _ in text.split()) for text in train.texts]
        )
    config = load_preset(preset).apply_overrides({"train.device": "cpu", "train.precision": "float32", **settings})
    return Trainer(config, corpus, Path(tempfile.gettempdir(), "never-written"))


def run_conslt_steps(settings: Settings, preset: str = "cascade", synthetic_word_count: int = 0) -> Iterator[float]:
    """Yield each step's count of real target tokens."""
    configure_process()  # here and not in `serve_workload`, so that the peers run with their own defaults
    trainer = build_trainer(settings, preset, synthetic_word_count)
    for example_indices in chain.from_iterable(map(trainer.sample_batches, count())):
        batch = trainer.dataset.build_batch(example_indices, trainer.pass_count, trainer.device)
        trainer.train_on_batch(batch)
        yield batch.target_token_count


def run_matmul_steps() -> Iterator[float]:
    """Yield each step's count of floating-point operations."""
    left, right, result = torch.randn(3, MATRIX_SIZE, MATRIX_SIZE)
    while True:
        for _ in range(MATMULS_PER_STEP):
            torch.mm(left, right, out=result)
        yield MATMULS_PER_STEP * 2 * MATRIX_SIZE**3


def serve_workload(connection: Connection, workload: Workload) -> None:
    """Run one step for each True received. Reply with its amount, its seconds and the process's peak memory in GB."""
    steps = workload()
    while connection.recv():
        start_time = time.perf_counter()
        amount = next(steps)
        seconds = time.perf_counter() - start_time
        connection.send((amount, seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6))


def measure_interleaved(workloads: Mapping[str, Workload], step_count: int) -> dict[str, WorkloadMeasurement]:
    context, connections = multiprocessing.get_context("spawn"), {}
    for name, workload in workloads.items():
        connections[name], child_connection = context.Pipe()
        context.Process(target=serve_workload, args=(child_connection, workload), daemon=True).start()
        child_connection.close()
    results = {name: WorkloadMeasurement() for name in workloads}
    for step in range(WARMUP_STEP_COUNT + step_count):
        for name, connection in connections.items():
            connection.send(True)
            amount, seconds, results[name].peak_gb = connection.recv()
            if step >= WARMUP_STEP_COUNT:
                results[name].amount += amount
                results[name].seconds += seconds
            time.sleep(THREAD_IDLE_SECONDS)
    for connection in connections.values():
        connection.send(False)
    return results


def compute_flops_per_token(preset: str, step_count: int) -> float:
    """Of the linear layers and the output projection, for each target token of the timed batches."""
    trainer = build_trainer(NO_LOSS, preset)
    source_weight_count, target_weight_count = 0, trainer.model.output_embeddings.numel()
    for name, module in trainer.model.named_modules():
        if isinstance(module, torch.nn.Linear):
            if name.startswith("encoder") or name.endswith("source_projection"):
                source_weight_count += module.weight.numel()
            else:
                target_weight_count += module.weight.numel()
    timed_batches = trainer.sample_batches(epoch=0)[WARMUP_STEP_COUNT : WARMUP_STEP_COUNT + step_count]
    batch = trainer.dataset.build_batch(list(chain.from_iterable(timed_batches)), 1, trainer.device)
    # A multiplication and an addition for each weight: once in the forward pass, and twice in the backward pass.
    return 6 * (target_weight_count + source_weight_count * len(batch.source.values) / batch.target_token_count)


def compare_with_peers(preset: str, step_count: int) -> None:
    workloads: dict[str, Workload] = {name: partial(run_steps, preset) for name, run_steps in PEERS.items()}
    workloads["ConSLT"] = partial(run_conslt_steps, NO_LOSS, preset)
    if load_preset(preset).train.optimizer != "adam":
        workloads["ConSLT with Adam"] = partial(run_conslt_steps, NO_LOSS | {"train.optimizer": "adam"}, preset)
    results = measure_interleaved(workloads | {"matmul": run_matmul_steps}, step_count)
    peak_flops, rate = results.pop("matmul").rate, results["ConSLT"].rate
    for name, result in results.items():
        print(
            f"{preset}, {name:16} {result.rate:6.0f} tokens/s  ratio {rate / result.rate:.2f}  {result.peak_gb:.2f} GB"
        )
    flops_per_token = compute_flops_per_token(preset, step_count)
    print(
        f"{preset} needs {flops_per_token / 1e6:.1f} MFLOP a token: "
        f"{rate * flops_per_token / peak_flops:.0%} of the measured {peak_flops / 1e9:.0f} GFLOP/s",
        flush=True,
    )


def measure_loss_overhead(step_count: int) -> None:
    for negative_count, word_count in ((500, 0), (2000, LARGE_VOCABULARY_SIZE)):
        run_steps = partial(run_conslt_steps, synthetic_word_count=word_count)
        settings = {"two passes": TWO_PASSES, "loss": {"contrastive.negatives": negative_count}}
        results = measure_interleaved({name: partial(run_steps, settings[name]) for name in settings}, step_count)
        overhead = results["two passes"].rate / results["loss"].rate - 1
        vocabulary = f"{word_count:,} synthetic words" if word_count else "PHOENIX14T"
        print(f"K = {negative_count}, {vocabulary}: {overhead:+.1%} over two passes", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measurements", nargs="+", choices=("compact", "cascade", "loss"))
    parser.add_argument("--steps", type=int, default=12)
    arguments = parser.parse_args()
    print_machine_description()
    for name in arguments.measurements:
        measure_loss_overhead(arguments.steps) if name == "loss" else compare_with_peers(name, arguments.steps)


if __name__ == "__main__":
    main()
