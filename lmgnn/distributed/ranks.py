"""A worker's rank and its collectives. They also work in a group of one, so there is one code path."""

from dataclasses import dataclass

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from lmgnn.graph.devices import to_device
from lmgnn.io.sharded import Array
from lmgnn.nn.batch_norm import SumOverWorkers


@dataclass(frozen=True)
class Ranks:
    rank: int = 0
    size: int = 1

    def share(self, count: int) -> Array:
        """Return this rank's indices into `count` items: rank, rank + size, and so on. There may be none."""
        return np.arange(self.rank, count, self.size)

    def sum_(self, tensor: Tensor) -> Tensor:
        """Replace `tensor` by its sum over the ranks. Every rank must call this."""
        if self.size > 1:
            dist.all_reduce(tensor)
        return tensor

    def common_dtype(self, has_bf16: bool, device: torch.device) -> torch.dtype:
        """Return bfloat16 if every rank has it, and otherwise float32. Every rank must call this."""
        votes = self.sum_(torch.full((1,), int(has_bf16), device=device))
        return torch.bfloat16 if votes.item() == self.size else torch.float32

    def gathered(self, rows: Tensor, mine: Array, count: int) -> Tensor:
        """All-gather `rows` [len(mine), width] into [count, width], with gradients.

        `mine` holds the positions of this rank's rows in the result. Every rank must call this.
        """
        whole = rows.new_zeros(count, rows.shape[1]).index_copy(0, to_device(mine, rows.device), rows)
        return SumOverWorkers.apply(whole) if self.size > 1 else whole

    def holders(self, nodes: Tensor, most: int) -> Tensor:
        """Count the ranks that have each of this rank's distinct `nodes`. Every rank must call this.

        No rank has more than `most` nodes. A size that all know spares a wait for the others' counts.
        """
        everyone = nodes.new_zeros(self.size, most)
        everyone[self.rank, : len(nodes)] = nodes + 1
        everyone = self.sum_(everyone).flatten().sort().values
        return torch.searchsorted(everyone, nodes + 1, right=True) - torch.searchsorted(everyone, nodes + 1)
