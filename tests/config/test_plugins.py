import importlib
import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest
from commands import REPOSITORY, TINY_DATA, invoke, read_code_blocks, read_json, search_mlflow_runs

import conslt
from conslt.config.overrides import parse_assignments
from conslt.config.plugins import bind_plugin, load_plugin_class
from conslt.config.presets import load_preset
from conslt.config.schema import Config, PluginConfig
from conslt.errors import InputError
from conslt.jobs.records import read_history
from conslt.tuning.search_space import Range, parse_space, resolve_argument_ranges

PLUGINS = """\
import pathlib
import torch

pathlib.Path("imported").touch()

class Norm(torch.nn.Module):
    def __init__(self, scale: float = 1, K=1):
        super().__init__()
        self.scale = scale
    def forward(self, output, batch):
        return self.scale * output.decoder_states.square().mean()

class Vector(torch.nn.Module):
    def forward(self, output, batch):
        return output.decoder_states.sum(1)

class Zero(torch.nn.Module):
    def forward(self, output, batch):
        return 0 * output.decoder_states.sum()

class Raising(torch.nn.Module):
    def forward(self, output, batch):
        return output.decoder_states.sum() + 1 // 0

class OnePass(torch.nn.Module):
    def forward(self, output, batch):
        return output.second_decoder_states.sum()

class Unary(torch.nn.Module):
    def forward(self, output): ...

class Recurrent(torch.nn.Module):
    def __init__(self, hidden_size):
        super().__init__()
        self.rnn, self.unused = torch.nn.GRU(hidden_size, hidden_size, batch_first=True), torch.nn.Linear(3, 2)
        self.tied = self.unused
    def forward(self, states, attention_mask):
        return self.rnn(states)[0]

class Pooling(torch.nn.Module):
    def forward(self, states, attention_mask):
        return states.mean(1)

class Length:
    def __call__(self, hypotheses, references):
        return sum(map(len, hypotheses)) / len(references)

class Listing:
    def __call__(self, hypotheses, references):
        return [1.0 for _ in hypotheses]
"""


@pytest.fixture
def plugin_project(project):
    (project / "my_method.py").write_text(PLUGINS)
    return project


def run_training(*settings, out="model", status=0):
    flags = [word for setting in settings for word in ("--set", setting)]
    return invoke("train", *TINY_DATA, "--out", out, *flags, status=status)


def test_plugin_settings_keep_case_in_flags_and_preset_files(tmp_path):
    (tmp_path / "method.yaml").write_text(
        "preset: demo\nLosses: {Margin: {class_path: 'My.module:Loss', init_args: {K: 3, sizes: [3, 5]}}}\n"
    )
    overrides = parse_assignments(["losses.margin.INIT_ARGS.rate=1e-3", "losses.margin.init_args.mode=Sum"])
    config = load_preset(tmp_path / "method.yaml").apply_overrides(overrides)
    assert config.losses["margin"].class_path == "My.module:Loss"
    assert config.losses["margin"].init_args == {"K": 3, "sizes": (3, 5), "rate": 0.001, "mode": "Sum"}
    assert Config().apply_overrides(config.get_settings()) == config


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        (["losses.a.weight=1"], "losses.a needs a class"),
        (["losses.a.class_path=my_method.Norm"], "write module:Class"),
        (["losses.a.margin=1"], "losses.NAME.init_args.ARGUMENT"),
        (["losses.a.class_path=absent:Norm"], "there is no absent.py"),
        (["losses.a.class_path=my_method:Nrm"], "Did you mean 'Norm'?"),
        (["losses.a.class_path=my_method:Length"], "must be a subclass of Module"),
        (["losses.a.class_path=my_method:Unary"], "forward(self, output, batch), not forward(self, output)"),
        (["losses.a.class_path=my_method:Norm", "losses.a.init_args.scal=2"], "Its arguments: scale, K."),
        (["losses.a.class_path=my_method:Norm", "losses.a.init_args.scale={a: 1}"], "init_args.scale cannot be"),
        (["losses.a.class_path=my_method:Vector"], "scalar tensor, not a float32 tensor of shape"),
        (["losses.a.class_path=my_method:OnePass"], "requires pass_count = 2"),
        (["encoder.class_path=my_method:Pooling"], "must return a tensor of the shape of states"),
        (["metrics.a.class_path=my_method:Listing"], "must return one finite number"),
        (["metrics.bleu.class_path=my_method:Length"], "the name of a built-in score"),
        (["train.metric=length"], "one of bleu, chrf, loss"),
    ],
)
def test_invalid_plugin_is_refused_before_output_is_written(plugin_project, settings, expected):
    assert expected in run_training(*settings, status=2).stderr
    assert not Path("model").exists()


def test_search_with_raising_plugin_shows_user_traceback_before_ray_starts(plugin_project, monkeypatch):
    monkeypatch.delattr("conslt.execution.runner.Runner.run_on_ray")
    message = invoke("search", *TINY_DATA, "--set", "losses.a.class_path=my_method:Raising", status=2).stderr
    assert f'File "{plugin_project / "my_method.py"}", line 23, in forward' in message
    assert "1 // 0" in message and "ZeroDivisionError" in message
    assert message.count('File "') == 1


def test_edited_plugin_or_its_import_does_not_resume(plugin_project):
    Path("scales.py").write_text("SCALE = 1\n")
    Path("my_method.py").write_text(PLUGINS + "def get_scale():\n    import scales\n")
    settings = ("losses.a.class_path=my_method:Norm", "train.max_steps=2")
    assert "losses.a = my_method:Norm" in run_training(*settings).stderr
    run_training(*settings)
    Path("scales.py").write_text("SCALE = 2\n")
    assert "losses.a.source_digest differs" in run_training(*settings, status=2).stderr


def test_bound_plugin_runs_its_snapshot_after_file_changes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    Path("snapshot_package").mkdir()
    Path("snapshot_package/loss.py").write_text("from .values import VALUE\nclass Loss:\n    value = VALUE\n")
    plugins = []
    for value in (1, 22):
        Path("snapshot_package/values.py").write_text(f"VALUE = {value}\n")
        plugins.append(bind_plugin("loss", PluginConfig(class_path="snapshot_package.loss:Loss")))
    assert [load_plugin_class("loss", plugin).value for plugin in plugins * 2] == [1, 22, 1, 22]
    Path("snapshot_package/values.py").write_text("VALUE = 333\n")
    assert importlib.reload(sys.modules["snapshot_package.values"]).VALUE == 333


def test_model_with_plugin_encoder_runs_code_only_if_trusted(plugin_project, tmp_path, monkeypatch):
    run_training("encoder.class_path=my_method:Recurrent", "train.optimizer=muon")
    (elsewhere := tmp_path / "elsewhere").mkdir()
    shutil.move("model", elsewhere)
    glosses = Path("corpus/dev.gloss").read_text()
    monkeypatch.chdir(elsewhere)
    monkeypatch.setattr("conslt.config.plugin_sources._sources", {})
    assert "--trust-code" in invoke("translate", "model", input=glosses, status=2).stderr
    with pytest.raises(InputError, match="my_method:Recurrent"):
        conslt.load("model")
    assert not Path("imported").exists()
    assert invoke("translate", "model", "--trust-code", input=glosses).stdout == Path("model/dev.hyp").read_text()
    assert Path("imported").exists()

    next(Path("model/plugins").rglob("my_method.py")).write_text("")
    assert "have changed" in invoke("translate", "model", "--trust-code", input=glosses, status=2).stderr


def test_plugin_metric_selects_model_and_is_logged_with_plugin_loss(plugin_project):
    plugins = ("metrics.length.class_path=my_method:Length", "losses.zero.class_path=my_method:Zero")
    stderr = run_training(*plugins, "train.metric=length").stderr
    metrics, hypotheses = read_json("model/metrics.json"), Path("model/dev.hyp").read_text().splitlines()
    assert metrics["score"] == metrics["dev"]["length"] == sum(map(len, hypotheses)) / len(hypotheses)
    assert f"dev length {metrics['score']:.2f}" in stderr
    assert "losses.zero was 0 throughout" in stderr
    (logged,) = search_mlflow_runs("trainings")
    assert (logged.data.metrics["dev_length"], logged.data.metrics["losses.zero"]) == (metrics["score"], 0)
    assert logged.data.params["losses.zero.class_path"] == "my_method:Zero"
    Path("imported").unlink()
    assert conslt.load("model").translate(["RAIN"]) and not Path("imported").exists()


def test_integer_bounds_follow_type_of_constructor_argument(plugin_project):
    space = parse_space({"losses": {"a": {"init_args": {name: {"low": 1, "high": 4} for name in ("scale", "K")}}}}, "")
    space = resolve_argument_ranges(space, Config().apply_overrides({"losses.a.class_path": "my_method:Norm"}))
    assert [type(dimension.low) for dimension in space.values()] == [float, int]
    assert space["losses.a.init_args.K"] == Range(1, 4)


@pytest.mark.integration
def test_example_plugins_train_together(project):
    shutil.copytree(REPOSITORY / "examples", "examples")
    run_training(
        "losses.weighted.class_path=examples.frequency_weighted_loss:FrequencyWeightedLoss",
        "encoder.class_path=examples.convolutional_encoder:ConvolutionalEncoder",
        "metrics.similarity.class_path=examples.embedding_similarity:EmbeddingSimilarity",
        "metrics.similarity.init_args.model=sentence-transformers/all-MiniLM-L6-v2",
        "train.optimizer=muon",
    )
    first, *_, last = read_history(Path("model"))
    assert last.plugin_losses["losses.weighted"] < 0.9 * first.plugin_losses["losses.weighted"]
    metric = sys.modules["examples.embedding_similarity"].EmbeddingSimilarity("sentence-transformers/all-MiniLM-L6-v2")
    sentences = (Path(name).read_text().splitlines() for name in ("model/dev.hyp", "corpus/dev.en"))
    assert read_json("model/metrics.json")["dev"]["similarity"] == pytest.approx(metric(*sentences), abs=1e-3)
    assert metric(["it will rain"], ["rain is expected"]) > 50 > metric(["it will rain"], ["good evening"])


def test_extending_page_searches_retrains_and_compares_new_loss(project, shared_ray):
    Path("my_method.py").write_text(read_code_blocks("extending.md", "python")[0])
    Path("margin.yaml").write_text(read_code_blocks("extending.md", "yaml")[0])
    script = read_code_blocks("extending.md", "sh")[0]
    script = script.replace("--data demo --trials 4", f"{shlex.join(TINY_DATA)} --trials 2").replace(
        "seeds 3", "seeds 2"
    )
    for line in script.splitlines():
        invoke(*shlex.split(line)[1:])
    (table,) = Path("table").glob("*.tex")
    assert re.search(r"^conslt & .*\n^margin & ", table.read_text(), re.M)
    study = Path("mlruns/studies/margin")
    finalists = {finalist["name"]: finalist for finalist in read_json(study / "best.json")["finalists"]}
    (control,) = [finalist for name, finalist in finalists.items() if name.endswith("without loss margin")]
    assert len(finalists) == 2 and control["params"]["losses.margin.weight"] == 0
    assert not read_history(study / control["runs"][0]["folder"])[-1].plugin_losses
    assert read_history(study / "trials/0")[-1].plugin_losses["losses.margin"] > 0
    invoke("report", "--name", "margin")
    assert re.search("Loss margin (helped|made no|lowered).*Its value went", (study / "report.html").read_text())

    Path("my_method.py").write_text(Path("my_method.py").read_text().replace("relu", "sigmoid"))
    assert "source_digest differs" in invoke("train", "--from-best", "--name", "margin", status=2).stderr
