"""The base objective of the encoder phase, with the inputs, batches and loss that all methods share."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np
import torch
from torch import Tensor, nn

from lmgnn.data.dataset import Examples
from lmgnn.graph.devices import to_device
from lmgnn.io.sharded import Array, Ref, ShardedArray, ShardedRagged
from lmgnn.nn.encoders.encoder import Prepared
from lmgnn.nn.encoders.stack import layer_stack
from lmgnn.training.labels import Labels
from lmgnn.training.micro_batches import MicroBatches
from lmgnn.training.objective import Objective, Step, even_batches
from lmgnn.training.shuffling import BATCHES_SORTED_TOGETHER, LazyBatches, is_too_many_to_shuffle
from lmgnn.training.weights import Weights
from lmgnn.training.worker import GNNState, Inputs, Worker

CHECKED_NODES = 512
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
    states: ShardedRagged | None = None  # the frozen layers' output
    valid: Ref[Examples] | None = None  # for `encoder.patience`


@dataclass(frozen=True)
class Texts:
    """The encoder's inputs for some nodes, and their numeric features, on the device."""

    prepared: Prepared
    features: Tensor | None


@dataclass(frozen=True)
class Piece:
    """One micro-batch."""

    examples: Any  # its nodes, or what a subclass has in their place
    inputs: Any  # the result of `EncoderObjective.inputs`
    size: tuple[int, int]  # the numbers of its examples and of their tokens
    weights: Tensor | None = None  # [examples], in the loss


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
        self.tokens = job.inputs.tokens
        self.head_lr = self.config.head_lr
        self.micro_batches = MicroBatches(self.encoder, self.config)
        if worker.device.type != "cpu":
            worker.notes.append(self.micro_batches.describe())

    @abstractmethod
    def logits(self, inputs: Any) -> Tensor:
        """Return [nodes, outputs] with gradients, from the result of `inputs`."""

    def inputs(self, nodes: Array, key: int) -> Any:
        """Load what `logits` reads for these nodes, by default their `Texts`. `key` seeds any sampling."""
        return self.texts(nodes)

    def texts(self, nodes: Array, sort: bool = False) -> Texts:
        features = self.job.inputs.node_features
        rows = None if features is None else self.worker.rows(features, nodes)
        states = None if sort or self.job.states is None else self.job.states.take(nodes)
        return Texts(self.encoder.prepare(self.tokens, nodes, sort, states), rows)

    def vectors(self, texts: Texts) -> Tensor:
        """Return the GNN's inputs [nodes, width]: the embeddings with dropout, then any numeric features."""
        embeddings = self.dropout(self.encoder.run(texts.prepared))
        return embeddings if texts.features is None else torch.cat([embeddings, texts.features], dim=1)

    def costs(self, nodes: Array) -> Array:
        """Return about how many tokens are encoded for each of `nodes`."""
        return self.encoder.lengths(self.tokens, nodes)

    def targets(self, nodes: Array) -> Tensor:
        return to_device(self.job.labels.take(nodes), self.worker.device)

    def batches(self, random: np.random.Generator) -> Sequence[Array]:
        """Return one epoch of shuffled batches of nodes.

        Nodes are sorted by text length within groups of batches, so that a batch needs little padding.
        """
        size, batches, rows = self.config.batch_size, [], self.job.labels.rows()
        if self.config.unlabelled_ratio is None and is_too_many_to_shuffle(len(rows), self.worker.config):
            return LazyBatches(rows, size, random, self.tokens.lengths)
        nodes = self.job.labels.draw(random, self.config.unlabelled_ratio)
        for run in even_batches(nodes, size * BATCHES_SORTED_TOGETHER):
            batches += even_batches(run[np.argsort(self.tokens.lengths(run), kind="stable")], size)
        return [batches[i] for i in random.permutation(len(batches))]

    def load(self, batch: Array, step: Step) -> list[Piece]:
        mine, pieces = self.worker.ranks.share(len(batch)), []
        weights = to_device(self.job.labels.weights(batch)[mine], self.worker.device)
        costs = self.costs(batch[mine])
        for run in self.micro_batches.split(costs):
            nodes = batch[mine[run]]
            pieces.append(
                Piece(nodes, self.inputs(nodes, step.key), (len(nodes), costs[run].sum()), weights[run])
            )
        return pieces

    def losses(self, loaded: list[Piece], step: Step) -> Iterator[Tensor]:
        for piece in loaded:
            self.on_last_piece = piece is loaded[-1]
            yield self.loss(piece)

    def loss(self, piece: Piece) -> Tensor:
        assert piece.weights is not None
        losses = self.job.labels.target.losses(self.logits(piece.inputs), self.targets(piece.examples))
        return losses @ piece.weights

    def check(self) -> float:
        assert self.job.valid is not None
        valid, target, worker = (
            self.job.valid.get().sample(CHECKED_NODES),
            self.job.labels.target,
            self.worker,
        )
        mine, total = worker.ranks.share(len(valid)), torch.zeros(1, device=worker.device)
        for run in self.micro_batches.split(self.costs(valid.rows[mine])):
            logits = self.logits(self.inputs(valid.rows[mine[run]], worker.key(0)))
            total += target.losses(
                logits, to_device(target.targets(valid.labels[mine[run]]), worker.device)
            ).sum()
        return float(worker.ranks.sum_(total)) / len(valid)

    def in_forward_order(self) -> list[nn.Parameter]:
        """Put first what lies outside the layers, such as DeBERTa's positions, which every layer reads."""
        model = self.encoder.transformer
        outside = set(model.parameters()) - set((layer_stack(model) or model).parameters())
        return sorted(self.parameters(), key=lambda parameter: parameter not in outside)

    def shrink(self, loaded: list[Piece]) -> str | None:
        examples, tokens = np.max([piece.size for piece in loaded], axis=0).tolist()
        return self.micro_batches.shrink(examples, tokens)
