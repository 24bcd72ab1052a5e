"""Target types: classification or regression of nodes, pairs or graphs, each with its loss."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from lmgnn.config import Metric, direction
from lmgnn.data.dataset import Dataset
from lmgnn.data.metrics import score
from lmgnn.data.store import Manifest
from lmgnn.io.sharded import Array


@dataclass(frozen=True)
class TargetType(ABC):
    """A kind of label, with its loss and the conversions between labels, targets and logits."""

    width: int  # the number of model outputs, which are called logits in regression too

    @property
    def exclusive(self) -> bool:
        """Whether the outputs compete, as the classes of a softmax do."""
        return False

    @property
    def answers(self) -> int:
        """The number of terms that one example's loss averages over."""
        return 1 if self.exclusive else self.width

    @abstractmethod
    def targets(self, labels: Array) -> Tensor:
        """Convert `Examples.labels` to float targets [examples, width], with NaN for a missing one."""

    @abstractmethod
    def expected(self, logits: Tensor, temperature: float = 1.0) -> Tensor:
        """Convert logits [examples, width] to soft targets: probabilities, or standardised numbers."""

    @abstractmethod
    def logits(self, expected: Tensor, floor: float) -> Tensor:
        """Convert soft targets [examples, width] to logits. `floor` keeps their logarithms finite."""

    @abstractmethod
    def losses(self, logits: Tensor, targets: Tensor) -> Tensor:
        """Return the losses [examples] over the targets that are not missing. Gradients reach `targets`."""

    def score(self, metric: Metric | None, logits: Array, labels: Array) -> float | None:
        assert metric is not None
        return score(metric, self.in_units(logits), labels)

    def merit(self, metric: Metric | None, logits: Array, labels: Array) -> float:
        """Return the score, signed so that higher is better, or 0 if it is undefined."""
        return direction(metric) * (self.score(metric, logits, labels) or 0.0)

    def in_units(self, logits: Array) -> Array:
        """Convert regression outputs back to the labels' units. Class logits stay as they are."""
        return logits


@dataclass(frozen=True)
class Classification(TargetType):
    multilabel: bool

    @property
    def exclusive(self) -> bool:
        return not self.multilabel

    def targets(self, labels: Array) -> Tensor:
        """Return 0/1 targets [examples, width], NaN if missing. Classes unseen in training are dropped."""
        if self.exclusive:
            return torch.tensor(labels[:, None] == np.arange(self.width)).float()
        targets = torch.tensor(labels[:, : self.width]).float()
        return targets.masked_fill_(targets < 0, torch.nan)

    def expected(self, logits: Tensor, temperature: float = 1.0) -> Tensor:
        return (logits / temperature).sigmoid() if self.multilabel else (logits / temperature).softmax(dim=1)

    def logits(self, expected: Tensor, floor: float) -> Tensor:
        logs = (expected + floor).log()
        return logs - (1 - expected + floor).log() if self.multilabel else logs

    def losses(self, logits: Tensor, targets: Tensor) -> Tensor:
        if self.exclusive:
            return -(targets * logits.log_softmax(dim=1)).sum(dim=1)
        return _mean(
            binary_cross_entropy_with_logits(logits, targets.nan_to_num(), reduction="none"), targets
        )


@dataclass(frozen=True)
class Regression(TargetType):
    """Numeric targets, trained by squared error in standard deviations of the training labels."""

    centre: tuple[float, ...]
    scale: tuple[float, ...]

    def targets(self, labels: Array) -> Tensor:
        return torch.tensor((labels - np.array(self.centre)) / np.array(self.scale)).float()

    def expected(self, logits: Tensor, temperature: float = 1.0) -> Tensor:
        return logits.clone()

    def logits(self, expected: Tensor, floor: float) -> Tensor:
        return expected

    def losses(self, logits: Tensor, targets: Tensor) -> Tensor:
        return _mean((logits - targets.nan_to_num()).square(), targets)

    def in_units(self, logits: Array) -> Array:
        return np.asarray(logits * np.array(self.scale) + np.array(self.centre))


def target_type_of(data: Dataset | Manifest) -> TargetType:
    if not data.regression:
        return Classification(len(data.classes), data.multilabel)
    centre, scale = np.nanmean(data.train.labels, axis=0), np.nanstd(data.train.labels, axis=0)
    return Regression(
        len(data.classes), tuple(centre.tolist()), tuple(np.where(scale > 0, scale, 1).tolist())
    )


def _mean(losses: Tensor, targets: Tensor) -> Tensor:
    given = ~targets.isnan()
    return (losses * given).sum(dim=1) / given.sum(dim=1).clamp(min=1)
