"""The work between two matrix products of a fused layer, in one pass over each token's row.

A matrix comes with a scale for each row, since one in int8 spans that row's own range. A `product` is a
tuple: the raw result [tokens, width], its rows' scales, and its columns' scales and biases [2, width].
"""

from typing import Any

import numpy as np
from numba import njit

from lmgnn.graph.lanes import LANES, exp2, largest, load, maximum, repeat, scratch, store, total
from lmgnn.io.sharded import Array


@njit(cache=True, nogil=True, error_model="numpy")
def convert(x: Array, out: Array, scales: Array) -> None:
    row = scratch(1, x.shape[1])
    for i in range(len(x)):
        _emit(x, i, out, scales, i, row)


@njit(cache=True, nogil=True, error_model="numpy")
def finish(product: Any, out: Array) -> None:
    raw, scales, columns = product
    for i in range(len(raw)):
        for j in range(0, raw.shape[1], LANES):
            store(out, i, j, _value(raw, scales[i], columns, i, j))


@njit(cache=True, nogil=True, error_model="numpy")
def gelu(product: Any, out: Array, out_scales: Array) -> None:
    """Apply GELU: max(x, 0) - |x| Phi(-|x|), with a polynomial for log Phi. The error is under 2e-6."""
    raw, scales, columns = product
    row, spare = scratch(1, raw.shape[1]), scratch(1, LANES)
    for i in range(len(raw)):
        scale = scales[i]
        for j in range(0, raw.shape[1], LANES):
            x = _value(raw, scale, columns, i, j)
            s = maximum(-6.0, 0.0 - maximum(x, 0.0 - x))
            inner = -0.45984885 + s * (0.051944372 + s * (0.0071268031 + s * 0.00047882809))
            store(row, 0, j, maximum(0.0, x) + s * exp2(-1.0000245 + s * (1.1508637 + s * inner)))
        _emit(row, 0, out, out_scales, i, spare)


@njit(cache=True, nogil=True, error_model="numpy")
def add(product: Any, x: Array, out: Array) -> None:
    raw, scales, columns = product
    for i in range(len(raw)):
        for j in range(0, raw.shape[1], LANES):
            store(out, i, j, _value(raw, scales[i], columns, i, j) + load(x, i, j))


@njit(cache=True, nogil=True, error_model="numpy")
def normalise(x: Array, columns: Array, epsilon: float, out: Array) -> None:
    """Apply LayerNorm, whose weights and biases are `columns` [2, width]."""
    width, row = x.shape[1], scratch(1, LANES)
    for i in range(len(x)):
        mean = squares = repeat(0.0)
        for j in range(0, width, LANES):
            mean += load(x, i, j)
        mean = total(mean) / width
        for j in range(0, width, LANES):
            squares += (load(x, i, j) - mean) * (load(x, i, j) - mean)
        store(row, 0, 0, total(squares) / width + epsilon)
        factor = 1 / np.sqrt(row[0, 0])
        for j in range(0, width, LANES):
            store(out, i, j, (load(x, i, j) - mean) * factor * load(columns, 0, j) + load(columns, 1, j))


@njit(cache=True, nogil=True, error_model="numpy", fastmath={"contract"})
def rotate(x: Array, cos: Array, sin: Array) -> None:
    """Apply rotary positions in place to the queries and keys. `cos` and `sin` are [tokens, head width]."""
    width, columns = cos.shape[1], x.shape[1] // 3 * 2
    twice, signs = scratch(1, 2 * columns), scratch(1, width)
    signs[0, : width // 2], signs[0, width // 2 :] = -1, 1
    for i in range(len(x)):  # each head twice in a row, so that its middle has the two halves swapped
        for head in range(0, columns, width):
            for j in range(0, width, LANES):
                store(twice, 0, 2 * head + j, load(x, i, head + j))
                store(twice, 0, 2 * head + width + j, load(x, i, head + j))
        for head in range(0, columns, width):
            for j in range(0, width, LANES):
                swapped = load(twice, 0, 2 * head + width // 2 + j) * load(signs, 0, j)
                store(x, i, head + j, load(x, i, head + j) * load(cos, i, j) + swapped * load(sin, i, j))


@njit(forceinline=True)
def _value(raw: Array, scale: float, columns: Array, i: int, j: int) -> Any:
    return load(raw, i, j) * scale * load(columns, 0, j) + load(columns, 1, j)


@njit(forceinline=True, error_model="numpy")
def _emit(x: Array, i: int, out: Array, scales: Array, row: int, spare: Array) -> None:
    """Write row `i` of `x` as that `row` of `out`, and note its scale."""
    scale = repeat(1.0)
    if out.itemsize == 1:
        size = repeat(1e-20)
        for j in range(0, x.shape[1], LANES):
            size = maximum(size, maximum(load(x, i, j), 0.0 - load(x, i, j)))
        scale = largest(size) / 127
    factor = 1.0 / scale
    for j in range(0, x.shape[1], LANES):
        store(out, row, j, load(x, i, j) * factor)
    store(spare, 0, 0, scale)
    scales[row] = spare[0, 0]
