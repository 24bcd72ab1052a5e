"""A graph with more nodes and edges, and the part of it around a few nodes. The old graph is not copied."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from lmgnn.graph.csr import INCOMING, OUTGOING, Graph, ranges
from lmgnn.io.sharded import Array

EDGE_VALUES = ("edge_features", "weights", "directions")


@dataclass(frozen=True)
class Region:
    nodes: Array  # their numbers in the whole graph: the seeds, then those one hop away, and so on
    within: list[int]  # how many of them are within 0, 1, ... hops
    graph: Graph  # by position in `nodes`. The farthest have no edges in it.

    @property
    def into_seeds(self) -> Graph:
        """The seeds' rows alone."""
        offsets = self.graph.offsets[: self.within[0] + 1]
        arrays = {name: getattr(self.graph, name) for name in ("neighbours", *EDGE_VALUES)}
        return Graph(offsets, **{name: a[: offsets[-1]] for name, a in arrays.items() if a is not None})


@dataclass(frozen=True)
class GrownGraph:
    old: Graph
    num_nodes: int  # the new ones follow the old
    ends: Array  # the nodes of the new edges, ascending
    added: Graph  # those edges, by position in `ends`

    @classmethod
    def of(
        cls,
        old: Graph,
        num_nodes: int,
        src: Array,
        dst: Array,
        directed: bool = False,
        features: Array | None = None,
        weights: Array | None = None,
        repeats: Literal["mean", "first"] = "mean",
    ) -> "GrownGraph":
        """An edge that `old` has stays as it is."""
        new = ~old.has_edges(src, dst)
        ends, places = np.unique(np.concatenate([src[new], dst[new]]), return_inverse=True)
        src, dst = np.split(places, 2)
        features, weights = (None if each is None else each[new] for each in (features, weights))
        added = Graph.from_edges(src, dst, len(ends), directed, features, weights, repeats)
        if old.directions is not None:
            both_ways = np.full(added.num_edges, INCOMING + OUTGOING, np.uint8)
            added = replace(added, directions=both_ways).with_directions(src, dst)
        return cls(old, num_nodes, ends, added)

    def gained(self, nodes: Array) -> Array:
        """How many new edges lead into each."""
        return self._spans(nodes)[1][1]

    def around(self, seeds: Array, hops: int) -> Region:
        """Every node whose messages reach the distinct `seeds` in so many hops."""
        places = np.zeros(self.num_nodes, np.int32)  # from 1; pages that stay zero cost nothing
        places[seeds] = np.arange(1, len(seeds) + 1)
        rings, within, parts = [seeds], [len(seeds)], list[dict[str, Array]]()
        for _ in range(hops):
            parts.append(edges := self._edges_into(rings[-1]))
            rings.append(ring := np.unique(edges["neighbours"][places[edges["neighbours"]] == 0]))
            within.append(within[-1] + len(ring))
            places[ring] = np.arange(within[-2], within[-1]) + 1

        nodes = np.concatenate(rings)
        degrees = sum((counts for _, counts in self._spans(nodes)), np.zeros(len(nodes), np.int64))
        offsets = np.concatenate([[0], np.cumsum(degrees * (np.arange(len(nodes)) < within[-2]))])
        arrays = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        arrays["neighbours"] = places[arrays["neighbours"]] - 1
        return Region(nodes, within, Graph(offsets, **arrays, whole_degrees=degrees))

    def _edges_into(self, nodes: Array) -> dict[str, Array]:
        """The neighbour and the values of each edge, for one node after another."""
        spans = self._spans(nodes)
        old, new = (ranges(*span) for span in spans)
        after = spans[0][1].cumsum().repeat(spans[1][1])  # a node's new edges follow its old ones
        edges = {
            "neighbours": np.insert(self.old.neighbours[old], after, self.ends[self.added.neighbours[new]])
        }
        for name in EDGE_VALUES:
            if (values := getattr(self.old, name)) is not None:
                edges[name] = np.insert(values[old], after, getattr(self.added, name)[new], axis=0)
        return edges

    def _spans(self, nodes: Array) -> list[tuple[Array, Array]]:
        """Each node's first edge and number of edges, in `old` and in `added`."""
        old = [np.minimum(each, self.old.num_nodes) for each in (nodes, nodes + 1)]
        added = [np.searchsorted(self.ends, each) for each in (nodes, nodes + 1)]
        return [
            (graph.offsets[first], graph.offsets[last] - graph.offsets[first])
            for graph, (first, last) in ((self.old, old), (self.added, added))
        ]
