"""Small parts that several backbones share."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from lmgnn.config import GNNConfig


class Dropout(nn.Module):
    """Dropout from 16 random bits per value. On a CPU, torch's own costs more than the layer after it."""

    def __init__(self, rate: float) -> None:
        super().__init__()
        self.rate = rate

    def forward(self, x: Tensor) -> Tensor:
        if not self.training or self.rate == 0 or x.is_cuda:
            return nn.functional.dropout(x, self.rate, self.training)
        words = torch.empty(-(-x.numel() // 4), dtype=torch.int64).random_(-(2**63), None)
        keep = words.view(torch.int16)[: x.numel()].view(x.shape) >= int(self.rate * 2**16) - 2**15
        return x * keep.to(x.dtype).div_(1 - self.rate)


class Activation(nn.Module):
    """Normalisation, ReLU and dropout."""

    def __init__(self, width: int, config: GNNConfig) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.dropout = Dropout(config.dropout)

    def forward(self, x: Tensor) -> Tensor:
        activated: Tensor = self.dropout(self.norm(x).relu())
        return activated


def mlp(inputs: int, outputs: int, layers: int, config: GNNConfig) -> nn.Sequential:
    widths = [inputs, *[config.hidden] * (layers - 1)]
    hidden = [part for a, b in pairwise(widths) for part in (nn.Linear(a, b), Activation(b, config))]
    return nn.Sequential(*hidden, nn.Linear(widths[-1], outputs))
