"""The machine and the process: CPUs, devices, deadlines and process-wide side effects."""

DEVICE_PATTERN = r"^(auto|cpu|cuda(:\d+)?)$"  # here, since `device` imports torch
