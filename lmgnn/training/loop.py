"""The training loop of every phase and method."""

import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from lmgnn.config import direction
from lmgnn.errors import UserError
from lmgnn.graph.devices import seed_torch
from lmgnn.io.sharded import Array
from lmgnn.training.state import Epoch, LogEntry, TrainerSnapshot, TrainerState
from lmgnn.training.weights import export, restore
from lmgnn.training.worker import Worker

BLAS_LIMIT = 2**30  # elements in one dot product


@dataclass(frozen=True)
class Step:
    number: int  # within the phase, from 0
    key: int  # for sampling; the same on every rank
    epoch: int = 0


class Objective(nn.Module, ABC):
    """The modules that a phase trains, with its batches and its loss."""

    @abstractmethod
    def batches(self, random: np.random.Generator) -> list[Array]:
        """Return one epoch of global batches, the same on every rank and equally many in every epoch."""

    @abstractmethod
    def losses(self, batch: Array, step: Step) -> Iterator[Tensor]:
        """Yield this rank's part of the loss in pieces that fit in memory.

        The pieces of all ranks sum to the loss of the global batch.
        """

    def prefetch(self, batch: Array, step: Step) -> None:
        """Start loading the inputs of the next step. This is called before the current backward pass."""

    def validate(self) -> float | None:
        """Return the validation score, the same on every rank, or None to keep the last epoch's weights."""
        return None

    def final_arrays(self) -> dict[str, Array]:
        """Return the entries of the state that are computed once, after the last step."""
        return {}

    def hop_weights(self) -> list[float] | None:
        return None

    def trainable_state_dict(self) -> dict[str, Tensor]:
        """Return every tensor that training may change. An encoder's frozen weights can be loaded again."""
        state = self.state_dict(keep_vars=True).items()
        return {name: t.detach() for name, t in state if t.requires_grad or not isinstance(t, nn.Parameter)}


@dataclass(frozen=True)
class LoopConfig:
    phase: int  # its number in the run, from 1; all randomness is keyed on it
    epochs: int
    optimizer: torch.optim.Optimizer
    rate: Callable[[int, int], float] = lambda step, steps: 1.0  # the factor on each learning rate
    clip: float | None = None
    patience: int | None = None
    trace_points: int = 0  # the most `LogEntry` records to write
    preparation: int = 0  # epochs after which the optimiser's state and the best score are reset
    lr_key: str = "gnn.lr"  # the setting to name if training diverges


def fit(
    worker: Worker, objective: Objective, loop: LoopConfig, start: TrainerSnapshot | None = None
) -> TrainerSnapshot:
    """Train `objective` on all ranks together, until the phase ends or a checkpoint is due.

    Pass the returned snapshot as `start` to continue exactly as if there had been no pause. A finished
    snapshot holds the weights of the best epoch.
    """
    parameters = [p for group in loop.optimizer.param_groups for p in group["params"]]
    rates = [group["lr"] for group in loop.optimizer.param_groups]
    shared = _gradient_buffer(parameters)
    gradients, loss, due = shared[:-2], shared[-2], shared[-1]
    at, best = (
        (TrainerState(), {})
        if start is None
        else start.resume(objective.trainable_state_dict(), loop.optimizer)
    )
    began, pause = time.monotonic(), False

    def judge(epoch: int) -> None:
        nonlocal best
        with torch.no_grad():
            at.valid = objective.eval().validate()
        merit = -math.inf if at.valid is None else direction(worker.config.metric) * at.valid
        if at.valid is not None and merit >= at.best:  # of two equal scores, the later is better trained
            at.improved = epoch if merit > at.best else at.improved
            at.best, best = merit, export(objective.trainable_state_dict())

    if start is None:
        judge(0)
    for epoch in range(len(at.history), loop.epochs):
        objective.train()
        batches = objective.batches(np.random.default_rng(worker.key(loop.phase, epoch)))
        steps, first = loop.epochs * len(batches), epoch * len(batches)
        if 0 < epoch == loop.preparation and at.step == first:
            loop.optimizer.state.clear()
            at.best, best = -math.inf, {}
        for step in range(at.step, first + len(batches)):
            if pause:
                at.seconds += time.monotonic() - began
                if worker.ranks.rank > 0:
                    return TrainerSnapshot(
                        at, {}
                    )  # all ranks have the same state, and only rank 0's is saved
                return TrainerSnapshot.paused(at, objective.trainable_state_dict(), best, loop.optimizer)
            seed_torch(worker.key(loop.phase, epoch, step, worker.ranks.rank))
            shared.zero_()
            now, following = (Step(n, worker.key(loop.phase, epoch, n), epoch) for n in (step, step + 1))
            for number, piece in enumerate(objective.losses(batches[step - first], now)):
                if number == 0 and step + 1 < first + len(batches):
                    objective.prefetch(batches[step + 1 - first], following)
                piece.backward()
                loss += piece.detach()
            due += time.monotonic() - began >= worker.config.checkpoint_seconds  # all ranks must agree
            worker.ranks.sum_(shared)

            norm = math.sqrt(sum(part.dot(part).item() for part in gradients.split(BLAS_LIMIT)))
            if not math.isfinite(loss.item() + norm):
                raise UserError(
                    f"Training diverged at step {step + 1} of phase {loop.phase}: the loss or its gradient "
                    f"is not finite. Start again with a lower {loop.lr_key} and overwrite=true."
                )
            if loop.clip is not None and norm > loop.clip:
                gradients *= loop.clip / norm
            for group, rate in zip(loop.optimizer.param_groups, rates, strict=True):
                group["lr"] = rate * loop.rate(step, steps)
            loop.optimizer.step()
            at.step, at.loss, pause = step + 1, at.loss + loss.item(), bool(due)
            _trace(at, objective, loss.item(), loop.trace_points, steps)
            worker.report(at.step / steps, _note(epoch, at.loss / (at.step - first), at.valid))

        judge(epoch + 1)
        at.history, at.loss = [*at.history, Epoch(at.loss / len(batches), at.valid)], 0.0
        if loop.patience is not None and epoch + 1 - max(at.improved, loop.preparation) >= loop.patience:
            break

    restore(objective.trainable_state_dict(), best)
    objective.eval().zero_grad()
    at.seconds, at.finished = at.seconds + time.monotonic() - began, True
    return TrainerSnapshot(at, export(objective.trainable_state_dict()))


def even_batches(nodes: Array, size: int) -> list[Array]:
    """Split `nodes` into nearly equal batches of at most `size`.

    This avoids a small last batch, whose few nodes would count as a whole step.
    """
    return np.array_split(nodes, -(-len(nodes) // size))


def _gradient_buffer(parameters: list[Tensor]) -> Tensor:
    """Return one tensor that backs every `.grad`, followed by the loss and the checkpoint flag.

    A step then needs only one all-reduce.
    """
    buffer = parameters[0].new_zeros(sum(p.numel() for p in parameters) + 2)
    for parameter, view in zip(parameters, buffer[:-2].split([p.numel() for p in parameters]), strict=True):
        parameter.grad = view.view_as(parameter)
    return buffer


def _trace(at: TrainerState, objective: Objective, loss: float, trace_points: int, steps: int) -> None:
    at.untraced += loss
    if at.step * trace_points // steps > (at.step - 1) * trace_points // steps:
        count = at.step - (at.trace[-1].step if at.trace else 0)
        at.trace = [*at.trace, LogEntry(at.step, at.untraced / count, objective.hop_weights())]
        at.untraced = 0.0


def _note(epoch: int, loss: float, valid: float | None) -> str:
    return f"epoch {epoch + 1}, loss {loss:.3f}" + ("" if valid is None else f", valid {valid:.4f}")
