"""Seed ranges. Trials use `train.seed`; reported models and selection runs use disjoint ranges above it."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from conslt.config.schema import Config
from conslt.errors import InputError
from conslt.jobs.job import Job

MAX_SEED_COUNT = 1000


def get_first_final_seed(config: Config) -> int:
    """The first seed of the models that are reported after tuning on `config`."""
    return config.train.seed + 1


def get_selection_seeds(config: Config, seed_count: int) -> range:
    """The seeds of finalists and of other runs that choose among configs."""
    first_seed = get_first_final_seed(config) + MAX_SEED_COUNT
    return range(first_seed, first_seed + seed_count)


def check_seed_count(seed_count: int, option: str) -> None:
    if not 1 <= seed_count <= MAX_SEED_COUNT:
        raise InputError(f"{option} must be from 1 to {MAX_SEED_COUNT}, not {seed_count}.")


def get_seed_directory(parent: Path, seed: int) -> Path:
    return parent.absolute() / f"seed-{seed}"


def build_seed_jobs(template: Job, seeds: Iterable[int], tag_seed: bool = True) -> list[Job]:
    """A copy of `template` for each seed, in a subdirectory. `tag_seed` marks them as reported models in MLflow."""
    return [
        replace(
            template,
            name=f"{template.name}, seed {seed}" if template.name else f"seed {seed}",
            config=template.config.apply_overrides({"train.seed": seed}),
            directory=get_seed_directory(template.directory, seed),
            tags=template.tags | ({"conslt.seed": str(seed)} if tag_seed else {}),
        )
        for seed in seeds
    ]
