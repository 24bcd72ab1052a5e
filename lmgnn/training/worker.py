"""One worker: a device, a rank and the models.

A worker keeps no result. Each job gets its weights and arrays from the driver and returns new ones, so any
job can run on any worker and be repeated. Only a phase's training loop lasts from one job to the next.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from lmgnn.config import Config, EncoderConfig, GNNConfig
from lmgnn.data.dataset import Examples, Pairs, Structure
from lmgnn.distributed.group import ProgressCallback
from lmgnn.distributed.ranks import Ranks
from lmgnn.graph.csr import Graph
from lmgnn.graph.devices import device_of, seed_torch, to_device
from lmgnn.graph.sampling import Sampler
from lmgnn.io.disk import Disk
from lmgnn.io.sharded import Array, LocalRef, Ref, ShardedArray, ShardedColumn
from lmgnn.io.tensor_store import write_files
from lmgnn.nn.backbones.base import Backbone, Shape
from lmgnn.nn.backbones.registry import build_backbone, build_network
from lmgnn.nn.batch_norm import batch_norms
from lmgnn.nn.encoders.encoder import Encoder
from lmgnn.nn.encoders.tokens import TokenSource
from lmgnn.nn.linear import replace_linear
from lmgnn.training.labels import Labels
from lmgnn.training.state import TrainerSnapshot
from lmgnn.training.weights import Weights, restore

Module = TypeVar("Module", bound=torch.nn.Module)


@dataclass(frozen=True)
class GNNState:
    """The shape and weights from which a worker rebuilds a GNN."""

    shape: Shape
    weights: Ref[Weights] | None = None  # None before the first phase
    headless: bool = False  # if true, the GNN returns its last hidden layer


@dataclass(frozen=True)
class Inputs:
    """References to the data that stays the same throughout a run."""

    graph: Ref[Graph]
    tokens: TokenSource | None = None
    node_features: ShardedArray | None = None  # concatenated to every embedding
    votes: ShardedArray | None = None  # propagated training labels
    messages: Mapping[str, Ref[Graph]] = field(default_factory=dict)  # as in `Dataset`
    structure: Ref[Structure] = field(default_factory=lambda: LocalRef(Structure()))
    ids: ShardedColumn | None = None  # of the nodes, or in a task on whole graphs, of those
    texts: ShardedColumn | None = None
    times: ShardedArray | None = None

    @property
    def pairs(self) -> Pairs:
        pairs = self.structure.get().pairs
        assert pairs is not None
        return pairs

    @property
    def ptr(self) -> Array:
        ptr = self.structure.get().ptr
        assert ptr is not None
        return ptr

    def graph_for(self, split: str) -> Ref[Graph]:
        return self.messages.get(split, self.graph)

    def graph_of_period(self, period: int) -> Ref[Graph]:
        """Return the graph that a pair with this entry in `Pairs.periods` is predicted from."""
        return list(self.messages.values())[period] if self.messages else self.graph


@dataclass(frozen=True)
class GNNJob:
    """The inputs of one GNN phase."""

    phase: int
    gnn: GNNState
    inputs: Inputs
    features: ShardedArray  # embeddings, or their hops for a `HopBackbone`
    labels: Labels
    valid: Ref[Examples]


class Worker:
    disk: Disk  # set by its group

    def __init__(self, config: Config, ranks: Ranks) -> None:
        self.config = config
        self.ranks = ranks
        self.device = device_of(config.gpus_per_worker)
        self.report: ProgressCallback = lambda fraction, note: None
        self.phase: Iterator[TrainerSnapshot] = iter(())  # the training loop, which waits between checkpoints
        self.snapshot: TrainerSnapshot | None = None
        self.notes: list[str] = []  # for the log
        self.has_listener = False  # whether a driver takes the notes
        self.deadline = math.inf  # of the phase, by `time.monotonic`
        self.encoder_files: dict[str | None, Ref[dict[str, Array]]] = {}  # to load in place of `encoder.name`
        self._sampler: tuple[Ref[Graph], Sampler] | None = None
        self._encoders: dict[
            EncoderConfig, tuple[Encoder, object]
        ] = {}  # each with the weights that it has now

    def tensor(self, array: Array) -> Tensor:
        """Return a float32 copy of `array` on the device. Writing to a view would change the object store."""
        return to_device(array, self.device).to(torch.float32, copy=True)

    def rows(self, rows: ShardedArray, nodes: Array) -> Tensor:
        return to_device(rows.take(nodes), self.device).float()

    def sampler(self, graph: Ref[Graph]) -> Sampler:
        """Return a sampler of `graph`. The last one is kept, since making one takes a pass over all nodes."""
        if self._sampler is None or self._sampler[0] != graph:
            self._sampler = graph, Sampler(graph.get(), self.device)
        return self._sampler[1]

    def encoder(self, weights: Ref[Weights] | None) -> Encoder:
        """Return the encoder in eval mode, with `weights`, or with its pretrained weights for None."""
        key = self._encoder_key
        encoder, loaded = self._encoders.get(key, (None, None))
        if encoder is None or (weights is None and loaded is not None):
            encoder = self._new_encoder()
        if weights is not None and weights != loaded:
            encoder.load(weights.get())
        self._encoders[key], encoder.int8 = (encoder, weights), bool(self.config.encoder.int8)
        return encoder.to(self.device).eval()

    def encoder_to_tune(self, weights: Ref[Weights] | None) -> Encoder:
        encoder = self.encoder(weights)
        self.park_encoders(but=encoder)
        self._encoders[self._encoder_key] = encoder, object()  # so that the next use loads its weights again
        return encoder

    def park_encoders(self, but: Encoder | None = None) -> None:
        """Free the GPU for a phase. The next use moves an encoder back."""
        for encoder, _ in self._encoders.values():
            if encoder is not but:
                encoder.cpu()

    def gnn(self, state: GNNState) -> Backbone:
        gnn = self._built(build_backbone, state)
        if state.headless:
            gnn.remove_head()
        return gnn

    def network(self, state: GNNState) -> torch.nn.Module:
        return self._built(lambda shape, _: build_network(shape, self.config), state)

    def key(self, *path: int) -> int:
        """Return a random 64-bit seed that depends only on the run's seed and `path`."""
        return int(np.random.SeedSequence(self.config.seed, spawn_key=path).generate_state(1, np.uint64)[0])

    def _built(self, build: Callable[[Shape, GNNConfig], Module], state: GNNState) -> Module:
        """Build a module in eval mode. Without saved weights, every worker gets the same initialisation."""
        seed_torch(self.key(0))
        module = build(state.shape, self.config.gnn)
        if state.weights is not None:
            restore(module.state_dict(), state.weights.get())
        replace_linear(module)
        for norm in batch_norms(module):
            norm.across_workers = self.ranks.size > 1
        return module.to(self.device).eval()

    @property
    def _encoder_key(self) -> EncoderConfig:
        return self.config.encoder.model_copy(update={"int8": None})

    def _new_encoder(self) -> Encoder:
        seed_torch(self.key(0))
        if (files := self.encoder_files.get(self.config.encoder.name)) is None:
            return Encoder(self.config.encoder)
        with TemporaryDirectory(prefix="lmgnn-") as folder:
            write_files(Path(folder), files.get())
            name = next(Path(folder).glob("*.pt"), folder)
            return Encoder(self.config.encoder.model_copy(update={"name": str(name), "revision": None}))
