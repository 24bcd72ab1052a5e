"""`method=joint`: the encoder and the GNN, trained end to end."""

import math
from typing import Any, ClassVar, Self

from torch import Tensor

from lmgnn.graph.block import Block
from lmgnn.graph.sampling import Sampler
from lmgnn.io.sharded import Array
from lmgnn.nn.backbones.base import Backbone
from lmgnn.nn.batch_norm import batch_norms
from lmgnn.training.encoder_objective import EncoderJob, EncoderObjective, Predictor, Texts
from lmgnn.training.worker import Worker


class ThroughNeighbourhoods(EncoderObjective):
    """The `joint` objective: the encoder and the GNN train on sampled neighbourhoods, encoding every node."""

    head: Backbone
    head_is_gnn = True
    predictor: ClassVar[Predictor] = "gnn"

    def __init__(self, worker: Worker, job: EncoderJob) -> None:
        super().__init__(worker, job)
        self.head = worker.gnn(job.gnn)
        self.fanouts = [worker.config.joint.fanout] * self.head.depth
        self.sampler = Sampler(job.inputs.graph_for("train").get(), worker.device)

    def inputs(self, nodes: Array, key: int) -> tuple[Texts, list[Block], Tensor | None]:
        subgraph, votes = self.sampler.sample(nodes, self.fanouts, key), self.job.inputs.votes
        rows = None if votes is None else self.worker.rows(votes, nodes)
        return self.texts(subgraph.nodes, sort=True), subgraph.blocks, rows

    def logits(self, inputs: Any) -> Tensor:
        texts, blocks, votes = inputs
        logits = self.head(self.vectors(texts), blocks)
        return logits if votes is None else logits + self.head.from_votes(votes)

    def costs(self, nodes: Array) -> Array:
        return super().costs(nodes) * math.prod(fanout + 1 for fanout in self.fanouts)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for norm in batch_norms(self.head):
            norm.eval()  # a few neighbourhoods are too small a batch for its statistics
        return self
