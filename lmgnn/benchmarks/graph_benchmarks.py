"""The benchmarks of the graph's stages, on generated graphs with power-law degrees. `scale` shrinks them."""

from typing import Any

import numpy as np

from lmgnn.benchmarks.benchmark import OURS, Benchmark, everyone
from lmgnn.config import GNNConfig, SyntheticConfig
from lmgnn.datasets.synthetic import synthetic_edges
from lmgnn.graph.csr import Graph
from lmgnn.graph.sampling import Sampler
from lmgnn.io.sharded import Array
from lmgnn.nn.backbones.gat import EDGE_ENCODING

CLASSES, WIDTH, CACHE_LINE = 40, 384, 64
ARXIV = 169_343, 1_166_243  # nodes, and edges before they are mirrored


def sample(scale: float) -> Benchmark:
    graph, _ = _graph(1_000_000, 15_000_000, scale)
    random, fanouts, batches = np.random.default_rng(0), [15, 10, 5], 10
    seeds = np.stack([random.choice(graph.num_nodes, 1024, replace=False) for _ in range(batches)])
    blocks = Sampler(graph).sample(seeds[0], fanouts).blocks
    return Benchmark(
        f"{batches} batches of 1,024 seeds with fan-outs 15, 10 and 5, {_size(graph)}",
        _arrays(graph) | {"seeds": seeds, "fanouts": fanouts},
        everyone("sample", "dgl", "pyg"),
        {"neighbours of the seeds": 0, "nodes reached": 0.1},
        repeats=9,
        traffic=batches * CACHE_LINE * sum(_lines_drawn(block) for block in blocks),
    )


def propagate(scale: float) -> Benchmark:
    graph, _ = _graph(*ARXIV, scale)
    x = np.random.default_rng(0).standard_normal((graph.num_nodes, WIDTH), np.float32).astype(np.float16)
    checked = np.flatnonzero(np.diff(graph.offsets))[::7]  # the peers give a node without edges zero
    return Benchmark(
        f"one hop, {WIDTH} wide, {_size(graph)}",
        _arrays(graph) | {"x": x, "checked": checked},
        everyone("propagate", "dgl", "torch", "scipy")
        | {f"{OURS} fp32": "ours:propagate_fp32", f"{OURS} stage": "ours:propagate_stage"},
        {"means": 0.02},
        repeats=9,
        traffic=(graph.num_edges + graph.num_nodes) * x[0].nbytes,
    )


def attention(scale: float) -> Benchmark:
    graph, _ = _graph(30_000, 500_000, scale)
    random, nodes, width, heads, features = np.random.default_rng(0), graph.num_nodes, 256, 4, 8

    def normal(*shape: int) -> Array:
        return random.standard_normal(shape, np.float32)

    shapes = {"values": (width, width), "source": (heads, width), "target": (heads, width)}
    shapes |= {"encode": (EDGE_ENCODING, features), "edge": (heads, EDGE_ENCODING)}
    arrays = {name: normal(rows, columns) * columns**-0.5 for name, (rows, columns) in shapes.items()}
    arrays |= {
        "encode_bias": normal(EDGE_ENCODING),
        "x": normal(nodes, width),
        "upstream": normal(nodes, width),
    }
    return Benchmark(
        f"forward and backward, {heads} heads of {width // heads}, {features} edge features, {_size(graph)}",
        _arrays(graph) | arrays | {"edge_features": normal(graph.num_edges, features).astype(np.float16)},
        everyone("attention", "dgl", "pyg"),
        dict.fromkeys(["output", "input gradient", "edge weight gradient"], 1e-3),
        flops=6 * nodes * width**2,
        traffic=2 * graph.num_edges * width * 4,  # a row for each edge, in each direction
        weighs_memory=True,
    )


def epoch(scale: float) -> Benchmark:
    graph, labels = _graph(*ARXIV, scale)
    random, config = np.random.default_rng(0), GNNConfig()
    centres = 0.1 * random.standard_normal((CLASSES, WIDTH), np.float32)
    x = (centres[labels] + random.standard_normal((graph.num_nodes, WIDTH), np.float32)).astype(np.float16)
    train, fanouts = np.arange(int(0.537 * graph.num_nodes)), [config.fanout] * 2  # arxiv's share
    first, _ = Sampler(graph).sample(train[: config.batch_size], fanouts).blocks
    steps = max(len(train) / config.batch_size, 1)
    return Benchmark(
        f"two layers of GraphSAGE on {len(train):,} training nodes, {_size(graph)}",
        _arrays(graph)
        | {"x": x, "labels": labels.astype(np.int64), "train": train, "fanouts": fanouts}
        | {"widths": [WIDTH, config.hidden, CLASSES]}
        | config.model_dump(include={"lr", "batch_size", "dropout"}),
        everyone("epoch", "dgl", "pyg"),
        {"loss": 0.15},  # each library draws its own weights and samples
        repeats=3,
        flops=steps * 8 * first.num_targets * WIDTH * config.hidden,
        traffic=steps * len(first.sources) * x[0].nbytes,
    )


def _graph(nodes: int, edges: int, scale: float) -> tuple[Graph, Array]:
    """Generate a power-law graph. Return it and each node's class [nodes]."""
    config = SyntheticConfig(nodes=max(int(nodes * scale), 3000), edges=max(int(edges * scale), 20_000))
    random = np.random.default_rng(0)
    classes = random.permutation(np.arange(config.nodes, dtype=np.int32) % CLASSES)
    return Graph.from_edges(*synthetic_edges(classes, config, random), config.nodes), classes


def _lines_drawn(block: Any) -> float:
    """Estimate the cache lines that sampling a hop must touch: each target's offsets and its drawn edges."""
    lines = block.degrees[: block.num_targets] * 4 / CACHE_LINE + 1
    return float((1 + lines * (1 - (1 - 1 / lines) ** block.counts)).sum())


def _arrays(graph: Graph) -> dict[str, Any]:
    return {"offsets": graph.offsets, "neighbours": graph.neighbours}


def _size(graph: Graph) -> str:
    return f"on {graph.num_nodes:,} nodes and {graph.num_edges:,} directed edges"
