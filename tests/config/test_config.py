import pytest

from conslt.config.overrides import parse_assignments
from conslt.config.presets import PRESET_DIRECTORY, load_preset
from conslt.config.schema import Config
from conslt.errors import InputError


@pytest.mark.parametrize("path", sorted(PRESET_DIRECTORY.glob("*.yaml")), ids=lambda path: path.stem)
def test_load_preset_built_in_differs_from_defaults(path):
    assert load_preset(path.stem) != Config()


def test_load_preset_file_overrides_base_by_section_or_dotted_name(tmp_path):
    (tmp_path / "mine.yaml").write_bytes(
        b"\xef\xbb\xbfpreset: cascade\r\nmodel: {dropout: 0.1}\r\ntrain.learning_rate: 1e-4\r\n"
    )
    changes = {"model.dropout": 0.1, "train.learning_rate": 0.0001}
    assert load_preset(tmp_path / "mine.yaml") == load_preset("cascade").apply_overrides(changes)


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("contrastive.temprature=1", "Did you mean 'contrastive.temperature'"),
        ("dropout=0.1", "Did you mean 'model.dropout'"),
        ("model.dropout=1.5", "model.dropout cannot be 1.5"),
        ("model.dropout=0,3", "model.dropout cannot be '0,3'"),
        ("contrastive.weight=.nan", "finite"),
        ("train.max_epochs=yes", "true and false"),
        ("train.max_epochs=2.5", "integer"),
        ("model.heads=7", "must divide"),
        ("train.ctc_weight=1", "data.input=features"),
        ("model.dropout", "KEY=VALUE"),
    ],
)
def test_apply_overrides_invalid_setting_is_named(assignment, message):
    with pytest.raises(InputError, match=message):
        Config().apply_overrides(parse_assignments([assignment]))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("model.dropout: 0.1\nmodel.dropout: 0.2", "line 2.*given twice"),
        ("model.dropout: 0.1\nmodel: {dropout: 0.2}", "given twice"),
        ("model:\n\tdropout: 0.1", "line 2"),
        ("a: " + "[" * 5000, "nested"),
        ("a: &x [1]\nb: *x", "alias"),
        ("", "name: value"),
    ],
)
def test_load_preset_invalid_file_is_named(tmp_path, content, message):
    (tmp_path / "mine.yaml").write_text(content)
    with pytest.raises(InputError, match=f"mine.yaml.*{message}"):
        load_preset(tmp_path / "mine.yaml")


def test_parse_assignments_leading_zero_is_decimal():
    assert Config().apply_overrides(parse_assignments(["train.seed=010"])).train.seed == 10
