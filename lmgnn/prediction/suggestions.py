"""The likeliest new links of some nodes, from a score for every other node."""

import numpy as np
import pyarrow as pa
import torch

from lmgnn.data.table import TEXT
from lmgnn.graph.growth import GrownGraph
from lmgnn.prediction.scoring import Scorer
from lmgnn.results.node_file import STATE
from lmgnn.store import Array, Stored, indices, row_shards
from lmgnn.training.worker import GNNState, Worker

CELLS_AT_ONCE, NODES_AT_ONCE = 2**23, 128


def suggest_links(scorer: Scorer, count: int) -> pa.Table:
    """The query's nodes are candidates with their states of now, and all others with those of training."""
    model, query, group = scorer.model, scorer.query, scorer.group
    own = np.concatenate(list(scorer.outputs()))
    states = model.nodes.take(STATE, np.arange(query.graph.num_nodes))
    states[query.nodes] = own
    candidates = np.arange(0 if query.linked else model.graph.num_nodes, len(states))
    shared = group.put(
        (states[candidates], query.nodes - candidates[0], _taken(query.graph, query.nodes) - candidates[0])
    )
    found = [each.get() for each in group.map(_best, row_shards(len(own)), scorer.gnn, shared, count)]
    logits, others = (np.concatenate(part) for part in zip(*found, strict=True))

    old, new = model.nodes.ids, query.ids.filter(query.nodes >= model.graph.num_nodes)
    ids = pa.concat_arrays([old, new] if old.type == new.type else [old.cast(TEXT), new.cast(TEXT)])
    rows, ranks = np.nonzero(np.isfinite(logits))
    columns = {
        "src": ids.take(query.nodes[rows]),
        "dst": ids.take(candidates[others[rows, ranks]]),
        "rank": ranks + 1,
    }
    return pa.table(columns | {"score": torch.tensor(logits[rows, ranks]).double().sigmoid().numpy()})


def _taken(graph: GrownGraph, nodes: Array) -> Array:
    """[2, pairs]: each of `nodes` with itself, and with every node that it has an edge to."""
    old = np.flatnonzero(np.isin(graph.old.neighbours, nodes))
    pairs = [
        (nodes, nodes),
        (graph.old.neighbours[old], np.searchsorted(graph.old.offsets, old, "right") - 1),
        (graph.ends[graph.added.neighbours], graph.ends[graph.added.targets]),
    ]
    return np.concatenate(pairs, axis=1)


@torch.no_grad()
def _best(
    worker: Worker, shard: range, state: GNNState, shared: Stored[tuple[Array, ...]], count: int
) -> tuple[Array, Array]:
    """The highest logits of each asking node, and their candidates."""
    (states, asking, taken), head, found = shared.get(), worker.gnn(state).pair_head, []
    candidates, count = worker.tensor(states), min(count, len(states))
    rows = np.full(len(states), -1)
    for nodes in np.array_split(asking[indices(shard)], -(-len(shard) // NODES_AT_ONCE)):
        size = max(
            CELLS_AT_ONCE // len(nodes) // (3 * states.shape[1] if worker.config.gnn.head == "mlp" else 1), 1
        )
        logits = torch.cat(
            [head(candidates[nodes, None], part[None])[..., 0] for part in candidates.split(size)], dim=1
        )
        rows[nodes] = np.arange(len(nodes))
        src, dst = taken[:, np.isin(taken[0], nodes)]
        logits[rows[src], dst] = -torch.inf
        found.append(logits.topk(count))
    highest, others = (torch.cat(part).cpu().numpy() for part in zip(*found, strict=True))
    return highest, others
