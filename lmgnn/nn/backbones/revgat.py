"""RevGAT (Li et al., 2021): plain attention layers first and last, reversible ones between.

A reversible layer splits the channels in two: y1 = x1 + F1(x2), y2 = x2 + F2(y1). Here each half is a
step (a, b) -> (b, a + F(b)) that passes messages once, and can be undone.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from lmgnn.config import GNNConfig
from lmgnn.graph.block import Block
from lmgnn.graph.devices import own_random_state, seed_torch
from lmgnn.nn.backbones.base import LayeredBackbone, Shape
from lmgnn.nn.backbones.gat import Attention
from lmgnn.nn.dropout import Dropout
from lmgnn.nn.layers import Activation, last_dropout, norm


class Convolution(nn.Module):
    """A RevGAT convolution: `prepare`, then attention plus a linear self term.

    Attention covers the neighbours and the node itself, and its scores depend only on the source.
    """

    def __init__(self, prepare: nn.Module, inputs: int, outputs: int, heads: int, config: GNNConfig) -> None:
        super().__init__()
        self.prepare = prepare
        self.attention = Attention(inputs, outputs, heads, config.edge_dropout, target=False)
        self.own = nn.Linear(inputs, outputs)

    def forward(self, x: Tensor, block: Block, seed: int) -> Tensor:
        """Return [targets, outputs]. The same `seed` drops the same values and edges."""
        with own_random_state():
            seed_torch(seed)
            x = self.prepare(x)
            return self.attention(x, block.with_self_loops) + self.own(x[: block.num_targets])


class RevGAT(LayeredBackbone):
    def __init__(self, shape: Shape, config: GNNConfig) -> None:
        super().__init__(shape, config)
        self.depth = 2 + 2 * (config.layers - 2)
        width, half = config.hidden, config.hidden // 2
        self.embedding_dropout = Dropout(config.embedding_dropout)
        prepare = nn.Sequential(norm(shape.inputs, config), Dropout(config.input_dropout))
        self.first = Convolution(prepare, shape.inputs, width, config.heads, config)
        self.steps = nn.ModuleList(
            Convolution(Activation(half, config), half, half, config.heads, config)
            for _ in range(self.depth - 2)
        )
        self.last = Convolution(Activation(width, config), width, shape.outputs, 1, config)

    def layer(self, index: int, x: Tensor, block: Block) -> Tensor:
        if index == 0:
            return self.first(self.embedding_dropout(x), block, _seed())
        if index > len(self.steps):
            return self.last(x, block, _seed())
        return _step(self.steps[index - 1], x, block, _seed())

    def remove_head(self) -> None:
        self.depth = len(self.steps) + 1

    def last_hidden(self) -> tuple[nn.Module, nn.Linear]:
        return last_dropout(self.last), self.last.attention.values

    def forward(self, x: Tensor, blocks: Sequence[Block]) -> Tensor:
        block = blocks[0]
        if any(other is not block for other in blocks):  # a sampled step loses rows, so it cannot be undone
            return super().forward(x, blocks)
        tuned = [p for p in self.steps.parameters() if p.requires_grad]
        x = _Reversible.apply(self.layer(0, x, block), self.steps, block, *tuned)
        return self.layer(self.depth - 1, x, block)


class _Reversible(torch.autograd.Function):
    """The reversible steps, saving only the last output. The backward pass inverts them one at a time."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, steps: nn.ModuleList, block: Block, *tuned: Tensor) -> Tensor:
        ctx.steps, ctx.block, ctx.seeds = steps, block, [_seed() for _ in steps]
        for step, seed in zip(steps, ctx.seeds, strict=True):
            x = _step(step, x, block, seed)
        ctx.save_for_backward(x)
        return x

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        b, c = ctx.saved_tensors[0].detach().chunk(2, dim=1)
        of_b, of_c = gradients[0].chunk(2, dim=1)
        of_tuned: list[Tensor] = []
        statistics = [buffer.clone() for buffer in ctx.steps.buffers()]
        for step, seed in reversed(list(zip(ctx.steps, ctx.seeds, strict=True))):
            with torch.enable_grad():
                change = step(b := b.detach().requires_grad_(), ctx.block, seed)
            tuned = [p for p in step.parameters() if p.requires_grad]
            through_change, *of_step = torch.autograd.grad(change, [b, *tuned], of_c)
            of_tuned[:0] = of_step
            b, c, of_b, of_c = c - change, b, of_c, of_b + through_change
        for buffer, before in zip(ctx.steps.buffers(), statistics, strict=True):
            buffer.copy_(before)  # the second pass must not count in BatchNorm's running statistics
        return torch.cat([of_b, of_c], dim=1), None, None, *of_tuned


def _step(convolution: nn.Module, x: Tensor, block: Block, seed: int) -> Tensor:
    a, b = x.chunk(2, dim=1)
    return torch.cat([b[: block.num_targets], a[: block.num_targets] + convolution(b, block, seed)], dim=1)


def _seed() -> int:
    return int(torch.randint(2**62, ()))
