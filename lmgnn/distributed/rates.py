"""The measured rates of a worker's device and of the link between the workers."""

import timeit
from collections.abc import Callable
from functools import cache

import torch

from lmgnn.distributed.ranks import Ranks


@cache
def matrix_rate(device: torch.device, bf16: bool, size: int | None = None) -> float:
    """Measure the floating-point operations per second of a large dense matrix product."""
    size = size or (2048 if device.type == "cpu" else 8192)
    a, b = torch.randn(2, size, size, device=device, dtype=torch.bfloat16 if bf16 else torch.float32)
    return 2 * size**3 / fastest(lambda: (a @ b)[0, 0].item())


def all_reduce_rate(ranks: Ranks, device: torch.device) -> float:
    """Measure the bytes of gradients that the ranks can sum in a second. Every rank must call this."""
    x = torch.zeros(2**20 if device.type == "cpu" else 2**24, device=device)
    return x.nbytes / fastest(lambda: ranks.sum_(x)[0].item(), repeats=3)


def fastest(work: Callable[[], object], repeats: int = 8) -> float:
    """Return the seconds of the fastest of several calls."""
    return min(timeit.repeat(work, number=1, repeat=repeats))


@cache
def bandwidth() -> float:
    """Measure the bytes per second of reading an array that is too large for the CPU's caches."""
    x = torch.ones(2**27)
    return x.nbytes / fastest(lambda: x.sum().item())
