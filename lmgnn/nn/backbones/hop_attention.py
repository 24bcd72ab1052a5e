"""GAMLP (Zhang et al., 2022) and SAGN (Sun et al., 2021), in which each node attends over its own hops."""

from abc import abstractmethod

import torch
from torch import Tensor, nn
from torch.nn.functional import leaky_relu

from lmgnn.config import GNNConfig
from lmgnn.nn.backbones.base import HopBackbone, Shape
from lmgnn.nn.dropout import Dropout
from lmgnn.nn.layers import Activation, last_dropout, last_linear, mlp


class HopAttention(HopBackbone):
    """Attention over hops: output(sum_k softmax(scores)_k H_k + W X_0), where H_k is an MLP of hop k."""

    output: nn.Sequential

    def __init__(self, shape: Shape, config: GNNConfig, branch_layers: int) -> None:
        super().__init__(shape, config)
        self.depth = config.hops
        self.input_dropout = Dropout(config.input_dropout)
        self.branches = nn.ModuleList(
            mlp(shape.inputs, config.hidden, branch_layers, config) for _ in range(self.depth + 1)
        )
        self.candidate = nn.Linear(config.hidden, 1)
        self.reference = nn.Linear(config.hidden, 1, bias=False)
        self.attention_dropout = Dropout(config.attention_dropout)
        self.own = nn.Linear(shape.inputs, config.hidden, bias=False)
        self.activation = Activation(config.hidden, config)

    @abstractmethod
    def scores(self, candidates: Tensor, references: Tensor) -> Tensor:
        """Return the hops' scores [nodes, hops] from `candidates` a . H_k and `references` b . H_k.

        Both arguments are [nodes, hops].
        """

    def from_hops(self, hops: Tensor) -> Tensor:
        hops = self.input_dropout(hops)
        hidden = torch.stack([branch(hops[:, hop]) for hop, branch in enumerate(self.branches)], dim=1)
        scores = self.scores(self.candidate(hidden)[..., 0], self.reference(hidden)[..., 0])
        weights = self.attention_dropout(scores.softmax(dim=1))
        return self._finish((weights[..., None] * hidden).sum(dim=1), hops[:, 0])

    def remove_head(self) -> None:
        del self.output[-1]

    def last_hidden(self) -> tuple[nn.Module, nn.Linear]:
        return last_dropout(self), last_linear(self.output)

    def _forward_without_edges(self, x: Tensor) -> Tensor:
        """Return the outputs [nodes, outputs] of the hop-0 branch alone."""
        return self._finish(self.branches[0](x), x)

    def _finish(self, mixed: Tensor, x: Tensor) -> Tensor:
        return self.output(self.activation(mixed + self.own(x)))


class SAGN(HopAttention):
    def __init__(self, shape: Shape, config: GNNConfig) -> None:
        super().__init__(shape, config, branch_layers=config.layers)
        self.output = mlp(config.hidden, shape.outputs, config.layers, config)

    def scores(self, candidates: Tensor, references: Tensor) -> Tensor:
        """Score each hop against hop 0."""
        return leaky_relu(candidates + references[:, :1], 0.2)


class GAMLP(HopAttention):
    def __init__(self, shape: Shape, config: GNNConfig) -> None:
        super().__init__(shape, config, branch_layers=2)
        self.output = nn.Sequential(InitialResidualMLP(config), nn.Linear(config.hidden, shape.outputs))

    def scores(self, candidates: Tensor, references: Tensor) -> Tensor:
        """Score each hop against the weighted sum of the earlier hops.

        The reference map b is linear, so it is applied before the sum.
        """
        scores = leaky_relu(candidates[:, :1] + references[:, :1], 0.2)
        for hop in range(1, self.depth + 1):
            history = (scores.softmax(dim=1) * references[:, :hop]).sum(dim=1)
            scores = torch.cat([scores, leaky_relu(candidates[:, hop] + history, 0.2)[:, None]], dim=1)
        return scores


class InitialResidualMLP(nn.Module):
    """An MLP in which each layer's output is averaged with the MLP's input."""

    def __init__(self, config: GNNConfig) -> None:
        super().__init__()
        width = config.hidden
        self.hidden = nn.ModuleList(
            nn.Sequential(nn.Linear(width, width), Activation(width, config))
            for _ in range(config.layers - 1)
        )

    def forward(self, initial: Tensor) -> Tensor:
        x = initial
        for layer in self.hidden:
            x = (layer(x) + initial) / 2
        return x
