"""Powers of the row-normalised adjacency P, applied to per-node values.

Row i of P averages the nodes with an edge into i. A node without any keeps its own value, so each row
sums to 1 and a propagated distribution is still a distribution.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from lmgnn.graph.block import Block, sum_rows
from lmgnn.graph.csr import Graph
from lmgnn.io.sharded import Array

EDGES_AT_ONCE = 2**30  # the kernel counts in 32 bits


def columns_at_once(num_nodes: int, itemsize: int) -> int:
    """Return how many columns a worker propagates at once: 128, or fewer if they would exceed 256 MB."""
    return next((width for width in (128, 64, 32, 16, 8) if width * itemsize * num_nodes <= 2**28), 4)


class Transition:
    """The matrix P, as a function of [nodes, width] tensors with the dtype and device of `like`.

    Sums are in float32 whatever the dtype. With `edge_weights`, which need float32, a row is a weighted mean.
    """

    def __init__(self, graph: Graph, like: Tensor, edge_weights: Array | None = None) -> None:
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

    def __call__(self, x: Tensor) -> Tensor:
        parts = [sum_rows(x, *piece) for piece in self.pieces]
        means = parts[0] if len(parts) == 1 else torch.cat(parts)
        means[self.isolated] = x[self.isolated]
        means[self.hubs] = (means[self.hubs] * self.corrections).to(x.dtype)
        return means

    def powers(self, x: Tensor, hops: int) -> Iterator[Tensor]:
        """Yield x, P x, ..., P^hops x, each [nodes, width]."""
        yield x
        for _ in range(hops):
            yield (x := self(x))


def _for_each_edge(values: Tensor, offsets: Tensor) -> Tensor:
    """Repeat each row's value for its edges. It uses NumPy, since torch would first build an edge index."""
    return torch.from_numpy(values.cpu().numpy().repeat(offsets.diff().cpu().numpy())).to(values.device)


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
