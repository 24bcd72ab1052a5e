"""The hardware's peak rates, measured with the same threads as a benchmark."""

from collections.abc import Callable
from functools import cache

import torch

from lmgnn.benchmarks.runner import timed


@cache
def matrix_rate(device: str, bf16: bool) -> float:
    """Measure the floating-point operations per second of a large dense matrix product."""
    size = 2048 if device == "cpu" else 8192
    a, b, out = torch.randn(3, size, size, device=device, dtype=torch.bfloat16 if bf16 else torch.float32)
    return 2 * size**3 / _best(lambda: torch.mm(a, b, out=out)[0, 0].item())


@cache
def bandwidth() -> float:
    """Measure the bytes per second of reading an array that is too large for the CPU's caches."""
    x = torch.ones(2**27)
    return x.nbytes / _best(lambda: x.sum().item())


def _best(work: Callable[[], object]) -> float:
    return min(timed(work)[0] for _ in range(8))
