"""The graph, in compressed sparse rows."""

from dataclasses import dataclass

import numpy as np
from numba import njit

from lmgnn.store import Array


@dataclass(frozen=True)
class Graph:
    """Row i lists the nodes with an edge into i: `neighbours[offsets[i]:offsets[i + 1]]`."""

    offsets: Array  # [nodes + 1] int64
    neighbours: Array  # [edges] int32

    @classmethod
    def from_edges(cls, src: Array, dst: Array, num_nodes: int, directed: bool = False) -> "Graph":
        """Repeated edges count once and self-loops are left out: every layer has its own self term."""
        offsets, neighbours = _compress(
            src.astype(np.int32, copy=False), dst.astype(np.int32, copy=False), num_nodes, not directed
        )
        return cls(offsets, neighbours)

    @property
    def num_nodes(self) -> int:
        return len(self.offsets) - 1

    @property
    def num_edges(self) -> int:
        return len(self.neighbours)

    def degrees(self, nodes: Array) -> Array:
        return self.offsets[nodes + 1] - self.offsets[nodes]


@njit(cache=True, nogil=True)
def _compress(src: Array, dst: Array, num_nodes: int, mirror: bool) -> tuple[Array, Array]:
    """A counting sort by target, then each row sorted, so the order of the edge list does not matter."""
    starts = np.zeros(num_nodes + 1, np.int64)
    for edge in range(len(src)):
        starts[dst[edge] + 1] += 1
        starts[src[edge] + 1] += mirror
    starts = np.cumsum(starts)

    free = starts[:-1].copy()
    neighbours = np.empty(starts[-1], np.int32)
    for edge in range(len(src)):
        neighbours[free[dst[edge]]] = src[edge]
        free[dst[edge]] += 1
        if mirror:
            neighbours[free[src[edge]]] = dst[edge]
            free[src[edge]] += 1

    offsets = np.zeros(num_nodes + 1, np.int64)
    kept = 0
    for node in range(num_nodes):
        previous = -1
        for neighbour in np.sort(neighbours[starts[node] : starts[node + 1]]):
            if neighbour != previous and neighbour != node:
                neighbours[kept] = neighbour
                kept += 1
            previous = neighbour
        offsets[node + 1] = kept
    return offsets, neighbours[:kept]
