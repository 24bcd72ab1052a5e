"""The graph in compressed sparse row (CSR) format."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from numba import njit

from lmgnn.io.sharded import Array

# Ways to weight a node's edges: equally, by their weights, or keeping only those that the input listed
# towards the node (incoming) or away from it (outgoing).
View = Literal["all", "weighted", "incoming", "outgoing"]
INCOMING, OUTGOING = 1, 2


@dataclass(frozen=True)
class Graph:
    """A graph in CSR. Row i, `neighbours[offsets[i]:offsets[i + 1]]`, has the nodes with an edge into i."""

    offsets: Array  # [nodes + 1] int64
    neighbours: Array  # [edges] int32
    edge_features: Array | None = None  # [edges, width] float16
    weights: Array | None = None  # [edges] float32, from 0 to 1
    directions: Array | None = None  # [edges] uint8: INCOMING, OUTGOING or their sum
    whole_degrees: Array | None = None  # [nodes]: degrees in the full graph, if this is a subgraph

    @classmethod
    def from_edges(
        cls,
        src: Array,
        dst: Array,
        num_nodes: int,
        directed: bool = False,
        features: Array | None = None,
        weights: Array | None = None,
        repeats: Literal["mean", "first"] = "mean",
    ) -> "Graph":
        """Build a graph from an edge list. Unless `directed`, each edge is stored in both directions.

        A repeated edge counts once, with the mean or the first of its features and weights, as `repeats`
        says. Self-loops are dropped, because the layers have a self term.
        """
        src, dst = src.astype(np.int32, copy=False), dst.astype(np.int32, copy=False)
        offsets, neighbours = _compress(src, dst, num_nodes, not directed)
        if features is None and weights is None:
            return cls(offsets, neighbours)
        rows = np.empty(len(neighbours), np.int32)
        if not directed:  # first, so that a row in the edge's own direction replaces its mirror image
            _find_rows(offsets, neighbours, dst, src, rows)
        _find_rows(offsets, neighbours, src, dst, rows)
        firsts = (
            _first_rows(offsets, neighbours, src, dst, rows) if repeats == "mean" else np.empty(0, np.int32)
        )
        values = (
            None if each is None else _mean_of_repeats(each, firsts)[rows] for each in (features, weights)
        )
        return cls(offsets, neighbours, *values)

    def with_directions(self, src: Array, dst: Array) -> "Graph":
        """Return this undirected graph with `directions` set from its edge list.

        The graph is returned unchanged if every edge was listed both ways.
        """
        src, dst = src.astype(np.int32, copy=False), dst.astype(np.int32, copy=False)
        directions = np.zeros(self.num_edges, np.uint8)
        for flag, ends in {INCOMING: (src, dst), OUTGOING: (dst, src)}.items():
            _find_rows(self.offsets, self.neighbours, *ends, rows := np.full(self.num_edges, -1, np.int32))
            directions[rows >= 0] += flag
        return self if (directions == INCOMING + OUTGOING).all() else replace(self, directions=directions)

    def has_edges(self, src: Array, dst: Array) -> Array:
        """Return a boolean mask [pairs] of the pairs that have an edge from `src` to `dst`."""
        return _has_edges(self.offsets, self.neighbours, src.astype(np.int64), dst.astype(np.int64))

    def only(self, kept: Array) -> "Graph":
        """Return the graph of the edges in the mask `kept`, with features but no weights or directions."""
        features = None if self.edge_features is None else self.edge_features[kept]
        return Graph(np.concatenate([[0], kept.cumsum()])[self.offsets], self.neighbours[kept], features)

    @property
    def targets(self) -> Array:
        """The target node of each edge, [edges]."""
        return np.arange(self.num_nodes, dtype=np.int32).repeat(np.diff(self.offsets))

    @property
    def degrees(self) -> Array:
        return np.diff(self.offsets) if self.whole_degrees is None else self.whole_degrees

    @property
    def views(self) -> list[View]:
        weighted: list[View] = [] if self.weights is None else ["weighted"]
        return ["all", *weighted] if self.directions is None else ["all", *weighted, "incoming", "outgoing"]

    def edge_weights(self, view: View) -> Array | None:
        """Return the float32 weights [edges] of a view, or None if all edges count equally."""
        if view in ("all", "weighted"):
            return None if view == "all" else self.weights
        assert self.directions is not None
        return (self.directions & (INCOMING if view == "incoming" else OUTGOING) > 0).astype(np.float32)

    @property
    def num_nodes(self) -> int:
        return len(self.offsets) - 1

    @property
    def num_edges(self) -> int:
        return len(self.neighbours)


def pair_numbers(src: Array, dst: Array) -> Array:
    """Return one int64 key for each unordered pair of nodes, [pairs]."""
    return np.asarray(np.minimum(src, dst).astype(np.int64) << 32 | np.maximum(src, dst))


def ranges(firsts: Array, counts: Array) -> Array:
    """Concatenate `arange(first, first + count)` for each pair of `firsts` and `counts`."""
    return np.repeat(firsts - counts.cumsum() + counts, counts) + np.arange(counts.sum())


def _mean_of_repeats(values: Array, firsts: Array) -> Array:
    """Give each repeated edge's first row the mean of all its rows. `firsts` has each row's first row."""
    later = np.flatnonzero(firsts != np.arange(len(firsts), dtype=np.int32))
    if not len(later):
        return values
    repeated, places, counts = np.unique(firsts[later], return_inverse=True, return_counts=True)
    sums = values[repeated].astype(np.float64)
    np.add.at(sums, places, values[later].astype(np.float64))
    values = values.copy()
    values[repeated] = (sums.T / (counts + 1)).T
    return values


@njit(cache=True, nogil=True)
def _first_rows(offsets: Array, neighbours: Array, src: Array, dst: Array, rows: Array) -> Array:
    """For each row of the edge list, return the first one with the same source and target."""
    firsts = np.arange(len(src)).astype(np.int32)
    for row in range(len(src)):
        if src[row] != dst[row]:
            first, last = offsets[dst[row]], offsets[dst[row] + 1]
            firsts[row] = rows[first + np.searchsorted(neighbours[first:last], src[row])]
    return firsts


@njit(cache=True, nogil=True)
def _compress(src: Array, dst: Array, num_nodes: int, mirror: bool) -> tuple[Array, Array]:
    """Return the CSR offsets and neighbours of an edge list, without repeats and self-loops.

    It does a counting sort by target and then sorts each row, so the order of the list does not matter.
    """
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


@njit(cache=True, nogil=True)
def _find_rows(offsets: Array, neighbours: Array, src: Array, dst: Array, rows: Array) -> None:
    """Fill `rows` [edges] with the first row of the edge list that holds each CSR edge."""
    for row in range(len(src) - 1, -1, -1):
        if src[row] != dst[row]:
            first, last = offsets[dst[row]], offsets[dst[row] + 1]
            rows[first + np.searchsorted(neighbours[first:last], src[row])] = row


@njit(cache=True, nogil=True)
def _has_edges(offsets: Array, neighbours: Array, src: Array, dst: Array) -> Array:
    found = np.zeros(len(src), np.bool_)
    for pair in range(len(src)):
        if dst[pair] < len(offsets) - 1:
            row = neighbours[offsets[dst[pair]] : offsets[dst[pair] + 1]]
            place = np.searchsorted(row, src[pair])
            found[pair] = place < len(row) and row[place] == src[pair]
    return found
