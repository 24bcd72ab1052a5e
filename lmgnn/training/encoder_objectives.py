"""One objective for each way of tuning the encoder on labelled nodes."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from lmgnn.graph.sampling import Sampler
from lmgnn.methods.deconvolution import Deconvolution
from lmgnn.methods.pseudo_labels import Labels
from lmgnn.models.backbone import Backbone
from lmgnn.models.batch_norm import batch_norms
from lmgnn.models.tokens import Tokens
from lmgnn.store import Array, Rows, Stored
from lmgnn.training.loop import Objective, Step, even_batches
from lmgnn.training.weights import Weights
from lmgnn.training.worker import GNNState, Inputs, Worker

BATCHES_SORTED_TOGETHER = 32


@dataclass(frozen=True)
class EncoderJob:
    phase: int
    encoder: Stored[Weights] | None
    head: Stored[Weights] | None  # from the last encoder phase
    gnn: GNNState
    inputs: Inputs
    labels: Labels
    hop_labels: Rows | None = None


class EncoderObjective(Objective):
    head: nn.Module  # what is trained beside the encoder

    def __init__(self, worker: Worker, job: EncoderJob) -> None:
        super().__init__()
        self.worker, self.job, self.config = worker, job, worker.config.encoder
        self.encoder = worker.encoder_to_tune(job.encoder)
        self.dropout = nn.Dropout(self.config.dropout)
        assert job.inputs.tokens is not None
        self.tokens = job.inputs.tokens.get()
        self.head_lr = self.config.head_lr

    @abstractmethod
    def logits(self, nodes: Array, key: int) -> Tensor: ...

    def vectors(self, nodes: Array, encode: Callable[[Tokens, Array], Tensor]) -> Tensor:
        """What the GNN would read: the embeddings, here with dropout, and any numeric features."""
        embeddings, features = self.dropout(encode(self.tokens, nodes)), self.job.inputs.node_features
        return (
            embeddings if features is None else torch.cat([embeddings, self.worker.rows(features, nodes)], 1)
        )

    def targets(self, nodes: Array) -> Tensor:
        return self.job.labels.take(nodes).to(self.worker.device)

    def batches(self, random: np.random.Generator) -> list[Array]:
        """Shuffled, then sorted by length within runs of batches, so that a batch needs little padding."""
        size, batches = self.config.batch_size, []
        nodes = self.job.labels.draw(random, self.config.unlabelled_ratio)
        for run in even_batches(nodes, size * BATCHES_SORTED_TOGETHER):
            batches += even_batches(run[np.argsort(self.tokens.lengths(run), kind="stable")], size)
        return [batches[i] for i in random.permutation(len(batches))]

    def losses(self, batch: Array, step: Step) -> Iterator[Tensor]:
        labels, size = self.job.labels, self.config.micro_batch_size
        weights, mine = labels.weights(batch).to(self.worker.device), self.worker.ranks.share(len(batch))
        for start in range(0, len(mine), size):
            piece = mine[start : start + size]
            yield (
                labels.task.losses(self.logits(batch[piece], step.key), self.targets(batch[piece]))
                @ weights[piece]
            )


class ThroughFrozenGNN(EncoderObjective):
    """`ld`: the GNN without its message passing, against deconvolved labels."""

    head: Deconvolution

    def __init__(self, worker: Worker, job: EncoderJob) -> None:
        super().__init__(worker, job)
        config = worker.config.ld
        self.head = Deconvolution(config.hops, config.alpha, not job.labels.task.exclusive).to(worker.device)
        self.head_lr = config.lr or self.config.lr
        # Kept as a function, not as a submodule, so that `train()` cannot wake its dropout or statistics.
        self.frozen_gnn = worker.gnn(job.gnn).requires_grad_(False).alone

    def logits(self, nodes: Array, key: int) -> Tensor:
        return self.frozen_gnn(self.vectors(nodes, self.encoder))

    def targets(self, nodes: Array) -> Tensor:
        assert self.job.hop_labels is not None
        return self.head(self.worker.rows(self.job.hop_labels, nodes))

    def hop_weights(self) -> list[float]:
        return self.head.hop_weights.tolist()


class ThroughLinearHead(EncoderObjective):
    """`finetune` and `glem`: a linear head, against the labels as they are."""

    def __init__(self, worker: Worker, job: EncoderJob) -> None:
        super().__init__(worker, job)
        torch.manual_seed(worker.key(0))
        self.head = nn.Linear(job.gnn.shape.inputs, job.gnn.shape.outputs).to(worker.device)

    def logits(self, nodes: Array, key: int) -> Tensor:
        return self.head(self.vectors(nodes, self.encoder))


class ThroughNeighbourhoods(EncoderObjective):
    """`joint`: the whole GNN, trained too, on sampled neighbourhoods whose every node is encoded."""

    head: Backbone

    def __init__(self, worker: Worker, job: EncoderJob) -> None:
        super().__init__(worker, job)
        self.head = worker.gnn(job.gnn)
        self.fanouts = [worker.config.joint.fanout] * self.head.depth
        self.sampler = Sampler(job.inputs.graph_for("train").get(), worker.device)

    def logits(self, nodes: Array, key: int) -> Tensor:
        subgraph = self.sampler.sample(nodes, self.fanouts, key)
        logits = self.head(self.vectors(subgraph.nodes, self.encoder.encode), subgraph.blocks)
        votes = self.job.inputs.votes
        return logits if votes is None else logits + self.head.from_votes(self.worker.rows(votes, nodes))

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for norm in batch_norms(self.head):
            norm.eval()  # a few neighbourhoods are too small a batch for its statistics
        return self


OBJECTIVES: dict[str, type[EncoderObjective]] = {
    "ld": ThroughFrozenGNN,
    "finetune": ThroughLinearHead,
    "glem": ThroughLinearHead,
    "joint": ThroughNeighbourhoods,
}
