"""The first half of a transformer's feed-forward block, with its GELU in one pass over the values."""

from typing import Any

import torch
from torch import Tensor, nn


class Intermediate(nn.Module):
    def __init__(self, dense: nn.Module) -> None:
        super().__init__()
        self.dense = dense

    def forward(self, x: Tensor) -> Tensor:
        """Apply the linear layer and GELU.

        GELU runs in place when no gradient is needed, since this is a layer's largest tensor.
        """
        x = self.dense(x)
        return nn.functional.gelu(x) if x.requires_grad else torch.ops.aten.gelu_(x)


def replace_gelu(transformer: Any) -> None:
    """Swap in `Intermediate` for ESM and BERT-like models. ESM's own GELU is equal but takes five passes."""
    kind = transformer.config.model_type
    if kind == "esm" or (
        kind in ("bert", "roberta", "xlm-roberta") and transformer.config.hidden_act == "gelu"
    ):
        for layer in transformer.encoder.layer:
            layer.intermediate = Intermediate(layer.intermediate.dense)
