"""Starting Ray for a command: checking its nodes, and choosing each worker's resources."""

import logging
import os
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from conslt.config.plugin_sources import PluginSource, list_sources, register_sources
from conslt.execution import ray_cluster
from conslt.execution.resources import Node, ResourceRequest, TrialResources, choose_resources
from conslt.formatting import print_to_stderr
from conslt.runtime.process import configure_process

_MARKER_SUFFIX = ".conslt-marker"

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Allocation:
    resources: TrialResources  # of each worker
    shared_files: list[Path]
    home: str | None  # the user's HOME, if the driver started Ray with another
    temporary_directory: Path
    gpu_problems: str  # why PyTorch cannot use some nodes' GPUs
    probed_nodes: dict[str, Node]  # by id, as they were at the start
    autoscaler_nodes: list[Node]
    may_spread: bool  # whether a job may reserve more of a GPU than it needs
    plugin_sources: list[PluginSource] = field(default_factory=list_sources)

    def count_slots(self) -> int:
        """The number of workers that fit on the live nodes or on those that an autoscaler can start, and at least 1."""
        return max(1, *map(self.resources.count_slots, (self._list_live_nodes(), self.autoscaler_nodes)))

    def spread_over_gpus(self, job_count: float) -> "Allocation":
        nodes = self.autoscaler_nodes or self._list_live_nodes()
        return replace(self, resources=self.resources.spread_over_gpus(job_count, nodes)) if self.may_spread else self

    def warn_about_gpus(self, warn: Callable[[str], None]) -> None:
        if self.gpu_problems:
            warn(f"Using the CPU, because PyTorch cannot use the GPU of {self.gpu_problems}.")
        nodes = self.probed_nodes.values()
        if full_count := sum(len(node.list_full_gpus(self.resources.min_free_gpu_bytes)) for node in nodes):
            warn(f"Leaving {full_count} of the GPUs unused, because they have too little free memory.")

    def _list_live_nodes(self) -> list[Node]:
        return [self.probed_nodes.get(node_id, node) for node_id, node in ray_cluster.get_live_nodes().items()]

    def configure_worker(self) -> str | None:
        """Call in each new worker. Returns the problem of a node that joined after the driver's check."""
        configure_process()
        register_sources(self.plugin_sources)
        if self.home:
            os.environ["HOME"] = self.home
        return ray_cluster.find_node_problem(self.shared_files)


@contextmanager
def allocate_workers(
    request: ResourceRequest, directory: Path, input_files: Sequence[Path], required_gpu_bytes: float
) -> Iterator[Allocation]:
    """Start or join Ray. Every node must see `input_files` and the locked output `directory`."""
    with ExitStack() as stack:
        temporary_directory = stack.enter_context(ray_cluster.connect_to_ray(address := request.cluster_address))
        shared_files = [stack.enter_context(_create_marker(directory)), *input_files]
        autoscaler_nodes = ray_cluster.list_autoscaler_nodes() if address else []
        _wait_for_first_worker_node(request, autoscaler_nodes)
        ray_cluster.check_nodes(shared_files)
        nodes = ray_cluster.get_live_nodes() if request.gpus == 0 else ray_cluster.probe_nodes()
        resources = choose_resources(request, list(nodes.values()), required_gpu_bytes)
        logger.debug("nodes: %s; each worker gets %s", nodes, resources)
        for node_id, node in nodes.items():
            if indices := node.list_full_gpus(resources.min_free_gpu_bytes):
                ray_cluster.reserve_gpus(node_id, int(node.gpus), indices, stack)
        yield Allocation(
            resources,
            shared_files,
            home=None if address else os.environ.get("HOME"),
            temporary_directory=temporary_directory,
            gpu_problems="; ".join(node.gpu_problem for node in nodes.values() if node.gpu_problem),
            probed_nodes=nodes,
            autoscaler_nodes=autoscaler_nodes,
            # On a shared cluster, the user's fraction is also a limit.
            may_spread=request.gpus is None or not address,
        )


def _wait_for_first_worker_node(request: ResourceRequest, autoscaler_nodes: Sequence[Node]) -> None:
    """If the autoscaler can start a GPU node, a job must not settle for the head's CPU."""
    needs_gpu = request.gpus != 0 and any(node.gpus for node in autoscaler_nodes)
    smallest_job = TrialResources(request.cpus or 1, float(needs_gpu))
    live_nodes = list(ray_cluster.get_live_nodes().values())
    if smallest_job.count_slots(autoscaler_nodes) and not smallest_job.count_slots(live_nodes):
        print_to_stderr(f"Waiting for the autoscaler to start a node{' with a GPU' if needs_gpu else ''}.")
        ray_cluster.wait_for_node({"CPU": smallest_job.cpus, "GPU": smallest_job.gpus})


@contextmanager
def _create_marker(directory: Path) -> Iterator[Path]:
    """A file with a unique name, so that a node's stale copy of the directory cannot pass for the shared one."""
    for stale_marker in directory.glob(f".*{_MARKER_SUFFIX}"):
        stale_marker.unlink()
    marker = directory.absolute() / f".{uuid.uuid4().hex}{_MARKER_SUFFIX}"
    marker.touch()
    try:
        yield marker
    finally:
        marker.unlink(missing_ok=True)
