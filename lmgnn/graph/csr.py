"""The graph in compressed sparse row (CSR) format."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numba import njit

from lmgnn.graph.compression import INCOMING, OUTGOING, compress
from lmgnn.io.scratch import allocate, joined_arrays, slices
from lmgnn.io.sharded import Array

# Ways to weight a node's edges: equally, by their weights, or keeping only those that the input listed
# towards the node (incoming) or away from it (outgoing).
View = Literal["all", "weighted", "incoming", "outgoing"]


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
        with_directions: bool = False,
    ) -> "Graph":
        """Build a graph from an edge list. Unless `directed`, each edge is stored in both directions.

        A repeated edge counts once, with the mean or the first of its features and weights, as `repeats`
        says. Self-loops are dropped, because the layers have a self term. `with_directions` records which way
        the list has each edge of an undirected graph, unless it has all of them both ways.
        """
        src, dst = src.astype(np.int32, copy=False), dst.astype(np.int32, copy=False)
        offsets, neighbours, flags = compress(src, dst, num_nodes, not directed)
        is_one_way = (
            with_directions and not directed and flags.min(initial=INCOMING + OUTGOING) < INCOMING + OUTGOING
        )
        directions = flags if is_one_way else None
        if features is None and weights is None:
            return cls(offsets, neighbours, directions=directions)
        rows = allocate(len(neighbours), np.int32)
        if not directed:  # first, so that a row in the edge's own direction replaces its mirror image
            _find_rows(offsets, neighbours, dst, src, rows)
        _find_rows(offsets, neighbours, src, dst, rows)
        firsts = (
            _first_rows(offsets, neighbours, src, dst, rows) if repeats == "mean" else np.empty(0, np.int32)
        )
        features, weights = (
            None if each is None else _taken(_mean_of_repeats(each, firsts), rows)
            for each in (features, weights)
        )
        return cls(offsets, neighbours, features, weights, directions)

    def has_edges(self, src: Array, dst: Array) -> Array:
        """Return a boolean mask [pairs] of the pairs that have an edge from `src` to `dst`."""
        return _has_edges(self.offsets, self.neighbours, src.astype(np.int64), dst.astype(np.int64))

    def only(self, kept: Array) -> "Graph":
        """Return the graph of the edges in the mask `kept`, with features but no weights or directions."""
        features = None if self.edge_features is None else self.edge_features[kept]
        return Graph(*_kept(self.offsets, self.neighbours, kept), features)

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


def _taken(values: Array, rows: Array) -> Array:
    return joined_arrays((values.take(rows[part], axis=0) for part in slices(len(rows))), len(rows))


def _mean_of_repeats(values: Array, firsts: Array) -> Array:
    """Give each repeated edge's first row the mean of all its rows. `firsts` has each row's first row."""
    later = np.flatnonzero(firsts != np.arange(len(firsts), dtype=np.int32))
    if not len(later):
        return values
    repeated, places, counts = np.unique(firsts[later], return_inverse=True, return_counts=True)
    sums = values[repeated].astype(np.float64)
    np.add.at(sums, places, values[later].astype(np.float64))
    values = joined_arrays((values[part].copy() for part in slices(len(values))), len(values))
    values[repeated] = (sums.T / (counts + 1)).T
    return values


@njit(cache=True, nogil=True)
def _kept(offsets: Array, neighbours: Array, kept: Array) -> tuple[Array, Array]:
    """Return the offsets and the neighbours of the edges in the mask `kept`, from one pass."""
    new, found, count = np.zeros(len(offsets), np.int64), np.empty(kept.sum() + 1, np.int32), 0
    for row in range(len(offsets) - 1):
        for edge in range(offsets[row], offsets[row + 1]):
            found[count] = neighbours[edge]
            count += kept[edge]
        new[row + 1] = count
    return new, found[:count]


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
