"""Powers of the row-normalised adjacency P, applied to per-node values.

Row i of P averages the nodes with an edge into i. A node without any keeps its own value, so each row
sums to 1 and a propagated distribution is still a distribution.
"""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from lmgnn.graph.block import Block, sum_rows
from lmgnn.graph.csr import Graph
from lmgnn.store import row_shards


def columns_at_once(num_nodes: int) -> int:
    """How wide a block one worker propagates: 32, or fewer where that would pass 256 MB in float32."""
    return next((width for width in (32, 16, 8) if width * num_nodes <= 2**26), 4)


def propagate(graph: Graph, x: Tensor, hops: int) -> Iterator[Tensor]:
    """x, P x, ..., P^hops x, each [nodes, width] in float32."""
    x = x.float()
    yield x
    for _ in range(hops):
        following = torch.empty_like(x)
        for shard in row_shards(graph.num_nodes):
            rows, starts = slice(shard.start, shard.stop), graph.offsets[shard.start : shard.stop + 1]
            offsets = torch.tensor(starts - starts[0], dtype=torch.int32, device=x.device)
            neighbours = torch.tensor(graph.neighbours[starts[0] : starts[-1]], device=x.device)
            following[rows] = _average(sum_rows(x, neighbours, offsets), offsets.diff(), x[rows])
        x = following
        yield x


def propagate_sampled(blocks: Sequence[Block], x: Tensor) -> Tensor:
    """The same powers on a sampled subgraph, with gradients: [sources, width] -> [seeds, hops + 1, width]."""
    powers = [x]
    for block in blocks:
        count = block.num_targets
        powers = [x[:count], *(_average(block.sum(p), block.counts, p[:count]) for p in powers)]
    return torch.stack(powers, dim=1)


def _average(sums: Tensor, counts: Tensor, own: Tensor) -> Tensor:
    counts = counts[:, None]
    return torch.where(counts > 0, sums / counts.clamp(min=1), own)
