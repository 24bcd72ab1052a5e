"""Node classification, with one class per node or several."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from lmgnn.store import Array


@dataclass(frozen=True)
class NodeClassification:
    num_classes: int
    multilabel: bool

    @property
    def answers(self) -> int:
        """How many a node's loss is the mean of."""
        return self.num_classes if self.multilabel else 1

    def targets(self, labels: Array) -> Tensor:
        """Labels as [nodes, classes] of 0 and 1, without the classes that training never saw."""
        return torch.tensor(
            labels[:, : self.num_classes]
            if self.multilabel
            else labels[:, None] == np.arange(self.num_classes)
        ).float()

    def probabilities(self, logits: Tensor) -> Tensor:
        return logits.sigmoid() if self.multilabel else logits.softmax(dim=1)

    def logits(self, probabilities: Tensor, floor: float) -> Tensor:
        """The inverse, kept finite by `floor`."""
        logs = (probabilities + floor).log()
        return logs - (1 - probabilities + floor).log() if self.multilabel else logs

    def losses(self, logits: Tensor, targets: Tensor) -> Tensor:
        """[nodes]: the cross-entropy against soft targets. Gradients reach the targets too."""
        if self.multilabel:
            return binary_cross_entropy_with_logits(logits, targets, reduction="none").mean(dim=1)
        return -(targets * logits.log_softmax(dim=1)).sum(dim=1)
