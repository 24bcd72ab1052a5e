"""Small parts that several backbones share."""

from itertools import pairwise

from torch import Tensor, nn

from lmgnn.config import GNNConfig
from lmgnn.models.dropout import Dropout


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
