"""A model's forward pass over a graph, distributed over the workers by shards of rows."""

from collections.abc import Sequence
from functools import partial

import pyarrow as pa

from lmgnn.distributed.group import ConsumedList, Group, ProgressCallback
from lmgnn.graph.csr import Graph
from lmgnn.inference import jobs
from lmgnn.inference.propagation import hops_of
from lmgnn.io.sharded import Ref, ShardedArray, StridedArray, row_shards
from lmgnn.nn.backbones.registry import build_backbone
from lmgnn.training.worker import GNNState


def text_shards(texts: pa.Array) -> ConsumedList[pa.Array]:
    """Split `texts` into row shards. They are copies, since a slice would send a worker the whole column."""
    return ConsumedList(
        [pa.concat_arrays([texts[shard.start : shard.stop]]) for shard in row_shards(len(texts))]
    )


def of_nodes(
    group: Group,
    state: GNNState,
    graph: Ref[Graph],
    x: ShardedArray,
    votes: ShardedArray | None = None,
    sizes: Sequence[int] = (),
) -> ShardedArray:
    """Return the GNN's exact outputs [nodes, outputs], running each layer once on all neighbours.

    `x` holds the embeddings or their hops. With `sizes`, layer i computes only the first `sizes[i]` nodes.
    """
    sizes = sizes or [x.num_rows] * build_backbone(state.shape, group.config.gnn).depth
    if group.config.gnn.reads_hops:
        if not isinstance(x, StridedArray):
            x = hops_of(group, graph, x, len(sizes), StridedArray, sizes[-1])
        x = StridedArray(group.map_by_rank(jobs.gnn_from_hops, x.shards, state), x.num_rows)
    else:
        report = group.on_progress
        for index, size in enumerate(sizes):
            group.on_progress = partial(_of_layer, report, index, len(sizes))
            x = ShardedArray(list(group.map(jobs.gnn_layer, row_shards(size), state, graph, x, index)), size)
        group.on_progress = report
    if isinstance(x, StridedArray) or votes is not None:
        return ShardedArray(
            list(group.map(jobs.final_logits, row_shards(x.num_rows), x, votes, state)), x.num_rows
        )
    return x


def _of_layer(report: ProgressCallback, index: int, layers: int, done: float, note: str) -> None:
    report((index + done) / layers, note)


def without_edges(group: Group, state: GNNState, x: ShardedArray) -> ShardedArray:
    """Return the GNN's outputs [nodes, outputs] with each node as its own only neighbour."""
    return ShardedArray(list(group.map(jobs.gnn_without_edges, x.shards, state)), x.num_rows)
