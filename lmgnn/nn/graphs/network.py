"""Graph-level models: node states, pooling and a linear head. PyG is slow to import, so it loads lazily."""

from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from lmgnn.config import DebiasConfig, GNNConfig
from lmgnn.graph.batching import GraphBatch
from lmgnn.nn.backbones.base import Shape
from lmgnn.nn.graphs.layers import Messages, NodeStates, build_layer
from lmgnn.nn.layers import Activation


@dataclass(frozen=True)
class Readout:
    """The outputs of a graph-level model for one batch."""

    logits: Tensor  # [graphs, outputs]
    vectors: Tensor  # [graphs, width], the pooled vectors that the logits are computed from
    penalty: Tensor  # [graphs], an auxiliary term that is added to each graph's loss
    extras: dict[str, Tensor] = field(default_factory=dict)  # each [graphs, any width], for a method's loss


class GraphNetwork(nn.Module):
    def __init__(self, shape: Shape, config: GNNConfig, debias: DebiasConfig) -> None:
        super().__init__()
        self.config, self.states = config, NodeStates(shape.inputs, shape.edge_features, config)
        self.diffpool = DiffPool(shape.edge_features, config) if config.pooling == "diffpool" else None
        levels = 1 + len(config.clusters) if self.diffpool else 1
        self.output = nn.Linear(levels * config.hidden, shape.outputs)

    def forward(self, graphs: GraphBatch) -> Readout:
        states = self.states(graphs)
        if self.diffpool is None:
            vectors, penalty = pool(states, graphs, self.config.pooling), states.new_zeros(graphs.count)
        else:
            levels, penalty = self.diffpool(states, graphs)
            pooled = [pool(states, graphs, "mean"), *(level.amax(dim=1) for level in levels)]
            vectors = torch.cat(pooled, dim=1)
        return Readout(self.output(vectors), vectors, self.config.cluster_loss * penalty)


class ClusterNetwork(nn.Module):
    """StableGNN's network: one level of DiffPool, with the clusters' vectors concatenated."""

    def __init__(self, shape: Shape, config: GNNConfig, debias: DebiasConfig) -> None:
        super().__init__()
        self.states = NodeStates(shape.inputs, shape.edge_features, config)
        self.layer = build_layer(shape.edge_features, config)
        self.assignment = nn.Linear(config.hidden, debias.clusters)
        self.output = nn.Linear(debias.clusters * config.hidden, shape.outputs)

    def forward(self, graphs: GraphBatch) -> Readout:
        states = self.states(graphs)
        shares = self.assignment(self.layer(states, graphs).relu()).softmax(dim=1)
        vectors = (_padded(shares, graphs).mT @ _padded(states, graphs)).flatten(1) * shares.shape[1] ** -0.5
        return Readout(self.output(vectors), vectors, vectors.new_zeros(graphs.count))


class DiffPool(nn.Module):
    """DiffPool (Ying et al., 2018): at each level, soft clusters S give X' = S^T X and A' = S^T A S."""

    def __init__(self, edge_features: int, config: GNNConfig) -> None:
        from torch_geometric.nn import DenseSAGEConv

        super().__init__()
        width, (first, *later) = config.hidden, config.clusters
        self.layer, self.first = build_layer(edge_features, config), nn.Linear(width, first)
        self.assignments = nn.ModuleList(DenseSAGEConv(width, count) for count in later)
        self.layers = nn.ModuleList(DenseSAGEConv(width, width) for _ in config.clusters)
        self.activations = nn.ModuleList(Activation(width, config) for _ in config.clusters)
        self.neighbours = Messages(first, 0)

    def forward(self, states: Tensor, graphs: GraphBatch) -> tuple[list[Tensor], Tensor]:
        """Return each level's clusters [graphs, clusters, width], and the link + entropy loss [graphs]."""
        shares = self.first(self.layer(states, graphs).relu()).softmax(dim=1)
        x, s, reached = (_padded(each, graphs) for each in (states, shares, self.neighbours(shares, graphs)))
        sizes = torch.bincount(graphs.batch, minlength=graphs.count).to(x)
        squares = torch.bincount(graphs.batch[graphs.dst], minlength=graphs.count).to(x)  # ||A||^2
        levels, penalty = [], x.new_zeros(graphs.count)
        for number, (layer, activation) in enumerate(zip(self.layers, self.activations, strict=True)):
            x, adjacency = s.mT @ x, s.mT @ reached
            # ||A - S S^T||, without the matrix of all pairs of nodes
            misfit = (
                squares
                - 2 * adjacency.diagonal(dim1=1, dim2=2).sum(dim=1)
                + (s.mT @ s).square().sum(dim=(1, 2))
            )
            entropy = -(s * (s + 1e-12).log()).sum(dim=(1, 2))
            penalty = penalty + ((number == 0) * misfit.clamp(min=1e-6).sqrt() + entropy) / sizes
            levels.append(x := activation(layer(x, adjacency).flatten(0, 1)).view_as(x))
            if number < len(self.assignments):
                s = self.assignments[number](x, adjacency).softmax(dim=2)
                sizes = torch.full_like(sizes, x.shape[1])
                reached = adjacency @ s
        return levels, penalty


def pool(x: Tensor, graphs: GraphBatch, reduce: str) -> Tensor:
    from torch_geometric.utils import scatter

    return scatter(x, graphs.batch, dim_size=graphs.count, reduce=reduce)


def _padded(x: Tensor, graphs: GraphBatch) -> Tensor:
    """Return node rows `x` as a dense batch [graphs, max nodes, width], padded with zeros."""
    from torch_geometric.utils import to_dense_batch

    return to_dense_batch(x, graphs.batch, batch_size=graphs.count)[0] if graphs.count else x[:, None]
