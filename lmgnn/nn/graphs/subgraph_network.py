"""CIGA's network (Chen et al., 2022): one GNN scores the edges, and another predicts from the top ones."""

from dataclasses import replace

import torch
from torch import Tensor, nn

from lmgnn.config import DebiasConfig, GNNConfig
from lmgnn.graph.batching import GraphBatch
from lmgnn.nn.backbones.base import Shape
from lmgnn.nn.graphs.layers import NodeStates
from lmgnn.nn.graphs.network import Readout, pool


class SubgraphNetwork(nn.Module):
    def __init__(self, shape: Shape, config: GNNConfig, debias: DebiasConfig) -> None:
        super().__init__()
        width, self.pooling, self.debias = config.hidden, config.pooling, debias
        self.featuriser = NodeStates(shape.inputs, shape.edge_features, config)
        self.scorer = _mlp(2 * width, 1)
        inputs = shape.inputs if debias.input == "raw" else width
        self.classifier = NodeStates(inputs, shape.edge_features, config)
        self.output = _mlp(width, shape.outputs)
        if debias.version == 2:
            one_layer = config.model_copy(update={"layers": 1})
            self.rest = None if debias.detach else NodeStates(inputs, shape.edge_features, one_layer)
            self.spurious = nn.Sequential(_mlp(width, shape.outputs), nn.Linear(shape.outputs, shape.outputs))

    def edge_scores(self, graphs: GraphBatch, states: Tensor | None = None) -> Tensor:
        """Return scores [edges], standardised to mean 0 and variance 1 within each graph.

        Without standardisation the scores grow until the sigmoid passes no gradient.
        """
        states = self.featuriser(graphs) if states is None else states
        ends = [states.index_select(0, end) for end in (graphs.src, graphs.dst)]
        return standardised(self.scorer(torch.cat(ends, dim=1))[:, 0], graphs.batch[graphs.dst])

    def forward(self, graphs: GraphBatch) -> Readout:
        """Predict from each graph's highest-scoring edges.

        The selection has no gradient. The scorer learns because its scores also weight the messages.
        """
        states = self.featuriser(graphs)
        scores = self.edge_scores(graphs, states)
        chosen = best_edges(scores, graphs.batch[graphs.dst], self.debias.ratio)
        graphs = graphs if self.debias.input == "raw" else replace(graphs, x=states)
        invariant, nodes = graphs.only(chosen, scores.sigmoid())
        vectors, extras = pool(self.classifier(invariant), invariant, self.pooling), {}
        if self.training:
            of_states = self.debias.contrast == "feat"
            extras["contrasted"] = pool(states[nodes], invariant, "sum") if of_states else vectors
        if self.training and self.debias.version == 2:
            spurious = graphs.only(~chosen, (-scores).sigmoid())[0]
            rest = pool((self.rest or self.classifier)(spurious), spurious, self.pooling)
            extras["spurious"] = self.spurious(rest.detach() if self.debias.detach else rest)
        return Readout(self.output(vectors), vectors, vectors.new_zeros(graphs.count), extras)


def standardised(scores: Tensor, graphs: Tensor) -> Tensor:
    from torch_geometric.utils import scatter

    centred = scores - scatter(scores, graphs, reduce="mean")[graphs]
    return centred * (scatter(centred.square(), graphs, reduce="mean")[graphs] + 1e-5).rsqrt()


def best_edges(scores: Tensor, graphs: Tensor, ratio: float) -> Tensor:
    """Return a mask [edges] of the ceil(ratio * edges) highest-scoring edges of each graph.

    `graphs` [edges] holds each edge's graph, in ascending order.
    """
    order = scores.detach().argsort(descending=True, stable=True)
    order, counts = order[graphs[order].argsort(stable=True)], graphs.bincount()
    ranks = torch.arange(len(order), device=order.device) - (counts.cumsum(0) - counts)[graphs]
    is_best = ranks < (ratio * counts.double() - 1e-9)[graphs]
    return torch.zeros_like(is_best).index_put_((order,), is_best)


def _mlp(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, 2 * inputs), nn.ReLU(), nn.Linear(2 * inputs, outputs))
