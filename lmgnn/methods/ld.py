"""Label Deconvolution (Shi et al., TPAMI 2024).

A GNN is roughly a polynomial filter in P over an MLP. The filter's inverse is again a polynomial in P, so
the labels pulled back through it are a mixture of the hop labels K_i = P^i Y. The encoder learns from that
mixture, one node at a time, and the mixture's weights are learned with it.
"""

import torch
from torch import Tensor, nn

from lmgnn.io.sharded import Array
from lmgnn.training.encoder_objective import EncoderJob, EncoderObjective, Texts
from lmgnn.training.worker import Worker


class Deconvolution(nn.Module):
    """The learned mixture of hop labels that is the encoder's target."""

    def __init__(self, hops: int, alpha: float, independent: bool) -> None:
        super().__init__()
        self.alpha = alpha
        self.independent = independent  # true for multi-label or numeric targets, which need not sum to 1
        self.hop_logits = nn.Parameter(torch.zeros(hops + 1))

    @property
    def hop_weights(self) -> Tensor:
        return self.hop_logits.softmax(dim=0)

    def inverse_labels(self, hop_labels: Tensor) -> Tensor:
        """Return I = sum_i softmax(g)_i K_i [nodes, classes], from K [nodes, hops + 1, classes]."""
        mixture = torch.einsum("h,nhc->nc", self.hop_weights, hop_labels)
        return mixture if self.independent else mixture / mixture.sum(dim=1, keepdim=True)

    def forward(self, hop_labels: Tensor) -> Tensor:
        """Return the encoder's target (1 - alpha) Y + alpha I, as [nodes, classes]."""
        return (1 - self.alpha) * hop_labels[:, 0] + self.alpha * self.inverse_labels(hop_labels)


class ThroughFrozenGNN(EncoderObjective):
    """The `ld` objective: the frozen GNN without message passing, scored against deconvolved labels."""

    head: Deconvolution
    predictor = "gnn_alone"
    reads_hop_labels = True

    def __init__(self, worker: Worker, job: EncoderJob) -> None:
        super().__init__(worker, job)
        config = worker.config.ld
        self.head = Deconvolution(config.hops, config.alpha, not job.labels.target.exclusive).to(
            worker.device
        )
        self.head_lr = config.lr or self.config.lr
        # A function, not a submodule, so that `train()` does not enable its dropout or BatchNorm updates.
        self.frozen_gnn = worker.gnn(job.gnn).requires_grad_(False).forward_without_edges

    def logits(self, inputs: Texts) -> Tensor:
        return self.frozen_gnn(self.vectors(inputs))

    def targets(self, nodes: Array) -> Tensor:
        assert self.job.hop_labels is not None
        return self.head(self.worker.rows(self.job.hop_labels, nodes))

    def hop_weights(self) -> list[float]:
        return self.head.hop_weights.tolist()
