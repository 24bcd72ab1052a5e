"""The GNN phase: train the GNN on fixed embeddings."""

from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor

from lmgnn.data.dataset import Labelled
from lmgnn.graph.block import Block
from lmgnn.graph.sampling import EVERY_NEIGHBOUR, Sampler
from lmgnn.methods.consistency import Consistency
from lmgnn.methods.pseudo_labels import Labels
from lmgnn.models.backbone import Backbone, HopBackbone
from lmgnn.models.batch_norm import batch_norms
from lmgnn.store import Array, DealtRows, Rows, Stored
from lmgnn.tasks.metrics import score
from lmgnn.training.loop import Objective, Plan, Step, even_batches, fit
from lmgnn.training.progress import Progress
from lmgnn.training.ranks import Ranks
from lmgnn.training.worker import GNNState, Inputs, Worker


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
        self.sampler = Sampler(job.inputs.graph.get(), worker.device)
        scr = worker.config.scr
        self.consistency = Consistency(self.gnn, job.labels.task, scr) if scr.weight else None

    def batches(self, random: np.random.Generator) -> list[Array]:
        return self._split(random.permutation(self.job.labels.nodes()), self.config.batch_size)

    def losses(self, batch: Array, step: Step) -> Iterator[Tensor]:
        if self.consistency is not None:
            self.consistency.follow()
        labels, mine = self.job.labels, self._mine(batch)
        logits = self._logits(self.gnn, batch[mine], self.config.fanout, step.key)
        losses = labels.task.losses(logits, labels.take(batch[mine]).to(logits))
        yield losses @ labels.weights(batch)[mine].to(logits)
        if self.consistency is not None and step.number >= self.consistency.config.start:
            yield from self._disagreement(self.consistency, step)

    def validate(self) -> float | None:
        """On one fixed sample of wide neighbourhoods. The phase's reported score is exact."""
        valid, worker = self.job.valid.get(), self.worker
        logits = torch.zeros(len(valid), self.job.gnn.shape.outputs, device=worker.device)
        for batch in self._split(np.arange(len(valid)), self.config.batch_size * worker.ranks.size):
            mine = batch[self._mine(valid.nodes[batch])]
            logits[mine] = self._logits(self.gnn, valid.nodes[mine], self.config.eval_fanout, worker.key(0))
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
            taught = self._logits(consistency.teacher, nodes, self.config.fanout, step.key)
        confident = consistency.confident(taught, step.number)
        if total := int(ranks.sum_(confident.sum())):
            logits = self._logits(self.gnn, nodes[confident.cpu().numpy()], self.config.fanout, step.key)
            yield consistency.divergences(logits, taught[confident]).sum() / total

    def _split(self, nodes: Array, size: int) -> list[Array]:
        return [nodes] if self.config.whole_graph else even_batches(nodes, size)

    def _logits(self, gnn: Backbone, nodes: Array, fanout: int, key: int) -> Tensor:
        worker, votes = self.worker, self.job.inputs.votes
        if isinstance(gnn, HopBackbone):
            nothing = torch.empty(0, gnn.depth + 1, self.job.gnn.shape.inputs, device=worker.device)
            logits = gnn.from_hops(worker.rows(self.job.features, nodes) if len(nodes) else nothing)
        elif self.config.whole_graph:
            x, block = self._whole_graph
            logits = gnn(x, [block] * gnn.depth)[nodes.copy()]
        else:
            subgraph = self.sampler.sample(nodes, [fanout] * gnn.depth, key)
            blocks = subgraph.blocks
            if gnn.training and self.config.norm == "batch" and worker.ranks.size > 1:
                sources = torch.from_numpy(subgraph.nodes).to(worker.device)
                blocks = [
                    replace(b, share=1 / worker.ranks.holders(sources[: b.num_targets])) for b in blocks
                ]
            logits = gnn(worker.rows(self.job.features, subgraph.nodes), blocks)
        return logits if votes is None else logits + gnn.from_votes(worker.rows(votes, nodes))

    @cached_property
    def _whole_graph(self) -> tuple[Tensor, Block]:
        everyone = np.arange(self.job.features.num_rows)
        (block,) = self.sampler.sample(everyone, [EVERY_NEIGHBOUR]).blocks
        return self.worker.rows(self.job.features, everyone), block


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
