"""GraphSAGE (Hamilton et al., 2017) and GCN (Kipf and Welling, 2017)."""

from itertools import pairwise

from torch import Tensor, nn

from lmgnn.config import GNNConfig
from lmgnn.graph.block import Block
from lmgnn.nn.backbones.base import LayeredBackbone, Shape
from lmgnn.nn.dropout import Dropout
from lmgnn.nn.layers import Activation, last_dropout, last_linear


class SAGELayer(nn.Module):
    """A GraphSAGE layer: W x_i + V mean_j x_j + b."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.own = nn.Linear(inputs, outputs)
        self.neighbours = nn.Linear(inputs, outputs, bias=False)

    def forward(self, x: Tensor, block: Block) -> Tensor:
        return self.own(x[: block.num_targets]) + self.neighbours(block.mean(x))


class GCNLayer(nn.Module):
    """A GCN layer: W sum_j x_j / sqrt((d_i + 1)(d_j + 1)) + b, over the neighbours and the node itself.

    The degrees d are those of the whole graph. d_i times the mean of a sample estimates the neighbours' sum
    without bias.
    """

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.linear = nn.Linear(inputs, outputs)

    def forward(self, x: Tensor, block: Block) -> Tensor:
        count, degrees = block.num_targets, block.degrees[:, None]
        scale = (degrees + 1).rsqrt()
        x = x * scale
        return self.linear((x[:count] + degrees[:count] * block.mean(x)) * scale[:count])


class Convolutions(LayeredBackbone):
    layer_class: type[SAGELayer | GCNLayer]

    def __init__(self, shape: Shape, config: GNNConfig) -> None:
        super().__init__(shape, config)
        self.depth = config.layers
        widths = [shape.inputs, *[config.hidden] * (self.depth - 1), shape.outputs]
        self.input_dropout = Dropout(config.input_dropout)
        self.layers = nn.ModuleList(self.layer_class(a, b) for a, b in pairwise(widths))
        self.activations = nn.ModuleList(Activation(width, config) for width in widths[1:-1])

    def layer(self, index: int, x: Tensor, block: Block) -> Tensor:
        x = self.layers[index](self.input_dropout(x) if index == 0 else x, block)
        return self.activations[index](x, block.share) if index < len(self.activations) else x

    def remove_head(self) -> None:
        self.depth = max(len(self.activations), 1)

    def last_hidden(self) -> tuple[nn.Module, nn.Linear]:
        return last_dropout(self), last_linear(self.layers[-1])


class SAGE(Convolutions):
    layer_class = SAGELayer


class GCN(Convolutions):
    layer_class = GCNLayer
