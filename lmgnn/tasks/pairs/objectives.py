"""The objectives of the GNN phase and the encoder phase for edge and link tasks."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lmgnn.graph.sampling import Sampler
from lmgnn.io.sharded import Array
from lmgnn.methods.joint import ThroughNeighbourhoods
from lmgnn.tasks.pairs.supervision import PairBatch, pair_logits, supervision
from lmgnn.training.encoder_objective import EncoderJob, Piece, Texts
from lmgnn.training.neighbourhoods import Loaded, Neighbourhoods
from lmgnn.training.objective import Objective, Step, even_batches
from lmgnn.training.worker import GNNJob, Worker

PAIRS_AT_ONCE = 16_384


class PairObjective(Objective):
    def __init__(self, worker: Worker, job: GNNJob) -> None:
        super().__init__()
        self.worker, self.job, self.config = worker, job, worker.config.gnn
        self.gnn, self.supervision = worker.gnn(job.gnn), supervision(worker.config, job.inputs, job.labels)
        self.eval_loader = Neighbourhoods.of(
            worker, job.features, self.gnn.depth, job.inputs.graph_for("valid").get()
        )
        ends, visible = 2 + 2 * worker.config.link.negatives, job.inputs.structure.get().visible
        self.train_loader = replace(self.eval_loader, visible=visible, seeds_each=ends)

    def batches(self, random: np.random.Generator) -> list[Array]:
        return self.supervision.epoch(random, self.config.batch_size)

    def load(self, batch: Array, step: Step) -> tuple[PairBatch, Neighbourhoods, Loaded]:
        if (graph := self.supervision.messages(batch)) is not self.train_loader.graph:
            self.train_loader = replace(self.train_loader, graph=graph)
        pairs = self.supervision.take(batch, step.key)[self.worker.ranks.share(len(batch))]
        return pairs, self.train_loader, self.train_loader.load(np.unique(pairs.ends), step.key)

    def losses(self, loaded: tuple[PairBatch, Neighbourhoods, Loaded], step: Step) -> Iterator[Tensor]:
        pairs, loader, inputs = loaded
        yield pairs.loss(self.gnn, loader.outputs(self.gnn, inputs), self.job.labels)

    def validate(self) -> float | None:
        valid, pairs, ranks = self.job.valid.get(), self.job.inputs.pairs, self.worker.ranks
        nodes, places = np.unique(pairs.ends[valid.rows], return_inverse=True)
        states, task = self.eval_loader.evaluated(self.gnn, nodes), self.job.labels.target
        logits = torch.zeros(len(valid), task.width, device=states.device)
        for part in even_batches(np.arange(len(valid)), PAIRS_AT_ONCE)[ranks.rank :: ranks.size]:
            features = None if pairs.features is None else pairs.features[valid.rows[part]]
            logits[part] = pair_logits(self.gnn, states, places.reshape(-1, 2)[part], features)
        return task.score(self.worker.config.metric, ranks.sum_(logits).cpu().numpy(), valid.labels)


class ThroughPairs(ThroughNeighbourhoods):
    """The `joint` objective for pairs: the GNN and its pair head, on both ends' sampled neighbourhoods."""

    def __init__(self, worker: Worker, job: EncoderJob) -> None:
        super().__init__(worker, job)
        self.supervision = supervision(worker.config, job.inputs, job.labels)

    def batches(self, random: np.random.Generator) -> list[Array]:
        """Return an epoch of about one example per node at most, since each has several texts to encode."""
        batches = self.supervision.epoch(random, self.config.batch_size)
        most = -(-self.supervision.graph.num_nodes // self.config.batch_size)
        return [batches[i] for i in np.sort(random.permutation(len(batches))[:most])]

    def load(self, batch: Array, step: Step) -> list[Piece]:
        pairs, mine = self.supervision.take(batch, step.key), self.worker.ranks.share(len(batch))
        costs, pieces = self.costs(pairs.ends[mine]).sum(axis=(1, 2)), []
        self.follow(batch)
        for run in self.micro_batches.split(costs, texts_each=pairs.ends.shape[1] + 1):
            piece = pairs[mine[run]]
            inputs = self.inputs(np.unique(piece.ends), step.key)
            pieces.append(Piece(piece, inputs, (len(piece.ends), costs[run].sum())))
        return pieces

    def loss(self, piece: Piece) -> Tensor:
        return piece.examples.loss(self.head, self.logits(piece.inputs), self.job.labels)

    def follow(self, batch: Array) -> None:
        """Point the sampler at the message-passing graph of `batch`."""
        graph = self.supervision.messages(batch)
        if graph is not self.sampler.graph:
            self.sampler = Sampler(graph, self.worker.device)


class ThroughPairsWithoutEdges(ThroughPairs):
    """The `finetune` objective for pairs: the GNN and its pair head, without message passing."""

    predictor = "gnn_alone"

    def follow(self, batch: Array) -> None:
        """Do nothing, since no graph is sampled."""

    def inputs(self, nodes: Array, key: int) -> Any:
        return self.texts(nodes, sort=True)

    def logits(self, inputs: Texts) -> Tensor:
        return self.head.forward_without_edges(self.vectors(inputs))

    def costs(self, nodes: Array) -> Array:
        return self.encoder.lengths(self.tokens, nodes)
