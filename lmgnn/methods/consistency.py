"""SCR (Zhang et al., 2021): on unlabelled nodes, the GNN should agree with a moving average of itself."""

from copy import deepcopy

import torch
from torch import Tensor

from lmgnn.config import SCRConfig
from lmgnn.data.targets import TargetType
from lmgnn.nn.backbones.base import Backbone


class Consistency:
    def __init__(self, student: Backbone, target: TargetType, config: SCRConfig) -> None:
        self.student, self.target, self.config = student, target, config
        self.teacher = deepcopy(student).requires_grad_(False).eval()

    @torch.no_grad()
    def follow(self) -> None:
        """Move the teacher's weights towards the student's. Call this once per step."""
        for ours, theirs in zip(self.teacher.parameters(), self.student.parameters(), strict=True):
            ours.lerp_(theirs, 1 - self.config.decay)
        for statistic, current in zip(self.teacher.buffers(), self.student.buffers(), strict=True):
            statistic.copy_(current)

    def confident(self, teacher_logits: Tensor, step: int) -> Tensor:
        """Return a mask [nodes] of where the teacher's confidence exceeds a falling threshold."""
        config, probabilities = self.config, self.target.expected(teacher_logits)
        threshold = config.threshold - config.fall * min((step - config.start) / config.fall_steps, 1)
        if not self.target.exclusive:
            return torch.maximum(probabilities, 1 - probabilities).mean(dim=1) > threshold
        return probabilities.amax(dim=1) > threshold

    def divergences(self, logits: Tensor, teacher_logits: Tensor) -> Tensor:
        """Return weight * KL(sharpened teacher || student) for each node, as [nodes]."""
        sharpened = teacher_logits / self.config.temperature
        targets = self.target.expected(sharpened)
        return self.config.weight * (
            self.target.losses(logits, targets) - self.target.losses(sharpened, targets)
        )
