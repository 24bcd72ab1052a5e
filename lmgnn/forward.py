"""A model's forward pass over a graph, shared out among the workers by shards of rows."""

from collections.abc import Sequence

import pyarrow as pa

from lmgnn.graph.csr import Graph
from lmgnn.models.registry import build_backbone
from lmgnn.runtime.group import Draining, Group
from lmgnn.store import DealtRows, Rows, Stored, row_shards
from lmgnn.training import inference
from lmgnn.training.worker import GNNState


def text_shards(texts: pa.Array) -> Draining[pa.Array]:
    """Copies, since a slice would carry the whole column with it to a worker."""
    return Draining([pa.concat_arrays([texts[shard.start : shard.stop]]) for shard in row_shards(len(texts))])


def infer(
    group: Group,
    state: GNNState,
    graph: Stored[Graph],
    x: Rows,
    votes: Rows | None,
    sizes: Sequence[int] = (),
) -> Rows:
    """Exact: each layer runs once, on all neighbours. It computes every node, or the first `sizes[layer]`."""
    if group.config.gnn.reads_hops:
        x = DealtRows(group.deal(inference.gnn_from_hops, x.shards, state), x.num_rows)
    else:
        for index, size in enumerate(
            sizes or [x.num_rows] * build_backbone(state.shape, group.config.gnn).depth
        ):
            x = Rows(list(group.map(inference.gnn_layer, row_shards(size), state, graph, x, index)), size)
    if isinstance(x, DealtRows) or votes is not None:
        return Rows(
            list(group.map(inference.final_logits, row_shards(x.num_rows), x, votes, state)), x.num_rows
        )
    return x
