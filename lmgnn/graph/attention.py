"""Attention over the edges of a block. No tensor here is larger than [edges, heads] or [nodes, width]."""

from typing import Any

import torch
from torch import Tensor

from lmgnn.graph.block import Block, sum_rows

EDGES_AT_ONCE = 2**25  # CUDA's kernel for the weights' gradient overflows at 2**26


def attend(block: Block, logits: Tensor, values: Tensor) -> Tensor:
    """Average `values` over each target's edges, weighted by the softmax of their logits.

    logits [edges, heads] and values [sources, heads, width] give [targets, heads, width]. A logit of -inf
    drops its edge, and a target left without edges gets zero.
    """
    targets = block.targets.long()
    top = logits.new_full((block.num_targets, logits.shape[1]), torch.finfo(logits.dtype).min)
    top.scatter_reduce_(0, targets[:, None].expand_as(logits), logits.detach(), "amax")
    weights = (logits - top.index_select(0, targets)).exp()
    totals = torch.zeros_like(top).index_add(0, targets, weights)
    weights = weights if block.mask is None else weights * block.mask[:, None]
    return _WeightedSum.apply(weights, values, block) / torch.where(totals > 0, totals, 1)[..., None]


class _WeightedSum(torch.autograd.Function):
    """A weighted sum over edges, as one sparse product per head.

    The gradient of a weight is the dot product of two rows, computed without copying them for each edge.
    """

    @staticmethod
    def forward(ctx: Any, weights: Tensor, values: Tensor, block: Block) -> Tensor:
        ctx.block = block
        ctx.save_for_backward(weights, values)
        heads = zip(values.detach().unbind(1), weights.detach().T.contiguous(), strict=True)
        return torch.stack([sum_rows(x, block.sources, block.offsets, w) for x, w in heads], dim=1)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, None]:
        block, (weights, values) = ctx.block, ctx.saved_tensors
        offsets, order, targets = block.by_source
        by_source = weights.index_select(0, order).T.contiguous()
        of_weights, of_values = torch.empty_like(weights), torch.empty_like(values)
        for head in range(weights.shape[1]):
            upstream, x = gradients[0][:, head].contiguous(), values[:, head].contiguous()
            of_values[:, head] = sum_rows(upstream, targets, offsets, by_source[head])
            for start in range(0, len(weights), EDGES_AT_ONCE):
                edges = slice(start, start + EDGES_AT_ONCE)
                of_weights[edges, head] = torch.ops.aten._embedding_bag_per_sample_weights_backward(
                    upstream, x, block.sources[edges], block.offsets[:-1], block.targets[edges], 0
                )
        return of_weights, of_values, None
