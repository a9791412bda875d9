"""Starting or joining Ray without contacting anything else, and probing its nodes."""

import gc
import os
import secrets
import signal
import site
import socket
import sys
import tempfile
import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import psutil
import ray
import yaml
from ray._private import ray_constants
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from conslt.errors import InputError
from conslt.execution.process_reaper import start_reaper
from conslt.execution.resources import Node
from conslt.runtime.cpu import get_available_cpu_count, is_slurm_job_without_gpus
from conslt.runtime.process import override_environment, silence_loggers
from conslt.version import get_code_version

_RAY_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_AIR_NEW_OUTPUT": "0",
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",  # Tune's own would end an interrupted search with status 0
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "TUNE_MAX_PENDING_TRIALS_PG": str(10**6),  # the default, 1, starts workers one after another
    "TUNE_GLOBAL_CHECKPOINT_S": str(10**9),  # the study holds the state; Tune's snapshots grow with every trial
}
# ray.init has no arguments that omit the autoscaler, the log forwarder and the usage reporter, each a Python process.
_UNUSED_SERVICES: dict[str, Any] = dict.fromkeys(
    ("start_monitor", "start_log_monitor", "start_api_server"), lambda *_, **__: None
)
_AUTH_TOKEN = secrets.token_hex(32)  # one for the process, as Ray reads it only once
_MAX_TEMPORARY_PATH_LENGTH = 20  # Ray's socket paths add some 85 characters, and the limit is 107
_OBJECT_STORE_BYTES = 2**29
_CONNECT_TIMEOUT_SECONDS, _PROBE_TIMEOUT_SECONDS = 5, 120
_RESERVATION_TIMEOUT_SECONDS = 20
_HEAD_RESOURCE = "node:__internal_head__"


@contextmanager
def connect_to_ray(address: str | None) -> Iterator[Path]:
    """Yield a temporary directory while Ray runs. A Ray that the caller has started is used, and left running."""
    parent = os.environ.get("RAY_TMPDIR") or tempfile.gettempdir()
    temporary_directory = Path(
        tempfile.mkdtemp(prefix="conslt", dir=parent if len(parent) <= _MAX_TEMPORARY_PATH_LENGTH else "/tmp")
    )
    with ExitStack() as stack:
        stack.enter_context(start_reaper(temporary_directory))
        stack.enter_context(override_environment(_RAY_ENVIRONMENT))
        if not ray.is_initialized():
            # Ray prints a paragraph to standard output for each dead worker, regardless of log_to_driver.
            stack.enter_context(patch.object(ray._private.worker, "_worker_logs_enabled", False))
            # Under `uv run`, Ray would upload the working directory and build an environment for each worker.
            # It reads the variable of this name on import, which may precede this call.
            stack.enter_context(patch.object(ray_constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", False))
            stack.enter_context(silence_loggers("ray"))
            stack.callback(_shut_down_ray)
            with _preserve_process_hooks():
                if address:
                    _join_cluster(address)
                else:
                    _start_local_ray(temporary_directory, stack)
        yield temporary_directory


def _shut_down_ray() -> None:
    """Ray ends the whole process if another thread collects one of Tune's leftover references while it shuts down."""
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        ray.shutdown()
    finally:
        if was_collecting:
            gc.enable()


def _start_local_ray(temporary_directory: Path, stack: ExitStack) -> None:
    # These two make Ray bind loopback: the first in its processes, the second in this one.
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    stack.enter_context(patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False))
    # At Ray's own niceness, 15, a trial would get 3% of a core that it shares with another process.
    os.environ.setdefault("RAY_worker_niceness", "0")
    if "RAY_AUTH_TOKEN_PATH" not in os.environ:
        os.environ.setdefault("RAY_AUTH_TOKEN", _AUTH_TOKEN)
    # Ray asks three cloud metadata addresses where it runs, unless its home holds this file. No flag stops it.
    (temporary_directory / "ray_bootstrap_config.yaml").write_text("{}")
    user_packages = {"PYTHONUSERBASE": site.getuserbase()}  # found through HOME otherwise
    with (
        patch.dict(os.environ, {"HOME": str(temporary_directory), **user_packages}),
        patch.multiple("ray._private.node.Node", create=True, **_UNUSED_SERVICES),
    ):
        ray.init(
            address="local",
            num_cpus=get_available_cpu_count(),
            num_gpus=0 if is_slurm_job_without_gpus() else None,
            object_store_memory=_OBJECT_STORE_BYTES,
            include_dashboard=False,
            log_to_driver=False,
            configure_logging=False,
            _temp_dir=str(temporary_directory),
        )


def _join_cluster(address: str) -> None:
    host, _, port = address.rpartition(":")
    try:
        if address != "auto":  # Ray itself would retry for minutes
            socket.create_connection((host.strip("[]"), int(port)), _CONNECT_TIMEOUT_SECONDS).close()
        ray.init(address=address, log_to_driver=False, configure_logging=False)
    except (OSError, ValueError, OverflowError, RuntimeError, ray.exceptions.RayError) as error:
        raise InputError(
            f"cannot join a Ray cluster at {address} (--address or RAY_ADDRESS): {str(error).splitlines()[0]}"
        ) from error


@contextmanager
def _preserve_process_hooks() -> Iterator[None]:
    """ray.init replaces the SIGTERM handler and the exception hook."""
    handler, excepthook = signal.getsignal(signal.SIGTERM), sys.excepthook
    try:
        yield
    finally:
        sys.excepthook = excepthook
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)


def get_live_nodes() -> dict[str, Node]:
    alive = [node for node in ray.nodes() if node["Alive"]]
    return {node["NodeID"]: Node(node["Resources"].get("CPU", 0), node["Resources"].get("GPU", 0)) for node in alive}


def list_autoscaler_nodes() -> list[Node]:
    """The nodes that the cluster has at its largest. Empty unless an autoscaler runs on the head with a config file."""
    head_ids = [node["NodeID"] for node in ray.nodes() if node["Alive"] and _HEAD_RESOURCE in node["Resources"]]
    is_on_head = ray.get_runtime_context().get_node_id() in head_ids
    results = [_read_autoscaler_nodes()] if is_on_head else _run_on_nodes(head_ids, _read_autoscaler_nodes).values()
    return [node for nodes in results for node in nodes]


def _read_autoscaler_nodes() -> list[Node]:
    """Ray has no API for the node types, so they are read from the file on the autoscaler's command line."""
    ray_node: Any = ray._private.worker._global_node
    logs_flag = f"--logs-dir={ray_node.get_logs_dir_path()}"
    commands = (process.info["cmdline"] or [] for process in psutil.process_iter(["cmdline"]))
    flags = [flag for command in commands if logs_flag in command for flag in command]
    if not (paths := [flag.partition("=")[2] for flag in flags if flag.startswith("--autoscaling-config=")]):
        return []
    config, nodes = yaml.safe_load(Path(paths[0]).expanduser().read_bytes()), []
    for name, node_type in config.get("available_node_types", {}).items():
        count = node_type.get("max_workers", config.get("max_workers", 0)) + (name == config.get("head_node_type"))
        resources = node_type.get("resources", {})
        nodes += [Node(resources.get("CPU", 0), resources.get("GPU", 0))] * count
    return nodes


def probe_nodes() -> dict[str, Node]:
    """The live nodes by id, with the free memory of their GPUs or the reason that PyTorch cannot use them."""
    nodes = get_live_nodes()
    probes = _run_on_nodes([node_id for node_id, node in nodes.items() if node.gpus], _probe_gpus)
    return {node_id: Node(node.cpus, node.gpus, *probes.get(node_id, ())) for node_id, node in nodes.items()}


def wait_for_node(bundle: dict[str, float]) -> None:
    """Return once a node has these resources. The pending request makes the autoscaler start one."""
    group = ray.util.placement_group([bundle])
    try:
        while not group.wait(_CONNECT_TIMEOUT_SECONDS):  # in intervals, so that Ctrl-C works
            pass
    finally:
        ray.util.remove_placement_group(group)


class _GpuReservation:
    def get_index(self) -> int:
        """Among the node's GPUs. Ray's id refers to the machine's, of which CUDA_VISIBLE_DEVICES may list a part."""
        gpu_id, visible = str(ray.get_gpu_ids()[0]), os.environ.get("CUDA_VISIBLE_DEVICES")
        return visible.split(",").index(gpu_id) if visible else int(gpu_id)


def reserve_gpus(node_id: str, gpu_count: int, indices: Collection[int], stack: ExitStack) -> None:
    """Keep jobs off these GPUs until `stack` closes. Ray chooses an actor's GPU, so each GPU first gets an actor."""
    actor_class: Any = ray.remote(num_cpus=0, num_gpus=1)(_GpuReservation)
    actors = [actor_class.options(**_build_node_options(node_id)).remote() for _ in range(gpu_count)]
    calls = [actor.get_index.remote() for actor in actors]
    # An actor does not start if another Ray job holds its GPU, which then needs no reservation.
    started, _ = ray.wait(calls, num_returns=gpu_count, timeout=_RESERVATION_TIMEOUT_SECONDS)
    for actor, call in zip(actors, calls, strict=True):
        if call in started and ray.get(call) in indices:
            stack.callback(ray.kill, actor)
        else:
            ray.kill(actor)


def check_nodes(shared_files: Sequence[Path]) -> None:
    """Every node that may run a trial must have ConSLT, and see these files where the driver does."""
    driver_node_id = ray.get_runtime_context().get_node_id()
    worker_node_ids = [node_id for node_id, node in get_live_nodes().items() if node.cpus and node_id != driver_node_id]
    for problem in _run_on_nodes(worker_node_ids, find_node_problem, shared_files, get_code_version()).values():
        if problem:
            raise InputError(problem)


def find_node_problem(shared_files: Sequence[Path], version: str | None = None) -> str | None:
    node = f"node {ray.util.get_node_ip_address()}"
    if version and version != get_code_version():
        return f"{node} has ConSLT {get_code_version()}, but this command is {version}. Install the same on every node."
    for path in shared_files:
        if not path.exists():
            hint = "Set CONSLT_CACHE to" if path.suffix == ".f32" else "Work in"
            return f"{node} cannot see {path.parent}. {hint} a directory that every node mounts at the same path."
    return None


def _probe_gpus() -> tuple[tuple[float, ...], str | None]:
    """The free memory of each of this node's GPUs, in bytes; or the reason that PyTorch cannot use one."""
    import torch

    from conslt.runtime.device import find_gpu_problem

    indices = range(max(torch.cuda.device_count(), 1))
    problem = next(filter(None, map(find_gpu_problem, indices)), None)
    if problem is None:
        try:
            return tuple(torch.cuda.mem_get_info(index)[0] for index in indices), None
        except RuntimeError as error:  # such as a GPU that another process holds exclusively
            problem = str(error).partition("\n")[0]
    return (), f"node {ray.util.get_node_ip_address()}: {problem.rstrip('.')}"


def _build_node_options(node_id: str) -> dict[str, Any]:
    """For a task or actor that runs on this node, and sees all its GPUs."""
    return {
        "scheduling_strategy": NodeAffinitySchedulingStrategy(node_id, soft=False),
        "runtime_env": {"env_vars": {"RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES": "1"}},
    }


def _run_on_nodes(node_ids: Sequence[str], function: Callable[..., Any], *arguments: Any) -> dict[str, Any]:
    # max_calls ends the worker, and its CUDA contexts with it.
    task = ray.remote(num_cpus=0, max_calls=1)(function)
    calls = [task.options(**_build_node_options(node_id)).remote(*arguments) for node_id in node_ids]
    try:
        return dict(zip(node_ids, ray.get(calls, timeout=_PROBE_TIMEOUT_SECONDS), strict=True))
    except ray.exceptions.RayError as error:
        cause = str(error).strip().splitlines()[-1]
        raise InputError(f"a node could not run ConSLT: {cause}. Install it beside Ray on every node.") from error
