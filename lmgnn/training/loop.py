"""The training loop of every phase and method."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor, nn

from lmgnn.errors import UserError
from lmgnn.store import Array
from lmgnn.training.weights import Weights, export, restore
from lmgnn.training.worker import Worker

BLAS_LIMIT = 2**30  # elements in one dot product


@dataclass(frozen=True)
class Step:
    number: int  # within the phase, from 0
    key: int  # for sampling; the same on every rank


class Objective(nn.Module, ABC):
    """The modules that a phase trains, with its batches and its loss."""

    @abstractmethod
    def batches(self, random: np.random.Generator) -> list[Array]:
        """One epoch of global batches: the same on every rank, and as many in every epoch."""

    @abstractmethod
    def losses(self, batch: Array, step: Step) -> Iterator[Tensor]:
        """This rank's part of the loss, in pieces that fit in memory. All ranks' pieces add up to it."""

    def validate(self) -> float | None:
        """A score by which to keep the best epoch, the same on every rank. With None, the last is kept."""
        return None


@dataclass(frozen=True)
class Plan:
    phase: int  # its number in the run, from 1; all randomness is keyed on it
    epochs: int
    optimizer: torch.optim.Optimizer
    rate: Callable[[int, int], float] = lambda step, steps: 1.0  # the factor on each learning rate
    clip: float | None = None
    patience: int | None = None


@dataclass(frozen=True)
class Epoch:
    loss: float
    valid: float | None


@dataclass
class Best:
    score: float = -math.inf
    improved: int = 0  # the last epoch that raised the score
    weights: Weights = field(default_factory=dict)

    def consider(self, objective: Objective, epoch: int) -> float | None:
        with torch.no_grad():
            score = objective.eval().validate()
        if score is not None and score >= self.score:  # of two equal scores, the later is better trained
            self.improved = epoch if score > self.score else self.improved
            self.score, self.weights = score, export(objective)
        return score


def fit(worker: Worker, objective: Objective, plan: Plan) -> list[Epoch]:
    """Train `objective` in place, on all ranks together, and leave it at its best epoch."""
    parameters = [p for group in plan.optimizer.param_groups for p in group["params"]]
    rates = [group["lr"] for group in plan.optimizer.param_groups]
    shared = _gradient_buffer(parameters)
    gradients, loss = shared[:-1], shared[-1]
    history, best = [], Best()
    valid = best.consider(objective, 0)

    for epoch in range(plan.epochs):
        objective.train()
        batches = objective.batches(np.random.default_rng(worker.key(plan.phase, epoch)))
        steps, total = plan.epochs * len(batches), 0.0
        for step, batch in enumerate(batches, epoch * len(batches)):
            torch.manual_seed(worker.key(plan.phase, epoch, step, worker.ranks.rank))
            shared.zero_()
            for piece in objective.losses(batch, Step(step, worker.key(plan.phase, epoch, step))):
                piece.backward()
                loss += piece.detach()
            worker.ranks.sum_(shared)

            norm = math.sqrt(sum(part.dot(part).item() for part in gradients.split(BLAS_LIMIT)))
            if not math.isfinite(loss.item() + norm):
                raise UserError(f"Training diverged at step {step + 1}: not finite. Lower the learning rate.")
            if plan.clip is not None and norm > plan.clip:
                gradients *= plan.clip / norm
            for group, rate in zip(plan.optimizer.param_groups, rates, strict=True):
                group["lr"] = rate * plan.rate(step, steps)
            plan.optimizer.step()
            total += loss.item()
            worker.report((step + 1) / steps, _note(epoch, total / (step % len(batches) + 1), valid))

        valid = best.consider(objective, epoch + 1)
        history.append(Epoch(total / len(batches), valid))
        if plan.patience is not None and epoch + 1 - best.improved >= plan.patience:
            break

    restore(objective, best.weights)
    objective.eval().zero_grad()
    return history


def even_batches(nodes: Array, size: int) -> list[Array]:
    """Batches of at most `size`, without a small last one, whose few nodes would count as a whole step."""
    return np.array_split(nodes, -(-len(nodes) // size))


def _gradient_buffer(parameters: list[Tensor]) -> Tensor:
    """Every gradient as a view of one tensor, with the loss at its end: a step is one all-reduce."""
    buffer = parameters[0].new_zeros(sum(p.numel() for p in parameters) + 1)
    for parameter, view in zip(parameters, buffer[:-1].split([p.numel() for p in parameters]), strict=True):
        parameter.grad = view.view_as(parameter)
    return buffer


def _note(epoch: int, loss: float, valid: float | None) -> str:
    return f"epoch {epoch + 1}, loss {loss:.3f}" + ("" if valid is None else f", valid {valid:.4f}")
