"""The optimizers. They do not derive from `torch.optim.Optimizer`, which loads torch's compiler (0.2 GB)."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import chain

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from conslt.config.schema import TrainConfig
from conslt.models.base import Seq2SeqModel
from conslt.training.muon import update_matrices

_ADAM_BETAS, _ADAM_EPSILON = (0.9, 0.998), 1e-8


class Optimizer(ABC):
    def __init__(self, groups: Iterable[Sequence[Tensor]], weight_decays: Iterable[float]) -> None:
        self.groups = list(zip(groups, weight_decays, strict=True))
        self.parameters = list(chain.from_iterable(group for group, _ in self.groups))
        self.state: dict[Tensor, dict[str, Tensor]] = {}  # allocated at a parameter's first update

    @torch.no_grad()
    def step(self, learning_rate: float | Tensor) -> None:
        """Update the parameters, and clear their gradients."""
        for parameters, weight_decay in self.groups:
            self._update_group(parameters, learning_rate, weight_decay)
        for parameter in self.parameters:
            parameter.grad = None

    def get_state(self) -> dict[int, dict[str, Tensor]]:
        """By index into `parameters`."""
        return {index: self.state[weight] for index, weight in enumerate(self.parameters) if weight in self.state}

    def load_state(self, states: dict[int, dict[str, Tensor]]) -> None:
        for index, state in states.items():
            parameter = self.parameters[index]
            self.state[parameter] = {name: tensor.to(parameter.device) for name, tensor in state.items()}

    @abstractmethod
    def _update_group(self, parameters: Sequence[Tensor], learning_rate: float | Tensor, decay: float) -> None: ...


class Adam(Optimizer):
    """torch's fused Adam, with weight decay as an L2 penalty."""

    is_decay_decoupled = False

    def _update_group(self, parameters: Sequence[Tensor], learning_rate: float | Tensor, decay: float) -> None:
        gradients = {parameter: parameter.grad for parameter in parameters if parameter.grad is not None}
        for parameter in gradients.keys() - self.state.keys():
            self.state[parameter] = {
                "step": torch.zeros((), device=parameter.device),
                "exp_avg": torch.zeros_like(parameter),
                "exp_avg_sq": torch.zeros_like(parameter),
            }
        states = [self.state[parameter] for parameter in gradients]
        adam(
            params=list(gradients),
            grads=list(gradients.values()),
            exp_avgs=[state["exp_avg"] for state in states],
            exp_avg_sqs=[state["exp_avg_sq"] for state in states],
            max_exp_avg_sqs=[],
            state_steps=[state["step"] for state in states],
            fused=True,
            decoupled_weight_decay=self.is_decay_decoupled,
            amsgrad=False,
            beta1=_ADAM_BETAS[0],
            beta2=_ADAM_BETAS[1],
            lr=learning_rate,
            weight_decay=decay,
            eps=_ADAM_EPSILON,
            maximize=False,
        )


class AdamW(Adam):
    is_decay_decoupled = True


class Muon(Optimizer):
    """Matrices of one shape form a group, whose first matrix holds the state of all."""

    def __init__(self, matrices: Iterable[Tensor], weight_decay: float) -> None:
        by_shape = defaultdict(list)
        for matrix in matrices:
            by_shape[matrix.shape].append(matrix)
        super().__init__(by_shape.values(), [weight_decay] * len(by_shape))

    def _update_group(self, parameters: Sequence[Tensor], learning_rate: float | Tensor, decay: float) -> None:
        first = parameters[0]
        if first not in self.state:
            self.state[first] = {"momentum": first.new_zeros(len(parameters), *first.shape)}
        update_matrices(list(parameters), self.state[first]["momentum"], learning_rate, decay)


def build_optimizers(
    model: Seq2SeqModel, config: TrainConfig, loss_parameters: Iterable[nn.Parameter] = ()
) -> dict[str, Optimizer]:
    """Optimizers that partition the parameters. Checkpoints store their names, and their state by parameter index."""
    decay = config.weight_decay
    parameters = [parameter for parameter in (*model.parameters(), *loss_parameters) if parameter.requires_grad]
    if config.optimizer == "adam":
        return {"adam": Adam([parameters], [decay])}
    hidden_matrices = [matrix for matrix in model.get_hidden_matrices() if matrix.requires_grad]
    hidden_ids = set(map(id, hidden_matrices))
    remaining = [parameter for parameter in parameters if id(parameter) not in hidden_ids]
    matrices = [parameter for parameter in remaining if parameter.dim() > 1]
    vectors = [parameter for parameter in remaining if parameter.dim() <= 1]
    return {"adam": AdamW([matrices, vectors], [decay, 0]), "muon": Muon(hidden_matrices, decay)}
