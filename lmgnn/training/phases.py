"""The GNN phase and the encoder phase, as jobs that build an objective and an optimiser and run the loop."""

import gc
import time
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import numpy as np
import torch

from lmgnn.distributed.ranks import Ranks
from lmgnn.graph.devices import tf32
from lmgnn.io.records import Record
from lmgnn.io.sharded import LocalRef, Ref
from lmgnn.nn.encoders.compiling import compiled
from lmgnn.training.encoder_objective import EncoderJob, EncoderObjective
from lmgnn.training.loop import LoopConfig, fit
from lmgnn.training.objective import Objective
from lmgnn.training.state import TrainerSnapshot, TrainerState
from lmgnn.training.weights import restore
from lmgnn.training.worker import GNNJob, Worker

OPTIMIZERS: dict[str, Callable[..., torch.optim.Optimizer]] = {
    "adamw": partial(torch.optim.AdamW, fused=True),
    "adam": partial(torch.optim.Adam, fused=True),
    "rmsprop": torch.optim.RMSprop,
}


MIN_COMPILED_STEPS = 5000  # compiling takes about a minute, which fewer steps would not win back
Snapshots = Iterator[TrainerSnapshot]


def begin(
    worker: Worker, train: Callable[..., Snapshots], on_one_rank: bool, seconds: float, *args: Any
) -> None:
    """Make `train(worker, *args)` the current phase for up to `seconds`, on all ranks or on rank 0 alone."""

    def alone() -> Snapshots:
        ranks, worker.ranks = worker.ranks, Ranks()
        for snapshot in train(worker, *args):
            worker.ranks = ranks if snapshot.position.finished else worker.ranks
            yield snapshot

    if worker.device.type != "cpu":
        gc.collect()  # the phase plans by the GPU's free memory, which the last phase must have given back
    worker.has_listener, worker.deadline = True, time.monotonic() + seconds
    worker.phase = (alone() if worker.ranks.rank == 0 else iter(())) if on_one_rank else train(worker, *args)


def advance(worker: Worker) -> TrainerState | None:
    """Train until a checkpoint is due or the phase ends, and return the position."""
    worker.snapshot = next(worker.phase, None)
    return None if worker.snapshot is None else worker.snapshot.position


def take_notes(worker: Worker, rank: int) -> list[str]:
    notes, worker.notes = worker.notes, []
    return notes


def hand_over(worker: Worker, rank: int) -> Record | None:
    """Return rank 0's snapshot from the last `advance`. It is a job of its own, saved during the next."""
    snapshot, worker.snapshot = worker.snapshot, None
    if snapshot and snapshot.position.finished:
        next(worker.phase, None)  # which frees the objective and the optimiser
    return Record(snapshot.arrays, asdict(snapshot.position)) if snapshot and rank == 0 else None


def train_gnn(
    worker: Worker,
    kind: Callable[[Worker, GNNJob], Objective],
    job: GNNJob,
    start: Ref[TrainerSnapshot] | None,
) -> Snapshots:
    """Train the GNN on the objective `kind`. The result's weights are `gnn.*` and any `debiaser.*`."""
    config = worker.config.gnn
    worker.park_encoders()
    objective = kind(worker, job)
    groups: list[dict[str, Any]] = [{"params": list(objective.get_submodule("gnn").parameters())}]
    if own := [each for name, each in objective.named_parameters() if name.startswith("debiaser.")]:
        groups.append({"params": own, "lr": worker.config.debias.lr or config.lr, "weight_decay": 0.0})

    def rate(step: int, steps: int) -> float:
        falling = (steps - step) / max(steps - config.warmup_steps, 1) if config.lr_decay else 1.0
        return min((step + 1) / max(config.warmup_steps, 1), falling, 1.0)

    loop = LoopConfig(
        job.phase,
        config.epochs,
        OPTIMIZERS[config.optimizer](groups, config.lr, weight_decay=config.weight_decay),
        rate,
        clip=config.clip,
        patience=_patience(objective) if config.patience == "auto" else config.patience,
        validate_every=config.validate_every,
        preparation=worker.config.unweighted_epochs,
        precision=tf32 if worker.device.type != "cpu" and config.precision == "auto" else nullcontext,
    )
    return fit(worker, objective, loop, start.get() if start else None)


def _patience(objective: Objective) -> int:
    """Return the epochs that have about 100 steps, since a large graph learns much in one."""
    return min(max(100 // len(objective.batches(np.random.default_rng(0))), 3), 15)


def tune_encoder(
    worker: Worker, kind: type[EncoderObjective], job: EncoderJob, start: Ref[TrainerSnapshot] | None
) -> Snapshots:
    """Tune the encoder. The result's weights are `encoder.*` and `head.*`, after the last step."""
    if start is not None:  # it has every weight that was tuned, so the encoder need not be loaded again
        job = replace(job, encoder=LocalRef({}))
    config, objective = worker.config.encoder, kind(worker, job)
    if objective.predictor == "linear" and not isinstance(objective.head, torch.nn.Linear):
        raise TypeError(f"With predictor='linear', the head of {kind.__name__} must be an nn.Linear.")
    if job.head is not None:
        restore(objective.head.state_dict(), job.head.get())
    tuned = [p for p in objective.encoder.parameters() if p.requires_grad]
    groups: list[dict[str, Any]] = [
        {"params": [p for p in tuned if p.ndim > 1], "weight_decay": config.weight_decay},
        {"params": [p for p in tuned if p.ndim <= 1]},
        {"params": list(objective.head.parameters()), "lr": objective.head_lr},
    ]

    def rise_then_fall(step: int, steps: int) -> float:
        rising = int(config.warmup * steps)
        return (step + 1) / rising if step < rising else (steps - step) / (steps - rising)

    loop = LoopConfig(
        job.phase,
        config.epochs,
        torch.optim.AdamW(groups, config.lr, weight_decay=0.0, fused=True),
        rise_then_fall,
        clip=1.0,
        idle_checks=config.patience,
        trace_points=25,
        lr_key="encoder.lr",
        buckets=16,
        wire_dtype=worker.ranks.common_dtype(objective.encoder.uses_bf16, worker.device),
    )
    snapshots = fit(worker, objective, loop, start.get() if start else None)
    return _compiled(objective, snapshots) if _should_compile(objective) else snapshots


def _should_compile(objective: EncoderObjective) -> bool:
    config = objective.config
    if config.compile is not None or objective.worker.device.type == "cpu":
        return bool(config.compile)
    steps = config.epochs * len(objective.batches(np.random.default_rng(0)))
    return objective.encoder.packs and steps >= MIN_COMPILED_STEPS


def _compiled(objective: EncoderObjective, snapshots: Snapshots) -> Snapshots:
    encoder, nodes = objective.encoder, np.arange(min(len(objective.tokens), 3))
    with compiled(encoder, encoder.prepare(objective.tokens, nodes)) as fault:
        said = f"torch.compile is not in use: {fault}" if fault else "The encoder's layers run compiled."
        objective.worker.notes.append(said)
        yield from snapshots
