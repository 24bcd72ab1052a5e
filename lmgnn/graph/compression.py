"""The sorting of an edge list into CSR, in passes that each fit in memory."""

from itertools import pairwise

import numpy as np
from numba import njit

from lmgnn.graph.kernels import over_rows, prefetch
from lmgnn.io.memory import memory_bytes
from lmgnn.io.scratch import allocate
from lmgnn.io.sharded import Array

INCOMING, OUTGOING = 1, 2
EDGES_IN_A_PASS = memory_bytes() // 32  # of 4 bytes each
AHEAD = 32  # prefetch distance, in edges
SHORT_ROW = 64  # which is sorted by counting


def compress(src: Array, dst: Array, num_nodes: int, mirror: bool) -> tuple[Array, Array, Array]:
    """Return the offsets, neighbours and directions of an edge list, without repeats and self-loops.

    A pass reads the list in order, and sorts the edges of a range of targets. The order of the list does not
    matter. The results are written in order too, so both may be on disk.
    """
    starts = _starts(src, dst, num_nodes, mirror)
    neighbours, directions = allocate(int(starts[-1]), np.int32), allocate(int(starts[-1]), np.uint8)
    offsets = np.zeros(num_nodes + 1, np.int64)
    cuts = np.searchsorted(starts, np.arange(EDGES_IN_A_PASS, starts[-1], EDGES_IN_A_PASS))
    for first, last in pairwise(np.unique([0, *cuts, num_nodes]).tolist()):
        own = starts[first : last + 1] - starts[first]
        keys = np.empty(own[-1], np.uint32)
        over_rows(_sort_rows, own, first, src, dst, mirror, keys, least=2**20)
        _append_distinct(own, first, keys, offsets, neighbours, directions)
    return offsets, neighbours[: offsets[-1]], directions[: offsets[-1]]


@njit(cache=True, nogil=True)
def _starts(src: Array, dst: Array, num_nodes: int, mirror: bool) -> Array:
    counts = np.zeros(num_nodes + 1, np.int64)
    for edge in range(len(src)):
        counts[dst[edge] + 1] += 1
        counts[src[edge] + 1] += mirror
    return np.cumsum(counts)


@njit(cache=True, nogil=True)
def _sort_rows(
    first_row: int, end_row: int, starts: Array, first: int, src: Array, dst: Array, mirror: bool, keys: Array
) -> None:
    """Fill these rows, counted from node `first`, with sorted keys: 2 * neighbour, plus 1 if mirrored."""
    free, low, count = starts[first_row:end_row].copy(), first + first_row, np.uint64(end_row - first_row)
    for side in range(1 + mirror):
        sources, targets = (dst, src) if side else (src, dst)
        for edge in range(len(targets)):
            if edge + 2 * AHEAD < len(targets):
                prefetch(free, np.int64(min(np.uint64(targets[edge + 2 * AHEAD] - low), count)))
                later = np.uint64(targets[edge + AHEAD] - low)
                if later < count:
                    prefetch(keys, free[later])
            target = np.uint64(targets[edge] - low)
            if target < count:
                keys[free[target]] = 2 * np.int64(sources[edge]) + side
                free[target] += 1
    unsorted = np.empty(SHORT_ROW, np.uint32)
    for row in range(first_row, end_row):
        own = keys[starts[row] : starts[row + 1]]
        if len(own) > SHORT_ROW:
            own.sort()
            continue
        unsorted[: len(own)], own[:] = own, 0
        for i in range(len(own)):  # it has no branch to mispredict, and vectorises
            rank = np.int32(0)
            for j in range(len(own)):
                rank += np.int32(unsorted[j] < unsorted[i])
            own[rank] = unsorted[i]
        for i in range(1, len(own)):  # equal keys have left gaps
            own[i] = max(own[i], own[i - 1])


@njit(cache=True, nogil=True)
def _append_distinct(
    starts: Array, first: int, keys: Array, offsets: Array, neighbours: Array, directions: Array
) -> None:
    kept = offsets[first]
    for row in range(len(starts) - 1):
        previous = np.int64(-1)
        for key in keys[starts[row] : starts[row + 1]]:
            neighbour = np.int64(key) >> 1
            if neighbour != first + row:
                kept += neighbour != previous
                neighbours[kept - 1], previous = neighbour, neighbour
                directions[kept - 1] |= OUTGOING if key & 1 else INCOMING
        offsets[first + row + 1] = kept
