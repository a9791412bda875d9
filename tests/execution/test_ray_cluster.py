import json
import os
import subprocess
import sys
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from commands import (
    STUDY,
    TINY_DATA,
    TRAIN,
    assert_stores_agree,
    build_scripted_search,
    get_descendants,
    kill_processes,
    list_workers,
    read_code_blocks,
    read_trials,
    run,
    search_mlflow_runs,
    start_process,
    wait_until,
)
from ray.autoscaler._private.fake_multi_node.node_provider import FAKE_HEAD_NODE_ID, FakeMultiNodeProvider

from conslt.jobs.records import read_history

pytestmark = pytest.mark.integration

HEAD = "10.77.0.1"
NO_EARLY_PAUSE = {"train.max_epochs": 11}  # a trial blocks after its first epoch, which is before the first rung


def list_worker_tags():
    return [run.data.tags["conslt.place"] for run in search_mlflow_runs() if "conslt.place" in run.data.tags]


def test_search_half_gpu_schedules_two_trials_on_each_logical_gpu(project, monkeypatch):
    monkeypatch.setenv("RAY_OVERRIDE_RESOURCES", json.dumps({"GPU": 2}))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setenv("SCRIPT", json.dumps({"release_file": str(project / "release")}))
    with start_process(
        build_scripted_search(trials=5, finalists=0, gpus_per_trial=0.5, settings=NO_EARLY_PAUSE)
    ) as driver:
        wait_until(lambda: len(list_worker_tags()) == 4, "four trials ran at once", driver)
        assert Counter(list_worker_tags()) == {"127.0.0.1 GPU 0": 2, "127.0.0.1 GPU 1": 2}
        assert len(read_trials()) == 4
        (project / "release").touch()
        assert driver.wait(300) == 0


SPREAD_ACTORS = """
import json, pathlib, ray
from conslt.execution import allocation, ray_cluster, resources

ray_cluster._probe_gpus = lambda: ((80e9, 1e9, 80e9), None)

class Job:
    def get_gpu_id(self):
        return int(ray.get_gpu_ids()[0])

with allocation.allocate_workers(resources.ResourceRequest(cpus=0.01), pathlib.Path(), [], 2e9) as allocated:
    job_class = ray.remote(num_cpus=0, num_gpus=allocated.spread_over_gpus(2).resources.gpus)(Job)
    jobs = [job_class.remote() for _ in range(2)]
    print(json.dumps([allocated.count_slots(), ray.get([job.get_gpu_id.remote() for job in jobs])]))
"""


def test_allocation_spreads_jobs_and_avoids_nearly_full_logical_gpu(project, monkeypatch):
    monkeypatch.setenv("RAY_OVERRIDE_RESOURCES", json.dumps({"GPU": 3}))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5,6")
    slot_count, gpu_ids = json.loads(run([sys.executable, "-c", SPREAD_ACTORS]).stdout)
    assert slot_count == 16 and sorted(gpu_ids) == [4, 6]


def test_search_under_slurm_uses_only_allocated_resources(project, monkeypatch):
    monkeypatch.setenv("SLURM_JOB_ID", "1")
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "1")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert "The nodes have: 1 cores and 0 GPUs." in run(build_scripted_search(gpus_per_trial=0.5), 2).stderr


UNUSABLE_GPU = """
import os

if "RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES" in os.environ:  # only in the worker that probes the GPUs
    import torch

    torch.cuda.device_count = lambda: 1
"""


USABLE_GPU = """
import sys, types

cuda = types.SimpleNamespace(device_count=lambda: 1, mem_get_info=lambda index=0: (8e9, 8e9))
cuda.set_per_process_memory_fraction = lambda fraction: None
if any(argument.endswith("default_worker.py") for argument in sys.orig_argv):
    sys.modules["torch"] = types.SimpleNamespace(cuda=cuda)
    sys.modules["conslt.runtime.device"] = types.SimpleNamespace(find_gpu_problem=lambda index=0: None)
"""


def test_search_unusable_gpu_falls_back_to_cpu(project, monkeypatch):
    Path("sitecustomize.py").write_text(UNUSABLE_GPU)
    monkeypatch.setenv("PYTHONPATH", str(project), prepend=os.pathsep)
    monkeypatch.setenv("RAY_OVERRIDE_RESOURCES", json.dumps({"GPU": 1}))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert "Using the CPU, because" in run(build_scripted_search(trials=1, finalists=0)).stderr
    assert list_worker_tags() == ["127.0.0.1"]


PRINT_RUNTIME_ENV = """
import ray
from conslt.execution.ray_cluster import connect_to_ray

with connect_to_ray(None):
    print(sorted(ray.get_runtime_context().runtime_env))
"""


def test_connect_to_ray_under_uv_run_creates_no_runtime_environment(project, uv):
    Path("program.py").write_text(PRINT_RUNTIME_ENV)
    assert run([uv, "run", "--no-project", "--offline", "--python", sys.executable, "program.py"]).stdout == "[]\n"


GARBAGE_PRODUCING_THREAD = """
import gc, threading, time, ray
from conslt.execution.ray_cluster import connect_to_ray

def create_cycles(references):
    while references:
        cycle = [references.pop()]
        cycle.append(cycle)
        time.sleep(0.0005)

with connect_to_ray(None):
    gc.set_threshold(1)
    threading.Thread(target=create_cycles, args=([ray.put(0) for _ in range(5000)],), daemon=True).start()
print("collecting" if gc.isenabled() else "not collecting")
"""


def test_connect_to_ray_shutdown_survives_concurrent_garbage_collection(project):
    assert run([sys.executable, "-c", GARBAGE_PRODUCING_THREAD]).stdout == "collecting\n"


class Network:
    """Hosts in network namespaces of their own, joined by a bridge in the head's, with no route to anywhere else."""

    def __init__(self, stack):
        self.stack, self.names = stack, {}
        self.home = stack.enter_context(TemporaryDirectory(dir="/tmp"))
        Path(self.home, "ray_bootstrap_config.yaml").write_text("{}")
        self._add_host(1, "link add bridge0 type bridge", f"addr add {HEAD}/24 dev bridge0", "link set bridge0 up")

    def _add_host(self, host, *steps):
        name = self.names[host] = f"conslt-{os.getpid()}-{host}"
        run(["ip", "netns", "add", name])
        self.stack.callback(subprocess.run, ["ip", "netns", "delete", name])
        for step in ("link set lo up", *steps):
            run(["ip", "-n", name, *step.split()])

    def wrap_command(self, host, command):
        return ["ip", "netns", "exec", self.names[host], *command]

    def start_ray(self, host, hidden=None, head_flags=("--num-cpus=0",)):
        """Host 1 is the head. A worker cannot see the `hidden` directory."""
        role = ["--head", "--port=6379", "--include-dashboard=false", f"--temp-dir={self.home}", *head_flags]
        if host > 1:
            link = f"link add eth0 type veth peer name to{host} netns {self.names[1]}"
            self._add_host(host, link, f"addr add 10.77.0.{host}/24 dev eth0", "link set eth0 up")
            run(["ip", "-n", self.names[1], "link", "set", f"to{host}", "master", "bridge0", "up"])
            role = [f"--address={HEAD}:6379", "--num-cpus=1"]
        command = [
            Path(sys.executable).with_name("ray"),
            "start",
            "--block",
            f"--node-ip-address=10.77.0.{host}",
            *role,
        ]
        command += ["--object-store-memory=100000000", "--disable-usage-stats"]
        if hidden:
            command = ["sh", "-c", 'mount -t tmpfs tmpfs "$0" && exec "$@"', hidden, *command]
        environment = {"HOME": self.home, "RAY_health_check_period_ms": "1000", "RAY_health_check_timeout_ms": "5000"}
        log = Path(f"ray{host}.log")
        node = self.stack.enter_context(
            start_process(self.wrap_command(host, command), log, env=os.environ | environment, cwd="/")
        )
        wait_until(lambda: "Ray runtime started" in log.read_text(), f"host {host} was up", node)
        return node


@pytest.fixture
def network(project, namespaces, monkeypatch):
    monkeypatch.setenv("RAY_AUTH_MODE", "token")
    monkeypatch.setenv("RAY_AUTH_TOKEN", os.urandom(16).hex())
    monkeypatch.setenv("RAY_USAGE_STATS_REPORT_URL", "http://127.0.0.1:9")
    with ExitStack() as stack:
        yield Network(stack)


def test_search_on_cluster_survives_node_failure_and_uses_new_node(network, project, use_script):
    network.start_ray(1)
    # These workers cannot read the corpus: it must reach them through Ray.
    killed_node, surviving_node = (network.start_ray(host, hidden=project / "corpus") for host in (2, 3))
    use_script(release_file=str(project / "release"))
    arguments = {"finalists": 0, "address": f"{HEAD}:6379"}
    with start_process(network.wrap_command(1, build_scripted_search(trials=6, **arguments))) as driver:
        wait_until(lambda: {"10.77.0.2", "10.77.0.3"} <= set(list_worker_tags()), "both hosts were training", driver)
        kill_processes([killed_node, *get_descendants(killed_node)])
        new_node = network.start_ray(4, hidden=project / "corpus")
        wait_until(
            lambda: "lost its worker" in Path("driver.log").read_text() and list_workers(new_node),
            "host 4 took over",
            driver,
        )
        (project / "release").touch()
        assert driver.wait(400) == 0, Path("driver.log").read_text()
    assert_stores_agree(6)
    assert "FAIL" not in {trial["state"] for trial in read_trials()}
    assert {"10.77.0.3", "10.77.0.4"} <= set(list_worker_tags())

    # A replacement worker must still find the marker file in the directory that the first one trained in.
    # No node but the driver's has the plug-in's file.
    Path("corpus/my_method.py").write_text(read_code_blocks("extending.md", "python")[0])
    plugin = ["--set", "losses.margin.class_path=corpus.my_method:MarginLoss"]
    train = [*TRAIN, *TINY_DATA, *plugin, "--set", "train.max_epochs=30", "--out", "model", "--address", f"{HEAD}:6379"]
    with start_process(network.wrap_command(1, train), "train.log") as driver:
        wait_until(Path("model/history.jsonl").exists, "the model had validated", driver)
        kill_processes([worker for node in (surviving_node, new_node) for worker in list_workers(node)])
        assert driver.wait(400) == 0, Path("train.log").read_text()
    assert "lost its worker" in Path("train.log").read_text()
    assert read_history(Path("model"))[-1].plugin_losses["losses.margin"] > 0

    network.start_ray(5, hidden=project / "mlruns")
    assert (
        "node 10.77.0.5 cannot see"
        in run(network.wrap_command(1, build_scripted_search(trials=7, **arguments)), 2).stderr
    )
    assert len(list(STUDY.glob("trials/*"))) == 6


def test_search_under_ray_address_makes_autoscaler_start_gpu_nodes(network, project, use_script, monkeypatch):
    node_types = {
        "ray.head.default": {"resources": {"CPU": 1}, "node_config": {}, "max_workers": 0},
        "gpu": {"resources": {"CPU": 1, "GPU": 1, "object_store_memory": 10**8}, "node_config": {}, "max_workers": 2},
    }
    config = {
        "cluster_name": "test",
        "max_workers": 2,
        "head_node_type": "ray.head.default",
        "available_node_types": node_types,
        "auth": {},
        "file_mounts": {},
        "cluster_synced_files": [],
        **{f"{role}setup_commands": [] for role in ("", "head_", "worker_")},
        **{f"{role}_start_ray_commands": [] for role in ("head", "worker")},
        # Ray's provider for tests, whose nodes are local processes.
        "provider": {"type": "external", "module": f"{FakeMultiNodeProvider.__module__}.FakeMultiNodeProvider"}
        | dict.fromkeys(("launch_multiple", "use_node_id_as_ip", "disable_node_updaters"), True),
    }
    Path("cluster.json").write_text(json.dumps(config))
    Path("sitecustomize.py").write_text(USABLE_GPU)
    monkeypatch.setenv("PYTHONPATH", str(project), prepend=os.pathsep)
    with monkeypatch.context() as head:
        for name in ("AUTOSCALER_UPDATE_INTERVAL_S", "RAY_FAKE_CLUSTER", "RAY_enable_autoscaler_v2"):
            head.setenv(name, "1")
        for name in ("RAY_CLOUD_INSTANCE_ID", "RAY_OVERRIDE_NODE_ID_FOR_TESTING"):
            head.setenv(name, FAKE_HEAD_NODE_ID)
        network.start_ray(1, head_flags=["--num-cpus=1", f"--autoscaling-config={project / 'cluster.json'}"])
    use_script(release_file=str(project / "release"))
    monkeypatch.setenv("RAY_ADDRESS", f"{HEAD}:6379")
    with start_process(
        network.wrap_command(1, build_scripted_search(trials=3, finalists=0, settings=NO_EARLY_PAUSE))
    ) as driver:
        wait_until(lambda: len(list_worker_tags()) == 2, "two nodes were training", driver)
        (project / "release").touch()
        assert driver.wait(400) == 0, Path("driver.log").read_text()
    assert "Waiting for the autoscaler" in Path("driver.log").read_text()
    assert all(tag.endswith("GPU 0") for tag in list_worker_tags())
