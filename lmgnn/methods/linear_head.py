"""`method=finetune` and `glem` (Zhao et al., 2023): the encoder, tuned through a linear head."""

from torch import Tensor, nn

from lmgnn.graph.devices import seed_torch
from lmgnn.training.encoder_objective import EncoderJob, EncoderObjective, Texts
from lmgnn.training.worker import Worker


class ThroughLinearHead(EncoderObjective):
    """The `finetune` and `glem` objective: a linear head, trained on gold labels and any pseudo-labels."""

    def __init__(self, worker: Worker, job: EncoderJob) -> None:
        super().__init__(worker, job)
        seed_torch(worker.key(0))
        self.head = nn.Linear(job.gnn.shape.inputs, job.gnn.shape.outputs).to(worker.device)

    def logits(self, inputs: Texts) -> Tensor:
        return self.head(self.vectors(inputs))
