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
from lmgnn.store import Array

EVERY_NEIGHBOUR = 2**31 - 1
CPU = torch.device("cpu")


@dataclass(frozen=True)
class Subgraph:
    nodes: Array  # the sources of the first block; the seeds come first
    blocks: list[Block]  # from the input layer to the seeds


class Sampler:
    def __init__(self, graph: Graph, device: torch.device = CPU) -> None:
        self.graph = graph
        self.device = device
        self._row_of = np.full(graph.num_nodes, -1, np.int32)  # scratch space; all -1 between calls

    def sample(self, seeds: Array, fanouts: Sequence[int], key: int = 0) -> Subgraph:
        """The neighbourhood of distinct `seeds`; `fanouts[0]` is the hop next to them."""
        graph, nodes, blocks = self.graph, seeds.astype(np.int32), []
        for hop, fanout in enumerate(fanouts):
            offsets, edges = _draw(graph.offsets, nodes, fanout, np.uint64(key), np.uint64(hop))
            nodes, sources = _relabel(nodes, graph.neighbours, edges, self._row_of)
            arrays = [offsets, sources, graph.degrees(nodes).astype(np.float32)]
            if graph.edge_features is not None:
                arrays.append(graph.edge_features.take(edges, axis=0))
            blocks.append(Block(*(torch.from_numpy(array).to(self.device) for array in arrays)))
        return Subgraph(nodes, blocks[::-1])

    def cover(self, targets: range, max_edges: int) -> Iterator[Subgraph]:
        """One-hop subgraphs with every edge into `targets`, cut so that each has about `max_edges`."""
        ends = self.graph.offsets[targets.start + 1 : targets.stop + 1] - self.graph.offsets[targets.start]
        cuts = np.flatnonzero(np.diff(ends // max_edges)) + 1
        for seeds in np.split(np.arange(targets.start, targets.stop), cuts):
            yield self.sample(seeds, [EVERY_NEIGHBOUR])


@njit(cache=True, nogil=True, inline="always")
def _mix(state: np.uint64) -> np.uint64:
    """One step of SplitMix64 (Steele, Lea and Flood, 2014)."""
    state = state + np.uint64(0x9E3779B97F4A7C15)
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return state ^ (state >> np.uint64(31))


@njit(cache=True, nogil=True)
def _draw(starts: Array, targets: Array, fanout: int, key: np.uint64, hop: np.uint64) -> tuple[Array, Array]:
    """Up to `fanout` edges into each target by Floyd's algorithm, whose cost does not grow with degree."""
    offsets = np.zeros(len(targets) + 1, np.int32)
    for row, node in enumerate(targets):
        offsets[row + 1] = offsets[row] + min(starts[node + 1] - starts[node], fanout)

    edges = np.empty(offsets[-1], np.int64)
    hop_key = _mix(_mix(key) ^ hop)
    for row, node in enumerate(targets):
        first, degree, out = starts[node], starts[node + 1] - starts[node], offsets[row]
        if degree <= fanout:
            for i in range(degree):
                edges[out + i] = first + i
            continue
        state = _mix(hop_key ^ np.uint64(node))
        for i in range(fanout):
            top = degree - fanout + i
            state = _mix(state)
            pick = first + np.int64(((state >> np.uint64(32)) * np.uint64(top + 1)) >> np.uint64(32))
            taken = False
            for earlier in range(i):
                taken |= edges[out + earlier] == pick
            edges[out + i] = first + top if taken else pick
    return offsets, edges


@njit(cache=True, nogil=True)
def _relabel(targets: Array, neighbours: Array, edges: Array, row_of: Array) -> tuple[Array, Array]:
    """The distinct nodes, targets first, and each edge's source as a position among them."""
    sources = np.empty(len(edges), np.int32)
    for i, edge in enumerate(edges):  # a pass of its own, so that the cache misses overlap
        sources[i] = neighbours[edge]

    nodes = np.empty(min(len(targets) + len(edges), len(row_of)), np.int32)
    count = len(targets)
    for row, node in enumerate(targets):
        nodes[row] = node
        row_of[node] = row
    for i, node in enumerate(sources):
        if row_of[node] < 0:
            nodes[count] = node
            row_of[node] = count
            count += 1
        sources[i] = row_of[node]
    for node in nodes[:count]:
        row_of[node] = -1
    return nodes[:count], sources
