"""Estimates of a run's memory and storage, from the sizes of its data and the shapes of its models.

Stored arrays are counted exactly, except for the length of the texts. The memory of a step is a rule of
thumb.
"""

import math
from dataclasses import dataclass
from typing import Any, Literal

import torch

from lmgnn.config import Config, GNNConfig
from lmgnn.errors import UserError
from lmgnn.graph.propagation import columns_at_once
from lmgnn.io.memory import memory_bytes
from lmgnn.io.paths import in_units
from lmgnn.nn.backbones.base import Shape
from lmgnn.nn.backbones.registry import build_backbone
from lmgnn.nn.encoders.pretrained import check_length, check_name, weightless_transformer
from lmgnn.nn.encoders.sentence_modules import SentenceModules
from lmgnn.nn.encoders.tuning import activation_bytes, choose_tuned, frozen_layers
from lmgnn.pipeline.arrays import STATES_SHARE
from lmgnn.tools.sizes import Sizes, dataset_sizes
from lmgnn.training.micro_batches import BYTES_OF_A_WEIGHT, CPU_TEXTS, MIN_TOKENS

Where = Literal["driver", "each machine", "spread", "each worker", "checkpoint", "cache", "run folder"]
PLACES: dict[Where, str] = {
    "driver": "Memory of the driver",
    "each machine": "Object store of each machine",
    "spread": "Object store, shared out among the machines",
    "each worker": "Memory of each worker, or of its GPU: the largest of",
    "checkpoint": "Checkpoint, until the run ends",
    "cache": "Cache",
    "run folder": "Run folder",
}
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
    needs: dict[Where, dict[str, float]]  # bytes

    def total(self, where: Where) -> float:
        return (max if where == "each worker" else sum)(self.needs[where].values())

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

    def describe(self) -> str:
        sizes = self.sizes
        lines = [f"Estimates for {sizes.nodes:,} nodes, {sizes.edges:,} edges and workers={self.workers}"]
        for where, title in PLACES.items():
            if needs := {name: size for name, size in self.needs[where].items() if size}:
                lines += ["", f"{title:58}{in_units(self.total(where)):>10}"]
                lines += [f"  {name:56}{in_units(size):>10}" for name, size in needs.items()]
        return "\n".join([
            *lines,
            "",
            f"On one machine without a GPU: about {in_units(self.memory_on_one_machine())} of memory in all.",
            f"With a GPU for each worker: about {in_units(self.host_memory())} of host memory.",
            f"Below {in_units(self.store() / STORE_SHARE)}, Ray's default object store spills to disk.",
        ])  # fmt: skip


def estimate(config: Config) -> Estimate:
    """Estimate the bytes that a run on nodes needs in memory and on disk, without training."""
    if config.task != "node":
        raise UserError("--dry-run estimates task=node only. lmgnn inspect checks any data.")
    sizes, gnn, workers = dataset_sizes(config), config.gnn, config.workers or 1
    encoder = _encoder_size(config, sizes)
    nodes, width = sizes.nodes, encoder.width + sizes.node_features
    rounds = (config.rounds or 1) if config.method_spec.tunes_encoder else 0
    with torch.device("meta"):
        backbone = build_backbone(Shape(width, sizes.classes, sizes.edge_features), gnn)
    gnn_weights = sum(p.numel() for p in backbone.parameters())

    graph = 8 * nodes + sizes.edges * (5 + 2 * sizes.edge_features)
    tokens, vectors, logits = nodes * (8 + 2 * encoder.tokens), 2 * nodes * width, 4 * nodes * sizes.classes
    hops = vectors * (gnn.hops + 1) * gnn.reads_hops
    deconvolves = "ld.hops" in config.method_spec.settings
    hop_labels = logits / 2 * (config.ld.hops + 1) * (deconvolves or config.report)
    votes = logits / 2 * len(gnn.label_hops)
    embeddings = {"embeddings: the first, the latest and the best": vectors * min(rounds + 1, 3)}
    states = nodes * encoder.tokens * encoder.state_bytes * bool(rounds)
    most_hops = max(gnn.hops * gnn.reads_hops, config.ld.hops * deconvolves)

    needs: dict[Where, dict[str, float]] = {
        "driver": {"the process": PROCESS, "ids and texts": nodes * (16 + sizes.text_bytes), "edges": graph},
        "each machine": {
            "edges": graph,
            "tokens": tokens,
            "the frozen layers' output": states * (states < STATES_SHARE * memory_bytes()),
            "logits": logits * (3 if rounds else 2),
            "hop labels": hop_labels,
            "label votes": votes,
            "baselines and the blend's terms": logits * (6 if config.blend else 2),
            "the optimiser's state at two checkpoints": 24 * encoder.tuned * bool(rounds),
        }
        | ({} if gnn.reads_hops else embeddings | {"hidden layers in inference": 8 * nodes * gnn.hidden}),
        "spread": embeddings | {"hop features": hops} if gnn.reads_hops else {},
        "each worker": {
            "an encoder step": _encoder_step(config, encoder, backbone.depth)
            if rounds
            else 4 * encoder.weights,
            "a GNN step": 20 * gnn_weights + _gnn_step(gnn, sizes, width, workers),
            # With a weight for each edge, which the kernel widens to float32.
            "propagating a block of columns": max(
                nodes * columns_at_once(nodes, 2) * (6 + 2 * most_hops) + 6 * sizes.edges if most_hops else 0,
                nodes * min(columns_at_once(nodes, 4), sizes.classes + 1) * (28 + 4 * len(gnn.label_hops))
                + 4 * sizes.edges,
            ),
        },
        "checkpoint": {
            "weights and optimiser state": (4 * encoder.tuned * (rounds + 8) if rounds else 0)
            + 48 * gnn_weights,
            "embeddings, logits and votes": vectors * rounds + logits * (rounds + 1) + votes,
        },
        "cache": {},
        "run folder": {
            "embeddings and predictions": 3 * vectors + logits,
            "what new nodes are smoothed from": logits * 2.5 * config.blend + 3 * votes,
            "edges and weights": graph + 4 * (encoder.weights + gnn_weights),
        },
    }
    needs["cache" if config.cache else "checkpoint"] |= {"tokens and first embeddings": tokens + vectors}
    needs["cache"] |= {"first hop features": hops if config.cache else 0}
    return Estimate(sizes, workers, needs)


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


def _gnn_step(gnn: GNNConfig, sizes: Sizes, width: int, workers: int) -> float:
    batch = min(gnn.batch_size, sizes.train) / workers
    if gnn.reads_hops:
        return batch * (gnn.hops + 1) * (10 * width + 24 * gnn.hidden)
    nodes, layers = float(sizes.nodes if gnn.whole_graph else batch), []
    degree = sizes.edges / sizes.nodes if gnn.whole_graph else min(sizes.edges / sizes.nodes, gnn.fanout)
    per_edge = 12 + (28 * gnn.heads if gnn.spec.head_groups else 0) + (100 if sizes.edge_features else 0)
    for _ in range(gnn.layers):
        layers.append(4 * nodes * gnn.hidden * gnn.spec.hidden_copies + nodes * degree * per_edge)
        if not gnn.whole_graph:  # how many distinct nodes that many draws reach
            nodes = -sizes.nodes * math.expm1(-nodes * (degree + 1) / sizes.nodes)
    kept = max(layers) if gnn.name == "revgat" else sum(layers)
    return 10 * nodes * width + (0.3 * kept + max(layers) if gnn.checkpointing else kept)
