"""The interface of one term of the training objective."""

from abc import ABC, abstractmethod
from typing import ClassVar

from torch import Tensor, nn

from conslt.data.packing import Batch
from conslt.models.base import ModelOutput


class LossTerm(nn.Module, ABC):
    """The objective multiplies each term by its weight, and sums the products."""

    pass_count: int = 1  # 2 if the term compares two dropout passes
    is_token_sum: ClassVar[bool] = False  # if True, the objective divides the weighted term by the target token count

    @abstractmethod
    def forward(self, output: ModelOutput, batch: Batch) -> Tensor:
        """The unweighted loss, a scalar."""
