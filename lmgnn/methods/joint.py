"""`method=joint`: the encoder and the GNN, trained end to end."""

from typing import ClassVar, Self

from torch import Tensor

from lmgnn.graph.sampling import Sampler
from lmgnn.io.sharded import Array
from lmgnn.nn.backbones.base import Backbone
from lmgnn.nn.batch_norm import batch_norms
from lmgnn.training.encoder_objective import EncoderJob, EncoderObjective, Predictor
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
