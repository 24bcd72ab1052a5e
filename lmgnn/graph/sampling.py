"""Uniform neighbour sampling without replacement.

A node's draw depends on the key, the layer and the node alone. It is the same in any batch and on any
worker, which is why several workers take the same step as one.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numba import njit

from lmgnn.graph.block import Block
from lmgnn.graph.csr import Graph
from lmgnn.graph.devices import CPU, to_device
from lmgnn.graph.kernels import over_rows, prefetch
from lmgnn.io.sharded import Array

EVERY_NEIGHBOUR = 2**31 - 1
AHEAD = 24  # prefetch distance, in edges


@dataclass(frozen=True)
class Subgraph:
    nodes: Array  # the sources of the first block; the seeds come first
    blocks: list[Block]  # from the input layer to the seeds


class Sampler:
    def __init__(self, graph: Graph, device: torch.device = CPU) -> None:
        self.graph = graph
        self.device = device
        # Column 0 marks a sampled node with its row in the subgraph plus `_base`. Column 1 is its degree.
        self._seen = np.zeros((graph.num_nodes, 2), np.uint32)
        self._seen[:, 1] = graph.degrees
        self._base = 1  # above every earlier mark, so that none need be erased

    def sample(self, seeds: Array, fanouts: Sequence[int], key: int = 0) -> Subgraph:
        """Sample the neighbourhood of the distinct `seeds`. `fanouts[0]` is for the hop next to them."""
        graph, nodes, blocks = self.graph, seeds.astype(np.int32), []
        if self._base + graph.num_nodes >= 2**32:
            self._seen[:, 0], self._base = 0, 1
        base, degrees = np.uint32(self._base), self._seen[nodes, 1].astype(np.float32)
        self._seen[nodes, 0] = base + np.arange(len(nodes))
        for hop, fanout in enumerate(fanouts):
            offsets, spans = _count(graph.offsets, nodes, fanout)
            edges, sources = np.empty(offsets[-1], np.int64), np.empty(offsets[-1], np.int32)
            draw = (np.uint64(key), np.uint64(hop), nodes, spans, graph.neighbours)
            over_rows(_draw, offsets, *draw, edges, sources)
            nodes, degrees = _relabel(nodes, degrees, sources, self._seen, base)
            arrays = [offsets, sources, degrees]
            if graph.edge_features is not None:
                arrays.append(graph.edge_features.take(edges, axis=0))
            blocks.append(Block(*(to_device(array, self.device) for array in arrays)))
        self._base += len(nodes)
        return Subgraph(nodes, blocks[::-1])

    def cover(self, targets: Array, max_edges: int) -> Iterator[Subgraph]:
        """Yield one-hop subgraphs of about `max_edges` edges that together hold all edges into `targets`."""
        ends = (self.graph.offsets[targets + 1] - self.graph.offsets[targets]).cumsum()
        cuts = np.flatnonzero(np.diff(ends // max_edges)) + 1
        for seeds in np.split(targets, cuts):
            yield self.sample(seeds, [EVERY_NEIGHBOUR])


@njit(cache=True, nogil=True, inline="always")
def _mix(state: np.uint64) -> np.uint64:
    """Apply one step of SplitMix64 (Steele, Lea and Flood, 2014)."""
    state = state + np.uint64(0x9E3779B97F4A7C15)
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return state ^ (state >> np.uint64(31))


@njit(cache=True, nogil=True)
def _count(graph_offsets: Array, targets: Array, fanout: int) -> tuple[Array, Array]:
    """Return the block's offsets [targets + 1], and each target's edge range in the graph [targets, 2]."""
    offsets, spans = np.zeros(len(targets) + 1, np.int32), np.empty((len(targets), 2), np.int64)
    for row, node in enumerate(targets):
        spans[row, 0], spans[row, 1] = graph_offsets[np.uint32(node)], graph_offsets[np.uint32(node + 1)]
    for row in range(len(targets)):
        offsets[row + 1] = offsets[row] + min(spans[row, 1] - spans[row, 0], fanout)
    return offsets, spans


@njit(cache=True, nogil=True)
def _draw(
    first_row: int,
    end_row: int,
    offsets: Array,
    key: np.uint64,
    hop: np.uint64,
    targets: Array,
    spans: Array,
    neighbours: Array,
    edges: Array,
    sources: Array,
) -> None:
    """Fill `edges` and their `sources` by Floyd's algorithm, whose cost does not grow with degree."""
    hop_key, read = _mix(_mix(key) ^ hop), np.uint64(offsets[first_row])
    for row in range(first_row, end_row):
        first, degree = spans[row, 0], spans[row, 1] - spans[row, 0]
        out, count = np.uint64(offsets[row]), offsets[row + 1] - offsets[row]
        state = _mix(hop_key ^ np.uint64(targets[row]))
        for i in range(count):
            pick = top = first + degree - count + i
            if degree > count:
                state = _mix(state)
                pick = first + np.int64(
                    ((state >> np.uint64(32)) * np.uint64(top - first + 1)) >> np.uint64(32)
                )
                for earlier in range(i):
                    if edges[out + np.uint64(earlier)] == pick:
                        pick = top
                        break
            edges[out + np.uint64(i)] = pick
            prefetch(neighbours, pick)
        # Read what was prefetched once it has had time to arrive, and before the cache drops it.
        if out > read + np.uint64(1024) or row == end_row - 1:
            for place in range(read, np.uint64(offsets[row + 1])):
                sources[place] = neighbours[np.uint64(edges[place])]
            read = np.uint64(offsets[row + 1])


@njit(cache=True, nogil=True)
def _relabel(
    targets: Array, degrees: Array, sources: Array, seen: Array, base: np.uint32
) -> tuple[Array, Array]:
    """Return the distinct nodes, targets first, and their degrees. Rewrite `sources` as indices into them."""
    room, count = min(len(targets) + len(sources), len(seen)) + 1, np.uint32(len(targets))
    nodes, all_degrees = np.empty(room, np.int32), np.empty(room, np.float32)
    nodes[:count], all_degrees[:count] = targets, degrees
    last = len(sources) - 1
    for i in range(len(sources)):  # branch-free, because the CPU could not predict the branch
        prefetch(seen, 2 * np.int64(sources[min(i + AHEAD, last)]))
        node = np.uint32(sources[i])
        row = min(np.uint32(seen[node, 0] - base), count)  # an old mark wraps around to a large number
        nodes[count], all_degrees[count] = node, seen[node, 1]
        sources[i], seen[node, 0] = row, base + row
        count = np.uint32(count + np.uint32(row == count))
    return nodes[:count], all_degrees[:count]
