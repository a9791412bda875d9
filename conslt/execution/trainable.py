"""The Ray Tune trainable. One step trains its current job up to the next validation."""

from dataclasses import dataclass

import ray
from ray import tune

from conslt.data.corpus import Corpus
from conslt.errors import describe_os_error
from conslt.execution.allocation import Allocation
from conslt.execution.resources import CUDA_CONTEXT_BYTES, apply_resources
from conslt.jobs.job import Job, JobFunction, Progress


@dataclass(frozen=True)
class WorkerContext:
    """What all jobs of a command share. Each worker receives it once, through Ray's object store."""

    job_function: JobFunction
    corpus: Corpus
    allocation: Allocation


@dataclass(frozen=True)
class StepResult:
    progress: Progress
    worker: str


class JobTrainable(tune.Trainable):
    """Tune's config is `{"job": Job}`. A result is `{"step": StepResult}`, or `{"fatal_error": str}`."""

    def setup(self, config: dict[str, Job], context: WorkerContext) -> None:  # type: ignore[override]
        self.context, self.resources = context, context.allocation.resources
        self.node_problem = context.allocation.configure_worker()
        if self.resources.gpu_bytes:
            _limit_gpu_memory(self.resources.gpu_bytes)
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Job]) -> bool:
        job = apply_resources(new_config["job"], self.resources.cpus, self.resources.gpus)
        self.progress_iterator = self.context.job_function(job, self.context.corpus)
        return True

    def step(self) -> dict[str, StepResult | str]:
        if self.node_problem:
            return {"fatal_error": self.node_problem}
        try:
            progress = next(self.progress_iterator)
        except OSError as error:
            return {"fatal_error": describe_os_error(error)}
        gpu_ids = ",".join(map(str, ray.get_gpu_ids()))
        return {"step": StepResult(progress, ray.util.get_node_ip_address() + (f" GPU {gpu_ids}" if gpu_ids else ""))}


def _limit_gpu_memory(limit_bytes: float) -> None:
    """Ray does not enforce GPU fractions. With this limit, a job that exceeds its own fails alone."""
    import torch

    from conslt.runtime.device import find_gpu_problem

    if not find_gpu_problem():
        tensor_bytes = max(limit_bytes - CUDA_CONTEXT_BYTES, limit_bytes / 2)
        torch.cuda.set_per_process_memory_fraction(min(1.0, tensor_bytes / torch.cuda.mem_get_info()[1]))
