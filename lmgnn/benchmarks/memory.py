"""How the memory of one training step grows with the depth of the GNN.

The figure is the peak of tensor memory that a forward and backward pass allocates on the CPU, beyond the
weights and inputs. It counts bytes, so it is the same on every run.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.profiler import ProfilerActivity, profile

from lmgnn.config import GNNConfig
from lmgnn.config.recipes import validate
from lmgnn.config.variants import METHODS, resolve
from lmgnn.data.dataset import Examples
from lmgnn.data.targets import Classification
from lmgnn.distributed.ranks import Ranks
from lmgnn.graph.block import Block
from lmgnn.graph.csr import Graph
from lmgnn.graph.sampling import EVERY_NEIGHBOUR, Sampler
from lmgnn.io.sharded import LocalRef, ShardedArray
from lmgnn.nn.backbones.base import Shape
from lmgnn.nn.backbones.registry import build_backbone
from lmgnn.nn.encoders.tokens import Tokens
from lmgnn.report.console import ConsoleLog
from lmgnn.training.encoder_objective import EncoderJob, EncoderObjective
from lmgnn.training.labels import Labels
from lmgnn.training.objective import Step
from lmgnn.training.worker import GNNState, Inputs, Worker

Row = dict[str, float]
TINY_BERT = "google/bert_uncased_L-2_H-128_A-2"
CLASSES, DEGREE = 10, 14


def peak_megabytes(work: Callable[[], object]) -> float:
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # or the profiler announces each start and stop
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiler:
        work()
    events = profiler.profiler.kineto_results.events()
    changes = sorted((event.start_ns(), event.nbytes()) for event in events if event.name() == "[memory]")
    return round(float(np.cumsum([size for _, size in changes]).max()) / 1e6, 1)


def encoder_memory(depths: Sequence[int] = (1, 2, 3, 4), nodes: int = 100_000) -> Iterator[Row]:
    """Yield the peak memory of one encoder step of `ld` and of `joint`, for each depth of GraphSAGE.

    The step has 8 nodes of 32 tokens and uses tiny BERT. `joint` has a fan-out of 4.
    """
    random, everyone = np.random.default_rng(0), np.arange(nodes)
    tokens = Tokens(random.integers(1000, 20_000, 30 * nodes), 30 * np.arange(nodes + 1), 0)
    inputs = Inputs(LocalRef(_random_graph(nodes)), tokens)
    gold = Labels(Classification(CLASSES, False), LocalRef(Examples(everyone, everyone % CLASSES)))
    for depth in depths:
        hop_labels = ShardedArray.of(np.full((nodes, depth + 1, CLASSES), 1 / CLASSES, np.float16))
        job = EncoderJob(1, None, None, GNNState(Shape(128, CLASSES)), inputs, gold, hop_labels)
        settings = {"gnn": {"layers": depth}, "ld": {"hops": depth}, "joint": {"fanout": 4}}
        encoder = {"name": TINY_BERT, "precision": "fp32"}
        worker = Worker(validate({"data": {"name": "stdlib"}, "encoder": encoder, **settings}), Ranks())
        steps = {
            method: partial(_encoder_step, resolve(METHODS[method].objectives["nodes"])(worker, job))
            for method in ("ld", "joint")
        }
        yield {"layers": depth} | {f"{method} MB": peak_megabytes(step) for method, step in steps.items()}


def revgat_memory(depths: Sequence[int] = (3, 6, 12, 24), nodes: int = 20_000) -> Iterator[Row]:
    """Yield the peak memory of a whole-graph RevGAT step, 256 wide: reversible, and storing activations."""
    (block,) = Sampler(_random_graph(nodes)).sample(np.arange(nodes), [EVERY_NEIGHBOUR]).blocks
    x = torch.randn(nodes, 128)
    for layers in depths:
        gnn = build_backbone(Shape(128, CLASSES), GNNConfig(name="revgat", layers=layers))
        whole = replace(block)  # so that each depth pays alike for the block's cached indices
        # Blocks that are not all the same object make RevGAT store its activations.
        forms = {"reversible": [whole] * gnn.depth, "stored": [replace(block), *[whole] * (gnn.depth - 1)]}
        steps = {name: partial(_gnn_step, gnn, x, blocks) for name, blocks in forms.items()}
        yield {"layers": layers} | {f"{name} MB": peak_megabytes(step) for name, step in steps.items()}


def _encoder_step(objective: EncoderObjective) -> None:
    step = Step(0, key=0)
    for loss in objective.train().losses(objective.load(np.arange(8), step), step):
        loss.backward()
    objective.zero_grad()


def _gnn_step(gnn: torch.nn.Module, x: torch.Tensor, blocks: list[Block]) -> None:
    gnn(x, blocks).sum().backward()
    gnn.zero_grad()


def _random_graph(nodes: int) -> Graph:
    src, dst = np.random.default_rng(0).integers(nodes, size=(2, nodes * DEGREE // 2))
    return Graph.from_edges(src, dst, nodes)


BENCHMARKS: dict[str, Callable[[], Iterator[Row]]] = {
    "encoder-memory": encoder_memory,
    "revgat-memory": revgat_memory,
}


def benchmark(name: str, display: ConsoleLog) -> dict[str, Any]:
    rows = []
    for row in BENCHMARKS[name]():
        display.say(", ".join(f"{key}: {value:,}" for key, value in row.items()))
        rows.append(row)
    return {"name": name, "rows": rows}
