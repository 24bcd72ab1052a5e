"""The GNN phase: train the GNN on fixed embeddings."""

from collections.abc import Iterator
from concurrent.futures import Future
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor

from lmgnn.data.dataset import Labelled
from lmgnn.graph.sampling import EVERY_NEIGHBOUR, Sampler
from lmgnn.methods.consistency import Consistency
from lmgnn.methods.pseudo_labels import Labels
from lmgnn.models.backbone import Backbone, HopBackbone
from lmgnn.models.batch_norm import batch_norms
from lmgnn.store import Array, DealtRows, Rows, Stored
from lmgnn.tasks.metrics import score
from lmgnn.training.loading import Loaded, Loader
from lmgnn.training.loop import Objective, Plan, Step, even_batches, fit
from lmgnn.training.progress import Progress
from lmgnn.training.ranks import Ranks
from lmgnn.training.worker import GNNState, Inputs, Worker

SMALL_NODES, SMALL_EDGES = 100_000, 2_000_000


@dataclass(frozen=True)
class GNNJob:
    phase: int
    gnn: GNNState
    inputs: Inputs
    features: Rows  # embeddings, or their hops for a `HopBackbone`
    labels: Labels
    valid: Stored[Labelled]


class GNNObjective(Objective):
    def __init__(self, worker: Worker, job: GNNJob) -> None:
        super().__init__()
        self.worker, self.job, self.config = worker, job, worker.config.gnn
        self.gnn = worker.gnn(job.gnn)
        for norm in batch_norms(self.gnn):
            norm.across_workers = worker.ranks.size > 1
        self.loader = Loader(worker, Sampler(job.inputs.graph.get(), worker.device), job.features)
        self._expected: dict[Step, Future[Loaded]] = {}
        scr = worker.config.scr
        self.consistency = Consistency(self.gnn, job.labels.task, scr) if scr.weight else None

    def batches(self, random: np.random.Generator) -> list[Array]:
        return self._split(random.permutation(self.job.labels.nodes()), self.config.batch_size)

    def expect(self, batch: Array, step: Step) -> None:
        self._expected[step] = self._start(batch[self._mine(batch)], self.config.fanout, step.key)

    def losses(self, batch: Array, step: Step) -> Iterator[Tensor]:
        if self.consistency is not None:
            self.consistency.follow()
        if step not in self._expected:
            self.expect(batch, step)
        labels, mine = self.job.labels, self._mine(batch)
        logits = self._logits(self.gnn, batch[mine], self._expected.pop(step))
        losses = labels.task.losses(logits, labels.take(batch[mine]).to(logits))
        yield losses @ labels.weights(batch)[mine].to(logits)
        if self.consistency is not None and step.number >= self.consistency.config.start:
            yield from self._disagreement(self.consistency, step)

    def validate(self) -> float | None:
        """On one fixed sample of wide neighbourhoods. The phase's reported score is exact."""
        valid, worker, graph = self.job.valid.get(), self.worker, self.job.inputs.graph.get()
        logits = torch.zeros(len(valid), self.job.gnn.shape.outputs, device=worker.device)
        # In a small graph each batch would reach most nodes, and compute them again: take fewer, larger ones.
        small = graph.num_nodes <= SMALL_NODES and graph.num_edges <= SMALL_EDGES
        size = self.config.batch_size * worker.ranks.size * (8 if small and not self.config.reads_hops else 1)
        for batch in self._split(np.arange(len(valid)), size):
            mine = batch[self._mine(valid.nodes[batch])]
            loading = self._start(valid.nodes[mine], self.config.eval_fanout, worker.key(0))
            logits[mine] = self._logits(self.gnn, valid.nodes[mine], loading)
        assert worker.config.metric is not None
        return score(worker.config.metric, worker.ranks.sum_(logits).cpu().numpy(), valid.labels)

    def changing(self) -> dict[str, Tensor]:
        teacher = {} if self.consistency is None else self.consistency.teacher.state_dict(prefix="teacher.")
        return super().changing() | teacher

    @torch.no_grad()
    def mean_vote_term(self, votes: Rows) -> Array:
        nodes = self.job.labels.gold.get().nodes
        parts = even_batches(nodes, self.config.batch_size)
        total = sum(
            self.gnn.from_votes(self.worker.rows(votes, part)).sum(dim=0).cpu().numpy() for part in parts
        )
        return np.asarray(total / len(nodes), np.float32)

    def _mine(self, nodes: Array) -> Array:
        """This rank's positions in `nodes`. Hop features do not travel, so it takes those that it has."""
        ranks, features = self.worker.ranks, self.job.features
        if isinstance(features, DealtRows):
            return np.flatnonzero(features.keepers(nodes, ranks.size) == ranks.rank)
        return ranks.share(len(nodes))

    def _disagreement(self, consistency: Consistency, step: Step) -> Iterator[Tensor]:
        """SCR's term: the mean over the confident nodes of a random batch outside the training set."""
        ranks, count = self.worker.ranks, self.job.features.num_rows
        drawn = np.random.default_rng(step.key).choice(
            count, min(self.config.batch_size, count), replace=False
        )
        nodes = drawn[~self.job.labels.is_gold(drawn)]
        nodes = nodes[self._mine(nodes)]
        with torch.no_grad():
            taught = self._logits(
                consistency.teacher, nodes, self._start(nodes, self.config.fanout, step.key)
            )
        confident = consistency.confident(taught, step.number)
        if total := int(ranks.sum_(confident.sum())):
            nodes = nodes[confident.cpu().numpy()]
            logits = self._logits(self.gnn, nodes, self._start(nodes, self.config.fanout, step.key))
            yield consistency.divergences(logits, taught[confident]).sum() / total

    def _split(self, nodes: Array, size: int) -> list[Array]:
        return [nodes] if self.config.whole_graph else even_batches(nodes, size)

    def _start(self, nodes: Array, fanout: int, key: int) -> Future[Loaded]:
        if self.config.whole_graph:
            return self._whole_graph
        return self.loader.start(nodes, [] if self.config.reads_hops else [fanout] * self.gnn.depth, key)

    def _logits(self, gnn: Backbone, nodes: Array, loading: Future[Loaded]) -> Tensor:
        worker, votes, loaded = self.worker, self.job.inputs.votes, loading.result()
        hops = [gnn.depth + 1] if self.config.reads_hops else []
        nothing = torch.empty(0, *hops, self.job.gnn.shape.inputs, device=worker.device)
        x, blocks = nothing if loaded.x is None else loaded.x.float(), loaded.subgraph.blocks
        if isinstance(gnn, HopBackbone):
            logits = gnn.from_hops(x)
        elif self.config.whole_graph:
            logits = gnn(x, blocks * gnn.depth)[nodes.copy()]
        else:
            if gnn.training and self.config.norm == "batch" and worker.ranks.size > 1:
                sources = torch.from_numpy(loaded.subgraph.nodes).to(worker.device)
                blocks = [
                    replace(b, share=1 / worker.ranks.holders(sources[: b.num_targets])) for b in blocks
                ]
            logits = gnn(x, blocks)
        return logits if votes is None else logits + gnn.from_votes(worker.rows(votes, nodes))

    @cached_property
    def _whole_graph(self) -> Future[Loaded]:
        return self.loader.start(np.arange(self.job.features.num_rows), [EVERY_NEIGHBOUR], 0)


def train_gnn(worker: Worker, job: GNNJob, start: Stored[Progress] | None) -> Progress | None:
    """The weights are `gnn.*`."""
    config = worker.config.gnn
    worker.park_encoder()
    if config.whole_graph:  # one batch of every node cannot be shared out, so rank 0 trains alone
        if worker.ranks.rank > 0:
            return None
        worker = copy(worker)
        worker.ranks = Ranks()

    objective = GNNObjective(worker, job)
    kind = partial(torch.optim.AdamW, fused=True) if config.optimizer == "adamw" else torch.optim.RMSprop
    optimizer = kind(objective.parameters(), config.lr, weight_decay=config.weight_decay)

    def warm_up(step: int, steps: int) -> float:
        return min((step + 1) / max(config.warmup_steps, 1), 1.0)

    plan = Plan(job.phase, config.epochs, optimizer, warm_up, patience=config.patience)
    progress = fit(worker, objective, plan, start.get() if start else None)
    if progress.position.finished and job.inputs.votes is not None:
        progress.arrays["gnn.mean_vote_term"] = objective.mean_vote_term(job.inputs.votes)
    return progress
