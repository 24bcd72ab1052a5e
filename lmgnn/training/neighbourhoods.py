"""A backbone's outputs for some nodes, from their sampled neighbourhoods, their hops, or the whole graph."""

from concurrent.futures import Future
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from lmgnn.graph.csr import Graph
from lmgnn.graph.sampling import EVERY_NEIGHBOUR, Sampler
from lmgnn.io.sharded import Array, StridedArray
from lmgnn.nn.backbones.base import Backbone, HopBackbone
from lmgnn.training.loading import Loaded, Loader
from lmgnn.training.loop import even_batches
from lmgnn.training.worker import Worker

SMALL_NODES, SMALL_EDGES = 100_000, 2_000_000


@dataclass
class Neighbourhoods:
    """A loader that fetches the inputs for a batch of nodes and runs a backbone on them."""

    worker: Worker
    loader: Loader
    graph: Graph
    visible: Array | None = None  # if set, the only nodes that are read; no edge leaves this set

    def mine(self, nodes: Array) -> Array:
        """Return the positions in `nodes` that this rank computes.

        Precomputed hops are never sent between workers, so with those a rank takes the nodes that it stores.
        """
        ranks, features = self.worker.ranks, self.loader.features
        if isinstance(features, StridedArray):
            return np.flatnonzero(features.owner_rank(nodes, ranks.size) == ranks.rank)
        return ranks.share(len(nodes))

    def start(self, gnn: Backbone, nodes: Array, fanout: int, key: int) -> Future[Loaded]:
        """Start loading the subgraph and features of `nodes` in the background."""
        if self.worker.config.gnn.whole_graph:
            return self._whole_graph
        fanouts = [] if self.worker.config.precomputes_hops else [fanout] * gnn.depth
        return self.loader.start(self._sampler, nodes, fanouts, key)

    def outputs(self, gnn: Backbone, nodes: Array, loading: Future[Loaded]) -> Tensor:
        """Return the GNN's outputs [nodes, outputs], given the result of `start` for the same nodes."""
        worker, config, loaded = self.worker, self.worker.config, loading.result()
        hops = [gnn.depth + 1] if config.precomputes_hops else []
        nothing = torch.empty(0, *hops, gnn.shape.inputs, device=worker.device)
        x, blocks = nothing if loaded.x is None else loaded.x.float(), loaded.subgraph.blocks
        if isinstance(gnn, HopBackbone) and config.precomputes_hops:
            return gnn.from_hops(x)
        if config.gnn.whole_graph:
            return self.rows(gnn(x, blocks * gnn.depth), nodes)
        if gnn.training and config.gnn.norm == "batch" and worker.ranks.size > 1:
            sources = torch.from_numpy(loaded.subgraph.nodes).to(worker.device)
            blocks = [replace(b, share=1 / worker.ranks.holders(sources[: b.num_targets])) for b in blocks]
        return gnn(x, blocks)

    def rows(self, layer: Tensor, nodes: Array) -> Tensor:
        """Select the rows of `nodes` from `layer`, any layer of the pass that `outputs` ran for them."""
        if not self.worker.config.gnn.whole_graph:
            return layer[: len(nodes)]
        return layer[nodes.copy() if self.visible is None else np.searchsorted(self.visible, nodes)]

    def evaluated(self, gnn: Backbone, nodes: Array) -> Tensor:
        """Return the outputs [nodes, outputs] on every rank, from one fixed sample at `gnn.eval_fanout`.

        The score that a phase reports comes from exact inference instead.
        """
        worker, config = self.worker, self.worker.config.gnn
        outputs = torch.zeros(len(nodes), gnn.shape.outputs, device=worker.device)
        # In a small graph each batch would reach most nodes, and compute them again: take fewer, larger ones.
        small = self.graph.num_nodes <= SMALL_NODES and self.graph.num_edges <= SMALL_EDGES
        size = (
            config.batch_size * worker.ranks.size * (8 if small and not worker.config.precomputes_hops else 1)
        )
        for batch in even_batches(np.arange(len(nodes)), len(nodes) if config.whole_graph else size):
            mine = batch[self.mine(nodes[batch])]
            outputs[mine] = self.outputs(
                gnn, nodes[mine], self.start(gnn, nodes[mine], config.eval_fanout, worker.key(0))
            )
        return worker.ranks.sum_(outputs)

    @cached_property
    def _sampler(self) -> Sampler:
        return Sampler(self.graph, self.worker.device)

    @cached_property
    def _whole_graph(self) -> Future[Loaded]:
        nodes = np.arange(self.graph.num_nodes) if self.visible is None else self.visible
        return self.loader.start(self._sampler, nodes, [EVERY_NEIGHBOUR], 0)
