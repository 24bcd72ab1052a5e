"""What the GNN phase trains on in a task on whole graphs, and the job that predicts them."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from lmgnn.graph.batching import Cut, GraphBatch
from lmgnn.graph.devices import to_device
from lmgnn.models.batch_norm import batch_norms, measuring
from lmgnn.store import Array, Rows, indices
from lmgnn.training.debiasing import build_debiaser, debiased_loss
from lmgnn.training.loop import Objective, Step, even_batches
from lmgnn.training.worker import GNNJob, GNNState, Inputs, Worker

NODES_AT_ONCE = 8192  # in inference


class GraphObjective(Objective):
    def __init__(self, worker: Worker, job: GNNJob) -> None:
        super().__init__()
        self.worker, self.job, self.gnn = worker, job, worker.network(job.gnn)
        self.debiaser = None if worker.config.debias.name == "none" else build_debiaser(worker, job)

    def batches(self, random: np.random.Generator) -> list[Array]:
        return even_batches(random.permutation(self.job.labels.rows()), self.worker.config.gnn.batch_size)

    def losses(self, batch: Array, step: Step) -> Iterator[Tensor]:
        worker, labels, mine = self.worker, self.job.labels, self.worker.ranks.share(len(batch))
        read = self.gnn(batch_of(worker, self.job.inputs, self.job.features, batch[mine]))
        if self.debiaser is None:
            targets = labels.take(batch[mine]).to(read.logits)
            loss = labels.task.losses(read.logits, targets).sum() / len(batch)
        else:
            outputs = {"logits": read.logits, "hidden": read.vectors} | read.extras
            loss = debiased_loss(self.debiaser, worker, self.job, batch, mine, outputs, step)
        yield loss + read.penalty.sum() / len(batch)

    def validate(self) -> float | None:
        worker, valid, task = self.worker, self.job.valid.get(), self.job.labels.task
        self._measure_statistics()
        logits = torch.zeros(len(valid), task.width, device=worker.device)
        if len(mine := worker.ranks.share(len(valid))):
            logits[mine] = _read(
                worker, self.gnn, self.job.inputs, self.job.features, valid.rows[mine], False
            )
        return task.score(worker.config.metric, worker.ranks.sum_(logits).cpu().numpy(), valid.labels)

    def _measure_statistics(self) -> None:
        """BatchNorm's moving means lag behind the weights, which spoils predictions of similar graphs."""
        if batch_norms(self.gnn):
            assert self.job.inputs.graph_starts is not None
            graphs = np.random.default_rng(0).permutation(self.job.labels.rows())
            sizes = np.diff(self.job.inputs.graph_starts.get())[graphs]
            count = max(int((sizes.cumsum() <= NODES_AT_ONCE).sum()), self.worker.config.gnn.batch_size)
            mine = graphs[self.worker.ranks.share(min(count, len(graphs)))]
            with measuring(self.gnn):
                self.gnn(batch_of(self.worker, self.job.inputs, self.job.features, mine))


def batch_of(worker: Worker, inputs: Inputs, x: Rows, graphs: Array) -> GraphBatch:
    assert inputs.graph_starts is not None
    cut = Cut.of(whole := inputs.graph.get(), inputs.graph_starts.get(), graphs)
    graph_of, src, dst = (to_device(each, worker.device) for each in (cut.graph_of, cut.src, cut.dst))
    features = None if whole.edge_features is None else worker.tensor(whole.edge_features[cut.edges])
    return GraphBatch(worker.rows(x, cut.nodes), graph_of, len(graphs), src, dst, features)


@torch.no_grad()
def graph_outputs(worker: Worker, shard: range, state: GNNState, inputs: Inputs, x: Rows) -> Array:
    """These graphs' logits, or without the head, their pooled vectors."""
    return _read(worker, worker.network(state), inputs, x, indices(shard), state.headless).cpu().numpy()


def _read(
    worker: Worker, gnn: torch.nn.Module, inputs: Inputs, x: Rows, graphs: Array, headless: bool
) -> Tensor:
    assert inputs.graph_starts is not None
    starts = inputs.graph_starts.get()
    cuts = np.flatnonzero(np.diff((starts[graphs + 1] - starts[graphs]).cumsum() // NODES_AT_ONCE)) + 1
    readouts = (gnn(batch_of(worker, inputs, x, part)) for part in np.split(graphs, cuts))
    return torch.cat([each.vectors if headless else each.logits for each in readouts])
