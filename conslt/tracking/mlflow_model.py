"""Logs a model directory as an MLflow model of the `python_function` flavor. Use inside `import_mlflow`."""

import platform
import tempfile
from importlib import metadata
from pathlib import Path

from mlflow import MlflowClient
from mlflow.entities import LoggedModelOutput, LoggedModelStatus
from mlflow.models import Model

_MODEL_NAME = "model"  # as in runs:/RUN_ID/model
_DATA_DIRECTORY = "data"
# What an --out directory may hold besides its model, even if it is the working directory.
_EXCLUDED_PATTERNS = (".*", "*.log", "run.json", "mlflow.db*", "mlruns")
# MLflow calls `conslt._load_pyfunc` with this config, so the model holds neither code nor a pickle.
_LOADER_MODULE = "conslt"
_DEFAULT_CONFIG = {"device": "auto", "beam": None, "trust_code": False}


def log_model(client: MlflowClient, experiment_id: str, run_id: str, directory: Path) -> None:
    """Copy `directory` to the run's model. A repeated call completes an interrupted one, and otherwise does nothing."""
    found = client.search_logged_models([experiment_id], f"source_run_id = '{run_id}' AND name = '{_MODEL_NAME}'")
    model = found[0] if found else client.create_logged_model(experiment_id, _MODEL_NAME, run_id)
    if model.status == LoggedModelStatus.READY:
        return
    for path in sorted(directory.iterdir()):
        if any(map(path.match, _EXCLUDED_PATTERNS)):
            continue
        if path.is_dir():
            client.log_model_artifacts(model.model_id, str(path), f"{_DATA_DIRECTORY}/{path.name}")
        else:
            client.log_model_artifact(model.model_id, str(path), _DATA_DIRECTORY)
    with tempfile.TemporaryDirectory() as temporary_directory:
        _write_metadata(Path(temporary_directory), model.model_id, run_id)
        client.log_model_artifacts(model.model_id, temporary_directory)
    if not ((outputs := client.get_run(run_id).outputs) and outputs.model_outputs):
        client.log_outputs(run_id, [LoggedModelOutput(model.model_id, step=0)])
    client.finalize_logged_model(model.model_id, LoggedModelStatus.READY)


def _write_metadata(directory: Path, model_id: str, run_id: str) -> None:
    """The files of `mlflow.pyfunc.save_model`, which would import pandas and infer requirements in a subprocess."""
    python_version = platform.python_version()
    flavor = {
        "loader_module": _LOADER_MODULE,
        "data": _DATA_DIRECTORY,
        "python_version": python_version,
        "config": _DEFAULT_CONFIG,
    }
    Model(run_id=run_id, model_id=model_id, flavors={"python_function": flavor}).save(directory / "MLmodel")
    (directory / "requirements.txt").write_text(f"conslt=={metadata.version('conslt')}\n")
