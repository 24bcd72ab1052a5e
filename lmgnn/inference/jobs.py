"""Jobs that compute one part of a per-node array. The driver distributes the parts over the workers."""

from collections.abc import Sequence

import numpy as np
import torch
from torch.nn.functional import linear, pad

from lmgnn.graph.csr import Graph
from lmgnn.graph.devices import device_name
from lmgnn.graph.propagation import Transition
from lmgnn.graph.sampling import Sampler
from lmgnn.inference.label_votes import label_votes, passed_on
from lmgnn.io.sharded import Array, Ref, ShardedArray, indices, split_rows
from lmgnn.nn.backbones.base import HopBackbone, LayeredBackbone
from lmgnn.training.labels import Labels
from lmgnn.training.weights import Weights
from lmgnn.training.worker import GNNState, Worker

EDGES_AT_ONCE = 500_000


def label_rows(worker: Worker, shard: range, labels: Labels) -> Array:
    return labels.filled(indices(shard)).half().numpy()


def split_columns(worker: Worker, shard: Ref[Array], blocks: Sequence[slice]) -> list[Array]:
    return [np.ascontiguousarray(shard.get()[:, block]) for block in blocks]


def propagate_columns(
    worker: Worker, tiles: Sequence[Ref[Array]], graph: Ref[Graph], hops: int, cut: list[range]
) -> list[Array]:
    """Compute x, Px, ..., P^hops x for the block of columns x that `tiles` hold.

    Return one float16 tile [rows, hops + 1, columns] for each shard in `cut`.
    """
    results = [np.empty((len(shard), hops + 1, tiles[0].get().shape[1]), np.float16) for shard in cut]
    x = torch.from_numpy(np.concatenate([tile.get() for tile in tiles])).to(worker.device)
    for hop, power in enumerate(Transition(graph.get(), x).powers(x, hops)):
        rows = power.cpu().numpy()
        for result, shard in zip(results, cut, strict=True):
            result[:, hop] = rows[shard.start : shard.stop : shard.step]
        worker.report(hop / hops, "")
    return results


def vote_columns(
    worker: Worker, columns: slice, graph: Ref[Graph], gold: Labels, cut: list[range]
) -> list[Array]:
    """Return the label votes for `columns`, as one float16 tile [rows, label hops, columns] per shard."""
    labels = gold.filled(gold.rows())[:, columns].to(worker.device)
    votes = label_votes(graph.get(), gold.rows(), labels, worker.config.gnn.label_hops, worker.key(0))
    return split_rows(votes.half().cpu().numpy(), cut)


def passed_on_columns(
    worker: Worker, columns: slice, graph: Ref[Graph], gold: Labels, cut: list[range]
) -> list[Array]:
    """Return the votes that each node passes on, as one tile [rows, label hops, columns] per shard.

    The column after the last class sums the weights.
    """
    labels = pad(gold.filled(gold.rows()), (0, 1), value=1)[:, columns].to(worker.device)
    sums = passed_on(graph.get(), gold.rows(), labels, worker.config.gnn.label_hops)
    return split_rows(sums.cpu().numpy(), cut)


def join_columns(worker: Worker, tiles: Sequence[Ref[Array]]) -> Array:
    return np.concatenate([tile.get() for tile in tiles], axis=-1)


@torch.no_grad()
def gnn_layer(
    worker: Worker, shard: range, state: GNNState, graph: Ref[Graph], x: ShardedArray, index: int
) -> Array:
    """Return the output [rows, width] of layer `index` for the shard, using every neighbour."""
    gnn = worker.gnn(state)
    assert isinstance(gnn, LayeredBackbone)
    # Memory goes mostly to one row per source. A graph with few nodes bounds that, so it can take more edges.
    edges = EDGES_AT_ONCE * (4 if x.num_rows < EDGES_AT_ONCE else 1)
    subgraphs = Sampler(graph.get(), worker.device).cover(shard, edges)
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
    worker: Worker, shard: range, logits: ShardedArray, votes: ShardedArray | None, state: GNNState
) -> Array:
    """Return the shard's rows of `logits`, which may be strided, plus the term for any label votes."""
    rows = worker.rows(logits, indices(shard))
    if votes is not None:
        rows += worker.gnn(state).from_votes(worker.rows(votes, indices(shard)))
    return rows.cpu().numpy()


@torch.no_grad()
def gnn_without_edges(worker: Worker, vectors: Ref[Array], state: GNNState) -> Array:
    return worker.gnn(state).forward_without_edges(worker.tensor(vectors.get())).cpu().numpy()


def linear_head(worker: Worker, vectors: Ref[Array], head: Ref[Weights]) -> Array:
    weight, bias = (worker.tensor(head.get()[name]) for name in ("weight", "bias"))
    return linear(worker.tensor(vectors.get()), weight, bias).cpu().numpy()


def describe_device(worker: Worker) -> str:
    return device_name(worker.device)


def surprises(worker: Worker, shard: range, labels: Labels, from_text: ShardedArray) -> Array:
    """Return how far each node's label is from the logits of its text alone: their divergence [rows]."""
    nodes, target = indices(shard), labels.target
    taught = labels.take(nodes)
    losses = target.losses(torch.from_numpy(from_text.take(nodes)).float(), taught)
    return (losses - target.losses(target.logits(taught, 1e-6), taught)).numpy()
