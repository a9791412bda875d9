import shutil
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest
from commands import create_mlflow_client, search_mlflow_runs

import conslt
from conslt.inference.pyfunc import PyfuncTranslator
from conslt.storage.text_files import read_lines
from conslt.tracking.mlflow_settings import DATABASE_PATH, build_sqlite_uri


def test_final_seed_is_logged_once_and_translates_after_move_and_registration(project, monkeypatch):
    import mlflow

    def train_seed():
        return conslt.train_model("corpus", "seeds", preset="tiny.yaml", seeds=1)["runs"][0]["model"]

    with monkeypatch.context() as patch:
        patch.setattr("conslt.tracking.mlflow_model._write_metadata", lambda *_: 1 / 0)
        train_seed()
    expected = read_lines(Path(train_seed(), "dev.hyp"))  # completes the interrupted upload
    glosses = read_lines(Path("corpus/dev.gloss"))
    greedy = conslt.load("seeds").translate(glosses, beam=1)
    shutil.rmtree("seeds")
    monkeypatch.chdir(project.rename(project.with_name("moved")))

    (run,) = [run for run in search_mlflow_runs("trainings") if "conslt.seed" in run.data.tags]
    (model,) = create_mlflow_client().search_logged_models([run.info.experiment_id])
    assert model.source_run_id == run.info.run_id and run.data.tags["conslt.directory"] == "seeds/seed-0"
    assert not [path for path in Path("mlruns").rglob("*") if path.suffix in (".pkl", ".py")]
    monkeypatch.setenv("MLFLOW_TRACKING_URI", build_sqlite_uri(DATABASE_PATH))
    assert mlflow.pyfunc.load_model(f"runs:/{run.info.run_id}/model").predict(glosses) == expected
    mlflow.register_model(model.model_uri, "translator")
    registered = mlflow.pyfunc.load_model("models:/translator/1", model_config={"beam": 1})
    assert registered.predict(pd.DataFrame({"gloss": glosses})) == greedy != expected
    with pytest.raises(conslt.InputError, match="one column"):
        registered.predict(pd.DataFrame({"gloss": glosses, "text": expected}))


def test_model_in_working_directory_is_logged_without_other_files(project, monkeypatch):
    Path("model").mkdir()
    Path("model/.env").write_text("PASSWORD=1")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", build_sqlite_uri(DATABASE_PATH))
    monkeypatch.chdir("model")
    conslt.train_model(project / "corpus", ".", preset=project / "tiny.yaml", settings={"train.max_steps": 1})
    (weights,) = project.rglob("data/model.safetensors")
    assert not {".env", "mlruns"} & {path.name for path in weights.parent.iterdir()}


def test_pyfunc_features_model_refuses_paths():
    model = PyfuncTranslator(SimpleNamespace(processor=SimpleNamespace(feature_width=4)), beam=None)
    with pytest.raises(conslt.InputError, match="arrays of frames"):
        model.predict(["clip.npy"])
