"""Label votes: propagated training labels as an input to the GNN.

With plain propagation a node's label returns to it along closed walks, and training relies on a signal that
unlabelled nodes lack. So the training nodes are split into folds, and each fold receives only the labels of
the other folds.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from lmgnn.graph.csr import Graph
from lmgnn.graph.propagation import Transition
from lmgnn.io.sharded import Array

FOLDS = 5


def label_votes(graph: Graph, nodes: Array, labels: Tensor, hops: Sequence[int], key: int) -> Tensor:
    """Return the votes [all nodes, len(hops), classes] from the `labels` of the training `nodes`.

    A vote is the mean of the labels weighted by P^hop, or zero if no label reaches the node.
    """
    counted = torch.cat([labels, labels.new_ones(len(labels), 1)], dim=1)  # the last column sums the weights
    sums = counted.new_zeros(len(hops), graph.num_nodes, counted.shape[1])
    transition = Transition(graph, counted)
    for fold in np.array_split(np.random.default_rng(key).permutation(len(nodes)), FOLDS):
        known, voters = torch.zeros_like(sums[0]), torch.tensor(nodes[fold], device=labels.device)
        known[voters] = counted[fold]
        for hop, power in enumerate(transition.powers(known, max(hops))):
            if hop in hops:
                sums[hops.index(hop)] += power.index_fill(0, voters, 0)
    return _mean(sums).transpose(0, 1)


def passed_on(graph: Graph, nodes: Array, labels: Tensor, hops: Sequence[int]) -> Tensor:
    """Return P^(hop - 1) labels [all nodes, len(hops), columns], which a new neighbour would receive."""
    known = labels.new_zeros(graph.num_nodes, labels.shape[1])
    known[torch.tensor(nodes, device=labels.device)] = labels
    powers = enumerate(Transition(graph, known).powers(known, max(hops) - 1), 1)
    wanted = {hop: power for hop, power in powers if hop in hops}
    return torch.stack([wanted[hop] for hop in hops], dim=1)


def votes_heard(graph: Graph, passed: Tensor, fresh: Tensor, hops: Sequence[int]) -> Tensor:
    """Return the votes [fresh, len(hops), classes] of the nodes `fresh`, which have new edges.

    `passed` [nodes, len(hops), classes + 1] is the result of `passed_on`, with the weights in its last
    column. Votes also travel through those that have none to pass on, such as new nodes.
    `graph` has rows for the first nodes, which include `fresh`.
    """
    transition, heard = Transition(graph, passed), []
    for sums, hop in zip(passed.clone().unbind(1), hops, strict=True):
        silent = fresh[sums[fresh, -1] == 0]
        for _ in range(hop - 1):
            sums[silent] = transition(sums)[silent]
        heard.append(transition(sums)[fresh])
    return _mean(torch.stack(heard, dim=1))


def _mean(sums: Tensor) -> Tensor:
    return sums[..., :-1] / sums[..., -1:].clamp(min=1e-30)
