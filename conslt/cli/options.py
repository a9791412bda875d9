"""Flags that several commands share."""

import re
from typing import Annotated

from typer import Option

from conslt.errors import InputError


def complete_study_name(incomplete: str) -> list[str]:
    from conslt.experiments.output_directory import list_study_names

    return [name for name in list_study_names() if name.startswith(incomplete)]


MODEL_HELP = "A model directory, a directory of seeds, or a study's name."
DATA_HELP = (
    "demo (synthetic), demo-sign (synthetic), phoenix14t, phoenix14t-gold, a directory, or a corpus's YAML file."
)

Data = Annotated[str | None, Option(metavar="D", help=f"{DATA_HELP} [default: demo]")]
Preset = Annotated[
    str | None,
    Option(
        metavar="NAME|FILE",
        help="compact, cascade, compact-sign, sign2text, demo, … or a YAML file. [default: by the data]",
    ),
]
Name = Annotated[
    str | None,
    Option(metavar="NAME", help="The study, if the working directory has several.", autocompletion=complete_study_name),
]
Overrides = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Override a setting; may be repeated.")
]
Gpus = Annotated[str, Option(metavar="F|auto", help="Fraction of a GPU for each training; 0 uses the CPU.")]
Cpus = Annotated[float | None, Option(metavar="N", help="Cores for each training. [default: 1 on Ray]")]
Address = Annotated[str | None, Option(metavar="HOST:PORT", help="Join this Ray cluster instead of starting one.")]
Device = Annotated[str, Option(help="auto, cpu, cuda or cuda:N.")]
TrustCode = Annotated[bool, Option("--trust-code", help="Run the plug-in code that is stored with a model.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]

_SECONDS_BY_UNIT = {"s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
_DURATION_PART = r"(\d{1,9}(?:\.\d+)?) ?(min|[smhd]) ?"


def parse_gpu_fraction(text: str) -> float | None:
    try:
        return None if text.lower() == "auto" else float(text)
    except ValueError as error:
        raise InputError(f"--gpus-per-trial must be auto or a number such as 0.25, not '{text}'.") from error


def parse_duration(text: str) -> float:
    seconds = sum(float(amount) * _SECONDS_BY_UNIT[unit] for amount, unit in re.findall(_DURATION_PART, text.lower()))
    if not (seconds and re.fullmatch(f"(?:{_DURATION_PART})+", text.lower())):
        raise InputError(f"--time-budget must be a time with its unit, such as 90s, 45m or 1h30m, not '{text}'.")
    return seconds
