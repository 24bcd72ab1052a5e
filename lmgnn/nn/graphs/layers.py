"""Message passing in a batch of small graphs. Edge features are added to the messages (Hu et al., 2020)."""

import torch
from torch import Tensor, nn

from lmgnn.config import GNNConfig
from lmgnn.config.variants import resolve
from lmgnn.graph.batching import GraphBatch
from lmgnn.nn.dropout import Dropout
from lmgnn.nn.layers import norm


class Messages(nn.Module):
    """The sum of messages sum_j w_ij m_ij, where m_ij is x_j, or ReLU(x_j + E e_ij) with edge features."""

    def __init__(self, width: int, edge_features: int) -> None:
        super().__init__()
        self.edge = nn.Linear(edge_features, width) if edge_features else None

    def forward(self, x: Tensor, graphs: GraphBatch, weights: Tensor | None = None) -> Tensor:
        messages = x.index_select(0, graphs.src)
        if self.edge is not None:
            messages = (messages + self.edge(graphs.edge_features)).relu()
        for each in (weights, graphs.edge_weights):
            messages = messages if each is None else messages * each[:, None]
        return torch.zeros_like(x).index_add(0, graphs.dst, messages)


class GIN(nn.Module):
    """A GIN layer: MLP((1 + eps) x_i + sum_j m_ij) (Xu et al., 2019)."""

    def __init__(self, edge_features: int, config: GNNConfig) -> None:
        super().__init__()
        width = config.hidden
        self.messages, self.eps = Messages(width, edge_features), nn.Parameter(torch.zeros(1))
        self.mlp = nn.Sequential(
            nn.Linear(width, 2 * width), norm(2 * width, config), nn.ReLU(), nn.Linear(2 * width, width)
        )

    def forward(self, x: Tensor, graphs: GraphBatch) -> Tensor:
        return self.mlp((1 + self.eps) * x + self.messages(x, graphs))


class GCN(nn.Module):
    """A GCN layer: t_i / g_i + sum_j m_ij / sqrt(g_i g_j).

    The messages m are computed from t = W x + b, and g is the out-degree + 1.
    """

    def __init__(self, edge_features: int, config: GNNConfig) -> None:
        super().__init__()
        self.messages = Messages(config.hidden, edge_features)
        self.linear = nn.Linear(config.hidden, config.hidden)

    def forward(self, x: Tensor, graphs: GraphBatch) -> Tensor:
        x, scale = self.linear(x), (_count(graphs.src, x) + 1).rsqrt()
        return x * scale.square()[:, None] + self.messages(x, graphs, scale[graphs.src] * scale[graphs.dst])


class SAGE(nn.Module):
    """A GraphSAGE layer: W [x_i, mean_j m_ij] + b."""

    def __init__(self, edge_features: int, config: GNNConfig) -> None:
        super().__init__()
        self.messages = Messages(config.hidden, edge_features)
        self.linear = nn.Linear(2 * config.hidden, config.hidden)

    def forward(self, x: Tensor, graphs: GraphBatch) -> Tensor:
        means = self.messages(x, graphs) / _count(graphs.dst, x).clamp(min=1)[:, None]
        return self.linear(torch.cat([x, means], dim=1))


def build_layer(edge_features: int, config: GNNConfig) -> nn.Module:
    layer: nn.Module = resolve(str(config.spec.graph_layer))(edge_features, config)
    return layer


class NodeStates(nn.Module):
    """A GNN that computes the node states [nodes, hidden] of a batch of graphs.

    A linear map of the inputs is followed by layers with normalisation and dropout, and ReLU between them.
    """

    def __init__(self, inputs: int, edge_features: int, config: GNNConfig) -> None:
        super().__init__()
        self.input = nn.Sequential(Dropout(config.input_dropout), nn.Linear(inputs, config.hidden))
        self.layers = nn.ModuleList(build_layer(edge_features, config) for _ in range(config.layers))
        self.norms = nn.ModuleList(norm(config.hidden, config) for _ in range(config.layers))
        self.dropout = Dropout(config.dropout)

    def forward(self, graphs: GraphBatch) -> Tensor:
        x = self.input(graphs.x)
        for number, (layer, normalise) in enumerate(zip(self.layers, self.norms, strict=True)):
            x = self.dropout(normalise(layer(x.relu() if number else x, graphs)))
        return x


def _count(ends: Tensor, x: Tensor) -> Tensor:
    return x.new_zeros(len(x)).index_add_(0, ends, x.new_ones(len(ends)))  # `bincount` would wait for a GPU
