"""BatchNorm over the global batch, on CPUs too, where torch's SyncBatchNorm does not run."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn


class BatchNorm(nn.BatchNorm1d):
    across_workers = False  # when set, every worker must call this module, even with no rows
    running_mean: Tensor
    running_var: Tensor
    momentum: float

    def forward(self, x: Tensor, share: Tensor | None = None) -> Tensor:
        """Normalise `x` [rows, width].

        `share` [rows] weights each row in the statistics: 1/k for a node that k workers have sampled.
        """
        if not self.training or (len(x) > 1 and not self.across_workers):
            return super().forward(x)
        share = x.new_ones(len(x)) if share is None else share
        totals = self._total(torch.cat([share @ x, share.sum()[None]]))
        count = totals[-1].detach().clamp(min=1)
        mean = totals[:-1] / count
        centred = x - mean
        variance = self._total(share @ centred.square()) / count
        with torch.no_grad():
            self.running_mean.lerp_(mean, self.momentum)
            self.running_var.lerp_(variance * count / (count - 1).clamp(min=1), self.momentum)
            self.get_buffer("num_batches_tracked").add_(1)
        return centred * ((variance + self.eps).rsqrt() * self.weight) + self.bias

    def _total(self, x: Tensor) -> Tensor:
        return SumOverWorkers.apply(x) if self.across_workers else x


def batch_norms(module: nn.Module) -> list[BatchNorm]:
    return [part for part in module.modules() if isinstance(part, BatchNorm)]


@contextmanager
def measuring(module: nn.Module) -> Iterator[None]:
    """Make a forward pass of `module`, in eval mode, overwrite BatchNorm's running statistics."""
    momenta = {norm: norm.momentum for norm in batch_norms(module)}
    for norm in momenta:
        norm.train().momentum = 1.0
    yield
    for norm, momentum in momenta.items():
        norm.eval().momentum = momentum


class SumOverWorkers(torch.autograd.Function):
    """A differentiable all-reduce. Every worker's loss depends on the sum, so its gradient is summed too."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        dist.all_reduce(total := x.clone())
        return total

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Tensor:
        return SumOverWorkers.apply(gradients[0].contiguous())
