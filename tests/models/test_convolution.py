import pytest
import torch
import torch.nn.functional as F
from factories import CPU

from conslt.config.schema import ModelConfig
from conslt.data.packing import PackedSequences
from conslt.models.transformer.convolution import ConvolutionBlock


@pytest.mark.parametrize("lengths", [(5, 1, 3), (1,), (3,)])
@pytest.mark.parametrize(("layer_index", "dilation"), [(0, 1), (2, 4)])
@torch.no_grad()
def test_convolution_of_packed_clips_equals_conv1d_of_each(lengths, layer_index, dilation):
    block = ConvolutionBlock(ModelConfig(width=4), layer_index).eval()
    clips = [torch.randn(length, 4) for length in lengths]
    kernel = block.project.weight.unflatten(1, (3, 4)).transpose(1, 2)
    expected = [
        clip + F.conv1d(block.norm(clip).T, kernel, block.project.bias, padding=dilation, dilation=dilation).T.relu()
        for clip in clips
    ]
    packed = PackedSequences.from_sequences(clips, CPU)
    torch.testing.assert_close(block(packed.values, packed.packing), torch.cat(expected))
