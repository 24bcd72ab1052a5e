"""Train a pretrained encoder together with a GNN on large graphs."""

import os
from importlib import import_module
from typing import TYPE_CHECKING

# Torch reads this at its first allocation. On a CPU, huge pages avoid most page faults of large tensors.
os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")

__all__ = [
    "Block",
    "GNNConfig",
    "HopBackbone",
    "LayeredBackbone",
    "Run",
    "Shape",
    "UserError",
    "load",
    "train",
]

if TYPE_CHECKING:
    from lmgnn.api import load, train
    from lmgnn.config import GNNConfig
    from lmgnn.errors import UserError
    from lmgnn.graph.block import Block
    from lmgnn.nn.backbones.base import HopBackbone, LayeredBackbone, Shape
    from lmgnn.serving.run import Run
else:

    def __getattr__(name: str) -> object:
        """Import a public name on first use, so that CLI help and config errors do not wait for torch."""
        if name not in __all__:
            raise AttributeError(f"module 'lmgnn' has no attribute {name!r}")
        return getattr(import_module("lmgnn.api"), name)
