"""The forward pass over whole graphs, distributed over the workers."""

import numpy as np
import torch
from torch import Tensor

from lmgnn.distributed.group import Group
from lmgnn.graph.batching import BatchIndex, GraphBatch
from lmgnn.graph.devices import to_device
from lmgnn.io.sharded import Array, ShardedArray, indices, row_shards
from lmgnn.training.worker import GNNState, Inputs, Worker

NODES_AT_ONCE = 8192  # in inference


def predict_graphs(group: Group, state: GNNState, inputs: Inputs, x: ShardedArray) -> ShardedArray:
    """Return the logits of every graph, or with a headless `state` its pooled vector."""
    count = len(inputs.ptr) - 1
    return ShardedArray(list(group.map(graph_outputs, row_shards(count), state, inputs, x)), count)


def batch_of(worker: Worker, inputs: Inputs, x: ShardedArray, graphs: Array) -> GraphBatch:
    cut = BatchIndex.of(whole := inputs.graph.get(), inputs.ptr, graphs)
    batch, src, dst = (to_device(each, worker.device) for each in (cut.batch, cut.src, cut.dst))
    features = None if whole.edge_features is None else worker.tensor(whole.edge_features[cut.edges])
    return GraphBatch(worker.rows(x, cut.nodes), batch, len(graphs), src, dst, features)


@torch.no_grad()
def graph_outputs(worker: Worker, shard: range, state: GNNState, inputs: Inputs, x: ShardedArray) -> Array:
    """Return the shard's logits [graphs, outputs], or its pooled vectors if `state` is headless."""
    return read_graphs(worker, worker.network(state), inputs, x, indices(shard), state.headless).cpu().numpy()


def read_graphs(
    worker: Worker, gnn: torch.nn.Module, inputs: Inputs, x: ShardedArray, graphs: Array, headless: bool
) -> Tensor:
    ptr = inputs.ptr
    cuts = np.flatnonzero(np.diff((ptr[graphs + 1] - ptr[graphs]).cumsum() // NODES_AT_ONCE)) + 1
    readouts = (gnn(batch_of(worker, inputs, x, part)) for part in np.split(graphs, cuts))
    return torch.cat([each.vectors if headless else each.logits for each in readouts])
