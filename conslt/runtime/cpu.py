"""The CPUs and GPUs that are allotted to this process."""

import os

from joblib import cpu_count


def get_available_cpu_count() -> int:
    """The minimum of the process's affinity, its cgroup quota and its Slurm allocation."""
    slurm_count = os.environ.get("SLURM_CPUS_PER_TASK") or os.environ.get("SLURM_CPUS_ON_NODE")
    return min(cpu_count(), int(slurm_count)) if slurm_count else cpu_count()


def is_slurm_job_without_gpus() -> bool:
    """Slurm names the GPUs that it allots; if it names none, the job may use none."""
    return "SLURM_JOB_ID" in os.environ and "CUDA_VISIBLE_DEVICES" not in os.environ
