"""Binds a directory to the config and data that produced its contents."""

from pathlib import Path

from conslt.config.presets import load_preset
from conslt.config.schema import Config
from conslt.data.corpus import DataDescription
from conslt.errors import InputError
from conslt.inference.model_files import CONFIG_FILE
from conslt.jobs.records import read_metrics
from conslt.storage.json_records import Record

JOB_FILE = "job.json"
_MAX_DIFFERENCES_SHOWN = 6


class Identity(Record):
    """What a result depends on. A setting that a later release added has its default in an earlier record."""

    data: DataDescription
    config: Config

    def flatten_identity(self) -> dict[str, object]:
        fingerprints = {f"{split} fingerprint": value for split, value in self.data.fingerprints.items()}
        return {**fingerprints, **self.config.get_identity_settings()}

    def describe_differences(self, requested: "Identity") -> str:
        """How `requested` differs from this stored identity. Empty if they match."""
        stored_values, requested_values = self.flatten_identity(), requested.flatten_identity()
        differences = [
            f"{key} differs (stored {stored_values.get(key, 'none')}, requested {requested_values.get(key, 'none')})"
            for key in stored_values | requested_values
            if stored_values.get(key) != requested_values.get(key)
        ]
        hidden_count = len(differences) - _MAX_DIFFERENCES_SHOWN
        suffix = f"; and {hidden_count} more" if hidden_count > 0 else ""
        return "; ".join(differences[:_MAX_DIFFERENCES_SHOWN]) + suffix


def validate_job_directory(directory: Path, identity: Identity, test_fingerprint: str | None) -> None:
    """Raise InputError if `directory` holds the results of another `identity`, or scores on another test split."""
    metrics, stored = read_metrics(directory), Identity.load_if_exists(directory / JOB_FILE)
    if metrics and not stored:  # format 1 has no job.json
        stored = Identity(data=metrics.data, config=load_preset(directory / CONFIG_FILE))
    if stored and (differences := stored.describe_differences(identity)):
        raise InputError(
            f"{directory} holds another job's results: {differences}. Move it away, or give another --out or --name."
        )
    if metrics and metrics.test and test_fingerprint not in (None, metrics.test_fingerprint):
        raise InputError(
            f"{directory} holds test scores on {metrics.data.name}, and the test data has changed since. "
            "Give another --out, or use conslt translate and conslt score."
        )
