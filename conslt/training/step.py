"""One training step: forward, backward, the optimizers and the EMA."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor

from conslt.data.packing import Batch
from conslt.models.base import Seq2SeqModel
from conslt.runtime.device import disable_cudnn_attention
from conslt.training.ema import update_ema
from conslt.training.objective import Objective
from conslt.training.optimizers import Optimizer


@dataclass(frozen=True)
class TrainingStep:
    """The same code runs eagerly and under CUDA graph capture. Nothing in it synchronizes with the device."""

    model: Seq2SeqModel
    ema_model: Seq2SeqModel  # `model` itself if `ema_decay` is 0
    ema_decay: float
    objective: Objective
    optimizers: dict[str, Optimizer]
    max_gradient_norm: float | None
    use_bfloat16: bool

    def __call__(self, batch: Batch, learning_rate: float | Tensor, step: int | Tensor) -> Tensor:
        """Return the total loss, followed by the unweighted value of each of `objective.terms`.

        Under capture, `learning_rate` and `step` are device scalars.
        """
        losses = self.compute_gradients(batch)
        self.update_weights(learning_rate, step)
        return losses

    @disable_cudnn_attention()
    def compute_gradients(self, batch: Batch, weight: float = 1) -> Tensor:
        """Add the gradients of `weight` times the loss, and return the losses times `weight`."""
        with torch.autocast(batch.all_target_ids.device.type, torch.bfloat16, enabled=self.use_bfloat16):
            loss, term_values = self.objective(batch)
        losses = torch.stack([value.detach() for value in (loss, *term_values.values())])
        if weight != 1:
            loss, losses = weight * loss, weight * losses
        loss.backward()
        return losses

    def update_weights(self, learning_rate: float | Tensor, step: int | Tensor) -> None:
        if self.max_gradient_norm:
            parameters = [*self.model.parameters(), *self.objective.modules.parameters()]
            torch.nn.utils.clip_grad_norm_(parameters, self.max_gradient_norm)
        for optimizer in self.optimizers.values():
            optimizer.step(learning_rate)
        if self.ema_model is not self.model:
            update_ema(self.ema_model, self.model, self.ema_decay, step)

    @contextmanager
    def preserve_state(self, device: torch.device) -> Iterator[None]:
        """Restore weights, optimizer state and random state on exit, in place.

        Optimizer state that was allocated inside the block stays allocated and is zeroed, which is its initial value.
        """
        # Copied to the host, so that the warm-up needs no more device memory than a step.
        saved = {tensor: tensor.detach().to("cpu", copy=True) for tensor in self._get_state_tensors()}
        with torch.random.fork_rng([device] if device.type == "cuda" else []):
            yield
        with torch.no_grad():
            for tensor in self._get_state_tensors():
                if tensor in saved:
                    tensor.copy_(saved[tensor])
                else:
                    tensor.zero_()

    def _get_state_tensors(self) -> Iterator[Tensor]:
        for module in {self.model, self.ema_model}:
            yield from module.parameters()
            yield from module.buffers()
        for optimizer in self.optimizers.values():
            for state in optimizer.state.values():
                yield from state.values()
