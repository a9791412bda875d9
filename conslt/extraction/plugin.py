"""A user's extractor class, given as `module:Class`."""

import hashlib
import sys
from collections.abc import Iterator
from itertools import batched

import numpy as np
from pydantic import ValidationError

from conslt.config.plugins import bind_plugin, build_plugin, load_plugin_class, report_plugin_errors
from conslt.config.schema import PluginConfig
from conslt.errors import InputError
from conslt.extraction.base import Extractor, ExtractorRecord, compute_weights_digest

_SECTION = "extractor"
_DEFAULT_BATCH_SIZE = 16


def bind_extractor_class(record: ExtractorRecord) -> PluginConfig:
    """The class of `record`, with the digest of its source as it is now, unless the record states one."""
    try:
        plugin = PluginConfig.model_validate(
            {"class_path": record.name, "init_args": record.init_args, "source_digest": record.revision}
        )
    except ValidationError as error:
        raise InputError(f"extractor {record.name:.200}: {error.errors()[0]['msg']}") from error
    return plugin if record.revision else bind_plugin(_SECTION, plugin)


class PluginExtractor(Extractor):
    """Calls the class with batches of frames: as a tensor if it is a torch module, and else as a NumPy array."""

    def __init__(self, record: ExtractorRecord, device: str) -> None:
        self._plugin, self._device = bind_extractor_class(record), device
        self.revision = self.digest = str(self._plugin.source_digest)
        plugin_class = load_plugin_class(_SECTION, self._plugin)
        self._is_module = "torch" in sys.modules and issubclass(plugin_class, sys.modules["torch"].nn.Module)
        if self._is_module:
            import torch

            with torch.random.fork_rng(devices=[]):  # so that weights without a checkpoint are equal in every process
                torch.default_generator.manual_seed(0)
                module = build_plugin(_SECTION, self._plugin, "forward", ("frames",))
            weights_digest = compute_weights_digest(module.state_dict().values())
            self.digest = hashlib.sha256(self.revision.encode() + weights_digest).hexdigest()[:16]
            self._instance = torch.inference_mode()(module.to(device).eval().__call__)
        else:
            module = self._instance = build_plugin(_SECTION, self._plugin, "__call__", ("frames",))
        self._batch_size = getattr(module, "batch_size", _DEFAULT_BATCH_SIZE)
        self.frame_size = getattr(module, "frame_size", None)
        sizes = [self._batch_size, *np.ravel((1, 1) if self.frame_size is None else self.frame_size).tolist()]
        if len(sizes) != 3 or not all(isinstance(size, int) and size > 0 for size in sizes):
            raise InputError(f"{record.name}: batch_size must be a positive integer, and frame_size (height, width).")

    def extract(self, frames: Iterator[np.ndarray]) -> Iterator[np.ndarray]:
        for batch in map(np.stack, batched(frames, self._batch_size)):
            with report_plugin_errors(_SECTION, self._plugin):
                if self._is_module:
                    batch = sys.modules["torch"].from_numpy(batch).to(self._device)
                output = self._instance(batch)
                features = np.array(output.float().numpy(force=True) if hasattr(output, "numpy") else output)
                if features.ndim < 2:
                    raise InputError(f"it must return (feature_count, width) numbers, not the shape {features.shape}.")
            yield features
