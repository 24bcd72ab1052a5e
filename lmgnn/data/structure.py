"""Values computed from the edges alone: structural targets, and inputs for nodes without text or features."""

from collections.abc import Callable, Sequence
from hashlib import blake2b
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from lmgnn.graph.csr import Graph
from lmgnn.io.sharded import Array
from lmgnn.io.tables.table import TEXT

DAMPING, ITERATIONS = 0.85, 100
PATHS_AT_ONCE = 2**24
DEGREES = 16  # the width of the one-hot degree encoding


def targets(names: Sequence[str], graph: Graph, batch: Array | None) -> Array:
    """Compute the named structural targets: [nodes, names], or [graphs, names] if `batch` is given."""
    from scipy.sparse import csr_array

    matrix = csr_array((np.ones(graph.num_edges), graph.neighbours, graph.offsets), (graph.num_nodes,) * 2)
    if batch is None:
        return np.stack(
            [{"pagerank": _pagerank, "clustering": _clustering}[name](matrix) for name in names], axis=1
        )
    return np.stack([_statistic(name, _undirected(matrix), batch) for name in names], axis=1)


def of_ids(ids: pa.Array) -> Array:
    """Hash ids to [nodes, 64] numbers of about unit variance."""
    digests = b"".join(blake2b(each.encode()).digest() for each in ids.cast(TEXT).to_pylist())
    return np.asarray(np.frombuffer(digests, np.int8).reshape(len(ids), 64) / 74, np.float16)


def of_degrees(degrees: Array) -> Array:
    """Encode degrees as [nodes, 1 + DEGREES]: log(1 + degree), then the clipped degree one-hot."""
    return np.column_stack(
        [np.log1p(degrees), np.eye(DEGREES, dtype=bool)[degrees.clip(max=DEGREES - 1)]]
    ).astype(np.float16)


class StandIns(NamedTuple):
    """The inputs of nodes that have neither text nor features."""

    description: str
    compute: Callable[[pa.Array, Array], Array]  # from the ids and the degrees, as float16 [nodes, width]


DEGREE_INPUTS = StandIns("its degree", lambda ids, degrees: of_degrees(degrees))
# A model of pairs must tell nodes apart, and must not read a degree that counts the pair's own edge.
ID_INPUTS = StandIns("64 numbers hashed from its id", lambda ids, degrees: of_ids(ids))


def _pagerank(matrix: Any) -> Array:
    """Return PageRank [nodes], scaled to a mean of 1. A node without outgoing edges leads to all nodes."""
    outgoing, ranks = matrix.sum(axis=0), np.ones(matrix.shape[0])
    for _ in range(ITERATIONS):
        ranks = DAMPING * (matrix @ (ranks / outgoing.clip(min=1)))
        ranks += 1 - ranks.mean()
    return ranks


def _clustering(matrix: Any) -> Array:
    degrees = (matrix := _undirected(matrix)).sum(axis=1)
    return np.asarray(2 * _triangles(matrix) / (degrees * (degrees - 1)).clip(min=1))


def _triangles(matrix: Any) -> Array:
    """Count the triangles at each node, [nodes]."""
    paths = (matrix @ matrix.sum(axis=1)).cumsum()
    cuts = [0, *(np.flatnonzero(np.diff(paths // PATHS_AT_ONCE)) + 1), matrix.shape[0]]
    return np.concatenate([((matrix[a:b] @ matrix) * matrix[a:b]).sum(axis=1) for a, b in pairwise(cuts)]) / 2


def _statistic(name: str, matrix: Any, batch: Array) -> Array:
    from scipy.sparse.csgraph import shortest_path

    sizes = np.bincount(batch)
    if name == "density":
        return np.asarray(np.bincount(batch, matrix.sum(axis=1)) / (sizes * (sizes - 1)).clip(min=1))
    if name == "clustering":
        return np.bincount(batch, _clustering(matrix)) / sizes
    if name == "triangles":
        return np.bincount(batch, _triangles(matrix)) / 3
    found = []
    for a, b in pairwise([0, *sizes.cumsum()]):  # over the pairs that some path joins
        lengths = shortest_path(matrix[a:b, a:b], unweighted=True)
        lengths = lengths[np.isfinite(lengths) & (lengths > 0)]
        found.append(lengths.max(initial=0) if name == "diameter" else lengths.sum() / max(len(lengths), 1))
    return np.array(found)


def _undirected(matrix: Any) -> Any:
    return matrix.maximum(matrix.T).tocsr()
