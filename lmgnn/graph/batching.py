"""Batches of small graphs, cut from the disjoint union of all graphs."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from lmgnn.graph.csr import Graph
from lmgnn.io.sharded import Array, ranges


@dataclass(frozen=True)
class GraphBatch:
    """The disjoint union of several graphs, like PyG's `Batch`."""

    x: Tensor  # [nodes, width]
    batch: Tensor  # [nodes]: the graph of each node, ascending
    count: int  # the number of graphs
    src: Tensor  # [edges]
    dst: Tensor
    edge_features: Tensor | None = None
    edge_weights: Tensor | None = None  # [edges]: multiplies each edge's message

    def only(self, edges: Tensor, weights: Tensor) -> tuple["GraphBatch", Tensor]:
        """Return the subgraph of the masked edges, and the indices in this batch of the nodes they touch.

        `edges` is a boolean mask [edges]. `weights` [edges] become the subgraph's edge weights.
        """
        nodes, (src, dst) = torch.stack([self.src[edges], self.dst[edges]]).unique(return_inverse=True)
        features = None if self.edge_features is None else self.edge_features[edges]
        x, batch = self.x.index_select(0, nodes), self.batch[nodes]
        return GraphBatch(x, batch, self.count, src, dst, features, weights[edges]), nodes


@dataclass(frozen=True)
class BatchIndex:
    """The indices of a batch's nodes and edges in the whole graph, with its own `batch`, `src`, `dst`."""

    nodes: Array
    edges: Array
    batch: Array
    src: Array
    dst: Array

    @classmethod
    def of(cls, whole: Graph, ptr: Array, graphs: Array) -> "BatchIndex":
        """Index the graphs numbered `graphs`. `ptr` [all graphs + 1] is PyG's `ptr` for `whole`."""
        firsts, sizes = ptr[graphs], ptr[graphs + 1] - ptr[graphs]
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
