"""The baselines that compare the risks R_e of environments: IRM, IB-IRM, V-REx and GroupDRO."""

from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from lmgnn.config import DebiasConfig
from lmgnn.data.dataset import Dataset
from lmgnn.data.targets import TargetType
from lmgnn.errors import UserError
from lmgnn.graph.devices import to_device
from lmgnn.io.sharded import Array
from lmgnn.methods.shift.debiaser import Debiaser, GlobalBatch
from lmgnn.training.worker import GNNJob, Worker

DRO_RATE = 0.01


class ByEnvironment(Debiaser):
    """A debiaser that compares environments. A step uses only the environments present in its batch."""

    def __init__(self, config: DebiasConfig, target: TargetType, environments: Array) -> None:
        super().__init__(config, target)
        self.environments = environments  # of each training example, numbered from 0

    @classmethod
    def build(cls, worker: Worker, job: GNNJob, output: nn.Linear | None) -> Self:
        given, random = job.inputs.structure.get().environments, np.random.default_rng(worker.key(0))
        environments = random.integers(2, size=len(job.labels.gold.get())) if given is None else given
        return cls(worker.config.debias, job.labels.target, environments)

    @classmethod
    def check(cls, name: str, data: Dataset) -> list[str]:
        if data.environments is None:
            return ["No data.environment is given, so the training examples get one of two at random."]
        if not data.environments.any():
            raise UserError(f"debias.name={name} compares environments, and training has only one.")
        return []

    def means(self, values: Tensor, batch: GlobalBatch) -> tuple[Tensor, Tensor]:
        """Return the environments present in `batch`, and the mean of `values` [examples] in each."""
        found = np.unique(self.environments[batch.places], return_inverse=True, return_counts=True)
        present, numbers, counts = (to_device(each, values.device) for each in found)
        return present, values.new_zeros(len(present)).index_add(0, numbers, values) / counts


class IRM(ByEnvironment):
    """IRM, whose penalty is mean_e (dR_e / dt)^2, where t = 1 multiplies the logits."""

    def forward(self, batch: GlobalBatch) -> Tensor:
        factors = batch.logits.new_ones(len(batch.logits), 1, requires_grad=True)
        losses = self.target.losses(batch.logits * factors, batch.targets)
        (slopes,) = torch.autograd.grad(losses.sum(), factors, create_graph=True)
        penalty = self.means(slopes[:, 0], batch)[1].square().mean()
        return losses.mean() + self.config.penalty * penalty


class IBIRM(IRM):
    """IRM, plus the variance of the last hidden layer."""

    def forward(self, batch: GlobalBatch) -> Tensor:
        variance = batch.hidden.var(dim=0).mean() if len(batch.hidden) > 1 else 0
        return super().forward(batch) + self.config.penalty * self.config.bottleneck * variance


class VREx(ByEnvironment):
    """V-REx, whose penalty is the variance of the risks, Var_e(R_e)."""

    def forward(self, batch: GlobalBatch) -> Tensor:
        losses = self.target.losses(batch.logits, batch.targets)
        risks = self.means(losses, batch)[1]
        return losses.mean() + self.config.penalty * risks.var(correction=int(len(risks) > 1))


class GroupDRO(ByEnvironment):
    """GroupDRO, whose loss is sum_e q_e R_e, where each step multiplies q_e by exp(rate R_e)."""

    log_shares: Tensor

    def __init__(self, config: DebiasConfig, target: TargetType, environments: Array) -> None:
        super().__init__(config, target, environments)
        self.register_buffer("log_shares", torch.zeros(environments.max() + 1))

    def forward(self, batch: GlobalBatch) -> Tensor:
        present, risks = self.means(self.target.losses(batch.logits, batch.targets), batch)
        self.log_shares[present] += self.config.penalty * (self.config.lr or DRO_RATE) * risks.detach()
        return self.log_shares[present].softmax(dim=0) @ risks
