"""The baselines that compare the risks R_e of environments: IRM, IB-IRM, V-REx and GroupDRO."""

import torch
from torch import Tensor

from lmgnn.config import DebiasConfig
from lmgnn.methods.shift.debiaser import Debiaser, Seen
from lmgnn.store import Array
from lmgnn.tasks.task import Task

DRO_RATE = 0.01


class ByEnvironment(Debiaser):
    """Only the environments that a batch has count in its step."""

    def __init__(self, config: DebiasConfig, task: Task, environments: Array) -> None:
        super().__init__(config, task)
        self.environments = environments  # of each training example, numbered from 0

    def means(self, values: Tensor, seen: Seen) -> tuple[Tensor, Tensor]:
        """The batch's environments, and the mean of `values` in each."""
        own = torch.tensor(self.environments[seen.places.cpu().numpy()], device=values.device)
        present, numbers, counts = own.unique(return_inverse=True, return_counts=True)
        return present, values.new_zeros(len(present)).index_add(0, numbers, values) / counts


class IRM(ByEnvironment):
    """mean_e (dR_e / dt)^2, where t = 1 multiplies the logits. IB-IRM adds the hidden layer's variance."""

    def forward(self, seen: Seen) -> Tensor:
        factors = seen.logits.new_ones(len(seen.logits), 1, requires_grad=True)
        losses = self.task.losses(seen.logits * factors, seen.targets)
        (slopes,) = torch.autograd.grad(losses.sum(), factors, create_graph=True)
        penalty = self.means(slopes[:, 0], seen)[1].square().mean()
        if self.config.name == "ibirm" and len(losses) > 1:
            penalty = penalty + self.config.bottleneck * seen.hidden.var(dim=0).mean()
        return losses.mean() + self.config.penalty * penalty


class VREx(ByEnvironment):
    """Var_e(R_e)."""

    def forward(self, seen: Seen) -> Tensor:
        losses = self.task.losses(seen.logits, seen.targets)
        risks = self.means(losses, seen)[1]
        return losses.mean() + self.config.penalty * risks.var(correction=int(len(risks) > 1))


class GroupDRO(ByEnvironment):
    """sum_e q_e R_e, where q_e grows by exp(rate R_e) at each step."""

    log_shares: Tensor

    def __init__(self, config: DebiasConfig, task: Task, environments: Array) -> None:
        super().__init__(config, task, environments)
        self.register_buffer("log_shares", torch.zeros(environments.max() + 1))

    def forward(self, seen: Seen) -> Tensor:
        present, risks = self.means(self.task.losses(seen.logits, seen.targets), seen)
        self.log_shares[present] += self.config.penalty * (self.config.lr or DRO_RATE) * risks.detach()
        return self.log_shares[present].softmax(dim=0) @ risks
