"""Negative sampling: pairs of nodes that no edge joins."""

import numpy as np

from lmgnn.errors import UserError
from lmgnn.graph.csr import Graph
from lmgnn.graph.sides import SOURCES, TARGETS, UNKNOWN
from lmgnn.io.sharded import Array

ATTEMPTS = 200


class NegativeSampler:
    """A sampler of negative pairs that draws uniformly from `among`, or from all nodes.

    With the `sides` of a bipartite graph, a node is replaced by one from the same side.
    """

    def __init__(self, graph: Graph, among: Array | None = None, sides: Array | None = None) -> None:
        self.graph, self.sides = graph, sides
        among = np.arange(graph.num_nodes, dtype=np.int32) if among is None else among
        self.pools = {UNKNOWN: among}
        if sides is not None:
            self.pools |= {side: among[sides[among] == side] for side in (SOURCES, TARGETS)}

    def corrupt(self, pairs: Array, random: np.random.Generator) -> Array:
        """Return negatives [count, 2] for `pairs` [count, 2], by replacing each pair's second node.

        If the first node has an edge to nearly every other node, both nodes are replaced.
        """
        if self.sides is None:
            return self._redraw(pairs, UNKNOWN, UNKNOWN, random)
        negatives = pairs.copy()
        for first, second in ((SOURCES, TARGETS), (TARGETS, SOURCES), (UNKNOWN, UNKNOWN)):
            rows = self.sides[pairs[:, 1]] == second
            negatives[rows] = self._redraw(pairs[rows], first, second, random)
        return negatives

    def _redraw(self, pairs: Array, first: int, second: int, random: np.random.Generator) -> Array:
        pairs, wrong = pairs.copy(), np.arange(len(pairs))
        for attempt in range(ATTEMPTS):
            if not len(wrong):
                return pairs
            pools = (
                [self.pools[second]] if attempt < ATTEMPTS // 4 else [self.pools[first], self.pools[second]]
            )
            drawn = random.integers(list(map(len, pools)), size=(len(wrong), len(pools)))
            for column, (pool, places) in enumerate(zip(pools, drawn.T, strict=True), 2 - len(pools)):
                pairs[wrong, column] = pool[places]
            src, dst = pairs[wrong].T
            wrong = wrong[(src == dst) | self.graph.has_edges(src, dst)]
        raise UserError(
            "Nearly every pair of nodes has an edge, so there are no negatives to learn links from."
        )
