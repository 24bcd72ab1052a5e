"""Label propagation (Zhou et al., 2003), and the same for predictions."""

from dataclasses import dataclass

import torch
from torch import Tensor

from lmgnn.graph.csr import Graph, View
from lmgnn.graph.propagation import Transition
from lmgnn.io.sharded import Array

TINY = 1e-25


@dataclass(frozen=True)
class Reach:
    hops: int
    decays: tuple[float, ...] = (1.0,)


LABELS, NEAR, FAR = Reach(20, (0.5, 0.9)), Reach(1), Reach(10, (0.8,))
NEIGHBOURS = "neighbours"
# The name of each decay's result, and the views that are spread over.
KINDS: dict[Reach, tuple[list[str], list[View]]] = {
    LABELS: (["near labels", "far labels"], ["all", "weighted"]),
    NEAR: ([NEIGHBOURS], ["all", "weighted", "incoming", "outgoing"]),
    FAR: (["surroundings"], ["all", "weighted"]),
}


def spreads(graph: Graph, reach: Reach) -> list[tuple[View, list[str]]]:
    """The views of this graph that `reach` is spread over, each with the names of its results."""
    names, views = KINDS[reach]
    return [
        (view, [name if view == "all" else f"{name}, {view}" for name in names])
        for view in views
        if view in graph.views
    ]


def spread(
    graph: Graph, view: View, values: Tensor, known: Tensor, reach: Reach, prior: Tensor
) -> list[Tensor]:
    """For each decay a, [nodes, classes]: the mean of the `known` nodes' `values` around each node.

    Node j counts for node i by sum_k a^k P^k[i, j] / sqrt(degree j), from k = 1. That is propagation by
    D^-1/2 A D^-1/2, with each row rescaled. A node that none of them reaches gets `prior`.
    """
    return [as_shares(total, prior) for total in sums_around(graph, view, values, known, reach)]


def sums_around(graph: Graph, view: View, values: Tensor, known: Tensor, reach: Reach) -> list[Tensor]:
    """Those sums, before the mean is taken. One more column, the mass, sums the weights."""
    x = sources(graph.degrees, values, known)
    transition = Transition(graph, x, graph.edge_weights(view))
    sums = [torch.zeros_like(x) for _ in reach.decays]
    for hop in range(1, reach.hops + 1):
        x = transition(x).index_fill_(0, transition.isolated, 0)
        for total, decay in zip(sums, reach.decays, strict=True):
            total.add_(x, alpha=decay**hop)
    return sums


def extend_sums(
    graph: Graph, view: View, x: Tensor, sums: Tensor, fresh: Tensor, hops: int, decay: float
) -> None:
    """Fill the `fresh` rows of `sums` from their neighbours' rows, by S = a P (x + S), `hops` times over.

    `graph` has rows for the first nodes, among them the fresh ones. Where all are fresh, this is exact.
    """
    transition = Transition(graph, x, graph.edge_weights(view))
    sums[fresh] = 0
    for _ in range(hops if len(fresh) else 0):
        sums[fresh] = decay * transition(x + sums).index_fill_(0, transition.isolated, 0)[fresh]


def sources(degrees: Array, values: Tensor, known: Tensor) -> Tensor:
    """What each node sends out: its weighted values, and its weight."""
    x = torch.cat([values, values.new_ones(len(values), 1)], dim=1)
    return x.mul_((known * torch.from_numpy(degrees).to(x).clamp(min=1).rsqrt())[:, None])


def as_shares(sums: Tensor, prior: Tensor) -> Tensor:
    return (sums[:, :-1] + TINY * prior) / (sums[:, -1:] + TINY)
