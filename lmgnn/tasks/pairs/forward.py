"""The forward pass over pairs of nodes, distributed over the workers."""

from collections.abc import Callable, Mapping

import numpy as np
import torch

from lmgnn.data.dataset import Structure
from lmgnn.distributed.group import Group
from lmgnn.io.sharded import Array, Ref, ShardedArray, indices, row_shards
from lmgnn.tasks.pairs.supervision import pair_logits
from lmgnn.training.worker import GNNState, Worker


def predict_pairs(
    group: Group, state: GNNState, structure: Ref[Structure], states: Callable[[int], ShardedArray]
) -> ShardedArray:
    """Return the logits [pairs, outputs]. `states` maps a period of `Pairs.periods` to its node states."""
    pairs = structure.get().pairs
    assert pairs is not None
    count = len(pairs.ends)
    by_period = {period: states(period) for period in np.unique(pairs.periods_of(np.arange(count)))}
    return ShardedArray(list(group.map(_score_pairs, row_shards(count), state, structure, by_period)), count)


@torch.no_grad()
def _score_pairs(
    worker: Worker,
    shard: range,
    state: GNNState,
    structure: Ref[Structure],
    states: Mapping[int, ShardedArray],
) -> Array:
    """Return these pairs' logits, each from the nodes' `states` in its period."""
    gnn, rows, found = worker.gnn(state), indices(shard), structure.get().pairs
    assert found is not None
    logits, periods = np.empty((len(rows), state.shape.pair_outputs), np.float32), found.periods_of(rows)
    for period in np.unique(periods):
        part = rows[periods == period]
        nodes, places = np.unique(found.ends[part], return_inverse=True)
        features = None if found.features is None else found.features[part]
        outputs = pair_logits(gnn, worker.rows(states[period], nodes), places.reshape(-1, 2), features)
        logits[periods == period] = outputs.cpu().numpy()
    return logits
