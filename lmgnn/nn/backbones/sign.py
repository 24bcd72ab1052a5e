"""SIGN (Frasca et al., 2020): one linear map per hop, concatenated, then an MLP."""

import torch
from torch import Tensor, nn

from lmgnn.config import GNNConfig
from lmgnn.nn.backbones.base import HopBackbone, Shape
from lmgnn.nn.dropout import Dropout
from lmgnn.nn.layers import Activation, last_dropout, last_linear, mlp


class SIGN(HopBackbone):
    def __init__(self, shape: Shape, config: GNNConfig) -> None:
        super().__init__(shape, config)
        self.depth = config.hops
        joined = (self.depth + 1) * config.hidden
        self.input_dropout = Dropout(config.input_dropout)
        self.branches = nn.ModuleList(nn.Linear(shape.inputs, config.hidden) for _ in range(self.depth + 1))
        self.activation = Activation(joined, config)
        self.output = mlp(joined, shape.outputs, config.layers, config)

    def from_hops(self, hops: Tensor) -> Tensor:
        hops = self.input_dropout(hops)
        joined = torch.cat([branch(hops[:, hop]) for hop, branch in enumerate(self.branches)], dim=1)
        return self.output(self.activation(joined))

    def remove_head(self) -> None:
        del self.output[-1]

    def last_hidden(self) -> tuple[nn.Module, nn.Linear]:
        return last_dropout(self), last_linear(self.output)
