"""Label propagation (Zhou et al., 2003), applied to labels and to predictions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from lmgnn.graph.csr import Graph, View
from lmgnn.graph.propagation import Transition, zero_rows
from lmgnn.io.sharded import Array

TINY = 1e-25


@dataclass(frozen=True)
class Reach:
    """How far labels propagate: the number of hops, and the decay factors, each of which gives a result."""

    hops: int
    decays: tuple[float, ...] = (1.0,)


LABELS, NEAR, FAR = Reach(20, (0.5, 0.9)), Reach(1), Reach(10, (0.8,))
NEIGHBOURS = "neighbours"
# The name of each decay's result, and the views of the graph to propagate over.
KINDS: dict[Reach, tuple[list[str], list[View]]] = {
    LABELS: (["near labels", "far labels"], ["all", "weighted"]),
    NEAR: ([NEIGHBOURS], ["all", "weighted", "incoming", "outgoing"]),
    FAR: (["surroundings"], ["all", "weighted"]),
}


def views_of(offered: Sequence[View], reach: Reach) -> list[tuple[View, list[str]]]:
    """Return the `offered` views that `reach` propagates over, each with the names of its results."""
    names, views = KINDS[reach]
    return [
        (view, [name if view == "all" else f"{name}, {view}" for name in names])
        for view in views
        if view in offered
    ]


def sums_around(
    graph: Graph, view: View, x: Tensor, reach: Reach, report: Callable[[float, str], None] = lambda *_: None
) -> list[Tensor]:
    """Return, for each decay a, the weighted sums of the `sources` `x` around each node, for `as_shares`.

    Node j's weight for node i is sum_k a^k P^k[i, j] / sqrt(degree j), from k = 1. That is propagation by
    D^-1/2 A D^-1/2, with each row rescaled.
    """
    transition = Transition(graph, view, keeps_isolated=False)
    sums = [zero_rows(len(x), x.shape[1], x.dtype, x.device) for _ in reach.decays]
    for hop in range(1, reach.hops + 1):
        x = transition(x)
        for total, decay in zip(sums, reach.decays, strict=True):
            total.add_(x, alpha=decay**hop)
        report(hop / reach.hops, "")
    return sums


def extend_sums(
    graph: Graph, view: View, x: Tensor, sums: Tensor, fresh: Tensor, hops: int, decay: float
) -> None:
    """Fill the `fresh` rows of `sums` in place, by iterating S = decay * P (x + S) `hops` times.

    `graph` has rows for the first nodes, which include `fresh`. The result is exact if all nodes are fresh.
    """
    transition = Transition(graph, view, keeps_isolated=False)
    sums[fresh] = 0
    for _ in range(hops if len(fresh) else 0):
        sums[fresh] = decay * transition(x + sums)[fresh]


def sources(degrees: Array, values: Tensor, known: Tensor) -> Tensor:
    """Return each node's message [nodes, classes + 1]: its weighted values, then its weight.

    The weight is known / sqrt(degree).
    """
    x = torch.cat([values, values.new_ones(len(values), 1)], dim=1)
    return x.mul_((known * torch.from_numpy(degrees).to(x).clamp(min=1).rsqrt())[:, None])


def as_shares(sums: Tensor, prior: Tensor) -> Tensor:
    """Divide `sums` [nodes, classes + 1] by their last column, the mass. A node without any gets `prior`."""
    return (sums[:, :-1] + TINY * prior) / (sums[:, -1:] + TINY)
