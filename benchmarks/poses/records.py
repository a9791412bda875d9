"""Collects the scores of every finished training under a directory, without translations or weights.

python benchmarks/poses/records.py DIRECTORY benchmarks/results/poses/NAME.json
"""

import argparse
from pathlib import Path

from conslt.config.presets import load_preset
from conslt.config.schema import Settings
from conslt.jobs.identity import JOB_FILE, Identity
from conslt.jobs.records import METRICS_FILE, JobMetrics
from conslt.storage.json_records import Record


class RunRecord(Record):
    settings: Settings  # those that differ from the base config
    metrics: JobMetrics


class RunRecords(Record):
    base_config: Settings
    runs: dict[str, RunRecord]  # by relative directory


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("output_file", type=Path)
    arguments = parser.parse_args()
    base, runs = load_preset("compact-sign").get_identity_settings(), {}
    for path in sorted(arguments.directory.rglob(METRICS_FILE)):
        settings = Identity.load(path.with_name(JOB_FILE)).config.get_identity_settings()
        runs[path.parent.relative_to(arguments.directory).as_posix()] = RunRecord(
            settings={name: value for name, value in settings.items() if value != base.get(name)},
            metrics=JobMetrics.load(path),
        )
    RunRecords(base_config=base, runs=runs).save(arguments.output_file)


if __name__ == "__main__":
    main()
