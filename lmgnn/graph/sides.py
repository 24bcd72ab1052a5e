"""Detection of bipartite graphs, such as customers and products, where every edge joins the two sides."""

import numpy as np

from lmgnn.io.sharded import Array

UNKNOWN, SOURCES, TARGETS = -1, 0, 1
MIN_CYCLES = 10  # any tree can be given two sides, so only cycles are evidence for them
MAX_STRAYS, VOTES = 0.02, 3  # edges allowed within a side, per cycle; rounds of voting


def find_sides(src: Array, dst: Array, num_nodes: int, insist: bool = False) -> Array | None:
    """Return each node's side as int8 [nodes], or None if the graph is not bipartite.

    A node without edges gets `UNKNOWN`. If no node is both a source and a target, the edge list gives the
    sides. Otherwise each component's first edge is taken to lead from `SOURCES` to `TARGETS`, and the largest
    component needs `MIN_CYCLES` cycles unless `insist` is set.
    """
    sides = np.full(num_nodes, UNKNOWN, np.int8)
    sides[src] = SOURCES
    if (sides[dst] == UNKNOWN).all():
        sides[dst] = TARGETS
        return sides

    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    # Make two copies of each node, and let each edge cross between the copies. A node reaches its own copy
    # only along a cycle of odd length.
    src, dst = src.astype(np.int64), dst.astype(np.int64)
    crossings = np.ones(2 * len(src), bool), (np.r_[src, dst], np.r_[dst, src] + num_nodes)
    cover = coo_array(crossings, (2 * num_nodes,) * 2).tocsr()
    first, second = connected_components(cover, directed=False)[1].reshape(2, num_nodes)
    if (first == second).any():
        return None
    components = np.minimum(first, second)
    inside = components == np.bincount(components).argmax()
    cycles = np.diff(cover.indptr)[:num_nodes][inside].sum() // 2 - inside.sum() + 1
    if cycles < MIN_CYCLES and not insist:
        return None
    found, first_edges = np.unique(components[src], return_index=True)
    of_sources = np.full(2 * num_nodes, -1)
    of_sources[found] = first[src[first_edges]]
    sides[:] = np.where(first == of_sources[components], SOURCES, TARGETS)
    sides[of_sources[components] < 0] = UNKNOWN
    return sides


def nearly_sides(src: Array, dst: Array, num_nodes: int) -> Array | None:
    """Return sides [nodes] if the graph is bipartite but for a few stray edges, or else None.

    Only the component of the node with the highest degree is examined. Other nodes get `UNKNOWN`.
    """
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import dijkstra

    graph = coo_array(
        (np.ones(2 * len(src), np.float32), (np.r_[src, dst], np.r_[dst, src])), (num_nodes,) * 2
    )
    graph = graph.tocsr()
    graph.data[:] = 1
    degrees = np.diff(graph.indptr)
    distances = dijkstra(graph, indices=degrees.argmax(), unweighted=True)
    inside = np.isfinite(distances)
    signs = np.where(inside, 1 - 2 * (np.nan_to_num(distances, posinf=0) % 2), 0)
    for sign in (1, -1) * VOTES:  # a node that was reached over a stray edge is outvoted by its neighbours
        signs[(signs == sign) & (sign * (graph @ signs) > 0)] = -sign
    edges = degrees[inside].sum() / 2
    if (edges + signs @ (graph @ signs) / 2) / 2 > MAX_STRAYS * (edges - inside.sum() + 1):
        return None
    of_sources = 1 if signs[src].sum() >= 0 else -1
    return np.where(inside, np.where(signs == of_sources, SOURCES, TARGETS), UNKNOWN).astype(np.int8)
