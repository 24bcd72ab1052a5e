"""Attention within each window of a packed batch, in float32 and in the cache, with its backward pass.

torch's kernel for CPUs needs padding, has no dropout, and is several times as slow on short texts.
"""

from typing import Any

import numpy as np
import torch
from numba import njit
from numpy import uintp
from torch import Tensor

from lmgnn.graph.kernels import over_rows
from lmgnn.graph.lanes import (
    LANES,
    as_matrix,
    exp2,
    largest,
    load,
    maximum,
    repeat,
    scratch,
    store,
    total,
)
from lmgnn.io.sharded import Array
from lmgnn.nn.dropout import draw_key, mask

STRIP = 32  # queries whose weights are held at once
THREAD_TOKENS = 512  # fewer take less time than waking a thread
LOG2_E = 1.4426950408889634
NOTHING = -1e30
PAST_THE_END = np.repeat(np.array([[0, NOTHING]], np.float32), LANES, axis=1)


def attend_packed(
    heads: Tensor, offsets: Array, width: int, scale: float, rate: float, reach: int | None
) -> Tensor:
    """Return [tokens, size] from `heads` [tokens, 3 * size]: the queries, keys and values side by side.

    A head's `width` must be a multiple of `LANES`. Window i has the tokens `offsets[i]` to `offsets[i + 1]`.
    """
    settings = width, float(scale), reach or len(heads), float(rate), draw_key(rate)
    return _Attention.apply(heads.contiguous(), offsets, settings)


class _Attention(torch.autograd.Function):
    """It keeps only its inputs. The backward pass computes the weights and their dropout again."""

    @staticmethod
    def forward(ctx: Any, heads: Tensor, offsets: Array, settings: Any) -> Tensor:
        ctx.save_for_backward(heads)
        ctx.offsets, ctx.settings, mixed = offsets, settings, heads.new_empty(len(heads), heads.shape[1] // 3)
        mixed[offsets[-1] :] = 0
        over_rows(_mix, offsets, as_matrix(heads), as_matrix(mixed), settings, least=THREAD_TOKENS)
        return mixed

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        (heads,) = ctx.saved_tensors
        result = torch.empty_like(heads)
        result[ctx.offsets[-1] :] = 0
        matrices = map(as_matrix, (heads, gradients[0].contiguous(), result))
        over_rows(_gradients, ctx.offsets, *matrices, ctx.settings, least=THREAD_TOKENS // 4)
        return result, None, None


@njit(cache=True, nogil=True, error_model="numpy")
def _mix(first: int, end: int, offsets: Array, heads: Array, mixed: Array, settings: Any) -> None:
    """Write the attention of the windows `first` to `end` to `mixed`."""
    size = mixed.shape[1]
    width, scale, reach, rate, seed = settings
    room = _room(offsets[first : end + 1])
    q, keys, v, out = scratch(STRIP, width), scratch(width, room), scratch(room, width), scratch(STRIP, width)
    weights, factors = scratch(STRIP, room), scratch(STRIP, LANES)
    for window in range(first, end):
        start, count = offsets[window], offsets[window + 1] - offsets[window]
        for head in range(0, size, width):
            _read(v, heads, start, size + head, count, scale * LOG2_E)
            _transpose(keys, v, count)
            _read(v, heads, start, 2 * size + head, count, 1.0)
            for row in range(0, count, STRIP):
                rows = min(STRIP, count - row)
                _read(q, heads, start + row, head, rows, 1.0)
                _multiply(weights, q, keys, rows, width, count, False)
                _softmax(weights, factors, row, rows, count, reach)
                if rate:
                    _drop(weights, rows, count, rate, seed, start + row, head)
                _multiply(out, weights, v, rows, count, width, False)
                for i in range(rows):
                    for j in range(0, width, LANES):
                        store(mixed, start + row + i, head + j, load(out, i, j) * load(factors, i, 0))


@njit(cache=True, nogil=True, error_model="numpy")
def _gradients(
    first: int, end: int, offsets: Array, heads: Array, upstream: Array, out: Array, settings: Any
) -> None:
    size = upstream.shape[1]
    width, scale, reach, rate, seed = settings
    room = _room(offsets[first : end + 1])
    q, up, dq = scratch(STRIP, width), scratch(STRIP, width), scratch(STRIP, width)
    k, dk, dv = scratch(room, width), scratch(room, width), scratch(room, width)
    keys, values, factors = scratch(width, room), scratch(width, room), scratch(STRIP, LANES)
    weights, kept, slopes = scratch(STRIP, room), scratch(STRIP, room), scratch(STRIP, room)
    for window in range(first, end):
        start, count = offsets[window], offsets[window + 1] - offsets[window]
        for head in range(0, size, width):
            _read(k, heads, start, 2 * size + head, count, 1.0)
            _transpose(values, k, count)
            _read(k, heads, start, size + head, count, scale * LOG2_E)
            _transpose(keys, k, count)
            for row in range(0, count, STRIP):
                rows = min(STRIP, count - row)
                _read(q, heads, start + row, head, rows, 1.0)
                _read(up, upstream, start + row, head, rows, 1.0)
                _multiply(weights, q, keys, rows, width, count, False)
                _softmax(weights, factors, row, rows, count, reach)
                for i in range(rows):
                    for j in range(0, count, LANES):
                        store(kept, i, j, load(weights, i, j) * load(factors, i, 0))
                if rate:
                    _drop(kept, rows, count, rate, seed, start + row, head)
                _multiply(slopes, up, values, rows, width, count, False)
                for i in range(rows):  # from the slopes in the kept weights to those in the scores
                    mean = repeat(0.0)
                    for j in range(0, count, LANES):
                        mean += load(slopes, i, j) * load(kept, i, j)
                    mean = total(mean) * load(factors, i, 0)
                    for j in range(0, count, LANES):
                        store(
                            slopes, i, j, load(slopes, i, j) * load(kept, i, j) - load(weights, i, j) * mean
                        )
                _multiply(dq, slopes, k, rows, count, width, False)
                _multiply(dk, slopes.T, q, count, rows, width, row > 0)
                _multiply(dv, kept.T, up, count, rows, width, row > 0)
                _write(out, dq, start + row, head, rows, 1 / LOG2_E)
            _write(out, dk, start, size + head, count, scale)
            _write(out, dv, start, 2 * size + head, count, 1.0)


@njit(forceinline=True)
def _room(offsets: Array) -> int:
    """Return the longest window's length, rounded up to an odd number of vectors, which suits the cache."""
    longest = 0
    for i in range(1, len(offsets)):
        longest = max(longest, offsets[i] - offsets[i - 1])
    return (-(-longest // LANES) | 1) * LANES


@njit(forceinline=True)
def _multiply(out: Array, a: Array, b: Array, rows: int, inner: int, columns: int, adds: bool) -> None:
    """Write or add a[:rows, :inner] @ b[:inner, :columns] to `out`, in whole tiles of 8 by 16."""
    for j in range(0, columns, LANES):
        for i in range(0, rows, 8):
            c0 = c1 = c2 = c3 = c4 = c5 = c6 = c7 = repeat(0.0)
            for k in range(uintp(inner)):
                x = load(b, k, j)
                c0, c1 = c0 + a[uintp(i), k] * x, c1 + a[uintp(i + 1), k] * x
                c2, c3 = c2 + a[uintp(i + 2), k] * x, c3 + a[uintp(i + 3), k] * x
                c4, c5 = c4 + a[uintp(i + 4), k] * x, c5 + a[uintp(i + 5), k] * x
                c6, c7 = c6 + a[uintp(i + 6), k] * x, c7 + a[uintp(i + 7), k] * x
            tile = c0, c1, c2, c3, c4, c5, c6, c7
            for n in range(8):
                store(out, i + n, j, tile[n] + load(out, i + n, j) if adds else tile[n])


@njit(forceinline=True)
def _softmax(scores: Array, factors: Array, first: int, rows: int, count: int, reach: int) -> None:
    """Replace scores in base 2 by weights, which sum to 1 once each row is multiplied by its factor."""
    last, outside = (count - 1) // LANES * LANES, load(PAST_THE_END, 0, LANES - 1 - (count - 1) % LANES)
    for i in range(rows):
        store(scores, i, last, load(scores, i, last) + outside)
        if reach < count:
            for j in range(count):
                scores[i, j] += NOTHING * (abs(first + i - j) > reach)
    for i in range(rows):
        highest = repeat(NOTHING)
        for j in range(0, count, LANES):
            highest = maximum(highest, load(scores, i, j))
        store(factors, i, 0, largest(highest))
    for i in range(rows):
        highest, summed = load(factors, i, 0), repeat(0.0)
        for j in range(0, count, LANES):
            weight = exp2(load(scores, i, j) - highest)
            store(scores, i, j, weight)
            summed += weight
        store(factors, i, 0, 1.0 / total(summed))


@njit
def _drop(weights: Array, rows: int, count: int, rate: float, seed: int, token: int, head: int) -> None:
    """Apply dropout, with a mask that depends on the seed, the token and the head."""
    for i in range(rows):
        mask(weights[i, : -(-count // LANES) * LANES], rate, seed + ((token + i) << 13) + (head << 32))


@njit(forceinline=True)
def _read(part: Array, whole: Array, row: int, column: int, rows: int, factor: float) -> None:
    for i in range(rows):
        for j in range(0, part.shape[1], LANES):
            store(part, i, j, load(whole, row + i, column + j) * factor)


@njit(forceinline=True)
def _write(whole: Array, part: Array, row: int, column: int, rows: int, factor: float) -> None:
    for i in range(rows):
        for j in range(0, part.shape[1], LANES):
            store(whole, row + i, column + j, load(part, i, j) * factor)


@njit(forceinline=True)
def _transpose(out: Array, x: Array, rows: int) -> None:
    for i in range(uintp(rows)):
        for j in range(uintp(x.shape[1])):
            out[j, i] = x[i, j]
