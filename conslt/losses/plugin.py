"""A user's loss term."""

from collections.abc import Callable, Mapping

from torch import Tensor, nn

from conslt.config.plugins import build_plugin, report_plugin_errors
from conslt.config.schema import PluginConfig
from conslt.data.packing import Batch
from conslt.errors import InputError
from conslt.losses.base import LossTerm
from conslt.models.base import ModelOutput
from conslt.models.plugin_encoder import describe_result


class PluginTerm(LossTerm):
    """`provided` computes the arguments that the user's constructor may name."""

    def __init__(self, section: str, config: PluginConfig, provided: Mapping[str, Callable[[], object]]) -> None:
        super().__init__()
        self.section, self.config = section, config
        self.plugin = build_plugin(section, config, "forward", ("output", "batch"), nn.Module, provided)
        self.pass_count = getattr(self.plugin, "pass_count", 1)
        if self.pass_count not in (1, 2):
            raise InputError(f"{section} ({config.class_path}): pass_count must be 1 or 2, not {self.pass_count!r}.")

    def forward(self, output: ModelOutput, batch: Batch) -> Tensor:
        with report_plugin_errors(self.section, self.config):
            loss = self.plugin(output, batch)
            if not (isinstance(loss, Tensor) and loss.dim() == 0 and loss.is_floating_point()):
                raise InputError(f"forward must return a floating-point scalar tensor, not {describe_result(loss)}.")
        return loss.float()
