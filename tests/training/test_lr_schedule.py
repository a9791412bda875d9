import pytest

from conslt.config.presets import load_preset
from conslt.training.lr_schedule import compute_learning_rate


def test_learning_rate_for_each_schedule_matches_definition():
    cascade = load_preset("cascade").train
    for step in (1, 3000, 9000):
        noam = 0.6 * 512**-0.5 * min(step**-0.5, step * 3000**-1.5)
        assert compute_learning_rate(cascade, step, 10**6, []) == pytest.approx(noam, rel=1e-4)
    linear = [
        compute_learning_rate(load_preset("compact-adam").train, step, 1250, []) / 1.5e-3
        for step in (125, 250, 751, 1250)
    ]
    assert linear == pytest.approx([0.5, 1, 0.5, 0.001])
    plateau = [
        compute_learning_rate(load_preset("sign2text").train, 5, 99, [2] + [1] * unimproved_count)
        for unimproved_count in (7, 8, 16)
    ]
    assert plateau == pytest.approx([1e-3, 7e-4, 4.9e-4])
