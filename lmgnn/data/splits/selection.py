"""Selection of few or biased training labels (Fan et al., 2022). No held-out label is read."""

import numpy as np

from lmgnn.config import DataConfig
from lmgnn.graph.csr import Graph
from lmgnn.io.sharded import Array

LEANINGS = {None: 0.5, "light": 0.7, "medium": 0.8, "heavy": 0.9}
USUAL_COUNT = 20


def disagreement(graph: Graph, pool: Array, classes: Array) -> Array:
    """Return, for each node of `pool`, the fraction of its neighbours in `pool` with another class, or 0."""
    labels = np.full(graph.num_nodes, -1)
    labels[pool] = classes
    own, other = labels[targets := graph.targets], labels[graph.neighbours]
    counts = [
        np.bincount(targets, each, graph.num_nodes)[pool]
        for each in ((other >= 0) & (own != other), other >= 0)
    ]
    return np.asarray(counts[0] / counts[1].clip(min=1))


def select(graph: Graph, pool: Array, classes: Array, config: DataConfig, seed: int) -> tuple[Array, Array]:
    """Draw the training nodes of each class from `pool`, and a second set of up to as many from the rest.

    With a selection bias, nodes that mostly disagree with their neighbours are more likely to be drawn.
    """
    leaning, count = LEANINGS[config.selection_bias], config.labels_per_class or USUAL_COUNT
    weights = np.where(disagreement(graph, pool, classes) >= 0.5, leaning, 1 - leaning)
    # Sorting by exponential waiting times gives a weighted draw without replacement.
    order = np.lexsort((np.random.default_rng(seed).exponential(1 / weights), classes))
    ranks = np.arange(len(pool)) - np.searchsorted(classes[order], classes[order])
    return np.sort(pool[order[ranks < count]]), np.sort(pool[order[(count <= ranks) & (ranks < 2 * count)]])
