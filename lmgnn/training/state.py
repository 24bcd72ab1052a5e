"""The state that the training loop needs to resume a phase. It does not depend on the workers.

There is no random state to keep. Every draw is keyed on the seed, the phase and the step.
"""

import math
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from lmgnn.training.weights import Weights, export, restore, under


@dataclass(frozen=True)
class Epoch:
    loss: float
    valid: float | None


@dataclass(frozen=True)
class LogEntry:
    """A point on the loss curve, for a phase that has too few epochs to plot by epoch."""

    step: int
    loss: float  # the mean since the previous entry
    hop_weights: list[float] | None


@dataclass
class TrainerState:
    step: int = 0  # the next step, which also decides the learning rate
    loss: float = 0.0  # summed over this epoch's steps
    history: list[Epoch] = field(default_factory=list)
    valid: float | None = None  # the latest score
    best: float = -math.inf  # the best score, signed so that higher is better
    improved: int = 0  # the last epoch that raised the score
    seconds: float = 0.0
    finished: bool = False
    timed_out: bool = False  # whether the run's time limit has ended the loop
    trace: list[LogEntry] = field(default_factory=list)
    checks: list[float] = field(default_factory=list)  # the results of `Objective.check`
    untraced: float = 0.0  # the loss, summed since the last `LogEntry`


@dataclass(frozen=True)
class TrainerSnapshot:
    position: TrainerState
    arrays: Weights  # once finished, the trained weights; until then `now.*`, `best.*` and `optimizer.*`

    @classmethod
    def paused(
        cls, position: TrainerState, now: dict[str, Tensor], best: Weights, optimizer: torch.optim.Optimizer
    ) -> "TrainerSnapshot":
        state = optimizer.state_dict()["state"]
        moments = {f"{number}.{name}": t for number, each in state.items() for name, t in each.items()}
        parts = {"now": export(now), "best": best, "optimizer": export(moments)}
        return cls(
            position, {f"{part}.{name}": a for part, each in parts.items() for name, a in each.items()}
        )

    def resume(
        self, now: dict[str, Tensor], optimizer: torch.optim.Optimizer
    ) -> tuple[TrainerState, Weights]:
        """Fill `now` and `optimizer`, and return the position and the best weights so far."""
        restore(now, under("now", self.arrays))
        state: dict[int, dict[str, Tensor]] = {}
        for key, array in under("optimizer", self.arrays).items():
            number, _, name = key.partition(".")
            state.setdefault(int(number), {})[name] = torch.tensor(array)
        optimizer.load_state_dict(optimizer.state_dict() | {"state": state})
        return replace(self.position), under("best", self.arrays)
