from pathlib import Path

import optuna
import pytest
from commands import REPOSITORY
from pydantic import TypeAdapter

from conslt.config.presets import load_preset
from conslt.errors import InputError
from conslt.tuning.sampler import GaussianProcessSampler, suggest_params
from conslt.tuning.scheduler import Scheduler
from conslt.tuning.search_space import Range, Space, cap_negatives, get_initial_params, load_space

PAPER = {"contrastive.temperature": 0.1, "contrastive.weight": 0.5, "contrastive.negatives": 500}


def test_get_initial_params_has_paper_values_and_preset_dropout():
    config = load_preset("compact").apply_overrides({"model.dropout": 0.25})
    assert get_initial_params(load_space("contrastive"), config) == PAPER | {"model.dropout": 0.25}


def test_cap_negatives_limits_range_to_vocabulary():
    space = load_space("contrastive")
    capped = [cap_negatives(space, words)["contrastive.negatives"] for words in (3000, 100, 9)]
    assert capped == [Range(16, 2000, True, 500), Range(16, 100, True, 100), [9]]


def test_load_space_fixed_setting_is_removed():
    assert list(load_space("contrastive", fixed=["model.dropout"])) == list(PAPER)


@pytest.mark.parametrize(
    "name", ["contrastive", "full", REPOSITORY / "tune" / "space.yaml"], ids=lambda name: Path(name).stem
)
def test_suggest_params_built_in_space_gives_valid_configs(name):
    space = load_space(name)
    study = optuna.create_study(sampler=GaussianProcessSampler(Scheduler(space), 0))
    assert (adapter := TypeAdapter(Space)).validate_json(adapter.dump_json(space)) == space
    for _ in range(8):
        params = suggest_params(trial := study.ask(), space)
        assert params.items() <= load_preset("compact").apply_overrides(params).get_settings().items()
        study.tell(trial, trial.number)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("model.dropuot: [0.1]", "Did you mean 'model.dropout'"),
        ("model.dropout: {low: 0.1, high: 1.5}", "cannot be 1.5"),
        ("model.dropout: {low: 0.5, high: 0.1}", "less than high"),
        ("model.dropout: {low: 0, high: 0.1, log: true}", "above 0"),
        ("model.dropout: {low: 0, high: 0.1, lg: true}", "Did you mean 'log'"),
        ("model.dropout: 0.1", "list of choices"),
        ("contrastive.distance: {low: cosine, high: kl}", "needs numbers"),
        ("train.seed: [1, 2]", "cannot be searched"),
        ("{}", "nothing to search"),
    ],
)
def test_load_space_invalid_entry_is_named(tmp_path, content, message):
    (tmp_path / "space.yaml").write_text(content)
    with pytest.raises(InputError, match=f"space.yaml.*{message}"):
        load_space(tmp_path / "space.yaml")
