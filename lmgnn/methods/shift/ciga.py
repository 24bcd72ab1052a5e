"""CIGA's loss (Chen et al., 2022). `SubgraphNetwork` chooses the subgraphs."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from lmgnn.data.dataset import Dataset
from lmgnn.errors import UserError
from lmgnn.methods.shift.debiaser import Debiaser, GlobalBatch


def contrast(vectors: Tensor, classes: Tensor) -> Tensor:
    """Return the supervised contrastive loss of `vectors` [graphs, width], at temperature 1.

    It is the mean over the graphs that share their class with another graph of the batch.
    """
    units, others = normalize(vectors), ~torch.eye(len(vectors), dtype=torch.bool, device=vectors.device)
    alike = (classes[:, None] == classes) & others
    logs = (units @ units.T).masked_fill(~others, -1e4).log_softmax(dim=1)
    each = -(logs * alike).sum(dim=1) / alike.sum(dim=1).clamp(min=1)
    return each.sum() / alike.any(dim=1).sum().clamp(min=1)


def hinge(invariant: Tensor, spurious: Tensor) -> Tensor:
    """Return the mean of the `spurious` losses [graphs] that exceed the `invariant` subgraph's loss."""
    worse = spurious > invariant
    return (spurious * worse).sum() / (worse.sum() + 1e-6)


class CIGA(Debiaser):
    @classmethod
    def check(cls, name: str, data: Dataset) -> list[str]:
        if data.train.labels.ndim == 2:
            raise UserError(f"debias.name={name} compares classes, so it needs one class for each graph.")
        return []

    def forward(self, batch: GlobalBatch) -> Tensor:
        config, losses = self.config, self.target.losses(batch.logits, batch.targets)
        penalty = config.alpha * contrast(batch.extras["contrasted"], batch.targets.argmax(dim=1))
        if config.version == 2:
            spurious = self.target.losses(batch.extras["spurious"], batch.targets)
            penalty = penalty + config.beta * hinge(losses, spurious)
        return losses.mean() + config.penalty * penalty
