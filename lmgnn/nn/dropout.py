"""Dropout in one pass, with no stored mask. On a CPU, torch's dropout costs more than the next layer."""

from typing import Any

import numpy as np
import torch
from numba import njit
from torch import Tensor, nn

from lmgnn.io.sharded import Array


class Dropout(nn.Dropout):
    def forward(self, x: Tensor) -> Tensor:
        return dropout(x, self.p) if self.training else x


def dropout(x: Tensor, rate: float) -> Tensor:
    if rate in (0, 1) or not x.is_cpu or torch.compiler.is_compiling():
        return nn.functional.dropout(x, rate)
    wide = x.float() if x.itemsize == 2 else x  # numba has no 16-bit floats
    return _Masked.apply(wide, rate, draw_key(rate)).to(x.dtype)


def draw_key(rate: float) -> int:
    """Return a key for `mask` from torch's random state, which no dropout leaves as it is."""
    return int(torch.randint(2**62, ())) if rate else 0


def replace_dropout(model: nn.Module) -> None:
    """Replace every `nn.Dropout` in `model` with this module's `Dropout`, in place."""
    for name, part in list(model.named_modules()):
        if type(part) is nn.Dropout:
            model.set_submodule(name, Dropout(part.p).train(part.training))


class _Masked(torch.autograd.Function):
    """Dropout whose mask is a hash of a key and the position, so the backward pass can recompute it."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, rate: float, key: int) -> Tensor:
        ctx.rate, ctx.key = rate, key
        masked = x.detach().clone(memory_format=torch.contiguous_format)
        mask(masked.numpy().ravel(), rate, key)
        return masked

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        return _Masked.apply(gradients[0], ctx.rate, ctx.key), None, None


@njit(cache=True, nogil=True)
def mask(values: Array, rate: float, key: int) -> None:
    """Apply dropout to `values` in place.

    The hash is MurmurHash3's 32-bit finaliser, which vectorises. Half of the key is mixed in before each
    multiplication.
    """
    u32 = np.uint32
    threshold, scale = u32(rate * 2**32), np.float32(1 / (1 - rate))
    for i in range(len(values)):
        bits = u32(u32(i) + u32(key))
        bits = u32(u32(bits ^ (bits >> u32(16))) * u32(0x85EBCA6B))
        bits = u32(u32(bits ^ (bits >> u32(13)) ^ u32(key >> 32)) * u32(0xC2B2AE35))
        values[i] *= scale if bits >= threshold else np.float32(0)
