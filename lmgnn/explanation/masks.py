"""PyG's GNNExplainer (Ying et al., 2019), for any function of the weights of some edges."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch_geometric.explain import Explainer, GNNExplainer
from torch_geometric.nn import MessagePassing

from lmgnn.store import Array
from lmgnn.tasks.task import Regression, Task

STEPS, RATE = 100, 0.1  # at PyG's rate of 0.01, a small graph's mask stays near its random start


class Masked(torch.nn.Module):
    """The explainer hands its mask to PyG's layers. This has one for that alone, and passes the mask on."""

    def __init__(self, outputs: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.outputs, self.layer = outputs, MessagePassing()

    def forward(self, x: Tensor, edge_index: Tensor) -> Tensor:
        mask = self.layer._edge_mask
        return self.outputs(x.new_ones(edge_index.shape[1]) if mask is None else mask.sigmoid())


def learn_mask(outputs: Callable[[Tensor], Tensor], edges: Tensor, task: Task) -> Array:
    """For `edges` [2, count], the weights from 0 to 1 that are few and keep the prediction, [1, width]."""
    if not edges.shape[1]:
        return edges[0].float().cpu().numpy()
    mode = "regression" if isinstance(task, Regression) else "binary_classification"
    explainer = Explainer(
        Masked(outputs if task.exclusive else lambda mask: outputs(mask)[0]),
        GNNExplainer(STEPS, RATE),
        "model",
        {
            "mode": "multiclass_classification" if task.exclusive else mode,
            "task_level": "graph",
            "return_type": "raw",
        },
        edge_mask_type="object",
    )
    torch.manual_seed(0)
    return explainer(torch.zeros(int(edges.max()) + 1, 1, device=edges.device), edges).edge_mask.cpu().numpy()
