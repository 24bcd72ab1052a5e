"""An ensemble of predictions: a weighted sum of their logits, with one scalar weight for each member."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from lmgnn.config import Metric
from lmgnn.data.dataset import Examples
from lmgnn.data.targets import TargetType
from lmgnn.graph.csr import Graph
from lmgnn.io.sharded import Array, Ref, RowSource
from lmgnn.methods.ensemble.label_propagation import NEIGHBOURS
from lmgnn.methods.ensemble.linear import minimise

EnsembleWeights = dict[str, float]  # the weight of each member, by name
MODEL, EMBEDDINGS, WORDS = "best phase", "embeddings", "words"
PATTERN, BY_DEGREE, PRIOR = "pattern of neighbours", "neighbours by degree", "class frequency"
FLOOR = 0.02  # keeps the log finite for a class that no neighbour has
PULL = 4.0  # the L2 penalty towards the initial weights, relative to the summed loss
SCALES = (0.5, 1, 2, 4)
BOOSTS = (0.25, 0.5, 0.75, 1.0)  # of rare classes


@dataclass(frozen=True)
class Members:
    """The predictions that an ensemble combines."""

    target: TargetType
    graph: Ref[Graph]
    prior: Array  # [classes]: the share of the training nodes in each
    logits: Mapping[str, RowSource]
    shares: Mapping[str, RowSource] = field(default_factory=dict)  # of each class around a node

    def take(self, nodes: Array) -> Iterator[tuple[str, Tensor]]:
        """Yield each member's name and its logits [nodes, classes]."""
        for name, rows in self.logits.items():
            yield name, torch.from_numpy(rows.take(nodes)).float()
        for name, rows in self.shares.items():
            yield name, (term := self.target.logits(torch.from_numpy(rows.take(nodes)).float(), FLOOR))
            if name == NEIGHBOURS:  # many neighbours are stronger evidence than few
                offsets = self.graph.get().offsets
                degrees = torch.from_numpy(offsets[nodes + 1] - offsets[nodes])
                yield BY_DEGREE, term * degrees.log1p()[:, None] / 2
        yield PRIOR, self.target.logits(torch.tensor(self.prior), 1e-6).expand(len(nodes), -1)

    def combined(self, nodes: Array, ensemble: EnsembleWeights) -> Array:
        total = torch.zeros(len(nodes), self.target.width)
        for name, term in self.take(nodes):
            total.add_(term, alpha=ensemble.get(name, 0.0))
        return total.numpy()


def fit_ensemble_weights(
    members: Members, leaders: Collection[str], valid: Examples, metric: Metric, steps: int
) -> EnsembleWeights:
    """Return the weights that minimise the loss on `valid`.

    A small validation set cannot determine many weights, but it can tell which of the `leaders` predicts well
    alone. So the initial weights are mostly a mixture of the leaders at several scales, weighted by
    likelihood. If one member alone has a better `metric`, they move towards it in up to so many `steps`.
    """
    names, parts = zip(*members.take(valid.rows), strict=True)
    stacked, targets = torch.stack(parts, dim=-1), members.target.targets(valid.labels)

    def negative_log_likelihood(weights: Tensor) -> Tensor:
        """Return the ensemble's loss with these weights, summed over the validation examples."""
        return members.target.losses(stacked @ weights, targets).sum() * members.target.answers

    alone = torch.eye(len(names))
    singles = torch.stack([scale * alone[names.index(name)] for name in leaders for scale in SCALES])
    usual = torch.tensor([0.6 if name == MODEL else 0.2 * (name in members.logits) for name in names])
    first = (
        0.7 * torch.stack([-negative_log_likelihood(each) for each in singles]).softmax(dim=0) @ singles
        + 0.3 * usual
    )
    fitted = first.clone()

    def loss() -> Tensor:
        return (negative_log_likelihood(fitted) + PULL * (fitted - first).square().sum()) / len(valid)

    minimise(loss, [fitted], steps=60)
    boosts = BOOSTS if metric.endswith("f1") else ()  # the likeliest class is not the best guess for F1
    candidates = [fitted.detach() - boost * alone[names.index(PRIOR)] for boost in (0, *boosts)]

    def merit(weights: Tensor) -> float:
        return members.target.merit(metric, (stacked @ weights).numpy(), valid.labels)

    best, leader = max(candidates, key=merit), max(alone, key=merit)
    goal = merit(leader)  # its lead is often luck, so the other members keep as much weight as they can
    mixtures = (best.lerp(leader, step / steps) for step in range(steps))
    best = next((each for each in mixtures if merit(each) >= goal), leader)
    return dict(zip(names, np.round(best.tolist(), 6).tolist(), strict=True))
