"""Graphs with two sides, such as customers and products, in which every edge joins one to the other."""

import numpy as np

from lmgnn.store import Array

UNKNOWN, SOURCES, TARGETS = -1, 0, 1
FEWEST_CYCLES = 10  # any tree can be given two sides, so only cycles are evidence for them


def find_sides(src: Array, dst: Array, num_nodes: int, insist: bool = False) -> Array | None:
    """Return each node's side as int8, or None if the graph has none. A node without edges has `UNKNOWN`.

    The edges may all be listed from one side. Otherwise only the largest component gets sides.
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
    if cycles < FEWEST_CYCLES and not insist:
        return None
    of_sources = first[src[inside[src]][0]]
    return np.where(inside, np.where(first == of_sources, SOURCES, TARGETS), UNKNOWN).astype(np.int8)
