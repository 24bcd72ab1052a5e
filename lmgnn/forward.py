"""A model's forward pass over a graph, shared out among the workers by shards of rows."""

from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa

from lmgnn.columns import hops_of
from lmgnn.data.dataset import Pairs
from lmgnn.graph.csr import Graph
from lmgnn.models.registry import build_backbone
from lmgnn.runtime.group import Draining, Group
from lmgnn.store import DealtRows, Rows, Stored, row_shards
from lmgnn.training import inference
from lmgnn.training.graph_objective import graph_outputs
from lmgnn.training.worker import GNNState, Inputs


def text_shards(texts: pa.Array) -> Draining[pa.Array]:
    """Copies, since a slice would carry the whole column with it to a worker."""
    return Draining([pa.concat_arrays([texts[shard.start : shard.stop]]) for shard in row_shards(len(texts))])


def of_nodes(
    group: Group,
    state: GNNState,
    graph: Stored[Graph],
    x: Rows,
    votes: Rows | None = None,
    sizes: Sequence[int] = (),
) -> Rows:
    """Exact: each layer runs once, on all neighbours. It computes every node, or the first `sizes[layer]`.

    `x` is the embeddings, or their hops.
    """
    sizes = sizes or [x.num_rows] * build_backbone(state.shape, group.config.gnn).depth
    if group.config.gnn.reads_hops:
        x = x if isinstance(x, DealtRows) else hops_of(group, graph, x, len(sizes), DealtRows, sizes[-1])
        x = DealtRows(group.deal(inference.gnn_from_hops, x.shards, state), x.num_rows)
    else:
        for index, size in enumerate(sizes):
            x = Rows(list(group.map(inference.gnn_layer, row_shards(size), state, graph, x, index)), size)
    if isinstance(x, DealtRows) or votes is not None:
        return Rows(
            list(group.map(inference.final_logits, row_shards(x.num_rows), x, votes, state)), x.num_rows
        )
    return x


def alone(group: Group, state: GNNState, x: Rows) -> Rows:
    return Rows(list(group.map(inference.gnn_alone, x.shards, state)), x.num_rows)


def of_pairs(group: Group, state: GNNState, pairs: Stored[Pairs], states: Callable[[int], Rows]) -> Rows:
    """Score the pairs. `states` gives the nodes' states in a period of `Pairs.periods`."""
    count = len(pairs.get().ends)
    by_period = {period: states(period) for period in np.unique(pairs.get().periods_of(np.arange(count)))}
    return Rows(list(group.map(inference.score_pairs, row_shards(count), state, pairs, by_period)), count)


def of_graphs(group: Group, state: GNNState, inputs: Inputs, x: Rows) -> Rows:
    assert inputs.graph_starts is not None
    count = len(inputs.graph_starts.get()) - 1
    return Rows(list(group.map(graph_outputs, row_shards(count), state, inputs, x)), count)
