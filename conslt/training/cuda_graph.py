"""A whole training step as one CUDA graph, which replaces hundreds of kernel launches with one."""

from functools import cache

import torch
from torch import Tensor

from conslt.config.schema import Config
from conslt.training.static_batches import StaticBatcher
from conslt.training.step import TrainingStep

_WARMUP_STEP_COUNT = 2


def is_capturable(config: Config, device: torch.device) -> bool:
    """Features stay on the host until a batch needs them, and their batch norm and CTC need dynamic shapes."""
    train = config.train
    expects_one_sentence_per_row = (
        config.encoder or config.losses or config.model.copy_attention or config.model.pretrained
    )
    if expects_one_sentence_per_row or train.accumulation_steps > 1:
        return False
    return device.type == "cuda" and train.cuda_graph and config.data.input == "glosses" and not train.compile


class CapturedStep:
    """Captures `training_step` at its first call, and replays it for each batch layout.

    The graph holds the addresses of the weights and the optimizer state, so from then on they may only be modified in
    place. Its memory pool is released with this object.
    """

    def __init__(self, training_step: TrainingStep, batcher: StaticBatcher, device: torch.device) -> None:
        self.training_step, self.batcher, self.device = training_step, batcher, device
        self.graph: torch.cuda.CUDAGraph | None = None
        self._learning_rate, self._step = torch.zeros((), device=device), torch.zeros((), device=device)

    def __call__(self, layout: Tensor, learning_rate: float, step: int) -> Tensor:
        """Return the losses of `TrainingStep`, in a buffer that the next call overwrites."""
        with torch.cuda.device(self.device):
            self._learning_rate.fill_(learning_rate)
            self._step.fill_(step)
            if self.graph is None:
                self._layout = layout.to(self.device)
                self.graph = self._capture_graph()
            self._layout.copy_(layout.pin_memory(), non_blocking=True)
            self.graph.replay()
        return self._losses

    def _run_step(self) -> Tensor:
        return self.training_step(self.batcher.build_batch(self._layout), self._learning_rate, self._step)

    def _capture_graph(self) -> torch.cuda.CUDAGraph:
        current_stream = torch.cuda.current_stream()
        # The default stream cannot capture.
        is_default = current_stream == torch.cuda.default_stream()
        stream = _get_capture_stream(current_stream.device) if is_default else current_stream
        # The warm-up allocates the optimizer state and the cuBLAS workspaces, which must be outside the graph's pool.
        with self.training_step.preserve_state(self.device):
            stream.wait_stream(current_stream)
            with torch.cuda.stream(stream):
                for _ in range(_WARMUP_STEP_COUNT):
                    self._run_step()
            current_stream.wait_stream(stream)
        graph = torch.cuda.CUDAGraph()
        # thread_local: CUDA calls by other threads of the process do not invalidate the capture.
        with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
            self._losses = self._run_step()
        return graph


@cache
def _get_capture_stream(device: torch.device) -> torch.cuda.Stream:
    """One for all of a process's trainings, because cuBLAS keeps a workspace for every stream that it has used."""
    return torch.cuda.Stream(device)
