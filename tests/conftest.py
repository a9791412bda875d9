import json
import os
import shutil
import subprocess
import sys
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import pytest
from commands import REPOSITORY, SEARCH, SHARED_STUDY_ARGUMENTS, require_resource, run
from factories import TINY, write_project, write_tiny_corpus
from filelock import FileLock
from hypothesis import settings

from conslt.runtime.hub_environment import build_hub_environment
from conslt.runtime.process import override_environment

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.register_profile("fuzz", deadline=None, database=None, max_examples=3000)
settings.load_profile("seeded")

os.environ.update(build_hub_environment())  # a test may import transformers before ConSLT does

_INTEGRATION_FIXTURES = {"shared_ray", "finished_project", "namespaces", "real_data", "uv"}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if _INTEGRATION_FIXTURES & set(item.fixturenames):
            item.add_marker("integration")


@pytest.fixture(scope="session", autouse=True)
def isolated_environment(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CONSLT_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("PYTHONPATH", str(Path(__file__).parent), prepend=os.pathsep)  # Ray's workers import `scripted`
        patch.setenv("OMP_NUM_THREADS", "1")
        # One Ray worker unless a test needs more, since each takes seconds to import torch. joblib counts the CPUs.
        patch.setenv("LOKY_MAX_CPU_COUNT", "1")
        patch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")  # for the tests' own clients
        patch.setenv("MLFLOW_MODEL_CATALOG_URI", "")
        patch.delenv("MLFLOW_TRACKING_URI", raising=False)
        if os.environ.get("CONSLT_DATA"):
            patch.setenv("CONSLT_DATA", str(Path(os.environ["CONSLT_DATA"]).resolve()))
        yield


@pytest.fixture
def two_workers(monkeypatch):
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "2")


@pytest.fixture(scope="session")
def build_once(tmp_path_factory):
    """A function that fills a named directory once for all pytest-xdist workers, and returns it."""
    root = tmp_path_factory.getbasetemp()
    root = root.parent if "PYTEST_XDIST_WORKER" in os.environ else root

    def build_directory(name, fill):
        directory, marker = root / name, root / f"{name}.complete"
        with FileLock(root / f"{name}.lock"):
            if not marker.exists():
                shutil.rmtree(directory, ignore_errors=True)
                directory.mkdir()
                fill(directory)
                marker.touch()
        return directory

    return build_directory


@pytest.fixture(scope="session")
def real_data():
    require_resource(os.environ.get("CONSLT_DATA"), "CONSLT_DATA")
    return Path(os.environ["CONSLT_DATA"])


@pytest.fixture(scope="session")
def tiny_corpus(tmp_path_factory):
    from conslt.data.loading import CorpusSource

    return CorpusSource(write_tiny_corpus(tmp_path_factory.mktemp("corpus"))).load(["train", "dev", "test"])


@pytest.fixture(scope="session")
def tiny_config():
    from conslt.config.presets import load_preset

    return load_preset("demo").apply_overrides(
        TINY | {"train.device": "cpu", "train.threads": 1, "train.precision": "float32"}
    )


@pytest.fixture(scope="session")
def tiny_model(build_once, tiny_config, tiny_corpus):
    from factories import train

    config = tiny_config.apply_overrides({"train.max_epochs": 30, "contrastive.weight": 0.02})
    return build_once("model", lambda directory: train(config, tiny_corpus, directory))


@pytest.fixture(scope="session")
def mlflow_template(build_once):
    """Creating MLflow's database takes seconds, so tests copy one."""

    def create_template(directory):
        from conslt.tracking.mlflow_store import create_database

        create_database(directory / "mlflow.db")

    return build_once("mlflow", create_template) / "mlflow.db"


@pytest.fixture
def project(tmp_path, mlflow_template, monkeypatch):
    """The working directory, as `write_project` fills it."""
    directory = write_project(tmp_path / "my project", mlflow_template)
    monkeypatch.chdir(directory)
    return directory


@pytest.fixture(scope="session")
def finished_project(build_once, mlflow_template):
    def run_search(directory):
        write_project(directory, mlflow_template, has_markup=True)
        result = run([*SEARCH, *SHARED_STUDY_ARGUMENTS, "--finalists", "2", "--finalist-seeds", "2"], cwd=directory)
        (directory / "stdout.log").write_text(result.stdout)
        (directory / "stderr.log").write_text(result.stderr)

    return build_once("finished", run_search)


@pytest.fixture
def study_project(finished_project, tmp_path, monkeypatch):
    """The working directory: a copy of a project in which `tune/search.py` has finished a study."""
    directory = shutil.copytree(finished_project, tmp_path / "moved project")
    monkeypatch.chdir(directory)
    return directory


@pytest.fixture(scope="session")
def shared_ray(isolated_environment):
    """A Ray instance for the commands that tests run in this process."""
    from conslt.execution.ray_cluster import connect_to_ray

    with ExitStack() as stack:
        with override_environment({}):  # so that commands in other processes do not inherit Ray's variables
            stack.enter_context(connect_to_ray(None))
        yield


@pytest.fixture(scope="session")
def namespaces():
    probe = ["unshare", "--net", "--mount", "ip", "link", "set", "lo", "up"]
    is_available = (
        sys.platform == "linux"
        and shutil.which("unshare")
        and not subprocess.run(probe, capture_output=True).returncode
    )
    require_resource(is_available, "iproute2 and the permission to create namespaces")


@pytest.fixture(scope="session")
def uv():
    """The path of uv: the user's, or the one that `make install` bootstrapped."""
    return require_resource(shutil.which("uv") or shutil.which("uv", path=REPOSITORY / ".uv/bin"), "uv")


@pytest.fixture
def use_script(monkeypatch):
    """A function that makes searches use `scripted.train` with the given `Script` fields, in any process."""
    import scripted

    def set_script(**fields):
        monkeypatch.setattr("conslt.execution.runner.run_job", partial(scripted.train, scripted.Script(**fields)))
        monkeypatch.setenv("SCRIPT", json.dumps(fields))

    return set_script
