"""A user's encoder, in place of the Transformer's encoder layers."""

from torch import Tensor, nn

from conslt.config.plugins import build_plugin, report_plugin_errors
from conslt.config.schema import PluginConfig
from conslt.data.packing import Packing
from conslt.errors import InputError


class PluginEncoder(nn.Module):
    def __init__(self, config: PluginConfig, hidden_size: int) -> None:
        super().__init__()
        self.config = config
        provided = {"hidden_size": lambda: hidden_size}
        self.plugin = build_plugin("encoder", config, "forward", ("states", "attention_mask"), nn.Module, provided)

    def forward(self, states: Tensor, packing: Packing) -> Tensor:
        """Packed states (token_count, hidden_size) to the same shape. The plug-in receives them padded with zeros."""
        padded = packing.pad(states)
        with report_plugin_errors("encoder", self.config):
            encoded = self.plugin(padded, packing.mask)
            if not (isinstance(encoded, Tensor) and encoded.shape == padded.shape):
                raise InputError(
                    f"forward must return a tensor of the shape of states, {tuple(padded.shape)}, "
                    f"not {describe_result(encoded)}."
                )
        return packing.unpad(encoded)

    def get_hidden_matrices(self) -> list[nn.Parameter]:
        """Without embedding tables, as in the built-in encoder."""
        modules = [module for module in self.modules() if not isinstance(module, nn.Embedding)]
        parameters = (parameter for module in modules for parameter in module.parameters(recurse=False))
        return [parameter for parameter in dict.fromkeys(parameters) if parameter.dim() > 1]


def describe_result(result: object) -> str:
    if isinstance(result, Tensor):
        return f"a {str(result.dtype).removeprefix('torch.')} tensor of shape {tuple(result.shape)}"
    return f"a {type(result).__name__}"
