"""Forwards each change in a job's status to the terminal and to MLflow."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from conslt.jobs.identity import Identity
from conslt.jobs.job import JobState, JobStatus, Progress
from conslt.jobs.records import HistoryEntry, get_dev_score_label, list_versions
from conslt.storage.paths import format_relative_path
from conslt.tracking.console import Phase, ProgressConsole
from conslt.tracking.mlflow_settings import import_mlflow
from conslt.tracking.mlflow_writer import MlflowWriter
from conslt.tracking.run_snapshot import PARENT_KEY, MetricPoint, RunSnapshot
from conslt.version import get_code_version

_MLFLOW_STATUS = {
    JobState.RUNNING: "RUNNING",
    JobState.PAUSED: "SCHEDULED",
    JobState.WAITING: "KILLED",
    JobState.COMPLETE: "FINISHED",
    JobState.PRUNED: "FINISHED",
    JobState.FAIL: "FAILED",
}
_NON_METRIC_FIELDS = {"step", "time", "final", "version", "progress", "score", "plugin_losses", "dev_plugin_score"}
_ARTIFACT_FILES = ("config.yaml", "metrics.json", "dev.hyp", "test.hyp")


@dataclass(frozen=True)
class TrackingScope:
    """Where the jobs of one output directory appear in MLflow."""

    directory: Path
    owner_id: str
    identity: Identity
    experiment: str
    parent_name: str | None  # None for a single job, which has no parent run
    searched_params: Mapping[str, object] = field(default_factory=dict)  # replace the config's values in the parent


class Monitor:
    def __init__(self, scope: TrackingScope, writer: MlflowWriter, console: ProgressConsole) -> None:
        self.directory, self.writer, self.console = scope.directory, writer, console
        self.running: dict[str, JobStatus] = {}
        data = scope.identity.data
        self.tags = {
            "conslt.data": data.label,
            "conslt.data_fingerprint": "-".join(data.fingerprints[split] for split in ("train", "dev")),
        }
        self.parent: RunSnapshot | None = None
        if scope.parent_name:
            params = {**scope.identity.config.get_identity_settings(), **scope.searched_params}
            tags = self.tags | {"conslt.version": get_code_version()}
            self.parent = RunSnapshot(PARENT_KEY, scope.parent_name, "RUNNING", params, tags)
            writer.enqueue(self.parent)

    def start_phase(self, phase: Phase, title: str) -> None:
        self.console.start_phase(phase, f"{title} on {self.tags['conslt.data']}")

    def restore_status(self, status: JobStatus) -> None:
        """Record a job as an earlier command left it, since MLflow may have missed its last update."""
        if status.state == JobState.PAUSED:
            self.running[status.job.name] = status
        self.console.show_status(status, is_change=False)
        self.writer.enqueue(self._build_snapshot(status))

    def update_status(self, status: JobStatus) -> None:
        self.running.pop(status.job.name, None)
        if status.state in (JobState.RUNNING, JobState.PAUSED):
            self.running[status.job.name] = status
        self.console.show_status(status)
        self.writer.enqueue(self._build_snapshot(status))

    def set_parent_results(self, metrics: Mapping[str, float], artifacts: list[Path]) -> None:
        if self.parent:
            timestamp = max(path.stat().st_mtime for path in artifacts)
            points = [MetricPoint(name, value, timestamp, 0) for name, value in metrics.items()]
            self.parent = replace(self.parent, metrics=points, artifacts=[path.absolute() for path in artifacts])

    def close(self, parent_status: str) -> None:
        for status in list(self.running.values()):
            self.update_status(replace(status, state=JobState.WAITING))
        if self.parent:
            self.writer.enqueue(replace(self.parent, status=parent_status))

    def _build_snapshot(self, status: JobStatus) -> RunSnapshot:
        job, progress = status.job, status.progress
        versions = list_versions(progress.history) or [get_code_version()]
        tags = self.tags | job.tags | {"conslt.state": status.state.value, "conslt.version": ", ".join(versions)}
        tags |= {"conslt.data": progress.metrics.data.label} if progress.metrics and progress.metrics.test else {}
        tags |= {"conslt.error": progress.error} if progress.error else {}
        tags |= {"conslt.place": status.worker} if status.worker else {}
        tags |= {"conslt.directory": format_relative_path(job.directory, Path.cwd())}
        # MLflow has no status for these, and its table shows the name.
        is_stopped = status.state in (JobState.PAUSED, JobState.PRUNED)
        tags |= {"mlflow.runName": f"{job.name} ({status.state.lower()})" if is_stopped else job.name}
        return RunSnapshot(
            format_relative_path(job.directory.resolve(), self.directory),
            tags["mlflow.runName"],
            _MLFLOW_STATUS[status.state],
            job.config.get_identity_settings()
            | job.params,  # they differ only if the params are an invalid combination
            tags,
            _list_metric_points(progress),
            [job.directory / name for name in _ARTIFACT_FILES] if progress.metrics else [],
            is_nested=self.parent is not None,
            model_directory=job.directory if job.is_final and progress.metrics else None,
        )


def _get_curve_values(entry: HistoryEntry) -> dict[str, float]:
    """A validation's translation scores are named apart from the finished model's, which uses beam search."""
    values = entry.model_dump(exclude=_NON_METRIC_FIELDS) | entry.plugin_losses
    scores: dict[str, float] = {name: values.pop(name) for name in ("dev_bleu", "dev_chrf") if name in values}
    scores |= {f"dev_{score.name}": score.value} if (score := entry.dev_plugin_score) else {}
    return {name if entry.final else f"{name}_greedy": value for name, value in scores.items()} | values


def _list_metric_points(progress: Progress) -> list[MetricPoint]:
    """The learning curves, starting with dev BLEU since MLflow's UI plots the first metric, then the final scores."""
    points = [
        MetricPoint(name, value, entry.time, entry.step)
        for entry in progress.history
        for name, value in _get_curve_values(entry).items()
    ]
    if progress.metrics:
        last, curve_names = progress.history[-1], {point.name for point in points}
        points += [
            MetricPoint(f"{split}_{name}", value, last.time, last.step)
            for split, scores in progress.metrics.by_split.items()
            for name, value in scores.values.items()
            if f"{split}_{name}" not in curve_names
        ]
    return points


@contextmanager
def open_monitor(scope: TrackingScope) -> Iterator[Monitor]:
    """On exit, jobs that are still running are marked as interrupted."""
    with (
        ProgressConsole(get_dev_score_label(scope.identity.config.train.metric)) as console,
        import_mlflow(),
        MlflowWriter(scope.experiment, scope.owner_id, console.warn) as writer,
    ):
        monitor, parent_status = Monitor(scope, writer, console), "KILLED"
        try:
            yield monitor
            parent_status = "FINISHED"
        except KeyboardInterrupt:
            console.warn("Stopping. Rerun the command to resume.")
            raise
        except Exception:
            parent_status = "FAILED"
            raise
        finally:
            monitor.close(parent_status)
