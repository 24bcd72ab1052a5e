"""Label propagation (Zhou et al., 2003), and the same for predictions."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from lmgnn.graph.csr import Graph, View
from lmgnn.graph.propagation import Transition

TINY = 1e-25


@dataclass(frozen=True)
class Reach:
    hops: int
    decays: Sequence[float] = (1.0,)


LABELS, NEAR, FAR = Reach(20, (0.5, 0.9)), Reach(1), Reach(10, (0.8,))


def spread(
    graph: Graph, view: View, values: Tensor, known: Tensor, reach: Reach, prior: Tensor
) -> list[Tensor]:
    """For each decay a, [nodes, classes]: the mean of the `known` nodes' `values` around each node.

    Node j counts for node i by sum_k a^k P^k[i, j] / sqrt(degree j), from k = 1. That is propagation by
    D^-1/2 A D^-1/2, with each row rescaled. A node that none of them reaches gets `prior`.
    """
    x = torch.cat([values, values.new_ones(len(values), 1)], dim=1)  # the last column sums the weights
    x *= (known * torch.from_numpy(np.diff(graph.offsets)).to(x).clamp(min=1).rsqrt())[:, None]
    transition, sums = (
        Transition(graph, x, graph.edge_weights(view)),
        [torch.zeros_like(x) for _ in reach.decays],
    )
    for hop in range(1, reach.hops + 1):
        x = transition(x).index_fill_(0, transition.isolated, 0)
        for total, decay in zip(sums, reach.decays, strict=True):
            total.add_(x, alpha=decay**hop)
    return [(total[:, :-1] + TINY * prior) / (total[:, -1:] + TINY) for total in sums]
