import pytest
from factories import train

from conslt.jobs.records import read_metrics


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"contrastive.temperature": 1e-4, "model.dropout": 0}, "saturated"),
        ({"contrastive.temperature": 100, "contrastive.negatives": 20}, "stayed at chance"),
        ({"contrastive.temperature": 0.1}, None),
    ],
)
def test_inactive_contrastive_loss_is_reported(tiny_config, tiny_corpus, tmp_path, settings, expected):
    notes = read_metrics(train(tiny_config.apply_overrides(settings), tiny_corpus, tmp_path)).notes
    assert [expected in note for note in notes] == [True] if expected else not notes
