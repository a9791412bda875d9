"""The GPU benchmarks' common arguments, epoch timing and output, which is one JSON line for each measurement."""

import argparse
import json
import platform
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import torch

from conslt.config.overrides import parse_assignments
from conslt.config.presets import load_preset
from conslt.config.schema import Config, Settings
from conslt.runtime.process import configure_process
from conslt.training.trainer import Trainer
from conslt.version import get_code_version

TIMED_EPOCH_COUNT = 3


@dataclass(frozen=True)
class EpochTiming:
    """Totals over `TIMED_EPOCH_COUNT` epochs."""

    step_count: int
    target_token_count: int
    train_seconds: float
    validation_seconds: float

    @property
    def tokens_per_second(self) -> int:
        return round(self.target_token_count / self.train_seconds)

    @property
    def step_milliseconds(self) -> float:
        return 1000 * self.train_seconds / self.step_count


def load_gpu_config(preset: str, settings: Settings) -> Config:
    return load_preset(preset).apply_overrides(
        {"train.device": "cuda", "train.threads": 1, "train.cuda_graph": True, **settings}
    )


def describe_machine() -> dict[str, str]:
    device = torch.cuda.get_device_name() if torch.cuda.is_available() else "cpu"
    return {"device": device, "python": platform.python_version(), "torch": str(torch.__version__)}


def print_measurement(measurement: str, **values: object) -> None:
    values = {name: round(value, 3) if isinstance(value, float) else value for name, value in values.items()}
    print(
        json.dumps({"measurement": measurement, **values, **describe_machine(), "code": get_code_version()}), flush=True
    )


def time_epochs(trainer: Trainer) -> EpochTiming:
    """`trainer` must have trained one epoch as warm-up."""
    before = trainer.history[-1]
    for _ in range(TIMED_EPOCH_COUNT):
        trainer.train_until_validation()
    after = trainer.history[-1]
    return EpochTiming(
        after.step - before.step,
        after.target_tokens - before.target_tokens,
        after.train_seconds - before.train_seconds,
        after.validation_seconds - before.validation_seconds,
    )


def run_measurements(description: str | None, measurements: Mapping[str, Callable[[Settings], None]]) -> None:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("measurement", nargs="+", choices=measurements)
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    arguments = parser.parse_args()
    configure_process()
    for name in arguments.measurement:
        measurements[name](parse_assignments(arguments.set))
