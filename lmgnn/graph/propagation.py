"""Powers of the row-normalised adjacency P, applied to per-node values.

Row i of P averages the nodes with an edge into i. A node without any keeps its own value, so each row
sums to 1 and a propagated distribution is still a distribution.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
import torch
from numba import njit
from torch import Tensor

from lmgnn.graph.block import Block, sum_rows
from lmgnn.graph.compression import INCOMING, OUTGOING
from lmgnn.graph.csr import Graph, View
from lmgnn.graph.kernels import over_rows, prefetch
from lmgnn.graph.lanes import LANES, as_matrix, load, repeat, store
from lmgnn.io.sharded import Array

EDGES_AT_ONCE = 2**30  # the kernel counts in 32 bits
MAX_CACHED_NODES, MAX_NODES_IN_WHOLE_LINES = 400_000, 2**25
AHEAD = 96  # prefetch distance, in edges


def is_large(num_nodes: int) -> bool:
    """Return whether a graph's values outgrow a CPU's caches. They then propagate in narrow, 16-bit rows."""
    return num_nodes > MAX_CACHED_NODES


def columns_at_once(num_nodes: int) -> int:
    """Return how many columns a worker propagates at once. In a large graph, they fill one cache line."""
    if is_large(num_nodes):
        return 2 * LANES if num_nodes <= MAX_NODES_IN_WHOLE_LINES else LANES
    return 128


def sums_dtype(num_nodes: int) -> torch.dtype:
    """Return the type in which labels propagate. Far from any label, float16 would round their sums to 0."""
    return torch.bfloat16 if is_large(num_nodes) else torch.float32


def zero_rows(num_nodes: int, width: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """Return zeros [nodes, at least `width`], padded and aligned as `Transition` reads them fastest."""
    if not (is_large(num_nodes) and device.type == "cpu" and dtype.itemsize == 2):
        return torch.zeros(num_nodes, width, dtype=dtype, device=device)
    width = -(-width // LANES) * LANES
    flat = np.zeros(num_nodes * width + 2 * LANES, np.int16)  # NumPy asks for huge pages, and torch does not
    start = -flat.ctypes.data % (4 * LANES) // 2
    return torch.from_numpy(flat[start : start + num_nodes * width]).view(dtype).view(num_nodes, width)


class Transition:
    """The matrix P of a view of the graph, as a function of [nodes, width] tensors.

    Sums are in float32 whatever the dtype. Unless it `keeps_isolated`, a node without edges gets zeros.
    """

    def __init__(self, graph: Graph, view: View = "all", keeps_isolated: bool = True) -> None:
        self.graph, self.view, self.keeps_isolated = graph, view, keeps_isolated
        self._matrices: dict[tuple[torch.dtype, torch.device], _Matrix] = {}

    def __call__(self, x: Tensor) -> Tensor:
        graph = self.graph
        if is_large(graph.num_nodes) and x.is_cpu and x.itemsize == 2 and x.shape[1] in (LANES, 2 * LANES):
            return self._by_lines(x.contiguous())
        if (key := (x.dtype, x.device)) not in self._matrices:
            self._matrices[key] = _Matrix(graph, x, graph.edge_weights(self.view))
        means = (matrix := self._matrices[key]).times(x)
        if self.keeps_isolated:
            means[matrix.isolated] = x[matrix.isolated]
        return means

    def powers(self, x: Tensor, hops: int) -> Iterator[Tensor]:
        """Yield x, P x, ..., P^hops x, each [nodes, width]."""
        yield x
        for _ in range(hops):
            yield (x := self(x))

    def _by_lines(self, x: Tensor) -> Tensor:
        graph, flag = self.graph, {"incoming": INCOMING, "outgoing": OUTGOING}.get(self.view, 0)
        means = zero_rows(graph.num_nodes, x.shape[1], x.dtype, x.device)
        weights = graph.weights if self.view == "weighted" else np.empty(0, np.float32)
        edges = graph.neighbours, weights, graph.directions if flag else np.empty(0, np.uint8), flag
        over_rows(_average_lines, graph.offsets, *edges, as_matrix(x), as_matrix(means), self.keeps_isolated)
        return means


@njit(cache=True, nogil=True)
def _average_lines(
    first_row: int,
    end_row: int,
    offsets: Array,
    neighbours: Array,
    weights: Array,
    directions: Array,
    flag: int,
    x: Array,
    means: Array,
    keeps_isolated: bool,
) -> None:
    """Fill these rows of `means` with P x, for one or two vectors of columns.

    Each edge reads one random cache line, so the speed comes from having many on their way at once.
    """
    width, last = x.shape[1], len(neighbours) - 1
    second = width - LANES
    for row in range(first_row, end_row):
        low, high, total = repeat(0.0), repeat(0.0), np.float32(0)
        for edge in range(offsets[row], offsets[row + 1]):
            prefetch(x, np.int64(neighbours[np.uint64(min(edge + AHEAD, last))]) * width)
            weight = weights[edge] if len(weights) else np.float32(flag == 0 or directions[edge] & flag != 0)
            node = neighbours[np.uint64(edge)]
            low = low + load(x, node, 0) * weight
            high = high + load(x, node, second) * weight
            total += weight
        if total > 0:
            store(means, row, 0, low * (1 / total))
            store(means, row, second, high * (1 / total))
        elif keeps_isolated:
            means[row] = x[row]


class _Matrix:
    """P as the arguments of torch's sparse product, with the dtype and device of `like`."""

    def __init__(self, graph: Graph, like: Tensor, edge_weights: Array | None) -> None:
        degrees = torch.from_numpy(np.diff(graph.offsets))
        if edge_weights is not None:
            degrees = torch.segment_reduce(torch.from_dlpack(edge_weights), "sum", lengths=degrees)
        degrees = degrees.to(like.device)
        weights = (1 / degrees.clamp(min=1e-30, max=2**24)).to(like.dtype)
        self.isolated = torch.where(degrees == 0)[0]
        # In float16, 1 / degree loses precision above this degree. Such rows are corrected afterwards.
        self.hubs = torch.where(degrees > 2**14)[0]
        self.corrections = 1 / (degrees[self.hubs] * weights[self.hubs].float())[:, None]

        cuts = np.searchsorted(graph.offsets, np.arange(EDGES_AT_ONCE, graph.num_edges, EDGES_AT_ONCE))
        self.pieces = []
        for first, last in pairwise([0, *cuts, graph.num_nodes]):
            starts = graph.offsets[first : last + 1]
            # Unlike `from_numpy`, this views a read-only array without a warning.
            neighbours = torch.from_dlpack(graph.neighbours[starts[0] : starts[-1]]).to(like.device)
            offsets = torch.tensor(starts - starts[0], dtype=torch.int32, device=like.device)
            shares = _for_each_edge(weights[first:last], offsets)
            if edge_weights is not None:
                shares *= torch.from_dlpack(edge_weights[starts[0] : starts[-1]]).to(shares)
            self.pieces.append((neighbours, offsets, shares))

    def times(self, x: Tensor) -> Tensor:
        parts = [sum_rows(x, *piece) for piece in self.pieces]
        means = parts[0] if len(parts) == 1 else torch.cat(parts)
        means[self.hubs] = (means[self.hubs] * self.corrections).to(x.dtype)
        return means


def _for_each_edge(values: Tensor, offsets: Tensor) -> Tensor:
    """Repeat each row's value for its edges. It uses NumPy, since torch would first build an edge index."""
    repeated = as_matrix(values.cpu()).repeat(offsets.diff().cpu().numpy())
    return torch.from_numpy(repeated).view(values.dtype).to(values.device)


def propagate_sampled(blocks: Sequence[Block], x: Tensor) -> Tensor:
    """Return x, P x, ..., P^hops x on sampled blocks, one block per hop, with gradients.

    `x` is [sources, width], and the result is [seeds, hops + 1, width].
    """
    powers = [x]
    for block in blocks:
        count = block.num_targets
        powers = [x[:count], *(_average(block.sum(p), block.counts, p[:count]) for p in powers)]
    return torch.stack(powers, dim=1)


def _average(sums: Tensor, counts: Tensor, own: Tensor) -> Tensor:
    counts = counts[:, None]
    return torch.where(counts > 0, sums / counts.clamp(min=1), own)
