"""Dropout in one pass and without a stored mask. On a CPU, torch's own costs more than the layer after it."""

from typing import Any

import numpy as np
import torch
from numba import njit
from torch import Tensor, nn

from lmgnn.store import Array


class Dropout(nn.Module):
    def __init__(self, rate: float) -> None:
        super().__init__()
        self.rate = rate

    def forward(self, x: Tensor) -> Tensor:
        if not self.training or self.rate == 0 or x.is_cuda:
            return nn.functional.dropout(x, self.rate, self.training)
        return _Masked.apply(x, self.rate, int(torch.randint(2**62, ())))


class _Masked(torch.autograd.Function):
    """The mask is a hash of a key and the position, so the backward pass can make it again."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, rate: float, key: int) -> Tensor:
        ctx.rate, ctx.key = rate, key
        masked = torch.empty(x.shape, dtype=x.dtype)
        _mask(x.detach().contiguous().numpy().ravel(), masked.numpy().ravel(), rate, key)
        return masked

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        return _Masked.apply(gradients[0], ctx.rate, ctx.key), None, None


@njit(cache=True, nogil=True)
def _mask(values: Array, masked: Array, rate: float, key: int) -> None:
    """MurmurHash3's 32-bit finaliser, which vectorises, with half of the key mixed in at each multiply."""
    u32 = np.uint32
    threshold, scale = u32(rate * 2**32), np.float32(1 / (1 - rate))
    for i in range(len(values)):
        bits = u32(u32(i) + u32(key))
        bits = u32(u32(bits ^ (bits >> u32(16))) * u32(0x85EBCA6B))
        bits = u32(u32(bits ^ (bits >> u32(13)) ^ u32(key >> 32)) * u32(0xC2B2AE35))
        masked[i] = values[i] * (scale if bits >= threshold else np.float32(0))
