"""The base classes of the methods against distribution shift, which turn a global batch into a loss."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from lmgnn.config import DebiasConfig
from lmgnn.data.dataset import Dataset
from lmgnn.data.targets import TargetType
from lmgnn.graph.devices import to_device
from lmgnn.io.sharded import Array
from lmgnn.training.worker import GNNJob, Worker


@dataclass(frozen=True)
class GlobalBatch:
    """A global batch, with gradients, and the same on every worker."""

    places: Array  # [examples], indices into the training examples
    logits: Tensor
    targets: Tensor
    hidden: Tensor  # [examples, width]: what the last linear map reads
    epoch: int = 0
    extras: dict[str, Tensor] = field(default_factory=dict)  # further outputs of a method's own network


class Debiaser(nn.Module, ABC):
    def __init__(self, config: DebiasConfig, target: TargetType) -> None:
        super().__init__()
        self.config, self.target = config, target

    @classmethod
    def build(cls, worker: Worker, job: GNNJob, output: nn.Linear | None) -> "Debiaser":
        """Build the debiaser for a phase.

        `output` is the linear layer after a node GNN's last hidden layer.
        """
        return cls(worker.config.debias, job.labels.target)

    @classmethod
    def check(cls, name: str, data: Dataset) -> list[str]:
        """Raise `UserError` if `debias.name=name` cannot train on `data`. Return notes for the log."""
        return []

    @abstractmethod
    def forward(self, batch: GlobalBatch) -> Tensor: ...


class Reweighter(Debiaser):
    """A debiaser that weights the examples.

    For the report, it records each example's latest weight and the weights' effect on the correlations.
    """

    weights: Tensor  # [training examples]
    correlation: Tensor  # [2]: without the weights and with them, as a moving mean over the steps

    def __init__(self, config: DebiasConfig, target: TargetType, count: int) -> None:
        super().__init__(config, target)
        self.register_buffer("weights", torch.ones(count))
        self.register_buffer("correlation", torch.zeros(2))

    @torch.no_grad()
    def note(self, batch: GlobalBatch, weights: Tensor, blocks: int) -> None:
        self.weights[to_device(batch.places, weights.device)] = weights
        now = torch.stack(
            [mean_correlation(batch.hidden, w, blocks) for w in (torch.ones_like(weights), weights)]
        )
        self.correlation.lerp_(now, torch.where(self.correlation.any(), 0.1, 1.0).to(now.dtype))


def mean_correlation(hidden: Tensor, weights: Tensor, blocks: int) -> Tensor:
    """Return the mean absolute weighted Pearson correlation between columns of `hidden` [examples, width].

    The columns are split into `blocks` equal groups. Only non-constant columns in different groups are
    paired.
    """
    shares = weights / weights.sum().clamp(min=1e-12)
    centred = (hidden - shares @ hidden) * shares.sqrt()[:, None]
    lengths = centred.norm(dim=0)
    units, varies = centred / lengths.clamp(min=1e-12), lengths > 1e-6
    block = torch.arange(hidden.shape[1], device=hidden.device) * blocks // hidden.shape[1]
    counted = (block[:, None] != block) & varies[:, None] & varies
    return ((units.T @ units).abs() * counted).sum() / counted.sum().clamp(min=1)
