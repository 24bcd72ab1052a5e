"""Helpers for the numba kernels: running on as many threads as torch uses, and memory prefetching."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from lmgnn.io.sharded import Array

SMALLEST_PART = 10_000  # edges; processing this many takes about as long as waking a thread
_pool = ThreadPoolExecutor(256, "lmgnn")  # it starts a thread only when none is free


def over_rows(kernel: Callable[..., None], offsets: Array, *args: Any, least: int = SMALLEST_PART) -> None:
    """Call `kernel(first row, end row, offsets, *args)` on parts of a CSR with about equally many edges."""
    count = max(min(torch.get_num_threads(), int(offsets[-1]) // least), 1)
    cuts = np.searchsorted(offsets, (np.arange(1, count) * (offsets[-1] // count)).astype(offsets.dtype))
    mine, *others = pairwise([0, *cuts.tolist(), len(offsets) - 1])
    running = [_pool.submit(kernel, *part, offsets, *args) for part in others]
    kernel(*mine, offsets, *args)
    for each in running:
        each.result()


def _prefetch(typing_context: Any, array: Any, index: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        data, word = context.make_array(array)(context, builder, args[0]).data, ir.IntType(32)
        address = builder.bitcast(builder.gep(data, [args[1]]), ir.IntType(8).as_pointer())
        kind = ir.FunctionType(ir.VoidType(), [address.type, word, word, word])
        hint = builder.module.declare_intrinsic("llvm.prefetch.p0", (), kind)
        builder.call(hint, [address, word(0), word(3), word(1)])  # to read, into every level, as data

    return types.void(array, types.int64), generate


# In a kernel, `prefetch(array, index)` starts to load that element of the flattened array.
prefetch: Any = intrinsic(_prefetch)
