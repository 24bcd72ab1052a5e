"""The GNN phase's objective for node tasks."""

from collections.abc import Iterator
from concurrent.futures import Future
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from lmgnn.io.sharded import Array
from lmgnn.methods.consistency import Consistency
from lmgnn.methods.shift.objective import build_debiaser, debiased_loss
from lmgnn.nn.backbones.base import Backbone
from lmgnn.training.loading import Loaded, Loader
from lmgnn.training.loop import Objective, Step, even_batches
from lmgnn.training.neighbourhoods import Neighbourhoods
from lmgnn.training.worker import GNNJob, Worker


class NodeObjective(Objective):
    def __init__(self, worker: Worker, job: GNNJob) -> None:
        super().__init__()
        self.worker, self.job, self.config = worker, job, worker.config.gnn
        self.gnn = worker.gnn(job.gnn)
        self.eval_loader = Neighbourhoods(worker, Loader(worker, job.features), job.inputs.graph.get())
        self.train_loader, visible = self.eval_loader, job.inputs.structure.get().visible
        if visible is not None:
            self.train_loader = replace(
                self.eval_loader, graph=job.inputs.graph_for("train").get(), visible=visible
            )
        self._expected: dict[Step, Future[Loaded]] = {}
        scr = worker.config.scr
        self.consistency = Consistency(self.gnn, job.labels.target, scr) if scr.weight else None
        dropout, output = self.gnn.last_hidden() if worker.config.debias.spec.reads_hidden else (None, None)
        self.debiaser, self._hidden = build_debiaser(worker, job, output), list[Tensor]()
        if dropout is not None:
            dropout.register_forward_pre_hook(self._note_hidden)

    def batches(self, random: np.random.Generator) -> list[Array]:
        nodes = random.permutation(self.job.labels.rows())
        return [nodes] if self.config.whole_graph else even_batches(nodes, self.config.batch_size)

    def prefetch(self, batch: Array, step: Step) -> None:
        self._expected[step] = self._start(batch[self.train_loader.mine(batch)], step.key)

    def losses(self, batch: Array, step: Step) -> Iterator[Tensor]:
        if self.consistency is not None:
            self.consistency.follow()
        if step not in self._expected:
            self.prefetch(batch, step)
        labels, mine = self.job.labels, self.train_loader.mine(batch)
        self._hidden.clear()
        logits = self._logits(self.gnn, batch[mine], self._expected.pop(step))
        losses = labels.target.losses(logits, labels.take(batch[mine]).to(logits))
        weights = labels.weights(batch)[mine].to(logits)
        if self.debiaser is None:
            yield losses @ weights
        else:  # the debiased loss replaces the mean over the nodes with gold labels
            outputs = {
                "logits": logits,
                "hidden": self.train_loader.rows(self._hidden[0], batch[mine]) if self._hidden else logits,
            }
            own = debiased_loss(self.debiaser, self.worker, self.job, batch, mine, outputs, step)
            is_pseudo = torch.from_numpy(~labels.is_gold(batch[mine])).to(logits)
            yield (1 - labels.pseudo_weight) * own + losses @ (weights * is_pseudo)
        if self.consistency is not None and step.number >= self.consistency.config.start:
            yield from self._disagreement(self.consistency, step)

    def validate(self) -> float | None:
        valid = self.job.valid.get()
        logits = self._with_votes(self.gnn, valid.rows, self.eval_loader.evaluated(self.gnn, valid.rows))
        return self.job.labels.target.score(self.worker.config.metric, logits.cpu().numpy(), valid.labels)

    def trainable_state_dict(self) -> dict[str, Tensor]:
        teacher = {} if self.consistency is None else self.consistency.teacher.state_dict(prefix="teacher.")
        return super().trainable_state_dict() | teacher

    @torch.no_grad()
    def final_arrays(self) -> dict[str, Array]:
        nodes, votes = self.job.labels.gold.get().rows, self.job.inputs.votes
        if votes is None:
            return {}
        parts = even_batches(nodes, self.config.batch_size)
        total = sum(
            self.gnn.from_votes(self.worker.rows(votes, part)).sum(dim=0).cpu().numpy() for part in parts
        )
        return {"gnn.mean_vote_term": np.asarray(total / len(nodes), np.float32)}

    def _disagreement(self, consistency: Consistency, step: Step) -> Iterator[Tensor]:
        """Yield SCR's loss: the mean over the confident nodes of a random batch outside the training set."""
        ranks, visible = self.worker.ranks, self.train_loader.visible
        count = self.job.features.num_rows if visible is None else len(visible)
        drawn = np.random.default_rng(step.key).choice(
            count, min(self.config.batch_size, count), replace=False
        )
        drawn = drawn if visible is None else visible[drawn]
        nodes = drawn[~self.job.labels.is_gold(drawn)]
        nodes = nodes[self.train_loader.mine(nodes)]
        with torch.no_grad():
            taught = self._logits(consistency.teacher, nodes, self._start(nodes, step.key))
        confident = consistency.confident(taught, step.number)
        if total := int(ranks.sum_(confident.sum())):
            nodes = nodes[confident.cpu().numpy()]
            logits = self._logits(self.gnn, nodes, self._start(nodes, step.key))
            yield consistency.divergences(logits, taught[confident]).sum() / total

    def _note_hidden(self, dropout: torch.nn.Module, inputs: tuple[Tensor, ...]) -> None:
        if dropout.training:
            self._hidden.append(inputs[0])

    def _start(self, nodes: Array, key: int) -> Future[Loaded]:
        return self.train_loader.start(self.gnn, nodes, self.config.fanout, key)

    def _logits(self, gnn: Backbone, nodes: Array, loading: Future[Loaded]) -> Tensor:
        return self._with_votes(gnn, nodes, self.train_loader.outputs(gnn, nodes, loading))

    def _with_votes(self, gnn: Backbone, nodes: Array, logits: Tensor) -> Tensor:
        votes = self.job.inputs.votes
        return logits if votes is None else logits + gnn.from_votes(self.worker.rows(votes, nodes))
