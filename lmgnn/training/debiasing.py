"""A method against distribution shift within an objective: it sees the global batch, whatever the workers."""

from collections.abc import Callable, Mapping

import numpy as np
import torch
from torch import Tensor, nn

from lmgnn.methods.shift.ciga import CIGA
from lmgnn.methods.shift.debiaser import Debiaser, Seen
from lmgnn.methods.shift.dgnn import DGNN, importance_of
from lmgnn.methods.shift.environments import IRM, GroupDRO, VREx
from lmgnn.methods.shift.stable import StableGNN
from lmgnn.store import Array
from lmgnn.training.loop import Step
from lmgnn.training.worker import GNNJob, Worker

BY_ENVIRONMENT: dict[str, Callable[..., Debiaser]] = {
    "irm": IRM,
    "ibirm": IRM,
    "vrex": VREx,
    "groupdro": GroupDRO,
}


def build_debiaser(worker: Worker, job: GNNJob, output: nn.Linear | None = None) -> Debiaser:
    """`output` is the linear map that reads the last hidden layer."""
    config, task, count = worker.config.debias, job.labels.task, len(job.labels.gold.get())
    debiaser: Debiaser
    if config.name in ("vd", "dvd"):

        def importance() -> Tensor:
            assert output is not None
            each = importance_of(output.weight)
            attends = worker.config.gnn.name in ("gat", "plain-gat", "revgat")
            return each / each.sum() if attends else each  # as in the authors' code

        debiaser = DGNN(config, task, count, importance)
    elif config.name == "stablegnn":
        debiaser = StableGNN(config, task, count, worker.config.unweighted_epochs)
    elif config.name == "ciga":
        debiaser = CIGA(config, task)
    else:
        given, random = job.inputs.environments, np.random.default_rng(worker.key(0))
        debiaser = BY_ENVIRONMENT[config.name](
            config, task, given.get() if given else random.integers(2, size=count)
        )
    return debiaser.to(worker.device)


def debiased_loss(
    debiaser: Debiaser,
    worker: Worker,
    job: GNNJob,
    batch: Array,
    mine: Array,
    outputs: Mapping[str, Tensor],
    step: Step,
) -> Tensor:
    """This rank's part. `outputs` have the rows `mine` of the batch, and hold `logits` and `hidden`.

    Only examples with a label of their own count.
    """
    whole = worker.ranks.gathered(torch.cat(list(outputs.values()), dim=1), mine, len(batch))
    if not len(gold := np.flatnonzero(job.labels.is_gold(batch))):
        return whole.sum() * 0
    widths = [each.shape[1] for each in outputs.values()]
    parts = dict(zip(outputs, whole[gold].split(widths, dim=1), strict=True))
    places = torch.tensor(np.searchsorted(job.labels.gold.get().rows, batch[gold]), device=whole.device)
    targets = job.labels.take(batch[gold]).to(whole)
    seen = Seen(places, parts.pop("logits"), targets, parts.pop("hidden"), step.epoch, extras=parts)
    return debiaser(seen) / worker.ranks.size
