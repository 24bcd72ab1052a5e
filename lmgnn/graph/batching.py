"""Batches of small graphs, cut from one graph that holds them side by side."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from lmgnn.graph.csr import Graph, ranges
from lmgnn.io.sharded import Array


@dataclass(frozen=True)
class GraphBatch:
    x: Tensor  # [nodes, width]
    batch: Tensor  # [nodes]: the graph of each node, ascending
    count: int  # of graphs
    src: Tensor  # [edges]
    dst: Tensor
    edge_features: Tensor | None = None
    edge_weights: Tensor | None = None  # [edges], on their messages

    def only(self, edges: Tensor, weights: Tensor) -> tuple["GraphBatch", Tensor]:
        """With the edges where `edges` holds, and the nodes that they touch, which it also returns."""
        nodes, (src, dst) = torch.stack([self.src[edges], self.dst[edges]]).unique(return_inverse=True)
        features = None if self.edge_features is None else self.edge_features[edges]
        x, batch = self.x.index_select(0, nodes), self.batch[nodes]
        return GraphBatch(x, batch, self.count, src, dst, features, weights[edges]), nodes


@dataclass(frozen=True)
class BatchIndex:
    """Where some graphs lie in the whole, and how they are joined among themselves."""

    nodes: Array
    edges: Array
    batch: Array
    src: Array
    dst: Array

    @classmethod
    def of(cls, whole: Graph, starts: Array, graphs: Array) -> "BatchIndex":
        firsts, sizes = starts[graphs], starts[graphs + 1] - starts[graphs]
        nodes, counts = ranges(firsts, sizes), whole.offsets[firsts + sizes] - whole.offsets[firsts]
        edges, shifts = ranges(whole.offsets[firsts], counts), sizes.cumsum() - sizes - firsts
        dst = np.arange(len(nodes)).repeat(whole.offsets[nodes + 1] - whole.offsets[nodes])
        return cls(
            nodes,
            edges,
            np.arange(len(graphs)).repeat(sizes),
            whole.neighbours[edges] + shifts.repeat(counts),
            dst,
        )
