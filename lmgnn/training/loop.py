"""The training loop of every phase and method."""

import math
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lmgnn.config import direction
from lmgnn.errors import UserError
from lmgnn.graph.devices import Prefetcher, seed_torch
from lmgnn.io.sharded import Array
from lmgnn.training.gradients import Gradients
from lmgnn.training.objective import Objective, Step
from lmgnn.training.state import Epoch, LogEntry, TrainerSnapshot, TrainerState
from lmgnn.training.weights import export, restore
from lmgnn.training.worker import Worker

STEPS_UNREAD = 20  # on a GPU, between two reads of the losses, each of which waits for it
REHEARSAL_STEPS = 2
CHECKS, MIN_STEPS_TO_A_CHECK = 10, 100
MIN_PROGRESS = 0.99  # a check must find the lowest loss so far, times this


@dataclass(frozen=True)
class LoopConfig:
    phase: int  # its number in the run, from 1; all randomness is keyed on it
    epochs: int
    optimizer: torch.optim.Optimizer
    rate: Callable[[int, int], float] = lambda step, steps: 1.0  # the factor on each learning rate
    clip: float | None = None
    patience: int | None = None
    validate_every: int = 1  # epochs
    idle_checks: int | None = None  # stop after so many checks without progress, also within an epoch
    trace_points: int = 0  # the most `LogEntry` records to write
    preparation: int = 0  # epochs after which the optimiser's state and the best score are reset
    lr_key: str = "gnn.lr"  # the setting to name if training diverges
    precision: Callable[[], AbstractContextManager[None]] = nullcontext  # of the forward and backward passes
    wire_dtype: torch.dtype = torch.float32  # in which gradients travel between ranks
    buckets: int = 1  # of gradients, at most; see `Objective.on_last_piece`


def fit(
    worker: Worker, objective: Objective, loop: LoopConfig, start: TrainerSnapshot | None = None
) -> Iterator[TrainerSnapshot]:
    """Train `objective` on all ranks together. Yield a snapshot whenever a checkpoint is due, and at the end.

    With a snapshot as `start`, training goes on exactly as if there had been no stop. The last snapshot holds
    the weights of the best epoch.
    """
    optimised = {p for group in loop.optimizer.param_groups for p in group["params"]}
    parameters = [p for p in objective.in_forward_order() if p in optimised]
    with (
        closing(Gradients(parameters, worker.ranks, loop.wire_dtype, loop.buckets)) as gradients,
        closing(Prefetcher(worker.device)) as prefetcher,
    ):
        trainer = Trainer(worker, objective, loop, gradients, prefetcher)
        if start is not None:
            trainer.at, trainer.best = start.resume(objective.trainable_state_dict(), loop.optimizer)
        elif not worker.config.rehearsal:
            trainer.validate(0)
        del start  # it may be gigabytes
        yield from trainer.train()
    restore(objective.trainable_state_dict(), trainer.best)
    objective.eval().zero_grad()
    arrays = export(objective.trainable_state_dict()) | objective.final_arrays()
    yield TrainerSnapshot(replace(trainer.position(), finished=True), arrays)


class Trainer:
    def __init__(
        self,
        worker: Worker,
        objective: Objective,
        loop: LoopConfig,
        gradients: Gradients,
        prefetcher: Prefetcher,
    ) -> None:
        self.worker, self.objective, self.loop = worker, objective, loop
        self.gradients, self.prefetcher = gradients, prefetcher
        self.rates = [group["lr"] for group in loop.optimizer.param_groups]
        self.at, self.best = TrainerState(), dict[str, Array]()
        self.since = time.monotonic()  # the last checkpoint
        self.stops = False  # whether the time is up, or the checks find no progress
        self.unread: list[Tensor] = []  # each step's loss on this rank, and the norm of its gradient

    def train(self) -> Iterator[TrainerSnapshot]:
        at, loop, worker, is_due = self.at, self.loop, self.worker, False
        epochs, most = (1, REHEARSAL_STEPS) if worker.config.rehearsal else (loop.epochs, None)
        unread = 1 if worker.device.type == "cpu" or worker.config.rehearsal else STEPS_UNREAD
        for epoch in range(len(at.history), epochs):
            batches = self.objective.train().batches(np.random.default_rng(worker.key(loop.phase, epoch)))
            count = min(len(batches), most or len(batches))
            steps, first, end = epochs * count, epoch * count, (epoch + 1) * count
            if 0 < epoch == loop.preparation and at.step == first:
                loop.optimizer.state.clear()
                at.best, self.best = -math.inf, {}
            remaining = (
                (Step(n, worker.key(loop.phase, epoch, n), epoch), batches[n - first])
                for n in range(at.step, end)
            )
            for step, batch, loaded in self._loading(remaining):
                if is_due:
                    yield self._snapshot()
                    self.since, is_due = time.monotonic(), False
                self._step(step, batch, loaded, steps)
                is_checked = loop.idle_checks and not (step.number + 1) % max(
                    steps // CHECKS, MIN_STEPS_TO_A_CHECK
                )
                if len(self.unread) == unread or step.number + 1 == end or is_checked:
                    is_due = self._read(steps)
                    worker.report(at.step / steps, _note(epoch, at.loss / (at.step - first), at.valid))
                if self.stops or (is_checked and self._is_idle()):
                    self.stops = True
                    break
            is_validated = (epoch + 1) % loop.validate_every == 0 or epoch + 1 == epochs or self.stops
            valid = self.validate(epoch + 1) if is_validated else None
            at.history, at.loss = [*at.history, Epoch(at.loss / (at.step - first), valid)], 0.0
            waited = epoch + 1 - max(at.improved, loop.preparation)
            if self.stops or (is_validated and waited >= (loop.patience or math.inf)):
                return

    def validate(self, epoch: int) -> float | None:
        """Score the weights, and keep them if they are the best. Of two equal scores the later one wins."""
        at = self.at
        with torch.no_grad(), self.loop.precision():
            at.valid = self.objective.eval().validate()
        if at.valid is not None and (merit := direction(self.worker.config.metric) * at.valid) >= at.best:
            at.improved = epoch if merit > at.best else at.improved
            at.best, self.best = merit, export(self.objective.trainable_state_dict())
        return at.valid

    def position(self) -> TrainerState:
        self.at.seconds += time.monotonic() - self.since
        return replace(self.at)

    def _loading(self, work: Iterable[tuple[Step, Array]]) -> Iterator[tuple[Step, Array, Any]]:
        """Yield each step with its batch and its loaded inputs, while the next step's are loading."""
        load, start = self.objective.load, self.prefetcher.start
        started = ((step, batch, start(partial(load, batch, step))) for step, batch in work)
        ahead = next(started, None)
        while ahead is not None:
            step, batch, waiting = ahead
            loaded, ahead = waiting(), next(started, None)
            yield step, batch, loaded

    def _step(self, step: Step, batch: Array, loaded: Any, steps: int) -> None:
        loop, worker = self.loop, self.worker
        while True:
            seed_torch(worker.key(loop.phase, step.epoch, step.number, worker.ranks.rank))
            try:
                loss = self._backward(loaded, step)
                break
            except torch.OutOfMemoryError:
                if not (change := self.objective.shrink(loaded)):
                    raise
            worker.notes.append(f"The GPU ran out of memory at step {step.number + 1:,}. {change}")
            loaded = self.prefetcher.start(partial(self.objective.load, batch, step))()
        self.gradients.sum_over_ranks()
        self.unread.append(torch.stack([loss, self.gradients.clip(loop.clip)]))
        for group, rate in zip(loop.optimizer.param_groups, self.rates, strict=True):
            group["lr"] = rate * loop.rate(step.number, steps)
        loop.optimizer.step()

    def _backward(self, loaded: Any, step: Step) -> Tensor:
        self.gradients.zero()
        loss = self.gradients.flat.new_zeros(())
        with self.loop.precision():
            for piece in self.objective.losses(loaded, step):
                self.gradients.backward(piece, self.objective.on_last_piece)
                loss += piece.detach()
        return loss

    def _read(self, steps: int) -> bool:
        """Record the unread steps. Return whether any rank finds a checkpoint due, so that all agree."""
        at, loop, config = self.at, self.loop, self.worker.config
        is_due = config.rehearsal or time.monotonic() - self.since >= config.checkpoint_seconds
        is_due |= self.worker.has_listener and bool(self.worker.notes)  # which reach the log at a checkpoint
        flags = is_due, time.monotonic() >= self.worker.deadline
        table = torch.stack([*self.unread, *(torch.full_like(self.unread[0], flag) for flag in flags)])
        *rows, (votes, _), (late, _) = self.worker.ranks.sum_(table).tolist()
        self.stops = at.timed_out = bool(late)
        self.unread.clear()
        for loss, norm in rows:
            if not math.isfinite(loss + norm):
                raise UserError(
                    f"Training diverged at step {at.step + 1} of phase {loop.phase}: the loss or its "
                    f"gradient is not finite. Start again with a lower {loop.lr_key} and overwrite=true."
                )
            at.step, at.loss, at.untraced = at.step + 1, at.loss + loss, at.untraced + loss
            if at.step * loop.trace_points // steps > (at.step - 1) * loop.trace_points // steps:
                count = at.step - (at.trace[-1].step if at.trace else 0)
                at.trace = [*at.trace, LogEntry(at.step, at.untraced / count, self.objective.hop_weights())]
                at.untraced = 0.0
        return bool(votes)

    def _is_idle(self) -> bool:
        with torch.no_grad():
            self.at.checks = [*self.at.checks, self.objective.eval().check()]
        self.objective.train()
        last = self.loop.idle_checks or 0
        earlier, latest = self.at.checks[:-last], self.at.checks[-last:]
        return min(latest) > MIN_PROGRESS * min(earlier, default=math.inf)

    def _snapshot(self) -> TrainerSnapshot:
        if self.worker.ranks.rank > 0:  # all ranks have the same state, and only rank 0's is saved
            return TrainerSnapshot(self.position(), {})
        weights = self.objective.trainable_state_dict()
        return TrainerSnapshot.paused(self.position(), weights, self.best, self.loop.optimizer)


def _note(epoch: int, loss: float, valid: float | None) -> str:
    return f"epoch {epoch + 1}, loss {loss:.3f}" + ("" if valid is None else f", valid {valid:.4f}")
