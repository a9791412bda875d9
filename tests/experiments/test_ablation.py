import json

import pytest
from commands import TINY_DATA, invoke, read_json, search_mlflow_runs

from conslt.config.presets import load_preset
from conslt.config.schema import Config
from conslt.experiments.ablation import build_arms


def list_arm_configs(kind, **temperatures):
    return [
        [Config().apply_overrides(arm.settings | candidate) for candidate in arm.candidates]
        for arm in build_arms(kind, Config(), temperatures)
    ]


def test_controls_give_plugin_loss_its_own_arm():
    config = Config().apply_overrides({"losses.margin.class_path": "my_method:MarginLoss"})
    arms = {arm.name: config.apply_overrides(arm.settings) for arm in build_arms("controls", config, {})}
    assert [name for name, arm in arms.items() if arm.losses["margin"].weight] == ["loss margin"]
    assert not arms["loss margin"].contrastive.weight


@pytest.mark.parametrize(("kind", "count"), [("loss", 5), ("negatives", 4), ("controls", 4)])
def test_build_arms_are_distinct_and_end_with_paper_config(kind, count):
    arms = list_arm_configs(kind)
    assert len({arm[0].model_dump_json() for arm in arms}) == len(arms) == count
    assert Config() in arms[-1]


@pytest.mark.parametrize("kind", ["loss", "negatives", "controls"])
def test_build_arms_config_without_loss_uses_paper_weight(kind):
    assert build_arms(kind, load_preset("compact"), {})[-1].settings["contrastive.weight"] == 0.5


def test_build_arms_each_distance_has_its_own_temperatures():
    _, _, cosine, _, kl = list_arm_configs("loss", kl=7)
    assert [config.contrastive.temperature for config in kl] == [7]
    assert len({config.contrastive.temperature for config in cosine}) == 3


def test_ablate_resumes_and_agrees_with_compare(project, shared_ray):
    command = ["ablate", "controls", *TINY_DATA, "--seeds", "2", "--temperature", "kl=1", "--out", "controls"]
    first, again = invoke(*command), invoke(*command)
    assert first.stdout == again.stdout and "started" not in again.stderr
    arms = read_json("controls/ablation.json")["systems"]
    assert [(arm["seeds"], list(arm["chosen"])) for arm in arms[2:]] == [
        (2, ["train.rdrop_weight"]),
        (2, ["contrastive.temperature"]),
    ]
    assert len(search_mlflow_runs("trainings")) == 1 + 3 + 8
    assert not list(project.rglob("test.hyp"))
    assert (project / "controls" / "embeddings.png").read_bytes().startswith(b"\x89PNG")
    compared = json.loads(invoke("compare", "controls/one-pass", "controls/ConSLT", "--json").stdout)["systems"][1]
    assert (compared["difference"], compared["low"]) == pytest.approx((arms[3]["difference"], arms[3]["low"]))
    invoke("delete", "controls", "--yes")
    assert not (project / "controls").exists()
