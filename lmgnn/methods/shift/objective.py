"""Functions that apply a debiaser within an objective. It sees the global batch for any number of workers."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn

from lmgnn.config.variants import resolve
from lmgnn.graph.devices import to_device
from lmgnn.io.sharded import Array
from lmgnn.methods.shift.debiaser import Debiaser, GlobalBatch
from lmgnn.training.objective import Step
from lmgnn.training.worker import GNNJob, Worker


def build_debiaser(worker: Worker, job: GNNJob, output: nn.Linear | None = None) -> Debiaser | None:
    """Build the debiaser that the config names, if any. `output` is as in `Debiaser.build`."""
    path = worker.config.debias.spec.path
    return resolve(path).build(worker, job, output).to(worker.device) if path else None


def debiased_loss(
    debiaser: Debiaser,
    worker: Worker,
    job: GNNJob,
    batch: Array,
    mine: Array,
    outputs: Mapping[str, Tensor],
    step: Step,
) -> Tensor:
    """Return this rank's part of the debiased loss of the global `batch`.

    `outputs` holds at least `logits` and `hidden`, for the positions `mine` in the batch. Only examples with
    a gold label count. Every rank must call this.
    """
    whole = worker.ranks.gathered(torch.cat(list(outputs.values()), dim=1), mine, len(batch))
    if not len(gold := np.flatnonzero(job.labels.is_gold(batch))):
        return whole.sum() * 0
    widths = [each.shape[1] for each in outputs.values()]
    parts = dict(zip(outputs, whole[to_device(gold, whole.device)].split(widths, dim=1), strict=True))
    places = np.searchsorted(job.labels.gold.get().rows, batch[gold])
    targets = to_device(job.labels.take(batch[gold]), whole.device)
    global_batch = GlobalBatch(
        places, parts.pop("logits"), targets, parts.pop("hidden"), step.epoch, extras=parts
    )
    return debiaser(global_batch) / worker.ranks.size
