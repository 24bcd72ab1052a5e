"""Estimates of a run's memory and storage, from the sizes of its data and the shapes of its models.

Stored arrays are counted exactly, except for the length of the texts. The memory of a step is a rule of
thumb.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import torch

from lmgnn.config import Config
from lmgnn.data.structure import of_degrees
from lmgnn.graph.propagation import columns_at_once, is_large
from lmgnn.io.memory import memory_bytes
from lmgnn.io.paths import in_units
from lmgnn.nn.backbones.base import Shape
from lmgnn.nn.backbones.registry import build_network
from lmgnn.nn.encoders.pretrained import check_length, check_name, weightless_transformer
from lmgnn.nn.encoders.sentence_modules import SentenceModules
from lmgnn.nn.encoders.tuning import activation_bytes, choose_tuned, frozen_layers
from lmgnn.pipeline.embedding import STATES_SHARE
from lmgnn.pipeline.footprint import Footprint, Sizes
from lmgnn.pipeline.ingest import needs_disk
from lmgnn.tools.sizes import dataset_sizes
from lmgnn.training.micro_batches import BYTES_OF_A_WEIGHT, CPU_TEXTS, MIN_TOKENS

Where = Literal[
    "driver",
    "each machine",
    "spread",
    "each worker",
    "each disk",
    "disks",
    "checkpoint",
    "cache",
    "run folder",
]
Needs = dict[Where, dict[str, float]]  # bytes
PLACES: dict[Where, str] = {
    "driver": "Memory of the driver",
    "each machine": "Object store of each machine",
    "spread": "Object store, shared out among the machines",
    "each worker": "Memory of each worker, or of its GPU: the largest of",
    "each disk": "Scratch disk of each machine",
    "disks": "Scratch disks, shared out among the machines",
    "checkpoint": "Checkpoint, until the run ends",
    "cache": "Cache",
    "run folder": "Run folder",
}
WEIGHTS = "weights and optimiser state"
PROCESS = 0.5e9  # Python with torch; Ray's daemons take as much together
GPU_PROCESS = 4e9
STORE_SHARE = 0.3  # of a machine's memory, by Ray's default


@dataclass(frozen=True)
class EncoderSize:
    width: int = 0
    shape: Any = None  # the model's config
    weights: int = 0
    tuned: int = 0
    tokens: float = 0  # per node, on average
    state_bytes: int = 0  # of the frozen layers' output for one token


@dataclass(frozen=True)
class Estimate:
    sizes: Sizes
    workers: int
    needs: Needs

    def total(self, where: Where) -> float:
        return (max if where == "each worker" else sum)(self.needs.get(where, {}).values())

    def store(self, machines: int = 1) -> float:
        """Return the bytes needed in the object store of each of `machines` machines."""
        return self.total("each machine") + self.total("spread") / machines

    def memory_on_one_machine(self) -> float:
        return (
            self.total("driver")
            + self.store()
            + self.workers * (PROCESS + self.total("each worker"))
            + PROCESS
        )

    def host_memory(self) -> float:
        """Return the bytes on the host if the steps run on GPUs, whose libraries and buffers add to it."""
        return self.total("driver") + self.store() + self.workers * GPU_PROCESS + PROCESS

    def one_disk(self) -> float:
        """Return the bytes of a run on disk whose scratch folder, cache and output are all on one."""
        if not self.total("disks"):
            return 0
        lasting = self.needs["cache"]["first hop features"] + self.needs["checkpoint"][WEIGHTS]
        return self.total("each disk") + self.total("disks") + lasting

    def describe(self) -> str:
        sizes = self.sizes
        lines = [f"Estimates for {sizes.nodes:,} nodes, {sizes.edges:,} edges and workers={self.workers}"]
        for where, title in PLACES.items():
            if needs := {name: size for name, size in self.needs.get(where, {}).items() if size}:
                lines += ["", f"{title:58}{in_units(self.total(where)):>10}"]
                lines += [f"  {name:56}{in_units(size):>10}" for name, size in needs.items()]
        return "\n".join([
            *lines,
            "",
            f"On one machine without a GPU: about {in_units(self.memory_on_one_machine())} of memory in all.",
            f"With a GPU for each worker: about {in_units(self.host_memory())} of host memory.",
            f"On one disk these share their files: about {in_units(disk)} in all."
            if (disk := self.one_disk())
            else f"Below {in_units(self.store() / STORE_SHARE)}, Ray's default object store spills to disk.",
        ])  # fmt: skip


def estimate(config: Config) -> Estimate:
    """Estimate the bytes that a run needs in memory and on disk, without training."""
    sizes, workers = dataset_sizes(config), config.workers or 1
    encoder = _encoder_size(config, sizes)
    width = encoder.width + sizes.node_features or len(of_degrees(np.zeros(1, int))[0])
    one = Footprint(config, sizes, width)
    gnn_weights, depth = _gnn_size(config, sizes, width)
    tokens = sizes.nodes * (8 + 2 * encoder.tokens) * bool(encoder.width)
    weights = (4 * encoder.tuned * (one.rounds + 8) if one.rounds else 0) + 48 * gnn_weights
    needs: Needs = {
        "each worker": {
            "an encoder step": _encoder_step(config, encoder, depth) if one.rounds else 4 * encoder.weights,
            "a GNN step": 20 * gnn_weights + _gnn_step(config, sizes, width, workers),
            "propagating a block of columns": _propagation(config, sizes),
        },
        "checkpoint": {
            WEIGHTS: weights,
            "embeddings, logits and votes": one.vectors * one.rounds
            + one.logits * (one.rounds + 1)
            + one.votes
            + one.passed_on,
        },
        "cache": {"first hop features": one.hops if config.cache else 0},
        "run folder": one.run_folder() | {"weights": 4 * (encoder.weights + gnn_weights)},
    }
    shared = needs["cache" if config.cache else "checkpoint"]
    shared["tokens and first embeddings"] = tokens + one.vectors * bool(encoder.width)
    states = sizes.nodes * encoder.tokens * encoder.state_bytes * bool(one.rounds)
    inputs = {
        "ids, texts and features": sizes.nodes * (16 + sizes.text_bytes + 2 * sizes.node_features),
        "tokens": tokens,
        "the frozen layers' output": states * (states < STATES_SHARE * memory_bytes()),
    }
    snapshots = {"the optimiser's state at two checkpoints": 24 * encoder.tuned * bool(one.rounds)}
    if not needs_disk(config, sizes.nodes):
        return Estimate(sizes, workers, needs | _in_memory(config, one, inputs | snapshots))
    shared["the graph store"] = one.graph + inputs["ids, texts and features"]
    needs["checkpoint"]["baselines and blends"] = one.baselines + 3 * one.logits * config.blend
    needs["driver"], needs["each disk"] = {"the process": PROCESS}, {"edges": one.graph}
    needs["disks"] = inputs | snapshots | one.on_disk() | {"the saved encoder": 4 * encoder.weights}
    return Estimate(sizes, workers, needs)


def _in_memory(config: Config, one: Footprint, inputs: dict[str, float]) -> Needs:
    embeddings = {"embeddings: the first, the latest and the best": one.vectors * min(one.rounds + 1, 3)}
    deconvolves = config.task == "node" and "ld.hops" in config.method_spec.settings
    arrays = {
        "edges": one.graph,
        "logits": one.logits * (3 if one.rounds else 2),
        "hop labels": one.logits / 2 * (config.ld.hops + 1) * deconvolves,
        "label votes": one.votes + one.passed_on,
        "baselines and the blend's terms": one.baselines + 4.5 * one.logits * config.blend,
        "hidden layers in inference": one.hidden,
    }
    return {
        "driver": {"the process": PROCESS, "the data": inputs["ids, texts and features"] + one.graph},
        "each machine": inputs | arrays | ({} if one.hops else embeddings),
        "spread": embeddings | {"hop features": one.hops} if one.hops else {},
    }


def _gnn_size(config: Config, sizes: Sizes, width: int) -> tuple[int, int]:
    """Return the number of the GNN's weights, and the hops that it reads."""
    shape = Shape(width, sizes.classes, sizes.edge_features)
    if config.of_pairs:
        shape = replace(shape, outputs=config.gnn.hidden, pair_outputs=sizes.classes)
    with torch.device("meta"):
        network = build_network(shape, config)
    return sum(p.numel() for p in network.parameters()), getattr(network, "depth", config.gnn.layers)


def _propagation(config: Config, sizes: Sizes) -> float:
    """Estimate the bytes of the largest propagation: of labels in a node task, or else of hop features."""
    if config.task != "node" and not config.gnn.reads_hops:
        return 0
    copies = 3 + 2 * max(len(config.gnn.label_hops), 1) if config.task == "node" else 2
    if is_large(sizes.nodes):
        return 2 * sizes.nodes * columns_at_once(sizes.nodes) * (copies - 1)
    columns = columns_at_once(sizes.nodes) if config.gnn.reads_hops else sizes.classes + 1
    return 4 * sizes.nodes * min(columns, columns_at_once(sizes.nodes)) * copies + 6 * sizes.edges


def _encoder_size(config: Config, sizes: Sizes) -> EncoderSize:
    if (name := config.encoder.name) is None:
        return EncoderSize()
    check_name(name)
    transformer = weightless_transformer(config.encoder)
    check_length(transformer, name, config.encoder.max_length)
    weights = sum(p.numel() for p in transformer.parameters())
    choose_tuned(transformer, config.encoder)
    tuned = sum(p.numel() for p in transformer.parameters() if p.requires_grad)
    shape, limit = transformer.config, config.encoder.max_length * config.encoder.windows
    tokens = min(sizes.text_bytes / (1 if shape.model_type == "esm" else 4.5), limit)
    width = SentenceModules.load(config.encoder).width(shape.hidden_size)
    size = 4 if config.encoder.precision == "fp32" and not config.encoder.int8 else 2
    state_bytes = size * shape.hidden_size if frozen_layers(transformer, config.encoder) else 0
    return EncoderSize(width, shape, weights, tuned, tokens, state_bytes)


def _encoder_step(config: Config, encoder: EncoderSize, depth: int) -> float:
    """Estimate the bytes of one encoder step: the weights, the optimiser's state and the activations.

    On a GPU that chooses its own micro-batches, this is the least with which they are still efficient.
    """
    settings, on_gpu = config.encoder, bool(config.gpus_per_worker)
    texts = min(
        settings.micro_batch_size or CPU_TEXTS, math.ceil(settings.batch_size / (config.workers or 1))
    )
    texts *= (config.joint.fanout + 1) ** depth if config.method_spec.samples_neighbours else 1
    longest = min(4 * encoder.tokens + 2, settings.max_length * settings.windows)
    tokens = min(texts * longest, MIN_TOKENS if on_gpu and not settings.micro_batch_size else math.inf)
    checkpointing = on_gpu if settings.checkpointing is None else settings.checkpointing
    count = encoder.shape.num_hidden_layers
    layers, scored = (
        count
        if config.rounds != 1 and settings.top_layers == "auto"
        else settings.tuned_layers(count) or count,
        min(int(longest), settings.max_length),
    )
    each = activation_bytes(
        encoder.shape, layers, on_gpu and settings.precision != "fp32", scored, checkpointing
    )
    return 4 * encoder.weights + BYTES_OF_A_WEIGHT * encoder.tuned + tokens * each


def _gnn_step(config: Config, sizes: Sizes, width: int, workers: int) -> float:
    gnn, is_whole = config.gnn, config.gnn.whole_graph or config.task == "graph"
    seeds = {"edge": 2, "link": 2 + config.link.negatives, "graph": sizes.nodes / sizes.predicted}
    batch = min(min(gnn.batch_size, sizes.train) * seeds.get(config.task, 1) / workers, sizes.nodes)
    if gnn.reads_hops:
        return batch * (gnn.hops + 1) * (10 * width + 24 * gnn.hidden)
    nodes, layers = float(sizes.nodes if gnn.whole_graph else batch), []
    degree = sizes.edges / sizes.nodes if is_whole else min(sizes.edges / sizes.nodes, gnn.fanout)
    per_edge = 12 + (28 * gnn.heads if gnn.spec.head_groups else 0) + (100 if sizes.edge_features else 0)
    for _ in range(gnn.layers):
        layers.append(4 * nodes * gnn.hidden * gnn.spec.hidden_copies + nodes * degree * per_edge)
        if not is_whole:  # how many distinct nodes that many draws reach
            nodes = -sizes.nodes * math.expm1(-nodes * (degree + 1) / sizes.nodes)
    kept = max(layers) if gnn.name == "revgat" else sum(layers)
    return 10 * nodes * width + (0.3 * kept + max(layers) if gnn.checkpointing else kept)
