"""The GNN phase and the encoder phase, as jobs that build an objective and an optimiser and run the loop."""

from collections.abc import Callable
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from lmgnn.distributed.ranks import Ranks
from lmgnn.io.sharded import LocalRef, Ref
from lmgnn.training.encoder_objective import EncoderJob, EncoderObjective
from lmgnn.training.loop import LoopConfig, Objective, fit
from lmgnn.training.state import TrainerSnapshot
from lmgnn.training.weights import restore
from lmgnn.training.worker import GNNJob, Worker

OPTIMIZERS: dict[str, Callable[..., torch.optim.Optimizer]] = {
    "adamw": partial(torch.optim.AdamW, fused=True),
    "adam": partial(torch.optim.Adam, fused=True),
    "rmsprop": torch.optim.RMSprop,
}


def train_gnn(
    worker: Worker,
    kind: Callable[[Worker, GNNJob], Objective],
    job: GNNJob,
    start: Ref[TrainerSnapshot] | None,
) -> TrainerSnapshot | None:
    """Train the GNN on the objective `kind`. The result's weights are `gnn.*` and any `debiaser.*`."""
    config = worker.config.gnn
    worker.park_encoder()
    if config.whole_graph:  # one batch of every node cannot be split, so rank 0 trains alone
        if worker.ranks.rank > 0:
            return None
        worker = copy(worker)
        worker.ranks = Ranks()

    objective = kind(worker, job)
    groups: list[dict[str, Any]] = [{"params": list(objective.get_submodule("gnn").parameters())}]
    if own := [each for name, each in objective.named_parameters() if name.startswith("debiaser.")]:
        groups.append({"params": own, "lr": worker.config.debias.lr or config.lr, "weight_decay": 0.0})
    optimizer = OPTIMIZERS[config.optimizer](groups, config.lr, weight_decay=config.weight_decay)

    def warm_up(step: int, steps: int) -> float:
        return min((step + 1) / max(config.warmup_steps, 1), 1.0)

    loop = LoopConfig(
        job.phase,
        config.epochs,
        optimizer,
        warm_up,
        patience=config.patience,
        preparation=worker.config.unweighted_epochs,
    )
    progress = fit(worker, objective, loop, start.get() if start else None)
    if progress.position.finished:
        progress.arrays.update(objective.final_arrays())
    return progress


def tune_encoder(
    worker: Worker, kind: type[EncoderObjective], job: EncoderJob, start: Ref[TrainerSnapshot] | None
) -> TrainerSnapshot:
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

    optimizer = torch.optim.AdamW(groups, config.lr, weight_decay=0.0, fused=True)
    loop = LoopConfig(
        job.phase, config.epochs, optimizer, rise_then_fall, clip=1.0, trace_points=25, lr_key="encoder.lr"
    )
    return fit(worker, objective, loop, start.get() if start else None)
