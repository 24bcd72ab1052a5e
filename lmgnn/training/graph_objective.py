"""What the GNN phase trains on in a task on whole graphs, and the job that predicts them."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from lmgnn.graph.batching import Cut, GraphBatch
from lmgnn.graph.devices import to_device
from lmgnn.models.graph_network import GraphNetwork
from lmgnn.store import Array, Rows, indices
from lmgnn.training.loop import Objective, Step, even_batches
from lmgnn.training.worker import GNNJob, GNNState, Inputs, Worker

NODES_AT_ONCE = 8192  # in inference


class GraphObjective(Objective):
    def __init__(self, worker: Worker, job: GNNJob) -> None:
        super().__init__()
        self.worker, self.job, self.gnn = worker, job, worker.network(job.gnn)

    def batches(self, random: np.random.Generator) -> list[Array]:
        return even_batches(random.permutation(self.job.labels.rows()), self.worker.config.gnn.batch_size)

    def losses(self, batch: Array, step: Step) -> Iterator[Tensor]:
        labels, mine = self.job.labels, batch[self.worker.ranks.share(len(batch))]
        read = self.gnn(batch_of(self.worker, self.job.inputs, self.job.features, mine))
        yield (labels.task.losses(read.logits, labels.take(mine).to(read.logits)) + read.penalty).sum() / len(
            batch
        )

    def validate(self) -> float | None:
        worker, valid, task = self.worker, self.job.valid.get(), self.job.labels.task
        logits = torch.zeros(len(valid), task.width, device=worker.device)
        if len(mine := worker.ranks.share(len(valid))):
            logits[mine] = _read(
                worker, self.gnn, self.job.inputs, self.job.features, valid.rows[mine], False
            )
        return task.score(worker.config.metric, worker.ranks.sum_(logits).cpu().numpy(), valid.labels)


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
    worker: Worker, gnn: GraphNetwork, inputs: Inputs, x: Rows, graphs: Array, headless: bool
) -> Tensor:
    assert inputs.graph_starts is not None
    starts = inputs.graph_starts.get()
    cuts = np.flatnonzero(np.diff((starts[graphs + 1] - starts[graphs]).cumsum() // NODES_AT_ONCE)) + 1
    readouts = (gnn(batch_of(worker, inputs, x, part)) for part in np.split(graphs, cuts))
    return torch.cat([each.vectors if headless else each.logits for each in readouts])
