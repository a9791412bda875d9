"""Runs the jobs of any source: on Ray, which starts on first use, or in this process."""

from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Self

from conslt.config.schema import Config, Settings
from conslt.data.corpus import Corpus
from conslt.errors import InputError
from conslt.execution.job_source import JobSource
from conslt.execution.resources import ResourceRequest, apply_resources, estimate_gpu_bytes
from conslt.runtime.deadline import DeadlineExceeded
from conslt.training.job_runner import run_job

if TYPE_CHECKING:
    from conslt.execution.trainable import WorkerContext


class Runner:
    """`largest_settings` are those of the job that needs the most memory."""

    def __init__(
        self, config: Config, largest_settings: Settings, corpus: Corpus, directory: Path, request: ResourceRequest
    ) -> None:
        self.config, self.corpus, self.directory, self.request = config, corpus, directory.absolute(), request
        self.largest_settings, self.exit_stack = largest_settings, ExitStack()
        self.context: WorkerContext | None = None  # once Ray has started

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.exit_stack.close()

    def run_on_ray(self, source: JobSource) -> None:
        """Return when the source has no more jobs, or when its deadline passes."""
        if source.has_pending_jobs:
            self.context = self.context or self.start_ray(source.monitor.console.warn)
            from conslt.execution.ray_tune import run_tuner

            allocation = self.context.allocation.spread_over_gpus(source.max_concurrency)
            with suppress(DeadlineExceeded):
                run_tuner(source, replace(self.context, allocation=allocation))

    def run_locally(self, source: JobSource) -> None:
        """Run in this process, unless the request names a cluster."""
        if self.request.cluster_address:
            return self.run_on_ray(source)
        from conslt.runtime.device import choose_device

        # An unusable GPU is invalid input, not a failed job.
        if self.config.train.device != "auto":
            choose_device(self.config.train.device)
        elif self.request.gpus:
            choose_device("cuda", "the device of --gpus-per-trial")
        while job := source.start_next_job():
            for progress in run_job(apply_resources(job, self.request.cpus, self.request.gpus), self.corpus):
                source.report_progress(job, progress)

    def start_ray(self, warn: Callable[[str], None]) -> "WorkerContext":
        device, request = self.config.train.device, self.request
        if device.startswith("cuda:"):
            raise InputError("Ray chooses each trial's GPU. To limit it, set CUDA_VISIBLE_DEVICES, not train.device.")
        from conslt.execution.allocation import allocate_workers
        from conslt.execution.trainable import WorkerContext

        request = replace(
            request, gpus=0 if device == "cpu" else request.gpus, cpus=request.cpus or self.config.train.threads
        )
        feature_files = [split.features.path for split in self.corpus.splits.values() if split.features]
        gpu_bytes = estimate_gpu_bytes(self.largest_settings, self.corpus)
        allocation = self.exit_stack.enter_context(allocate_workers(request, self.directory, feature_files, gpu_bytes))
        if device == "cuda" and not allocation.resources.gpu_bytes:
            cause = f" ({allocation.gpu_problems})" if allocation.gpu_problems else ""
            raise InputError(f"train.device is cuda, but no trial gets a GPU that PyTorch can use{cause}.")
        allocation.warn_about_gpus(warn)
        return WorkerContext(run_job, self.corpus, allocation)
