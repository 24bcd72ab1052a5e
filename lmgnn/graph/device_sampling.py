"""Neighbour sampling on a GPU that holds the graph. It draws the same subgraphs as `Sampler`."""

from collections.abc import Sequence
from functools import cache

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from lmgnn.graph.block import Block
from lmgnn.graph.csr import Graph
from lmgnn.graph.devices import to_device
from lmgnn.graph.sampling import Sampler, Subgraph
from lmgnn.io.sharded import Array

SPLITMIX = [number - 2**64 for number in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB)]


class DeviceSampler:
    def __init__(self, graph: Graph, device: torch.device) -> None:
        self.graph, self.device = graph, device
        self.offsets, self.neighbours, self.degrees = (
            torch.from_dlpack(each).to(device)
            for each in (graph.offsets, graph.neighbours, graph.degrees.astype(np.float32))
        )
        features = graph.edge_features
        self.edge_features = None if features is None else torch.from_dlpack(features).to(device)

    @staticmethod
    def bytes_for(graph: Graph) -> int:
        return sum(a.nbytes for a in (graph.offsets, graph.neighbours, graph.edge_features) if a is not None)

    def sample(self, seeds: Array, fanouts: Sequence[int], key: int = 0) -> Subgraph:
        """Sample as `Sampler.sample` does. This waits for the GPU, so it belongs in the prefetcher."""
        nodes, blocks = to_device(seeds.astype(np.int64), self.device), []
        for hop, fanout in enumerate(fanouts):
            hop_key = int(_mix(_mix(torch.tensor(np.uint64(key).astype(np.int64))) ^ hop))
            offsets, edges = self._draw(nodes, fanout, hop_key)
            nodes, sources = self._relabel(nodes, self.neighbours[edges].long())
            features = None if self.edge_features is None else self.edge_features[edges]
            blocks.append(Block(offsets.int(), sources.int(), self.degrees[nodes], features))
        return Subgraph(nodes.int().cpu().numpy(), blocks[::-1])

    def _draw(self, targets: Tensor, fanout: int, hop_key: int) -> tuple[Tensor, Tensor]:
        """Return the block's offsets and its edges. Floyd's algorithm runs for all targets at once."""
        firsts = self.offsets[targets]
        degrees = self.offsets[targets + 1] - firsts
        counts = degrees.clamp(max=fanout)
        offsets = pad(counts.cumsum(0), (1, 0))
        total = int(offsets[-1])
        edges = (firsts - offsets[:-1]).repeat_interleave(counts, output_size=total)
        edges += torch.arange(total, device=self.device)
        if len(rows := (degrees > fanout).nonzero()[:, 0]):
            state, top = _mix(targets[rows] ^ hop_key), degrees[rows] - fanout
            picks = rows.new_empty(len(rows), fanout)
            for i in range(fanout):
                state = _mix(state)
                pick = _shift(state, 32) * (top + (i + 1)) >> 32
                picks[:, i] = torch.where((picks[:, :i] == pick[:, None]).any(dim=1), top + i, pick)
            edges[offsets[rows, None] + torch.arange(fanout, device=self.device)] = firsts[rows, None] + picks
        return offsets, edges

    def _relabel(self, targets: Tensor, sources: Tensor) -> tuple[Tensor, Tensor]:
        """Return the distinct nodes in order of first mention, and `sources` as indices into them."""
        mentions = torch.cat([targets, sources])
        places = torch.arange(len(mentions), device=self.device)
        firsts = places.new_empty(self.graph.num_nodes)
        firsts = firsts.scatter_reduce_(0, mentions, places, "amin", include_self=False)[mentions]
        is_new = firsts == places
        return mentions[is_new], (is_new.cumsum(0) - 1)[firsts[len(targets) :]]


@cache
def draws_alike(device: torch.device) -> bool:
    """Return whether `device` samples a small graph as the CPU does."""
    src, dst = np.random.default_rng(0).integers(200, size=(2, 1000))
    graph = Graph.from_edges(src, dst, 200)
    ours, plain = (
        each.sample(np.arange(20), [5, 3], key=1) for each in (DeviceSampler(graph, device), Sampler(graph))
    )
    pairs = zip(ours.blocks, plain.blocks, strict=True)
    return np.array_equal(ours.nodes, plain.nodes) and all(a.sources.cpu().equal(b.sources) for a, b in pairs)


def _mix(state: Tensor) -> Tensor:
    """Apply one step of SplitMix64 to int64, whose products wrap as unsigned ones do."""
    state = state + SPLITMIX[0]
    state = (state ^ _shift(state, 30)) * SPLITMIX[1]
    state = (state ^ _shift(state, 27)) * SPLITMIX[2]
    return state ^ _shift(state, 31)


def _shift(state: Tensor, bits: int) -> Tensor:
    """Shift right as if `state` were unsigned."""
    return (state >> bits) & (2 ** (64 - bits) - 1)
