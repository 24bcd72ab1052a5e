"""Jobs that compute one part of a per-node array. The driver distributes the parts over the workers."""

import numpy as np
import torch
from torch.nn.functional import linear

from lmgnn.graph.csr import Graph
from lmgnn.graph.devices import device_name
from lmgnn.io.scratch import WIDE_ROWS_AT_ONCE, slices
from lmgnn.io.sharded import Array, Ref, RowSource, Selection, Shard, ShardedArray, indices, ranges
from lmgnn.nn.backbones.base import HopBackbone, LayeredBackbone
from lmgnn.training.labels import Labels
from lmgnn.training.weights import Weights
from lmgnn.training.worker import GNNState, Worker

EDGES_AT_ONCE = 500_000


@torch.no_grad()
def gnn_layer(
    worker: Worker, shard: Shard, state: GNNState, graph: Ref[Graph], x: ShardedArray, index: int
) -> Array:
    """Return the output [rows, width] of layer `index` for the shard, using every neighbour."""
    gnn = worker.gnn(state)
    assert isinstance(gnn, LayeredBackbone)
    # Memory goes mostly to one row per source. A graph with few nodes bounds that, so it can take more edges.
    edges = EDGES_AT_ONCE * (4 if graph.get().num_nodes < EDGES_AT_ONCE else 1)
    subgraphs = worker.sampler(graph).cover(indices(shard), edges)
    outputs = [gnn.layer(index, worker.rows(x, s.nodes), s.blocks[0]) for s in subgraphs]
    return torch.cat(outputs).cpu().numpy()


@torch.no_grad()
def gnn_from_hops(worker: Worker, hops: Ref[Array], state: GNNState) -> Array:
    gnn = worker.gnn(state)
    assert isinstance(gnn, HopBackbone)
    size, rows = worker.config.gnn.batch_size, hops.get()
    outputs = [
        gnn.from_hops(worker.tensor(rows[start : start + size])) for start in range(0, len(rows), size)
    ]
    return torch.cat(outputs).cpu().numpy()


@torch.no_grad()
def final_logits(
    worker: Worker, shard: Shard, logits: ShardedArray, votes: ShardedArray | None, state: GNNState
) -> Array:
    """Return the shard's rows of `logits`, which may be strided, plus the term for any label votes."""
    rows = worker.rows(logits, indices(shard))
    if votes is not None:
        rows += worker.gnn(state).from_votes(worker.rows(votes, indices(shard)))
    return rows.cpu().numpy()


@torch.no_grad()
def gnn_without_edges(worker: Worker, shard: Shard, vectors: ShardedArray, state: GNNState) -> Array:
    return worker.gnn(state).forward_without_edges(worker.rows(vectors, indices(shard))).cpu().numpy()


def linear_head(worker: Worker, shard: Shard, vectors: ShardedArray, head: Ref[Weights]) -> Array:
    weight, bias = (worker.tensor(head.get()[name]) for name in ("weight", "bias"))
    return linear(worker.rows(vectors, indices(shard)), weight, bias).cpu().numpy()


def labelled_nodes(worker: Worker, labels: Labels) -> Array:
    return labels.rows()


def rows_of_shard(worker: Worker, shard: Shard, rows: RowSource) -> Array:
    return rows.take(indices(shard))


def with_neighbours(worker: Worker, graph: Ref[Graph], targets: Selection) -> Array:
    """Return the ascending nodes that one layer reads to compute `targets`."""
    whole, nodes = graph.get(), targets.indices()
    is_read = np.zeros(whole.num_nodes, bool)
    is_read[nodes] = True
    for part in slices(len(nodes), WIDE_ROWS_AT_ONCE):
        firsts = whole.offsets[nodes[part]]
        is_read[whole.neighbours[ranges(firsts, whole.offsets[nodes[part] + 1] - firsts)]] = True
    return np.flatnonzero(is_read)


def describe_device(worker: Worker) -> str:
    return device_name(worker.device)


def surprises(worker: Worker, shard: Shard, labels: Labels, from_text: RowSource) -> Array:
    """Return how far each node's label is from the logits of its text alone: their divergence [rows]."""
    nodes, target = indices(shard), labels.target
    taught = labels.take(nodes)
    losses = target.losses(torch.from_numpy(from_text.take(nodes)).float(), taught)
    return (losses - target.losses(target.logits(taught, 1e-6), taught)).numpy()
