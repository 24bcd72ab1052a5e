"""Label votes: propagated training labels as an input to the GNN.

With plain propagation a node's label returns to it along closed walks, and training relies on a signal that
unlabelled nodes lack. So the training nodes are split into folds, and each fold receives only the labels of
the other folds.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from lmgnn.graph.csr import Graph
from lmgnn.graph.propagation import Transition, sums_dtype, zero_rows
from lmgnn.io.sharded import Array

FOLDS = 5
# So far out in a large graph, a node hears so many labels that half of them have nearly the same mean.
FAR_HOPS, FAR_FOLDS = 6, 2


def vote_sums(
    graph: Graph, nodes: Array, labels: Tensor, hops: Sequence[int], key: int, folds: int = FOLDS
) -> tuple[list[Tensor], list[Tensor]]:
    """Propagate the `labels` [nodes, classes] of the training `nodes`, with a column of ones after them.

    Return, for each of `hops`, the sums that each node receives, and those that it would pass on to a new
    neighbour: P^(hop - 1) labels. Each is [all nodes, classes + 1], with any padding after that.
    """
    counted = pad(labels, (0, 1), value=1).to(sums_dtype(graph.num_nodes))
    zeros = partial(zero_rows, graph.num_nodes, counted.shape[1], counted.dtype, counted.device)
    received, passed, transition = [zeros() for _ in hops], [zeros() for _ in hops], Transition(graph)
    for fold in np.array_split(np.random.default_rng(key).permutation(len(nodes)), folds):
        power, voters = zeros(), torch.tensor(nodes[fold], device=labels.device)
        power[voters, : counted.shape[1]] = counted[fold]
        for hop in range(1, max(hops) + 1):
            if hop in hops:
                passed[hops.index(hop)] += power
            power = transition(power)
            if hop in hops:
                sums = received[hops.index(hop)]
                from_other_folds = sums[voters]
                sums += power
                sums[voters] = from_other_folds
    return received, passed


def votes_heard(graph: Graph, passed: Tensor, fresh: Tensor, hops: Sequence[int]) -> Tensor:
    """Return the votes [fresh, len(hops), classes] of the nodes `fresh`, which have new edges.

    `passed` [nodes, len(hops), classes + 1] is the second result of `vote_sums`, with the weights in its last
    column. Votes also travel through those that have none to pass on, such as new nodes.
    `graph` has rows for the first nodes, which include `fresh`.
    """
    transition, heard = Transition(graph), []
    for sums, hop in zip(passed.clone().unbind(1), hops, strict=True):
        silent = fresh[sums[fresh, -1] == 0]
        for _ in range(hop - 1):
            sums[silent] = transition(sums)[silent]
        heard.append(transition(sums)[fresh])
    return as_votes(torch.stack(heard, dim=1))


def as_votes(sums: Tensor) -> Tensor:
    """Return the mean of the labels in `sums` [..., classes + 1], or zero where no label arrives."""
    return sums[..., :-1] / sums[..., -1:].clamp(min=1e-30)
