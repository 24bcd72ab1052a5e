"""A backbone's outputs for some nodes, from their sampled neighbourhoods, their hops, or the whole graph."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from lmgnn.graph.block import Block
from lmgnn.graph.csr import Graph
from lmgnn.graph.device_sampling import DeviceSampler, draws_alike
from lmgnn.graph.devices import free_gpu_bytes, to_device
from lmgnn.graph.sampling import EVERY_NEIGHBOUR, Sampler, Subgraph
from lmgnn.io.sharded import Array, ShardedArray, StridedArray
from lmgnn.nn.backbones.base import Backbone, HopBackbone
from lmgnn.training.loading import feature_reader
from lmgnn.training.objective import even_batches
from lmgnn.training.worker import Worker

SMALL_NODES, SMALL_EDGES = 100_000, 2_000_000
GRAPH_SHARE, SAMPLE_SHARE = 0.25, 0.15  # of a GPU's free memory, for the graph and for the validation sample
HOST_SAMPLE_BYTES = 2**30


@dataclass(frozen=True)
class Loaded:
    """The inputs of a backbone for some seed nodes."""

    count: int  # of the seeds
    blocks: list[Block]
    x: Tensor | None  # the rows of the sources, as they are stored; None without seeds
    sources: Tensor | None = None  # their node numbers, where BatchNorm spans several workers
    places: Tensor | None = None  # the seeds' rows, where they are not the first

    def of_seeds(self, layer: Tensor) -> Tensor:
        """Select the seeds' rows from any layer of the pass over these inputs."""
        return layer[: self.count] if self.places is None else layer[self.places]


@dataclass
class Neighbourhoods:
    """A loader that fetches the inputs for a batch of nodes and runs a backbone on them."""

    worker: Worker
    features: ShardedArray
    read: Callable[[Array], Tensor]  # the `feature_reader` of `features`
    depth: int
    graph: Graph
    samples_on_device: bool
    visible: Array | None = None  # if set, the only nodes that are read; no edge leaves this set
    seeds_each: int = 1  # the most that one example of a batch has

    @classmethod
    def of(cls, worker: Worker, features: ShardedArray, depth: int, graph: Graph) -> Self:
        """Put on the worker's GPU what fits there, and say so."""
        device, config, read = worker.device, worker.config, feature_reader(worker, features)
        if device.type == "cpu" or config.gnn.whole_graph or config.precomputes_hops:
            return cls(worker, features, read, depth, graph, False)
        fits = DeviceSampler.bytes_for(graph) < GRAPH_SHARE * free_gpu_bytes()
        fault = "the graph does not fit" if not fits else None if draws_alike(device) else "its draws differ"
        worker.notes.append(f"Sampling is not on the GPU: {fault}." if fault else "Sampling is on the GPU.")
        return cls(worker, features, read, depth, graph, not fault)

    def mine(self, nodes: Array) -> Array:
        """Return the positions in `nodes` that this rank computes.

        Precomputed hops are never sent between workers, so with those a rank takes the nodes that it stores.
        """
        ranks = self.worker.ranks
        if isinstance(self.features, StridedArray):
            return np.flatnonzero(self.features.owner_rank(nodes, ranks.size) == ranks.rank)
        return ranks.share(len(nodes))

    def load(self, nodes: Array, key: int) -> Loaded:
        """Sample a training step's subgraph around `nodes`, and fetch its features."""
        worker, config = self.worker, self.worker.config.gnn
        if config.whole_graph:
            return self._in_whole_graph(nodes)
        subgraph = self._sample(nodes, config.fanout, key)
        is_shared = config.norm == "batch" and worker.ranks.size > 1 and subgraph.blocks
        sources = to_device(subgraph.nodes, worker.device) if is_shared else None
        return Loaded(len(nodes), subgraph.blocks, self.read(subgraph.nodes) if len(nodes) else None, sources)

    def outputs(self, gnn: Backbone, loaded: Loaded) -> Tensor:
        """Return the GNN's outputs [seeds, outputs]."""
        config, blocks = self.worker.config, loaded.blocks
        hops = [gnn.depth + 1] if config.precomputes_hops else []
        nothing = torch.empty(0, *hops, gnn.shape.inputs, device=self.worker.device)
        x = nothing if loaded.x is None else loaded.x.float()
        if isinstance(gnn, HopBackbone) and config.precomputes_hops:
            return gnn.from_hops(x)
        if gnn.training and loaded.sources is not None:
            blocks = self._with_shares(blocks, loaded.sources)
        return loaded.of_seeds(gnn(x, blocks))

    def evaluated(self, gnn: Backbone, nodes: Array) -> Tensor:
        """Return the outputs [nodes, outputs] on every rank, from one fixed sample at `gnn.eval_fanout`.

        `nodes` must be the same in every call. The score that a phase reports comes from exact inference.
        """
        worker, config = self.worker, self.worker.config
        if config.gnn.whole_graph:
            return self.outputs(gnn, self._in_whole_graph(nodes))
        outputs = torch.zeros(len(nodes), gnn.shape.outputs, device=worker.device)
        # In a small graph each batch would reach most nodes, and compute them again: take fewer, larger ones.
        small = self.graph.num_nodes <= SMALL_NODES and self.graph.num_edges <= SMALL_EDGES
        size = config.gnn.batch_size * worker.ranks.size * (8 if small and not config.precomputes_hops else 1)
        for number, batch in enumerate(even_batches(np.arange(len(nodes)), size)):
            mine = batch[self.mine(nodes[batch])]
            subgraph = self._validation_sample(number, nodes[mine])
            blocks = [replace(block) for block in subgraph.blocks]  # whose cached indices are not kept
            loaded = Loaded(len(mine), blocks, self.read(subgraph.nodes) if len(mine) else None)
            outputs[to_device(mine, worker.device)] = self.outputs(gnn, loaded)
        return worker.ranks.sum_(outputs)

    def __post_init__(self) -> None:
        self._kept: dict[int, Subgraph] = {}
        self._kept_bytes = 0

    def _validation_sample(self, number: int, seeds: Array) -> Subgraph:
        """Return the sample of a validation batch. It is kept for later epochs while there is room."""
        if number in self._kept:
            return self._kept[number]
        subgraph = self._sample(seeds, self.worker.config.gnn.eval_fanout, self.worker.key(0))
        tensors = [each for block in subgraph.blocks for each in vars(block).values() if each is not None]
        size = subgraph.nodes.nbytes + sum(each.nbytes for each in tensors)
        if self._kept_bytes + size <= self._room:
            self._kept[number], self._kept_bytes = subgraph, self._kept_bytes + size
        return subgraph

    def _sample(self, seeds: Array, fanout: int, key: int) -> Subgraph:
        if self.worker.config.precomputes_hops:
            return Subgraph(seeds, [])
        return self._sampler.sample(seeds, [fanout] * self.depth, key)

    def _with_shares(self, blocks: list[Block], sources: Tensor) -> list[Block]:
        """Give each target 1/k for BatchNorm, where k workers have sampled it."""
        config, ranks, shared = self.worker.config.gnn, self.worker.ranks, list[Block]()
        most = self.seeds_each * math.ceil(config.batch_size / ranks.size)
        for block in reversed(blocks):
            holders = ranks.holders(sources[: block.num_targets], min(most, self.graph.num_nodes))
            shared.insert(0, replace(block, share=1 / holders))
            most *= config.fanout + 1
        return shared

    def _in_whole_graph(self, nodes: Array) -> Loaded:
        places = nodes if self.visible is None else np.searchsorted(self.visible, nodes)
        return replace(self._whole_graph, places=to_device(places, self.worker.device))

    @cached_property
    def _whole_graph(self) -> Loaded:
        nodes = np.arange(self.graph.num_nodes) if self.visible is None else self.visible
        subgraph = Sampler(self.graph, self.worker.device).sample(nodes, [EVERY_NEIGHBOUR])
        return Loaded(len(nodes), subgraph.blocks * self.depth, self.read(subgraph.nodes))

    @cached_property
    def _sampler(self) -> Sampler | DeviceSampler:
        return (DeviceSampler if self.samples_on_device else Sampler)(self.graph, self.worker.device)

    @cached_property
    def _room(self) -> float:
        return HOST_SAMPLE_BYTES if self.worker.device.type == "cpu" else SAMPLE_SHARE * free_gpu_bytes()
