"""A command's exclusive use of its output directory: check, lock, validate the manifest, then track and run jobs."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path

from conslt.errors import InputError
from conslt.execution.job_source import JobList
from conslt.execution.resources import ResourceRequest
from conslt.execution.runner import Runner
from conslt.experiments.manifest import RUN_FILE, STUDY_FILE, Manifest, create_or_validate_manifest
from conslt.experiments.spec import ExperimentSpec, check_effective_settings, check_external_code, restore_config
from conslt.formatting import print_to_stderr
from conslt.jobs.job import Job, Progress
from conslt.jobs.results import FINAL_FILE, FinalResult
from conslt.runtime.deadline import NO_DEADLINE, Deadline
from conslt.storage.locks import lock_directory
from conslt.tracking.mlflow_settings import DEFAULT_EXPERIMENT
from conslt.tracking.monitor import Monitor, TrackingScope, open_monitor
from conslt.tuning.search_space import get_largest_settings

_RAY_CACHE_DIRECTORY = "/runtime_resources/working_dir_files/"


@dataclass(frozen=True)
class Session:
    spec: ExperimentSpec
    directory: Path
    manifest: Manifest
    monitor: Monitor
    runner: Runner

    def run_jobs(
        self, title: str, jobs: Sequence[Job], deadline: Deadline = NO_DEADLINE, locally: bool = False
    ) -> dict[str, Progress]:
        """Run those of `jobs` that are not complete, and return the progress of all by name."""
        source = JobList(title, jobs, self.spec.corpus, self.monitor, deadline)
        (self.runner.run_locally if locally else self.runner.run_on_ray)(source)
        return source.progress


@contextmanager
def open_session(
    spec: ExperimentSpec,
    manifest_path: Path,
    requested: Manifest,
    request: ResourceRequest,
    parent_name: str | None,
    varied: Collection[str] = (),
    writes_final: bool = True,
) -> Iterator[Session]:
    """`varied` names the settings that differ between the command's jobs. `writes_final` refers to final.json."""
    directory, is_study = manifest_path.parent, manifest_path.name == STUDY_FILE
    hint = (
        "Give another --name for a new study, which can --warm-start from this one."
        if is_study
        else "Give another --out."
    )
    if _RAY_CACHE_DIRECTORY in directory.resolve().as_posix():
        raise InputError(
            f"{directory.resolve()} is in Ray's cache of --working-dir, which Ray deletes. "
            "Let the job change to a shared directory first: ray job submit -- sh -c 'cd /shared/project && conslt …'."
        )
    with lock_directory(directory):
        manifest = create_or_validate_manifest(manifest_path, requested, hint)
        if writes_final:
            _check_final_test_scores(spec, directory / FINAL_FILE)
        for line in spec.describe(varied):
            print_to_stderr(line)
        experiment = directory.name if is_study else DEFAULT_EXPERIMENT
        searched_params = manifest.model_dump().get("space", {})
        scope = TrackingScope(directory, manifest.id, manifest, experiment, parent_name, searched_params)
        runner = Runner(
            spec.config, get_largest_settings(manifest.space or {}, spec.config), spec.corpus, directory, request
        )
        with open_monitor(scope) as monitor, runner:
            yield Session(spec, directory, manifest, monitor, runner)


def open_run_session(
    spec: ExperimentSpec,
    directory: Path,
    kind: str,
    request: ResourceRequest,
    parent_name: str | None,
    varied: Collection[str] = (),
) -> AbstractContextManager[Session]:
    """`open_session` for an `--out` directory, which must be new or have been created by the same command."""
    _check_directory_is_unused(directory)
    spec = restore_config(spec, directory / RUN_FILE)
    check_effective_settings(spec, varied)
    check_external_code(spec.config, spec.corpus)
    return open_session(spec, directory / RUN_FILE, spec.build_manifest(kind, directory), request, parent_name, varied)


def _check_directory_is_unused(directory: Path) -> None:
    """Refuse a directory with the user's own files, which results could overwrite."""
    if directory.is_dir() and not (directory / RUN_FILE).exists():
        names = sorted(
            path.name for path in directory.iterdir() if not path.name.startswith(".") and path.suffix != ".log"
        )
        if names:
            raise InputError(f"{directory} already holds other files, such as {names[0]}. Give a new or empty --out.")


def _check_final_test_scores(spec: ExperimentSpec, path: Path) -> None:
    final = FinalResult.load_if_exists(path)
    if final and final.test_fingerprint and spec.test_fingerprint != final.test_fingerprint:
        cause = (
            "the test data has changed since"
            if spec.test_fingerprint
            else "this command, without --test, would drop them"
        )
        raise InputError(f"{path} holds test scores, and {cause}. Give another --out.")
