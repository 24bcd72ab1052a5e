"""The two kinds of phase, as jobs for all workers together: an objective, an optimiser, and the loop."""

from collections.abc import Callable
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from lmgnn.store import Held, Stored
from lmgnn.training.encoder_objectives import OBJECTIVES, EncoderJob
from lmgnn.training.graph_objective import GraphObjective
from lmgnn.training.loop import Objective, Plan, fit
from lmgnn.training.node_objective import NodeObjective
from lmgnn.training.pair_objectives import PairObjective, ThroughPairs
from lmgnn.training.progress import Progress
from lmgnn.training.ranks import Ranks
from lmgnn.training.weights import restore
from lmgnn.training.worker import GNNJob, Worker

BY_TASK: dict[str, Callable[[Worker, GNNJob], Objective]] = {
    "node": NodeObjective,
    "edge": PairObjective,
    "link": PairObjective,
    "graph": GraphObjective,
}
OPTIMIZERS: dict[str, Callable[..., torch.optim.Optimizer]] = {
    "adamw": partial(torch.optim.AdamW, fused=True),
    "adam": partial(torch.optim.Adam, fused=True),
    "rmsprop": torch.optim.RMSprop,
}


def train_gnn(worker: Worker, job: GNNJob, start: Stored[Progress] | None) -> Progress | None:
    """The weights are `gnn.*`, and any `debiaser.*`."""
    config = worker.config.gnn
    worker.park_encoder()
    if config.whole_graph:  # one batch of every node cannot be shared out, so rank 0 trains alone
        if worker.ranks.rank > 0:
            return None
        worker = copy(worker)
        worker.ranks = Ranks()

    objective = BY_TASK[worker.config.task](worker, job)
    groups: list[dict[str, Any]] = [{"params": list(objective.get_submodule("gnn").parameters())}]
    if own := [each for name, each in objective.named_parameters() if name.startswith("debiaser.")]:
        groups.append({"params": own, "lr": worker.config.debias.lr or config.lr, "weight_decay": 0.0})
    optimizer = OPTIMIZERS[config.optimizer](groups, config.lr, weight_decay=config.weight_decay)

    def warm_up(step: int, steps: int) -> float:
        return min((step + 1) / max(config.warmup_steps, 1), 1.0)

    plan = Plan(
        job.phase,
        config.epochs,
        optimizer,
        warm_up,
        patience=config.patience,
        preparation=worker.config.unweighted_epochs,
    )
    progress = fit(worker, objective, plan, start.get() if start else None)
    if progress.position.finished and isinstance(objective, NodeObjective) and job.inputs.votes is not None:
        progress.arrays["gnn.mean_vote_term"] = objective.mean_vote_term(job.inputs.votes)
    return progress


def tune_encoder(worker: Worker, job: EncoderJob, start: Stored[Progress] | None) -> Progress:
    """The weights are `encoder.*` and `head.*`, after the last step."""
    if start is not None:  # it has every weight that was tuned, so the encoder need not be loaded again
        job = replace(job, encoder=Held({}))
    kind = ThroughPairs if worker.config.of_pairs else OBJECTIVES[worker.config.method]
    config, objective = worker.config.encoder, kind(worker, job)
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
    plan = Plan(
        job.phase, config.epochs, optimizer, rise_then_fall, clip=1.0, moments=25, lr_key="encoder.lr"
    )
    return fit(worker, objective, plan, start.get() if start else None)
