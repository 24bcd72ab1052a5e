"""The edges that one layer passes messages over, and sparse sums along them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numba import njit
from torch import Tensor
from torch.nn.functional import embedding_bag

from lmgnn.io.sharded import Array


@dataclass(frozen=True)
class Block:
    """A bipartite graph in CSR, from sources to targets. The targets are the first sources."""

    offsets: Tensor  # [targets + 1] int32
    sources: Tensor  # [edges] int32, rows of the layer's input
    degrees: Tensor  # [sources] float32, in the whole graph
    edge_features: Tensor | None = None  # [edges, width] float16
    share: Tensor | None = None  # [targets], for BatchNorm: 1/k for a node that k workers have sampled
    mask: Tensor | None = None  # [edges]: multiplies each message, when a prediction is explained

    @classmethod
    def self_loops(cls, count: int, device: torch.device) -> "Block":
        offsets = torch.arange(count + 1, dtype=torch.int32, device=device)
        return cls(offsets, offsets[:-1], torch.ones(count, device=device))

    @property
    def num_targets(self) -> int:
        return len(self.offsets) - 1

    @property
    def num_sources(self) -> int:
        return len(self.degrees)

    @cached_property
    def counts(self) -> Tensor:
        """The number of this block's edges into each target, [targets]."""
        return self.offsets.diff()

    @cached_property
    def targets(self) -> Tensor:
        """The target of each edge, [edges]."""
        return torch.repeat_interleave(self.counts, output_size=len(self.sources))

    @cached_property
    def by_source(self) -> tuple[Tensor, Tensor, Tensor]:
        """The transposed block: offsets [sources + 1], edge indices sorted by source, and their targets."""
        sort = _host_sort if self.sources.is_cpu else _device_sort
        offsets, order = sort(self.sources, self.num_sources)
        return offsets, order, self.targets.index_select(0, order)

    @cached_property
    def with_self_loops(self) -> "Block":
        """This block with a self-loop added to each target, and without edge features."""
        loops = Block.self_loops(self.num_targets, self.sources.device)
        offsets = self.offsets + loops.offsets
        sources = self.sources.new_empty(len(self.sources) + self.num_targets)
        sources[others := torch.arange(len(self.sources), device=sources.device) + self.targets] = (
            self.sources
        )
        sources[offsets[1:] - 1] = loops.sources
        mask = (
            None if self.mask is None else self.mask.new_ones(len(sources)).index_copy(0, others, self.mask)
        )
        return Block(offsets, sources, self.degrees, mask=mask)

    def sum(self, x: Tensor) -> Tensor:
        """Sum `x` [sources, width] over each target's edges, giving [targets, width]."""
        if self.mask is not None:
            messages = x.index_select(0, self.sources) * self.mask[:, None]
            return x.new_zeros(self.num_targets, x.shape[1]).index_add(0, self.targets, messages)
        total: Tensor = _Sum.apply(x, self)
        return total

    def mean(self, x: Tensor) -> Tensor:
        """Average `x` [sources, width] over each target's edges. A target without edges gets zero."""
        return self.sum(x) / self.counts.clamp(min=1)[:, None]


def sum_rows(x: Tensor, rows: Tensor, offsets: Tensor, weights: Tensor | None = None) -> Tensor:
    """Multiply the CSR matrix (`offsets`, `rows`, `weights`) by `x`, giving [len(offsets) - 1, width].

    `embedding_bag` computes this product on every device, and in half precision too.
    """
    return embedding_bag(
        rows, x.contiguous(), offsets, mode="sum", per_sample_weights=weights, include_last_offset=True
    )


class _Sum(torch.autograd.Function):
    """A sum over edges. Backward is the same kernel on the transpose: no scatter, so it is deterministic."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, block: Block) -> Tensor:
        ctx.block = block
        return sum_rows(x.detach(), block.sources, block.offsets)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        offsets, _, targets = ctx.block.by_source
        return sum_rows(gradients[0], targets, offsets), None


def _device_sort(keys: Tensor, num_keys: int) -> tuple[Tensor, Tensor]:
    ascending, order = keys.sort(stable=True)
    firsts = torch.arange(num_keys + 1, dtype=keys.dtype, device=keys.device)
    return torch.searchsorted(ascending, firsts, out_int32=True), order.int()


def _host_sort(keys: Tensor, num_keys: int) -> tuple[Tensor, Tensor]:
    offsets, order = _counting_sort(keys.numpy(), num_keys)
    return torch.from_numpy(offsets), torch.from_numpy(order)


@njit(cache=True, nogil=True)
def _counting_sort(keys: Array, num_keys: int) -> tuple[Array, Array]:
    offsets = np.zeros(num_keys + 1, np.int32)
    for key in keys:
        offsets[key + 1] += 1
    for key in range(num_keys):
        offsets[key + 1] += offsets[key]
    free = offsets[:-1].copy()
    order = np.empty(len(keys), np.int32)
    for place, key in enumerate(keys):
        order[free[key]] = place
        free[key] += 1
    return offsets, order
