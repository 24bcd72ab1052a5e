"""GAT (Veličković et al., 2018) with edge features, as used on ogbn-proteins."""

import math
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import elu, leaky_relu
from torch.utils.checkpoint import checkpoint

from lmgnn.config import GNNConfig
from lmgnn.graph.attention import attend
from lmgnn.graph.block import Block
from lmgnn.nn.backbones.base import LayeredBackbone, Shape
from lmgnn.nn.dropout import Dropout
from lmgnn.nn.layers import Activation, last_dropout, last_linear

EDGE_ENCODING = 16


class Attention(nn.Module):
    """Multi-head graph attention, with the heads concatenated.

    Each head computes sum_j softmax_j(LeakyReLU(a . x_j + b . x_i + c . encode(e_ij))) W x_j.
    """

    def __init__(
        self,
        inputs: int,
        outputs: int,
        heads: int,
        edge_dropout: float,
        edge_features: int = 0,
        target: bool = True,
    ) -> None:
        super().__init__()
        self.heads, self.edge_dropout = heads, edge_dropout
        self.values = nn.Linear(inputs, outputs, bias=False)
        self.source = nn.Linear(inputs, heads, bias=False)
        self.target = nn.Linear(inputs, heads, bias=False) if target else None
        self.edge = None
        if edge_features:
            self.edge = nn.Sequential(
                nn.Linear(edge_features, EDGE_ENCODING),
                nn.ReLU(inplace=True),
                nn.Linear(EDGE_ENCODING, heads, bias=False),
            )

    def forward(self, x: Tensor, block: Block) -> Tensor:
        logits = self.source(x).index_select(0, block.sources.long())
        if self.target is not None:
            logits = logits + self.target(x[: block.num_targets]).index_select(0, block.targets.long())
        if self.edge is not None and block.edge_features is not None:  # a self-loop has none
            logits = logits + self.edge(block.edge_features.to(x.dtype))
        logits = leaky_relu(logits, 0.2)
        if self.training and self.edge_dropout:
            dropped = torch.rand(len(logits), 1, device=x.device) < self.edge_dropout
            logits = logits.masked_fill(dropped, -math.inf)
        return attend(block, logits, self.values(x).unflatten(1, (self.heads, -1))).flatten(1)


class GATLayer(nn.Module):
    """Attention, an MLP on its result, a linear self term and a residual; then norm, ReLU and dropout."""

    def __init__(self, inputs: int, edge_features: int, config: GNNConfig) -> None:
        super().__init__()
        width, self.checkpointing = config.hidden, config.checkpointing
        self.attention = Attention(inputs, width, config.heads, config.edge_dropout, edge_features)
        self.mlp = nn.Sequential(nn.Linear(width, width), nn.ReLU(inplace=True), nn.Linear(width, width))
        self.own = nn.Linear(inputs, width, bias=False)
        self.activation = Activation(width, config)

    def forward(self, x: Tensor, block: Block) -> Tensor:
        recompute = self.checkpointing and self.training
        mixed = checkpoint(self._mix, x, block, use_reentrant=False) if recompute else self._mix(x, block)
        return self.activation(mixed, block.share)

    def _mix(self, x: Tensor, block: Block) -> Tensor:
        own = x[: block.num_targets]
        mixed = self.mlp(self.attention(x, block)) + self.own(own)
        return mixed + own if own.shape == mixed.shape else mixed


class GAT(LayeredBackbone):
    def __init__(self, shape: Shape, config: GNNConfig) -> None:
        super().__init__(shape, config)
        self.depth = config.layers
        widths = [config.input_width or config.hidden, *[config.hidden] * (self.depth - 1)]
        self.input = nn.Sequential(
            nn.Linear(shape.inputs, widths[0]), nn.ReLU(), Dropout(config.input_dropout)
        )
        self.layers = nn.ModuleList(GATLayer(width, shape.edge_features, config) for width in widths)
        self.output: nn.Module = nn.Linear(config.hidden, shape.outputs)

    def layer(self, index: int, x: Tensor, block: Block) -> Tensor:
        x = self.layers[index](self.input(x) if index == 0 else x, block)
        return self.output(x) if index == self.depth - 1 else x

    def remove_head(self) -> None:
        self.output = nn.Identity()

    def last_hidden(self) -> tuple[nn.Module, nn.Linear]:
        return last_dropout(self), last_linear(self.output)


class PlainGAT(LayeredBackbone):
    """The original GAT: dropout, attention over a node and its neighbours, ELU.

    The last layer has one head.
    """

    def __init__(self, shape: Shape, config: GNNConfig) -> None:
        super().__init__(shape, config)
        self.depth, inner = config.layers, config.layers - 1
        widths, heads = [shape.inputs, *[config.hidden] * inner, shape.outputs], [*[config.heads] * inner, 1]
        self.dropouts = nn.ModuleList(map(Dropout, [config.input_dropout, *[config.dropout] * inner]))
        self.layers = nn.ModuleList(
            Attention(a, b, count, config.edge_dropout)
            for (a, b), count in zip(pairwise(widths), heads, strict=True)
        )

    def layer(self, index: int, x: Tensor, block: Block) -> Tensor:
        x = self.layers[index](self.dropouts[index](x), block.with_self_loops)
        return elu(x) if index < len(self.layers) - 1 else x

    def remove_head(self) -> None:
        self.depth = max(len(self.layers) - 1, 1)

    def last_hidden(self) -> tuple[nn.Module, nn.Linear]:
        return self.dropouts[-1], last_linear(self.layers[-1].get_submodule("values"))
