"""Selection of the device and the precision."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch

from conslt.errors import InputError
from conslt.formatting import print_to_stderr
from conslt.runtime import DEVICE_PATTERN
from conslt.runtime.cpu import is_slurm_job_without_gpus

_MIN_BFLOAT16_WIDTH = 128  # on a CPU; below it, casts cost more than the products save


def find_gpu_problem(index: int = 0) -> str | None:
    """Why PyTorch cannot use GPU `index`, or None if it can. `device_count` also counts GPUs that it cannot use."""
    if is_slurm_job_without_gpus():
        return "this Slurm job was allotted no GPU"
    with warnings.catch_warnings(record=True) as caught:  # torch reports a failed CUDA initialization as a warning
        warnings.simplefilter("always")
        if not torch.cuda.is_available():
            return str(caught[0].message).partition(" (Triggered")[0] if caught else "CUDA is unavailable"
        if index >= torch.cuda.device_count():
            return f"the GPU count is {torch.cuda.device_count()}"
        try:
            major, minor = torch.cuda.get_device_capability(index)
        except RuntimeError as error:
            return str(error).partition("\n")[0]
    architectures = torch.cuda.get_arch_list()
    builds = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(architectures))
    # A binary (sm) runs on later minor versions of its architecture; PTX (compute) runs on any later architecture.
    if builds and not any(
        (int(build_major), int(build_minor)) <= (major, minor) and (kind == "compute" or int(build_major) == major)
        for kind, build_major, build_minor in builds
    ):
        return f"GPU {index} is sm_{major}{minor}, and this build supports {', '.join(architectures)}"
    return None


def choose_device(setting: str, option: str = "train.device") -> torch.device:
    """Resolve `setting`. `auto` is the first GPU if PyTorch can use it, else the CPU. Errors name `option`."""
    if not re.fullmatch(DEVICE_PATTERN, setting := setting.lower()):
        raise InputError(f"{option} must be auto, cpu, cuda or cuda:N, not {setting!r:.40}.")
    if setting == "auto":
        return _choose_default_device()
    if setting != "cpu" and (problem := find_gpu_problem(int(setting.partition(":")[2] or 0))):
        raise InputError(f"{option} is {setting}, but PyTorch cannot use that GPU: {problem.rstrip('.')}. Use cpu.")
    return torch.device(setting)


@cache
def _choose_default_device() -> torch.device:
    problem = find_gpu_problem()
    if problem and torch.cuda.device_count():
        print_to_stderr(f"Using the CPU, because PyTorch cannot use the GPU: {problem.rstrip('.')}.")
    return torch.device("cpu" if problem else "cuda")


def should_use_bfloat16(setting: str, device: torch.device, width: int) -> bool:
    """`auto` requires native support, because emulated bfloat16 is over a hundred times slower than float32."""
    if setting != "auto":
        return setting == "bfloat16"
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return width >= _MIN_BFLOAT16_WIDTH and _has_fast_cpu_bfloat16()


def _has_fast_cpu_bfloat16() -> bool:
    """On Intel's CPUs, AVX-512 BF16 multiplies more slowly than float32, and only AMX is faster."""
    capabilities = torch.cpu.get_capabilities()
    is_amd = capabilities.get("sse4a")  # an extension that only AMD implements
    return bool(capabilities.get("amx_bf16") or (is_amd and capabilities.get("avx512_bf16")))


@contextmanager
def disable_cudnn_attention() -> Iterator[None]:
    """torch prefers cuDNN's attention on recent GPUs, but its plan for each new shape takes longer than ten steps."""
    was_enabled = torch.backends.cuda.cudnn_sdp_enabled()
    torch.backends.cuda.enable_cudnn_sdp(False)
    try:
        yield
    finally:
        torch.backends.cuda.enable_cudnn_sdp(was_enabled)
