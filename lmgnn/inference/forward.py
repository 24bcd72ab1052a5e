"""A model's forward pass over a graph, distributed over the workers by shards of rows."""

from collections.abc import Sequence
from functools import partial

from lmgnn.config import GNNConfig
from lmgnn.distributed.group import Group, ProgressCallback
from lmgnn.graph.csr import Graph
from lmgnn.inference import jobs
from lmgnn.inference.propagation import hops_of
from lmgnn.inference.selection import select
from lmgnn.io.sharded import Ref, Selection, ShardedArray, StridedArray
from lmgnn.nn.backbones.registry import build_backbone
from lmgnn.training.worker import GNNState


def of_nodes(
    group: Group,
    state: GNNState,
    graph: Ref[Graph],
    x: ShardedArray,
    votes: ShardedArray | None = None,
    wanted: Sequence[Selection] = (),
) -> ShardedArray:
    """Return the GNN's exact outputs [nodes, outputs], running each layer once on all neighbours.

    `x` holds the embeddings or their hops. `wanted` names the nodes that the last layers compute, by default
    all. Each earlier layer computes just what the next reads.
    """
    depth, layers = depth_of(state, group.config.gnn), [*wanted] or [x.selection]
    if group.config.gnn.reads_hops:
        if not isinstance(x, StridedArray):
            x = hops_of(group, graph, x, depth, StridedArray, layers[-1])
        x = x.selection.array(group.map_by_rank(jobs.gnn_from_hops, x.shards, state), StridedArray)
    else:
        while len(layers) < depth:
            is_whole = layers[0].nodes is None
            layers.insert(0, layers[0] if is_whole else select(group, jobs.with_neighbours, graph, layers[0]))
        report = group.on_progress
        for index, nodes in enumerate(layers):
            group.on_progress = partial(_of_layer, report, index, depth)
            x = nodes.array(group.map(jobs.gnn_layer, nodes.shards(), state, graph, x, index))
        group.on_progress = report
    if isinstance(x, StridedArray) or votes is not None:
        return x.selection.array(group.map(jobs.final_logits, x.selection.shards(), x, votes, state))
    return x


def depth_of(state: GNNState, config: GNNConfig) -> int:
    gnn = build_backbone(state.shape, config)
    if state.headless:
        gnn.remove_head()
    return gnn.depth


def _of_layer(report: ProgressCallback, index: int, layers: int, done: float, note: str) -> None:
    report((index + done) / layers, note)


def without_edges(
    group: Group, state: GNNState, x: ShardedArray, wanted: Selection | None = None
) -> ShardedArray:
    """Return the GNN's outputs [nodes, outputs] with each node as its own only neighbour."""
    wanted = wanted or x.selection
    return wanted.array(group.map(jobs.gnn_without_edges, wanted.shards(), x, state))
