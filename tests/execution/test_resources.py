import math
import os

import pytest
from commands import REPOSITORY, run

from conslt.config.schema import Config
from conslt.errors import InputError
from conslt.execution.resources import (
    Node,
    ResourceRequest,
    TrialResources,
    apply_resources,
    choose_resources,
    estimate_gpu_bytes,
)
from conslt.jobs.job import Job
from conslt.runtime.cpu import get_available_cpu_count
from conslt.training.job_runner import describe_job_error
from conslt.tuning.search_space import get_largest_settings, load_space


@pytest.mark.parametrize(
    ("request_", "node", "cpus", "gpus", "slots"),
    [
        (ResourceRequest(), Node(2), 1, 0, 2),
        (ResourceRequest(), Node(4, 1, (), "old driver"), 1, 0, 4),  # a GPU that this PyTorch cannot use
        (ResourceRequest(), Node(6, 2, (80e9, 80e9)), 1, 0.3333, 6),  # limited by cores
        (ResourceRequest(), Node(64, 1, (5e9,)), 1, 0.5, 2),  # by free memory
        (ResourceRequest(), Node(64, 1, (1e9,)), 1, 1, 1),
        (ResourceRequest(), Node(64, 1, (80e9,)), 1, 0.125, 8),
        (ResourceRequest(cpus=4), Node(8, 1, (80e9,)), 4, 0.5, 2),
        (ResourceRequest(gpus=0.25), Node(2, 2, (80e9, 80e9)), 0.25, 0.25, 8),
        (ResourceRequest(gpus=0.4), Node(16, 2, (80e9, 80e9)), 1, 0.4, 4),
        (ResourceRequest(gpus=0), Node(4, 1, (80e9,)), 1, 0, 4),
    ],
)
def test_choose_resources_packs_gpus_by_cpus_and_free_memory(request_, node, cpus, gpus, slots):
    resources = choose_resources(request_, [node], required_gpu_bytes=2e9)
    assert (resources.cpus, resources.gpus, resources.count_slots([node])) == (cpus, gpus, slots)
    assert resources.gpu_bytes == gpus * min(node.free_gpu_bytes, default=0)


@pytest.mark.parametrize(
    ("request_", "free_gb", "slot_count", "full_gpus"),
    [
        (ResourceRequest(), (80, 1, 80, 79), 24, [1]),
        (ResourceRequest(), (80, 5, 80, 79), 24, [1]),
        (ResourceRequest(), (80, 20, 80, 79), 32, []),
        (ResourceRequest(gpus=0.25), (80, 1, 80, 79), 12, [1]),
        (ResourceRequest(gpus=0.25), (80, 40, 80, 79), 16, []),
    ],
)
def test_choose_resources_nearly_full_gpu_does_not_limit_others(request_, free_gb, slot_count, full_gpus):
    node = Node(64, 4, tuple(1e9 * amount for amount in free_gb))
    resources = choose_resources(request_, [node], required_gpu_bytes=2e9)
    assert (resources.count_slots([node]), node.list_full_gpus(resources.min_free_gpu_bytes)) == (slot_count, full_gpus)
    assert resources.gpu_bytes >= 2e9


@pytest.mark.parametrize(("job_count", "gpus"), [(3, 1), (8, 0.5), (10, 0.3333), (32, 0.125), (math.inf, 0.125)])
def test_spread_over_gpus_minimizes_jobs_on_one_gpu(job_count, gpus):
    assert TrialResources(1, 0.125).spread_over_gpus(job_count, [Node(64, 4)]).gpus == gpus


def test_estimate_gpu_bytes_covers_largest_model_in_space(tiny_config, tiny_corpus):
    largest = tiny_config.apply_overrides(
        {"model.width": 512, "model.feed_forward": 2048, "model.encoder_layers": 4, "model.decoder_layers": 4}
    )
    preset, searched, expected = (
        estimate_gpu_bytes(settings, tiny_corpus)
        for settings in (
            tiny_config.get_settings(),
            get_largest_settings(load_space("full"), tiny_config),
            largest.get_settings(),
        )
    )
    assert preset < searched == expected


@pytest.mark.parametrize(
    ("variable", "flag", "expected"),
    [
        ("head:6379", None, "head:6379"),
        ("head:6379", "other:1", "other:1"),
        ("http://head:8265", None, None),
        ("local", None, None),
    ],
)
def test_cluster_address_defaults_to_ray_address(monkeypatch, variable, flag, expected):
    monkeypatch.setenv("RAY_ADDRESS", variable)
    assert ResourceRequest(address=flag).cluster_address == expected


@pytest.mark.parametrize("requeue_status", [None, 0, 3])
def test_sbatch_script_passes_shared_flags_and_reports_failed_requeue(tmp_path, requeue_status):
    interrupt = "" if requeue_status is None else "kill -USR1 $PPID; exec sleep 60"
    for name, body in {"conslt": f'echo "$@"; {interrupt}', "scontrol": f"exit {requeue_status}"}.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)
    environment = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "SLURM_JOB_ID": "7"}
    flags = ["--name", "mine", "--trials", "4", "--gpus-per-trial=0.5"]
    result = run(["bash", REPOSITORY / "tune/search.sbatch", *flags], requeue_status or 0, env=environment)
    shared = "--name job-7 --name mine --gpus-per-trial=0.5"
    expected = [f"search {shared} --trials 4", f"train --from-best {shared}"]
    assert result.stdout.splitlines() == expected[: 2 if requeue_status is None else 1]


@pytest.mark.parametrize("request_", [ResourceRequest(gpus=0.5), ResourceRequest(cpus=3)])
def test_choose_resources_unsatisfiable_request_lists_nodes(request_):
    with pytest.raises(InputError, match="2 cores and 0 GPUs; 2 cores and 0 GPUs"):
        choose_resources(request_, [Node(2), Node(2)], 0)


def test_get_available_cpu_count_respects_slurm_allocation(monkeypatch):
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "1")
    assert get_available_cpu_count() == 1


def test_describe_job_error_out_of_memory_names_flag(tmp_path):
    import torch

    assert "--gpus-per-trial" in describe_job_error(
        torch.OutOfMemoryError("CUDA out of memory"), Job("job", Config(), tmp_path)
    )


@pytest.mark.parametrize(
    ("settings", "cpus", "gpus", "expected"),
    [
        ({}, None, None, (None, "auto")),
        ({}, 2.5, 0, (2, "cpu")),
        ({}, 0.25, 0.25, (1, "auto")),
        ({"train.threads": 3, "train.device": "cuda"}, 1, 0, (3, "cuda")),
    ],
)
def test_apply_resources_fills_only_automatic_settings(tmp_path, settings, cpus, gpus, expected):
    train = apply_resources(Job("job", Config().apply_overrides(settings), tmp_path), cpus, gpus).config.train
    assert (train.threads, train.device) == expected
