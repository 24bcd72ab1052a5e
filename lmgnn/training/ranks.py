"""This worker's place in its group. Every method also works alone, so there is one code path."""

from dataclasses import dataclass

import numpy as np
import torch.distributed as dist
from torch import Tensor

from lmgnn.store import Array


@dataclass(frozen=True)
class Ranks:
    rank: int = 0
    size: int = 1

    def share(self, count: int) -> Array:
        """This rank's positions among `count` things. It may get none."""
        return np.arange(self.rank, count, self.size)

    def sum_(self, tensor: Tensor) -> Tensor:
        """Replace `tensor` by its sum over the ranks. Every rank must call this."""
        if self.size > 1:
            dist.all_reduce(tensor)
        return tensor
