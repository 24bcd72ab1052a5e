"""Top-k link suggestions, found by scoring every candidate node."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from lmgnn.artifacts.node_file import EMBEDDING, STATE
from lmgnn.graph.growth import GrownGraph
from lmgnn.graph.sides import SOURCES, TARGETS, UNKNOWN
from lmgnn.io.sharded import Array, Ref, indices, ranges, row_shards
from lmgnn.io.tables.table import TEXT
from lmgnn.tasks.node.scoring import Scorer
from lmgnn.training.worker import GNNState, Worker

CELLS_AT_ONCE, NODES_AT_ONCE = 2**23, 128
SIDE_SAMPLE = 10_000  # nodes of each side, for its mean input


@dataclass(frozen=True)
class Candidates:
    states: Array  # [candidates, width]
    sides: Array | None  # [candidates]
    asking: Array  # the candidates that want suggestions
    taken: Array  # [2, pairs]: self-loops and existing edges, which are never suggested


def suggest_links(scorer: Scorer, count: int) -> pa.Table:
    """Return the `count` likeliest new links of each query node: `src`, `dst`, `rank` and `score`.

    The query's nodes use their newly computed states. All other candidates use their states from training.
    """
    model, query, group = scorer.model, scorer.query, scorer.group
    own = np.concatenate(list(scorer.outputs()))
    states = model.nodes.take(STATE, np.arange(query.graph.num_nodes))
    states[query.nodes] = own
    candidates = np.arange(0 if query.linked else model.graph.num_nodes, len(states))
    sides = _sides(scorer)
    shared = group.put(
        Candidates(
            states[candidates],
            None if sides is None else sides[candidates],
            query.nodes - candidates[0],
            _taken(query.graph, query.nodes, either_way=sides is not None) - candidates[0],
        )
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


def _sides(scorer: Scorer) -> Array | None:
    """Return the side of every node, old or new, or None if the training graph is not bipartite.

    A new node takes the side opposite to its neighbours. Without any, it takes the side whose mean input is
    nearer to its own. If nodes have no text or features, it is treated as a source and is never suggested.
    """
    model, query, config = scorer.model, scorer.query, scorer.model.config
    if model.sides is None:
        return None
    sides = np.pad(model.sides, (0, query.graph.num_nodes - len(model.sides)), constant_values=UNKNOWN)
    added = query.graph.ends[query.graph.added.neighbours], query.graph.ends[query.graph.added.targets]
    for own, other in (added, added[::-1]):
        is_told = (sides[own] == UNKNOWN) & (sides[other] != UNKNOWN)
        sides[own[is_told]] = SOURCES + TARGETS - sides[other[is_told]]
    unknown = np.flatnonzero(sides == UNKNOWN)
    if len(unknown) and (config.encoder.name or config.data.node_features):
        samples = [np.flatnonzero(model.sides == side)[:SIDE_SAMPLE] for side in (SOURCES, TARGETS)]
        means = np.stack(
            [model.nodes.take(EMBEDDING, each).mean(axis=0, dtype=np.float32) for each in samples]
        )
        inputs, is_asked = model.nodes.take(EMBEDDING, unknown), sides[query.nodes] == UNKNOWN
        inputs[np.searchsorted(unknown, query.nodes[is_asked])] = scorer.vectors[is_asked]
        sides[unknown] = np.where((inputs - means.mean(axis=0)) @ (means[1] - means[0]) > 0, TARGETS, SOURCES)
    return sides


def _taken(graph: GrownGraph, nodes: Array, either_way: bool) -> Array:
    """Return the pairs [2, pairs] that may not be suggested.

    They join each of `nodes` with itself and its targets, and with `either_way` also with its sources.
    """
    old = np.flatnonzero(np.isin(graph.old.neighbours, nodes))
    added = graph.ends[graph.added.neighbours], graph.ends[graph.added.targets]
    pairs = [
        (nodes, nodes),
        (graph.old.neighbours[old], np.searchsorted(graph.old.offsets, old, "right") - 1),
        added,
    ]
    if either_way:
        known = nodes[nodes < graph.old.num_nodes]
        counts = graph.old.offsets[known + 1] - graph.old.offsets[known]
        pairs += [
            (known.repeat(counts), graph.old.neighbours[ranges(graph.old.offsets[known], counts)]),
            added[::-1],
        ]
    return np.concatenate(pairs, axis=1)


@torch.no_grad()
def _best(
    worker: Worker, shard: range, state: GNNState, shared: Ref[Candidates], count: int
) -> tuple[Array, Array]:
    """Return the top logits [nodes, count] of the asking nodes in `shard`, and those candidates' indices."""
    given, head, found = shared.get(), worker.gnn(state).pair_head, []
    candidates, count = worker.tensor(given.states), min(count, len(given.states))
    rows, width = (
        np.full(len(candidates), -1),
        3 * candidates.shape[1] if worker.config.gnn.head == "mlp" else 1,
    )

    def logits_of(nodes: Array, are_targets: bool) -> Tensor:
        own, size = candidates[nodes, None], max(CELLS_AT_ONCE // max(len(nodes), 1) // width, 1)
        pairs = ((part[None], own) if are_targets else (own, part[None]) for part in candidates.split(size))
        return torch.cat([head(*pair)[..., 0] for pair in pairs], dim=1)

    for nodes in np.array_split(given.asking[indices(shard)], -(-len(shard) // NODES_AT_ONCE)):
        if given.sides is None:
            logits = logits_of(nodes, False)
        else:
            logits = candidates.new_empty(len(nodes), len(candidates))
            for are_targets, wanted in ((False, TARGETS), (True, SOURCES)):
                own_rows = np.flatnonzero((given.sides[nodes] == TARGETS) == are_targets)
                is_wrong = torch.tensor(given.sides != wanted, device=logits.device)
                logits[own_rows] = logits_of(nodes[own_rows], are_targets).masked_fill(is_wrong, -torch.inf)
        rows[nodes] = np.arange(len(nodes))
        src, dst = given.taken[:, np.isin(given.taken[0], nodes)]
        logits[rows[src], dst] = -torch.inf
        found.append(logits.topk(count))
    highest, others = (torch.cat(part).cpu().numpy() for part in zip(*found, strict=True))
    return highest, others
