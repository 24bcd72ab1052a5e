"""A graph extended by new nodes and edges without copying it, and its k-hop neighbourhoods."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from lmgnn.graph.compression import INCOMING, OUTGOING
from lmgnn.graph.csr import Graph
from lmgnn.io.sharded import Array, ranges

EDGE_VALUES = ("edge_features", "weights", "directions")


@dataclass(frozen=True)
class Region:
    """The k-hop neighbourhood of some seed nodes."""

    nodes: Array  # their numbers in the whole graph: the seeds, then those one hop away, and so on
    within: list[int]  # the number of nodes within 0, 1, ... hops
    graph: Graph  # numbered by position in `nodes`; nodes of the last hop have no incoming edges

    @property
    def into_seeds(self) -> Graph:
        """The graph of only the edges into the seeds, with one row for each seed."""
        offsets = self.graph.offsets[: self.within[0] + 1]
        arrays = {name: getattr(self.graph, name) for name in ("neighbours", *EDGE_VALUES)}
        return Graph(offsets, **{name: a[: offsets[-1]] for name, a in arrays.items() if a is not None})


@dataclass(frozen=True)
class GrownGraph:
    """A graph and the edges added to it, stored separately."""

    old: Graph
    num_nodes: int  # new nodes are numbered after the old ones
    ends: Array  # the nodes of the new edges, ascending
    added: Graph  # the new edges, with nodes numbered by position in `ends`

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
        """Add the edges from `src` to `dst` to `old`. An edge that `old` already has keeps its values."""
        new = ~old.has_edges(src, dst)
        ends, places = np.unique(np.concatenate([src[new], dst[new]]), return_inverse=True)
        src, dst = np.split(places, 2)
        features, weights = (None if each is None else each[new] for each in (features, weights))
        added = Graph.from_edges(
            src, dst, len(ends), directed, features, weights, repeats, old.directions is not None
        )
        if old.directions is not None and added.directions is None:
            added = replace(added, directions=np.full(added.num_edges, INCOMING + OUTGOING, np.uint8))
        return cls(old, num_nodes, ends, added)

    def gained(self, nodes: Array) -> Array:
        """Return the number of new edges into each of `nodes`."""
        return self._spans(nodes)[1][1]

    def around(self, seeds: Array, hops: int) -> Region:
        """Return the region of all nodes whose messages reach the distinct `seeds` within `hops` hops."""
        places = np.zeros(self.num_nodes, np.int32)  # 1-based; untouched pages take no memory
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
        """Return the source and the values of every edge into `nodes`, grouped by target in that order."""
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
        """Return each node's first edge index and edge count, in `old` and then in `added`."""
        old = [np.minimum(each, self.old.num_nodes) for each in (nodes, nodes + 1)]
        added = [np.searchsorted(self.ends, each) for each in (nodes, nodes + 1)]
        return [
            (graph.offsets[first], graph.offsets[last] - graph.offsets[first])
            for graph, (first, last) in ((self.old, old), (self.added, added))
        ]
