import pytest
import torch

from conslt.training.ema import update_ema


def test_update_ema_decay_warms_up_to_setting():
    ema_model, model = torch.nn.LayerNorm(1), torch.nn.LayerNorm(1)
    model.bias.data += 1
    update_ema(ema_model, model, 0.99, step=1)
    assert ema_model.bias.item() == pytest.approx(0.9)
    update_ema(ema_model, model, 0.99, step=5000)
    assert ema_model.bias.item() == pytest.approx(0.901)
