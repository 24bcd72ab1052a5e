"""The base objective of the encoder phase, with the inputs, batches and loss that all methods share."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np
import torch
from torch import Tensor, nn

from lmgnn.io.sharded import Array, Ref, ShardedArray
from lmgnn.nn.encoders.tokens import Tokens
from lmgnn.training.labels import Labels
from lmgnn.training.loop import Objective, Step, even_batches
from lmgnn.training.weights import Weights
from lmgnn.training.worker import GNNState, Inputs, Worker

BATCHES_SORTED_TOGETHER = 32
# What turns embeddings into logits: the GNN, the GNN without message passing, or a linear head.
Predictor = Literal["gnn", "gnn_alone", "linear"]


@dataclass(frozen=True)
class EncoderJob:
    """The inputs of one encoder phase."""

    phase: int
    encoder: Ref[Weights] | None
    head: Ref[Weights] | None  # from the last encoder phase
    gnn: GNNState
    inputs: Inputs
    labels: Labels
    hop_labels: ShardedArray | None = None


class EncoderObjective(Objective):
    """A way to tune the encoder. A subclass builds `head`, and gives the logits of a batch of nodes."""

    head: nn.Module  # the module that is trained with the encoder
    head_is_gnn: ClassVar[bool] = False  # if true, the head's weights replace the GNN's
    predictor: ClassVar[Predictor] = "linear"  # the model that predicts from the tuned encoder
    reads_hop_labels: ClassVar[bool] = False

    def __init__(self, worker: Worker, job: EncoderJob) -> None:
        super().__init__()
        self.worker, self.job, self.config = worker, job, worker.config.encoder
        self.encoder = worker.encoder_to_tune(job.encoder)
        self.dropout = nn.Dropout(self.config.dropout)
        assert job.inputs.tokens is not None
        self.tokens = job.inputs.tokens.get()
        self.head_lr = self.config.head_lr

    @abstractmethod
    def logits(self, nodes: Array, key: int) -> Tensor:
        """Return [nodes, outputs], with gradients. `key` seeds any sampling."""

    def vectors(self, nodes: Array, encode: Callable[[Tokens, Array], Tensor]) -> Tensor:
        """Return the GNN's inputs [nodes, width]: the embeddings with dropout, then any numeric features."""
        embeddings, features = self.dropout(encode(self.tokens, nodes)), self.job.inputs.node_features
        return (
            embeddings if features is None else torch.cat([embeddings, self.worker.rows(features, nodes)], 1)
        )

    def targets(self, nodes: Array) -> Tensor:
        return self.job.labels.take(nodes).to(self.worker.device)

    def batches(self, random: np.random.Generator) -> list[Array]:
        """Return one epoch of shuffled batches of nodes.

        Nodes are sorted by text length within groups of batches, so that a batch needs little padding.
        """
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
                labels.target.losses(self.logits(batch[piece], step.key), self.targets(batch[piece]))
                @ weights[piece]
            )
