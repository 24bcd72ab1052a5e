"""The GNN phase's objective for graph-level tasks."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from lmgnn.graph.batching import GraphBatch
from lmgnn.graph.devices import to_device
from lmgnn.io.sharded import Array
from lmgnn.methods.shift.objective import build_debiaser, debiased_loss
from lmgnn.nn.batch_norm import batch_norms, measuring
from lmgnn.tasks.graph.forward import NODES_AT_ONCE, batch_of, read_graphs
from lmgnn.training.objective import Objective, Step, even_batches
from lmgnn.training.worker import GNNJob, Worker


class GraphObjective(Objective):
    def __init__(self, worker: Worker, job: GNNJob) -> None:
        super().__init__()
        self.worker, self.job, self.gnn = worker, job, worker.network(job.gnn)
        self.debiaser = build_debiaser(worker, job)

    def batches(self, random: np.random.Generator) -> list[Array]:
        return even_batches(random.permutation(self.job.labels.rows()), self.worker.config.gnn.batch_size)

    def load(self, batch: Array, step: Step) -> tuple[Array, GraphBatch]:
        mine = batch[self.worker.ranks.share(len(batch))]
        return batch, batch_of(self.worker, self.job.inputs, self.job.features, mine)

    def losses(self, loaded: tuple[Array, GraphBatch], step: Step) -> Iterator[Tensor]:
        worker, labels, (batch, graphs) = self.worker, self.job.labels, loaded
        read, mine = self.gnn(graphs), worker.ranks.share(len(batch))
        if self.debiaser is None:
            targets = to_device(labels.take(batch[mine]), worker.device)
            loss = labels.target.losses(read.logits, targets).sum() / len(batch)
        else:
            outputs = {"logits": read.logits, "hidden": read.vectors} | read.extras
            loss = debiased_loss(self.debiaser, worker, self.job, batch, mine, outputs, step)
        yield loss + read.penalty.sum() / len(batch)

    def validate(self) -> float | None:
        worker, valid, task = self.worker, self.job.valid.get(), self.job.labels.target
        self._measure_statistics()
        logits = torch.zeros(len(valid), task.width, device=worker.device)
        if len(mine := worker.ranks.share(len(valid))):
            logits[mine] = read_graphs(
                worker, self.gnn, self.job.inputs, self.job.features, valid.rows[mine], False
            )
        return task.score(worker.config.metric, worker.ranks.sum_(logits).cpu().numpy(), valid.labels)

    def _measure_statistics(self) -> None:
        """Recompute BatchNorm's running statistics on a fixed sample of training graphs.

        Its moving averages lag behind the weights, which spoils predictions when the graphs are similar.
        """
        if batch_norms(self.gnn):
            graphs = np.random.default_rng(0).permutation(self.job.labels.rows())
            sizes = np.diff(self.job.inputs.ptr)[graphs]
            count = max(int((sizes.cumsum() <= NODES_AT_ONCE).sum()), self.worker.config.gnn.batch_size)
            mine = graphs[self.worker.ranks.share(min(count, len(graphs)))]
            with measuring(self.gnn):
                self.gnn(batch_of(self.worker, self.job.inputs, self.job.features, mine))
