"""Heads that map two nodes' states u and v to the pair's outputs. Leading dimensions broadcast."""

import torch
from torch import Tensor, nn

from lmgnn.config import GNNConfig
from lmgnn.nn.dropout import Dropout


class MLP(nn.Module):
    """An MLP of [u, v, u * v] and the pair's own features."""

    def __init__(self, outputs: int, features: int, config: GNNConfig) -> None:
        super().__init__()
        width = config.hidden
        self.hidden = nn.Linear(3 * width + features, width)
        self.output = nn.Sequential(nn.ReLU(), Dropout(config.dropout), nn.Linear(width, outputs))

    def forward(self, u: Tensor, v: Tensor, features: Tensor | None) -> Tensor:
        parts = [*torch.broadcast_tensors(u, v), u * v, *([] if features is None else [features])]
        return self.output(self.hidden(torch.cat(parts, dim=-1)))


class Product(nn.Module):
    """u^T W_k v + b_k for each output k, plus a term for the pair's features. In `dot`, W_k is diagonal."""

    def __init__(self, outputs: int, features: int, config: GNNConfig) -> None:
        super().__init__()
        width, self.is_diagonal = config.hidden, config.head == "dot"
        diagonals = torch.ones(1, width) if outputs == 1 else torch.randn(outputs, width)
        self.weight = nn.Parameter(diagonals if self.is_diagonal else diagonals.diag_embed())
        self.bias = nn.Parameter(torch.zeros(outputs))
        self.own = nn.Linear(features, outputs, bias=False) if features else None

    def forward(self, u: Tensor, v: Tensor, features: Tensor | None) -> Tensor:
        left = torch.einsum("...d,kd->...kd" if self.is_diagonal else "...d,kde->...ke", u, self.weight)
        outputs = torch.einsum("...kd,...d->...k", left, v) * u.shape[-1] ** -0.5 + self.bias
        return outputs if self.own is None else outputs + self.own(features)


class PairHead(nn.Module):
    """The head that `gnn.head` names. If `symmetric`, it averages the outputs for (u, v) and (v, u)."""

    def __init__(self, outputs: int, features: int, symmetric: bool, config: GNNConfig) -> None:
        super().__init__()
        self.form = (MLP if config.head == "mlp" else Product)(outputs, features, config)
        self.both_orders = symmetric and config.head != "dot"

    def forward(self, u: Tensor, v: Tensor, features: Tensor | None = None) -> Tensor:
        outputs = self.form(u, v, features)
        return (outputs + self.form(v, u, features)) / 2 if self.both_orders else outputs
