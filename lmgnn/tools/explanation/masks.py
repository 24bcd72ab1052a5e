"""PyG's GNNExplainer (Ying et al., 2019), for any function of the weights of some edges."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch_geometric.explain import Explainer, GNNExplainer
from torch_geometric.nn import MessagePassing

from lmgnn.data.targets import Regression, TargetType
from lmgnn.graph.csr import pair_numbers
from lmgnn.io.sharded import Array

STEPS, RATE = 60, 0.1
# PyG starts each weight at random, with a spread of sqrt(2 / nodes), and its entropy term then drives it to
# the nearer of 0 and 1. On a small graph that start would decide. So it gets many nodes, and no entropy.
NODES, ENTROPY = 10**18, 0.0


class Masked(torch.nn.Module):
    """A wrapper that lets GNNExplainer explain any function of an edge mask.

    The explainer sets its mask on PyG's `MessagePassing` layers. This module has a dummy layer to receive the
    mask, and passes it on to `outputs`.
    """

    def __init__(self, outputs: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.outputs, self.layer = outputs, MessagePassing()

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        mask = self.layer._edge_mask
        return self.outputs(x.new_ones(edge_index.shape[1]) if mask is None else mask.sigmoid())


def learn_mask(outputs: Callable[[Tensor], Tensor], edges: Tensor, target: TargetType) -> Array:
    """Learn a sparse mask [count] from 0 to 1 over `edges` [2, count] that preserves the prediction.

    `outputs` maps a mask to logits [1, width]. The two directions of an edge share one weight.
    """
    if not edges.shape[1]:
        return np.empty(0)
    _, firsts, pairs = np.unique(pair_numbers(*edges.cpu().numpy()), return_index=True, return_inverse=True)

    def of_pairs(mask: Tensor) -> Tensor:
        return outputs(mask[pairs]) if target.exclusive else outputs(mask[pairs])[0]

    mode = "multiclass_classification" if target.exclusive else "binary_classification"
    model = {
        "mode": "regression" if isinstance(target, Regression) else mode,
        "task_level": "graph",
        "return_type": "raw",
    }
    algorithm = GNNExplainer(STEPS, RATE, edge_ent=ENTROPY)
    explainer = Explainer(Masked(of_pairs), algorithm, "model", model, edge_mask_type="object")
    torch.manual_seed(0)
    x = torch.zeros(1, 1, device=edges.device).expand(NODES, 1)
    return np.asarray(explainer(x, edges[:, firsts]).edge_mask.cpu().numpy()[pairs])
