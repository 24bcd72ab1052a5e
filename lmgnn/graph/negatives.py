"""Pairs of nodes that no edge joins."""

import numpy as np

from lmgnn.errors import UserError
from lmgnn.graph.csr import Graph
from lmgnn.store import Array

ATTEMPTS = 200


def corrupt(graph: Graph, pairs: Array, among: Array | None, random: np.random.Generator) -> Array:
    """Each pair's first node, with a uniform one of `among`, or of all, that it has no edge to.

    Where that node has an edge to nearly every other, both are drawn.
    """
    pairs, wrong = pairs.copy(), np.arange(len(pairs))
    for attempt in range(ATTEMPTS):
        if not len(wrong):
            return pairs
        first = 1 if attempt < ATTEMPTS // 4 else 0
        drawn = random.integers(
            graph.num_nodes if among is None else len(among), size=(len(wrong), 2 - first)
        )
        pairs[wrong, first:] = drawn if among is None else among[drawn]
        src, dst = pairs[wrong].T
        wrong = wrong[(src == dst) | graph.has_edges(src, dst)]
    raise UserError("Nearly every pair of nodes has an edge, so there are no negatives to learn links from.")
