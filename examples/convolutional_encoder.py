"""An encoder of gated convolutions (Gehring et al., 2017).

conslt train --out convolutional --set encoder.class_path=examples.convolutional_encoder:ConvolutionalEncoder
"""

import torch
import torch.nn.functional as F


class ConvolutionalEncoder(torch.nn.Module):
    def __init__(self, hidden_size: int, layer_count: int = 3, kernel_size: int = 3, dropout: float = 0.1) -> None:
        super().__init__()
        self.norms = torch.nn.ModuleList(torch.nn.LayerNorm(hidden_size) for _ in range(layer_count))
        self.convolutions = torch.nn.ModuleList(
            torch.nn.Conv1d(hidden_size, 2 * hidden_size, kernel_size, padding="same") for _ in range(layer_count)
        )
        self.dropout = torch.nn.Dropout(dropout)

    def forward(self, states: torch.Tensor, attention_mask: torch.Tensor) -> torch.Tensor:
        for norm, convolution in zip(self.norms, self.convolutions, strict=True):
            # Padding is zeroed, so that a sentence's result does not depend on the batch that it is in.
            inputs = norm(states) * attention_mask[:, :, None]
            states = states + self.dropout(F.glu(convolution(inputs.mT), dim=1).mT)
        return states
