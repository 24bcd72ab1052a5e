"""StableGNN (Fan et al., 2023): weights for a batch's graphs, under which their clusters are independent."""

from collections.abc import Callable
from typing import Self

import torch
from torch import Tensor, nn

from lmgnn.config import DebiasConfig
from lmgnn.data.targets import TargetType
from lmgnn.methods.shift.debiaser import GlobalBatch, Reweighter
from lmgnn.training.worker import GNNJob, Worker

STRENGTH = 500  # of HSIC against sum q^2: the authors' 1000 / lambda_p
RATES = {"weighted": 0.1, "published": 0.3}  # the authors' rate of 1 overshoots


def kernels(blocks: Tensor, sigma: float | None = 1.0) -> Tensor:
    """Return Gaussian kernels [blocks, graphs, graphs] of `blocks` [blocks, graphs, width].

    With `sigma=None`, the bandwidth is each block's median distance.
    """
    lengths = blocks.square().sum(dim=2)
    squares = (lengths[:, :, None] + lengths[:, None] - 2 * blocks @ blocks.mT).clamp(min=0)
    if sigma is not None:
        return (-squares / (2 * sigma**2)).exp()
    first, second = torch.triu_indices(blocks.shape[1], blocks.shape[1], 1, device=blocks.device)
    medians = squares[:, first, second].median(dim=1).values.clamp(min=1e-12)
    return (-squares / (2 * medians[:, None, None])).exp()


def hsic(grams: Tensor, shares: Tensor | None = None) -> Tensor:
    """Return HSIC summed over all pairs of the kernels `grams` [blocks, graphs, graphs].

    The graphs are weighted by the probabilities `shares` [graphs], or else uniformly.
    """
    count = grams.shape[1]
    shares = grams.new_full((count,), 1 / count) if shares is None else shares
    means = grams @ shares
    centred = grams - means[:, :, None] - means[:, None] + (means @ shares)[:, None, None]
    products = (centred.sum(dim=0).square() - centred.square().sum(dim=0)) / 2
    return shares @ products @ shares * (count / (count - 1)) ** 2


def dependence_of(blocks: Tensor, estimator: str) -> Callable[[Tensor], Tensor]:
    """Return the HSIC of `blocks` as a function of the graphs' weights.

    The `published` estimator scales the features by the weights. `weighted` treats them as probabilities.
    """
    if estimator == "published":
        return lambda shares: hsic(kernels(blocks * shares[:, None]))
    grams = kernels(blocks, None)
    return lambda shares: hsic(grams, shares)


def balance(blocks: Tensor, config: DebiasConfig) -> Tensor:
    """Return weights [graphs] that sum to 1 and reduce the dependence of `blocks` [blocks, graphs, width]."""
    dependence = dependence_of(blocks, config.estimator)
    logits = blocks.new_ones(blocks.shape[1], requires_grad=True)
    optimizer = torch.optim.Adam([logits], config.lr or RATES[config.estimator], fused=True)
    for _ in range(config.steps):
        optimizer.zero_grad()
        shares = logits.softmax(dim=0)
        (STRENGTH * config.penalty * dependence(shares) + shares.square().sum()).backward()
        optimizer.step()
    return logits.detach().softmax(dim=0)


class StableGNN(Reweighter):
    def __init__(self, config: DebiasConfig, target: TargetType, count: int, first_epoch: int) -> None:
        super().__init__(config, target, count)
        self.first_epoch = first_epoch

    @classmethod
    def build(cls, worker: Worker, job: GNNJob, output: nn.Linear | None) -> Self:
        config = worker.config
        return cls(config.debias, job.labels.target, len(job.labels.gold.get()), config.unweighted_epochs)

    def forward(self, batch: GlobalBatch) -> Tensor:
        config, losses = self.config, self.target.losses(batch.logits, batch.targets)
        if batch.epoch < self.first_epoch:
            return losses.mean()
        shares = torch.full_like(losses, 1 / len(losses))
        if config.penalty and len(losses) > 1:
            shares = balance(
                batch.hidden.detach().unflatten(1, (config.clusters, -1)).transpose(0, 1), config
            )
        self.note(batch, shares * len(shares), config.clusters)
        return shares @ losses
