"""The GNN phase's objective for node tasks."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from lmgnn.graph.devices import to_device
from lmgnn.io.sharded import Array
from lmgnn.methods.consistency import Consistency
from lmgnn.methods.shift.objective import build_debiaser, debiased_loss
from lmgnn.nn.backbones.base import Backbone
from lmgnn.training.neighbourhoods import Loaded, Neighbourhoods
from lmgnn.training.objective import Objective, Step, even_batches
from lmgnn.training.shuffling import LazyBatches, is_too_many_to_shuffle
from lmgnn.training.worker import GNNJob, Worker

ROW_MULTIPLE = 32


@dataclass(frozen=True)
class NodeBatch:
    """This rank's part of a step."""

    nodes: Array  # of the global batch
    mine: Array  # positions in it
    inputs: tuple[Loaded, Tensor | None]  # of the GNN, and the label votes
    targets: Tensor
    weights: Tensor
    unlabelled: tuple[Loaded, Tensor | None] | None  # the inputs of SCR


class NodeObjective(Objective):
    def __init__(self, worker: Worker, job: GNNJob) -> None:
        super().__init__()
        self.worker, self.job, self.config = worker, job, worker.config.gnn
        self.gnn = worker.gnn(job.gnn)
        self.eval_loader = Neighbourhoods.of(worker, job.features, self.gnn.depth, job.inputs.graph.get())
        self.train_loader, visible = self.eval_loader, job.inputs.structure.get().visible
        if visible is not None:
            self.train_loader = replace(
                self.eval_loader, graph=job.inputs.graph_for("train").get(), visible=visible
            )
        scr = worker.config.scr
        self.consistency = Consistency(self.gnn, job.labels.target, scr) if scr.weight else None
        dropout, output = self.gnn.last_hidden() if worker.config.debias.spec.reads_hidden else (None, None)
        self.debiaser, self._hidden = build_debiaser(worker, job, output), list[Tensor]()
        if dropout is not None:
            dropout.register_forward_pre_hook(self._note_hidden)

    def batches(self, random: np.random.Generator) -> Sequence[Array]:
        nodes, size = self.job.labels.rows(), self.config.batch_size
        if self.config.whole_graph:
            return [random.permutation(nodes)]
        if is_too_many_to_shuffle(len(nodes), self.worker.config):
            return LazyBatches(nodes, size, random)
        return even_batches(random.permutation(nodes), size)

    def load(self, batch: Array, step: Step) -> NodeBatch:
        config, labels, mine = self.worker.config, self.job.labels, self.train_loader.mine(batch)
        count, mine = len(mine), self._padded(mine)
        weights = labels.weights(batch)[mine]
        weights[count:] = 0
        targets, weights = (
            to_device(each, self.worker.device) for each in (labels.take(batch[mine]), weights)
        )
        has_scr = self.consistency is not None and (step.number >= config.scr.start or config.rehearsal)
        unlabelled = self._inputs(self._unlabelled(step.key), step.key) if has_scr else None
        return NodeBatch(batch, mine, self._inputs(batch[mine], step.key), targets, weights, unlabelled)

    def losses(self, loaded: NodeBatch, step: Step) -> Iterator[Tensor]:
        if self.consistency is not None:
            self.consistency.follow()
        self._hidden.clear()
        labels, logits = self.job.labels, self._logits(self.gnn, *loaded.inputs)
        losses = labels.target.losses(logits, loaded.targets)
        if self.debiaser is None:
            yield losses @ loaded.weights
        else:  # the debiased loss replaces the mean over the nodes with gold labels
            hidden = loaded.inputs[0].of_seeds(self._hidden[0]) if self._hidden else logits
            outputs = {"logits": logits, "hidden": hidden}
            own = debiased_loss(
                self.debiaser, self.worker, self.job, loaded.nodes, loaded.mine, outputs, step
            )
            is_pseudo = to_device(~labels.is_gold(loaded.nodes[loaded.mine]), logits.device)
            yield (1 - labels.pseudo_weight) * own + losses @ (loaded.weights * is_pseudo)
        if self.consistency is not None and loaded.unlabelled is not None:
            with torch.no_grad():
                taught = self._logits(self.consistency.teacher, *loaded.unlabelled)
            confident = self.consistency.confident(taught, step.number)
            divergences = self.consistency.divergences(self._logits(self.gnn, *loaded.unlabelled), taught)
            yield (divergences * confident).sum() / self.worker.ranks.sum_(confident.sum()).clamp(min=1)

    def validate(self) -> float | None:
        valid, votes = self.job.valid.get(), self.job.inputs.votes
        logits = self.eval_loader.evaluated(self.gnn, valid.rows)
        if votes is not None:
            logits = logits + self.gnn.from_votes(self.worker.rows(votes, valid.rows))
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

    def _padded(self, mine: Array) -> Array:
        """Repeat a few rows of a large share of precomputed hops, whose size differs at every step.

        A CPU compiles and keeps a kernel for each new size. The repeats get no weight in the loss.
        """
        worker = self.worker
        varies = worker.config.precomputes_hops and worker.ranks.size > 1 and worker.device.type == "cpu"
        are_independent = self.config.norm != "batch" and not (self.debiaser or self.config.backbone)
        if varies and are_independent and len(mine) > 16 * ROW_MULTIPLE:
            return np.r_[mine, mine[: -len(mine) % ROW_MULTIPLE]]
        return mine

    def _unlabelled(self, key: int) -> Array:
        """Return this rank's part of a random batch outside the training set, for SCR."""
        visible = self.job.labels.visible.get() if self.job.labels.visible else None
        count = self.job.features.num_rows if visible is None else len(visible)
        drawn = np.random.default_rng(key).choice(count, min(self.config.batch_size, count), replace=False)
        drawn = drawn if visible is None else visible[drawn]
        nodes = drawn[~self.job.labels.is_gold(drawn)]
        return nodes[self.train_loader.mine(nodes)]

    def _note_hidden(self, dropout: torch.nn.Module, inputs: tuple[Tensor, ...]) -> None:
        if dropout.training:
            self._hidden.append(inputs[0])

    def _inputs(self, nodes: Array, key: int) -> tuple[Loaded, Tensor | None]:
        votes = self.job.inputs.votes
        return self.train_loader.load(nodes, key), None if votes is None else self.worker.rows(votes, nodes)

    def _logits(self, gnn: Backbone, loaded: Loaded, votes: Tensor | None) -> Tensor:
        logits = self.train_loader.outputs(gnn, loaded)
        return logits if votes is None else logits + gnn.from_votes(votes)
