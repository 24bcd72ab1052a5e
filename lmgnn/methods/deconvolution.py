"""Label Deconvolution (Shi et al., TPAMI 2024).

A GNN is roughly a polynomial filter in P over an MLP. The filter's inverse is again a polynomial in P, so
the labels pulled back through it are a mixture of the hop labels K_i = P^i Y. The encoder learns from that
mixture, one node at a time, and the mixture's weights are learned with it.
"""

import torch
from torch import Tensor, nn


class Deconvolution(nn.Module):
    def __init__(self, hops: int, alpha: float, independent: bool) -> None:
        super().__init__()
        self.alpha = alpha
        self.independent = independent  # the outputs: several labels or numbers, and no distribution
        self.hop_logits = nn.Parameter(torch.zeros(hops + 1))

    @property
    def hop_weights(self) -> Tensor:
        return self.hop_logits.softmax(dim=0)

    def inverse_labels(self, hop_labels: Tensor) -> Tensor:
        """[nodes, hops + 1, classes] -> [nodes, classes]: I = sum_i softmax(g)_i K_i."""
        mixture = torch.einsum("h,nhc->nc", self.hop_weights, hop_labels)
        return mixture if self.independent else mixture / mixture.sum(dim=1, keepdim=True)

    def forward(self, hop_labels: Tensor) -> Tensor:
        """The encoder's target, (1 - alpha) Y + alpha I."""
        return (1 - self.alpha) * hop_labels[:, 0] + self.alpha * self.inverse_labels(hop_labels)
