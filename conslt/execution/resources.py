"""The CPUs and the fraction of a GPU that each job gets."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from conslt.data.corpus import Corpus
from conslt.errors import InputError
from conslt.jobs.job import Job

_MAX_JOBS_PER_GPU = 8
_MIN_FREE_FRACTION = 0.5  # of the emptiest GPU's free memory
_RAY_RESOURCE_UNITS = 10_000  # Ray counts in ten-thousandths, so three jobs of 0.3334 would not fit one GPU
CUDA_CONTEXT_BYTES = 0.6e9


@dataclass(frozen=True)
class ResourceRequest:
    """The user's flags. None is automatic."""

    gpus: float | None = None
    cpus: float | None = None
    address: str | None = None

    def __post_init__(self) -> None:
        if self.gpus is not None and not (self.gpus == 0 or 0.01 <= self.gpus <= 1):
            raise InputError(
                f"--gpus-per-trial must be auto, 0, or from 0.01 to 1, not {self.gpus:g}. A trial uses one GPU."
            )
        if self.cpus is not None and not 0.01 <= self.cpus <= 1024:
            raise InputError(f"--cpus-per-trial must be from 0.01 to 1024, not {self.cpus:g}.")
        if self.address and "://" in self.address:
            raise InputError(
                f"--address must be HOST:PORT or auto, not {self.address}. Run this on a node of the cluster."
            )

    @property
    def cluster_address(self) -> str | None:
        """`address`, or else RAY_ADDRESS, which `ray job submit` sets. A URL there is for Ray's own clients."""
        inherited = os.environ.get("RAY_ADDRESS", "")
        return self.address or (None if inherited in ("", "local") or "://" in inherited else inherited)


@dataclass(frozen=True)
class Node:
    cpus: float
    gpus: float = 0
    free_gpu_bytes: tuple[float, ...] = ()  # of each GPU; empty if it was not probed, or PyTorch cannot use them
    gpu_problem: str | None = None  # why PyTorch cannot use them

    def list_full_gpus(self, min_free_bytes: float) -> list[int]:
        return [index for index, free_bytes in enumerate(self.free_gpu_bytes) if free_bytes < min_free_bytes]


@dataclass(frozen=True)
class TrialResources:
    cpus: float
    gpus: float = 0
    gpu_bytes: float = 0  # a job's memory limit
    min_free_gpu_bytes: float = 0  # a GPU with less is not used

    def count_slots(self, nodes: Sequence[Node]) -> int:
        """The number of jobs that fit concurrently. A job's fraction cannot span two GPUs."""
        slot_count = 0
        for node in nodes:
            gpu_count = node.gpus - len(node.list_full_gpus(self.min_free_gpu_bytes))
            gpu_slot_count = gpu_count * _floor(1 / self.gpus) if self.gpus else math.inf
            slot_count += int(min(_floor(node.cpus / self.cpus), gpu_slot_count))
        return slot_count

    def spread_over_gpus(self, job_count: float, nodes: Sequence[Node]) -> "TrialResources":
        """The largest fraction at which as many jobs still run at once, since Ray fills one GPU before the next."""
        required_count = min(job_count, self.count_slots(nodes))
        for jobs_per_gpu in range(1, _floor(1 / self.gpus) if self.gpus else 0):
            spread = replace(self, gpus=_round_to_ray_units(1 / jobs_per_gpu))
            if spread.count_slots(nodes) >= required_count:
                return spread
        return self


def apply_resources(job: Job, cpus: float | None, gpus: float | None) -> Job:
    """Set the thread count and device that `cpus` and `gpus` imply, where the job's config leaves them automatic."""
    train, overrides = job.config.train, dict[str, object]()
    if cpus and not train.threads:
        overrides["train.threads"] = max(1, int(cpus))
    if gpus == 0 and train.device == "auto":
        overrides["train.device"] = "cpu"
    return replace(job, config=job.config.apply_overrides(overrides))


def choose_resources(request: ResourceRequest, nodes: Sequence[Node], required_gpu_bytes: float) -> TrialResources:
    """Leaves out the fullest GPUs, where that lets more jobs run or is the only way to give each enough memory."""
    thresholds = sorted({free_bytes for node in nodes if node.cpus for free_bytes in node.free_gpu_bytes} or {0})
    resources = max(
        (_share_gpus(request, nodes, required_gpu_bytes, min_free_bytes) for min_free_bytes in thresholds),
        # An estimate beyond every GPU's memory is only known to be high.
        key=lambda option: (
            option.gpu_bytes >= min(required_gpu_bytes, _MIN_FREE_FRACTION * option.gpus * thresholds[-1]),
            option.count_slots(nodes),
        ),
    )
    if not resources.count_slots(nodes):
        available = "; ".join(f"{node.cpus:g} cores and {node.gpus:g} GPUs" for node in nodes)
        raise InputError(
            f"no node has {resources.cpus:g} cores and {resources.gpus:g} GPUs for a trial. "
            f"The nodes have: {available}. Change --cpus-per-trial or --gpus-per-trial."
        )
    return resources


def _share_gpus(
    request: ResourceRequest, nodes: Sequence[Node], required_gpu_bytes: float, min_free_bytes: float
) -> TrialResources:
    """The resources if only GPUs with at least `min_free_bytes` are used. That is 0 without a usable GPU."""
    counts = [(node, node.gpus - len(node.list_full_gpus(min_free_bytes))) for node in nodes]
    cpus_per_gpu = [node.cpus / count for node, count in counts if node.cpus and count and not node.gpu_problem]
    gpus = request.gpus or 0
    if request.gpus is None and min_free_bytes:
        cpu_limit = min(cpus_per_gpu) / (request.cpus or 1)
        jobs_per_gpu = _floor(min(cpu_limit, min_free_bytes / required_gpu_bytes, _MAX_JOBS_PER_GPU))
        gpus = _round_to_ray_units(1 / max(1, jobs_per_gpu))
    # Where a node has fewer CPUs than its GPUs have slots, the jobs share CPUs.
    cpus_per_slot = [node.cpus / (count * _floor(1 / gpus)) for node, count in counts if node.cpus and count and gpus]
    cpus = request.cpus or _round_to_ray_units(min([1, *cpus_per_slot]))
    return TrialResources(cpus, gpus, gpus * min_free_bytes, min_free_bytes if gpus else 0)


def estimate_gpu_bytes(settings: Mapping[str, Any], corpus: Corpus) -> float:
    """A high estimate: six copies of the weights (gradients, Adam, averages), activations and the context."""
    if settings["model.pretrained"]:  # its size is unknown here, so it gets a whole GPU
        return math.inf
    width, feed_forward, train = settings["model.width"], settings["model.feed_forward"], corpus.splits["train"]
    layer_count = settings["model.encoder_layers"] + settings["model.decoder_layers"]
    vocabulary = corpus.build_vocabulary(settings["data.tokenizer"])
    weight_count = layer_count * width * (8 * width + 2 * feed_forward) + 2 * len(vocabulary) * width
    token_count = settings["train.batch_size"]
    if settings["train.batch_unit"] == "sentences":
        frame_count = max(train.features.lengths) / settings["data.frame_stride"] if train.features else 0
        token_count *= math.ceil(max(frame_count, *(len(vocabulary.encode(text)) for text in train.texts)))
    activation_count = 2 * token_count * layer_count * (24 * width + 3 * feed_forward)
    return 4 * (6 * weight_count + activation_count) + 1e9 + CUDA_CONTEXT_BYTES


def _floor(value: float) -> int:
    """Round down, with tolerance for floating-point error."""
    return int(value + 1e-6)


def _round_to_ray_units(amount: float) -> float:
    return _floor(amount * _RAY_RESOURCE_UNITS) / _RAY_RESOURCE_UNITS
