"""Small layers and helpers that several backbones share."""

from itertools import pairwise

from torch import Tensor, nn

from lmgnn.config import GNNConfig
from lmgnn.nn.batch_norm import BatchNorm
from lmgnn.nn.dropout import Dropout


class Activation(nn.Module):
    """Normalisation, ReLU and dropout."""

    def __init__(self, width: int, config: GNNConfig) -> None:
        super().__init__()
        self.norm = norm(width, config)
        self.dropout = Dropout(config.dropout)

    def forward(self, x: Tensor, share: Tensor | None = None) -> Tensor:
        x = self.norm(x, share) if isinstance(self.norm, BatchNorm) else self.norm(x)
        return self.dropout(x.relu())


def norm(width: int, config: GNNConfig) -> nn.Module:
    return {"batch": BatchNorm, "layer": nn.LayerNorm, "none": nn.Identity}[config.norm](width)


def mlp(inputs: int, outputs: int, layers: int, config: GNNConfig) -> nn.Sequential:
    widths = [inputs, *[config.hidden] * (layers - 1)]
    hidden = [part for a, b in pairwise(widths) for part in (nn.Linear(a, b), Activation(b, config))]
    return nn.Sequential(*hidden, nn.Linear(widths[-1], outputs))


def last_dropout(module: nn.Module) -> nn.Module:
    return [part for part in module.modules() if isinstance(part, Activation)][-1].dropout


def last_linear(module: nn.Module) -> nn.Linear:
    return [part for part in module.modules() if isinstance(part, nn.Linear)][-1]
