"""DGNN (Fan et al., 2022): weights for the labelled nodes, under which the hidden dimensions decorrelate."""

from collections.abc import Callable
from typing import Self

import torch
from torch import Tensor, nn

from lmgnn.config import DebiasConfig
from lmgnn.data.dataset import Dataset
from lmgnn.data.targets import TargetType
from lmgnn.errors import UserError
from lmgnn.graph.devices import to_device
from lmgnn.methods.shift.debiaser import GlobalBatch, Reweighter
from lmgnn.training.worker import GNNJob, Worker


def decorrelation(hidden: Tensor, weights: Tensor, importance: Tensor | None = None) -> Tensor:
    """Return the decorrelation penalty of `hidden` H [nodes, width] under `weights` w [nodes].

    VD's is sum_jk C_jk^2. With each dimension's `importance` a, DVD's is sum_j (sum_k a_k |C_jk|)^2.
    C_jk = mean(w H_j H_k) - mean(w H_j) mean(w H_k), for j other than k.
    """
    weighted = hidden * weights[:, None] / len(hidden)
    means = weighted.sum(dim=0)
    covariances = (weighted.T @ hidden - means.outer(means)) * (
        1 - torch.eye(len(means), device=means.device)
    )
    return (covariances if importance is None else covariances.abs() @ importance).square().sum()


def importance_of(output: Tensor) -> Tensor:
    """Return each dimension's variance [width] across the classes of the output weights [classes, width]."""
    return output.detach().var(dim=0, correction=0)


class VD(Reweighter):
    """Variable decorrelation, which learns a weight for each training node.

    The network's loss and the weights' loss are added. Each reaches only its own parameters, so one Adam
    optimiser acts as two.
    """

    def __init__(
        self,
        config: DebiasConfig,
        target: TargetType,
        count: int,
        importance: Callable[[], Tensor | None] = lambda: None,
    ) -> None:
        super().__init__(config, target, count)
        self.roots, self.importance = nn.Parameter(torch.ones(count)), importance

    @classmethod
    def build(cls, worker: Worker, job: GNNJob, output: nn.Linear | None) -> Self:
        return cls(worker.config.debias, job.labels.target, len(job.labels.gold.get()))

    def forward(self, batch: GlobalBatch) -> Tensor:
        config, weights = self.config, self.roots[to_device(batch.places, self.roots.device)].square()
        self.note(batch, weights, blocks=batch.hidden.shape[1])
        of_weights = (
            config.penalty * decorrelation(batch.hidden.detach(), weights, self.importance())
            + config.lambda1 * weights.square().mean()
            + config.lambda2 * (weights.mean() - 1) ** 2
        )
        of_network = (weights.detach() * self.target.losses(batch.logits, batch.targets)).mean()
        return of_network + (of_weights - of_weights.detach())  # so the reported loss is the network's


class DVD(VD):
    """VD with each dimension weighted by how much it tells the classes apart."""

    @classmethod
    def build(cls, worker: Worker, job: GNNJob, output: nn.Linear | None) -> Self:
        def importance() -> Tensor:
            assert output is not None
            each = importance_of(output.weight)
            return each / each.sum() if worker.config.gnn.spec.head_groups else each  # as in the authors' GAT

        return cls(worker.config.debias, job.labels.target, len(job.labels.gold.get()), importance)

    @classmethod
    def check(cls, name: str, data: Dataset) -> list[str]:
        if len(data.classes) < 2:
            raise UserError(f"debias.name={name} compares classes or targets, and there is only one. Use vd.")
        return []
