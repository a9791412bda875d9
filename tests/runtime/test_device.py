"""Device selection, with torch's answers replaced by those that it gives for an unusable GPU."""

import warnings

import pytest
import torch

from conslt.errors import InputError
from conslt.runtime import device


@pytest.fixture
def simulate_gpu(monkeypatch):
    def set_capability(capability):
        """`capability` is None for a driver that is too old."""

        def is_available():
            if capability is None:
                warnings.warn("CUDA initialization: The NVIDIA driver on your system is too old", stacklevel=1)
            return capability is not None

        monkeypatch.setattr(torch.cuda, "is_available", is_available)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
        monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_80", "sm_100", "compute_120"])
        monkeypatch.setattr(device, "_choose_default_device", device._choose_default_device.__wrapped__)

    return set_capability


@pytest.mark.parametrize(("capability", "reason"), [(None, "driver"), ((6, 1), "sm_61"), ((9, 0), "sm_90")])
def test_choose_device_unusable_gpu_gives_cpu_and_reason(simulate_gpu, capsys, capability, reason):
    simulate_gpu(capability)
    assert device.choose_device("auto").type == "cpu"
    assert reason in capsys.readouterr().err
    with pytest.raises(InputError, match=reason):
        device.choose_device("cuda")


@pytest.mark.parametrize("capability", [(7, 5), (8, 9), (10, 3), (13, 0)])
def test_choose_device_compatible_gpu_is_used(simulate_gpu, capability):
    simulate_gpu(capability)
    assert device.choose_device("auto").type == "cuda"


def test_choose_device_in_slurm_job_without_gpus_refuses_cuda(monkeypatch):
    monkeypatch.setenv("SLURM_JOB_ID", "1")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    with pytest.raises(InputError, match="allotted no GPU"):
        device.choose_device("cuda")
