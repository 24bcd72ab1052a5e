"""The GNN phase: train the GNN on fixed embeddings."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from lmgnn.data.dataset import Labelled
from lmgnn.graph.csr import Graph
from lmgnn.graph.sampling import Sampler
from lmgnn.methods.pseudo_labels import Labels
from lmgnn.models.backbone import HopBackbone
from lmgnn.store import Array, Rows, Stored
from lmgnn.tasks.metrics import score
from lmgnn.training.loop import Epoch, Objective, Plan, even_batches, fit
from lmgnn.training.weights import Weights, export
from lmgnn.training.worker import GNNState, Worker


@dataclass(frozen=True)
class GNNJob:
    phase: int
    gnn: GNNState
    graph: Stored[Graph]
    features: Rows  # embeddings, or their hops for a `HopBackbone`
    labels: Labels
    valid: Stored[Labelled]


class GNNObjective(Objective):
    def __init__(self, worker: Worker, job: GNNJob) -> None:
        super().__init__()
        self.worker, self.job, self.config = worker, job, worker.config.gnn
        self.gnn = worker.gnn(job.gnn)
        self.sampler = Sampler(job.graph.get(), worker.device)

    def batches(self, random: np.random.Generator) -> list[Array]:
        return even_batches(random.permutation(self.job.labels.nodes()), self.config.batch_size)

    def losses(self, batch: Array, key: int) -> Iterator[Tensor]:
        labels, mine = self.job.labels, self.worker.ranks.share(len(batch))
        logits = self._logits(batch[mine], self.config.fanout, key)
        losses = labels.task.losses(logits, labels.take(batch[mine]).to(logits))
        yield losses @ labels.weights(batch)[mine].to(logits)

    def validate(self) -> float | None:
        """On one fixed sample of wide neighbourhoods. The phase's reported score is exact."""
        valid, worker = self.job.valid.get(), self.worker
        logits = torch.zeros(len(valid), self.job.gnn.outputs, device=worker.device)
        for batch in even_batches(np.arange(len(valid)), self.config.batch_size * worker.ranks.size):
            mine = batch[worker.ranks.share(len(batch))]
            logits[mine] = self._logits(valid.nodes[mine], self.config.eval_fanout, worker.key(0))
        assert worker.config.metric is not None
        return score(worker.config.metric, worker.ranks.sum_(logits).cpu().numpy(), valid.labels)

    def _logits(self, nodes: Array, fanout: int, key: int) -> Tensor:
        if isinstance(self.gnn, HopBackbone):
            return self.gnn.from_hops(self.worker.tensor(self.job.features.take(nodes)))
        subgraph = self.sampler.sample(nodes, [fanout] * self.gnn.depth, key)
        return self.gnn(self.worker.tensor(self.job.features.take(subgraph.nodes)), subgraph.blocks)


def train_gnn(worker: Worker, job: GNNJob) -> tuple[Weights, list[Epoch]]:
    config, objective = worker.config.gnn, GNNObjective(worker, job)
    optimizer = torch.optim.AdamW(
        objective.parameters(), config.lr, weight_decay=config.weight_decay, fused=True
    )
    history = fit(worker, objective, Plan(job.phase, config.epochs, optimizer, patience=config.patience))
    return export(objective.gnn), history
