"""Our side of each benchmark: the functions that a run calls, set up for `runner.py`."""

from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from lmgnn.benchmarks.runner import SetUps
from lmgnn.config.recipes import validate
from lmgnn.data.dataset import Examples
from lmgnn.data.targets import Classification
from lmgnn.distributed.group import InProcess
from lmgnn.distributed.ranks import Ranks
from lmgnn.graph.csr import Graph
from lmgnn.graph.propagation import Transition, columns_at_once
from lmgnn.graph.sampling import EVERY_NEIGHBOUR, Sampler, Subgraph
from lmgnn.inference import encoding
from lmgnn.inference.propagation import hops_of
from lmgnn.io.sharded import Array, LocalRef, ShardedArray, row_shards
from lmgnn.methods.linear_head import ThroughLinearHead
from lmgnn.nn.backbones.base import Shape
from lmgnn.nn.backbones.gat import Attention
from lmgnn.tasks.node.objective import NodeObjective
from lmgnn.training.encoder_objective import EncoderJob
from lmgnn.training.labels import Labels
from lmgnn.training.phases import train_gnn, tune_encoder
from lmgnn.training.state import TrainerSnapshot
from lmgnn.training.worker import GNNJob, GNNState, Inputs, Worker

NO_GRAPH = LocalRef(Graph(np.zeros(1, np.int64), np.zeros(0, np.int32)))


def sample(inputs: Any) -> SetUps:
    sampler = Sampler(Graph(inputs.offsets, inputs.neighbours))

    def work() -> Subgraph:
        for key, seeds in enumerate(inputs.seeds):
            subgraph = sampler.sample(seeds, inputs.fanouts, key)
        return subgraph

    def read(last: Subgraph) -> dict[str, Any]:
        return {"neighbours of the seeds": last.blocks[-1].counts.numpy(), "nodes reached": len(last.nodes)}

    yield "numba", work, read


def propagate(inputs: Any, dtype: torch.dtype = torch.float16) -> SetUps:
    """Set up one hop on blocks of columns, the form in which a run holds features between hops."""
    graph, x = Graph(inputs.offsets, inputs.neighbours), torch.from_numpy(inputs.x).to(dtype)
    hop = Transition(graph)
    blocks = [block.contiguous() for block in x.split(columns_at_once(len(x)), dim=1)]

    def read(results: list[Tensor]) -> dict[str, Any]:
        return {"means": torch.cat([block[inputs.checked] for block in results], dim=1).float().numpy()}

    yield f"blocks of {blocks[0].shape[1]} columns, {dtype}", lambda: list(map(hop, blocks)), read


propagate_fp32 = partial(propagate, dtype=torch.float32)


def propagate_stage(inputs: Any) -> SetUps:
    """Set up all of a run's work for one hop: build P, cut the columns, and join X and PX into row shards."""
    group, graph = (
        InProcess(_worker("cpu").config, Worker),
        LocalRef(Graph(inputs.offsets, inputs.neighbours)),
    )
    work = partial(hops_of, group, graph, ShardedArray.of(inputs.x), 1)
    yield "from row shards to row shards", work, lambda rows: {"means": rows.take(inputs.checked)[:, 1]}


def attention(inputs: Any) -> SetUps:
    graph = Graph(inputs.offsets, inputs.neighbours, inputs.edge_features)
    (block,) = Sampler(graph).sample(np.arange(graph.num_nodes), [EVERY_NEIGHBOUR]).blocks
    x, upstream = torch.from_numpy(inputs.x).requires_grad_(), torch.from_numpy(inputs.upstream)
    layer = Attention(x.shape[1], len(inputs.values), len(inputs.source), 0, inputs.edge_features.shape[1])
    names = ["values", "source", "target", "encode", "encode_bias", "edge"]
    for name, parameter in zip(names, layer.parameters(), strict=True):
        parameter.data = torch.from_numpy(getattr(inputs, name))

    def work() -> tuple[Tensor, ...]:
        output = layer(x, block)
        return output.detach(), *torch.autograd.grad(output, [x, *layer.parameters()], upstream)

    yield "fused", work, lambda r: {"output": r[0], "input gradient": r[1], "edge weight gradient": r[-1]}


def epoch(inputs: Any) -> SetUps:
    first, hidden, *_, classes = inputs.widths
    gnn = {"layers": len(inputs.fanouts), "fanout": inputs.fanouts[0], "hidden": hidden, "input_dropout": 0}
    gnn |= {"epochs": 1, "batch_size": inputs.batch_size, "lr": inputs.lr, "dropout": inputs.dropout}
    worker, train = _worker("cpu", gnn=gnn), Examples(inputs.train, inputs.labels[inputs.train])
    job = GNNJob(
        1,
        GNNState(Shape(first, classes)),
        Inputs(LocalRef(Graph(inputs.offsets, inputs.neighbours))),
        ShardedArray.of(inputs.x),
        Labels(Classification(classes, False), LocalRef(train)),
        valid=LocalRef(Examples(train.rows[:1], train.labels[:1])),
    )
    yield (
        "GraphSAGE",
        lambda: next(train_gnn(worker, NodeObjective, job, None)),
        lambda done: {"loss": done.position.history[0].loss},
    )


def embed(inputs: Any) -> SetUps:
    """Set up tokenising and embedding the texts, shard by shard."""
    worker, texts = _worker(inputs.device, encoder=_encoder(inputs)), pa.array(inputs.texts)

    def work(texts: pa.Array) -> Array:
        shared = Inputs(NO_GRAPH, encoding.tokenize(worker, texts))
        return np.concatenate([encoding.embed(worker, s, shared, None) for s in row_shards(len(texts))])

    def read(vectors: Array) -> dict[str, Any]:
        return {"directions": torch.nn.functional.normalize(torch.from_numpy(vectors).float())}

    work(texts[:64])
    yield "packed" if worker.encoder(None).packs else "padded", partial(work, texts), read


def finetune(inputs: Any) -> SetUps:
    """Set up one fine-tuning epoch. Like the peer's, the encoder stays loaded and is tuned cumulatively."""
    settings = {
        key: getattr(inputs, key) for key in ("lr", "batch_size", "warmup", "weight_decay", "dropout")
    }
    settings |= _encoder(inputs) | {"head_lr": inputs.lr}
    worker = _worker(inputs.device, encoder=settings, method="finetune")
    tokens, encoder = encoding.tokenize(worker, pa.array(inputs.texts)), worker.encoder(None)
    train = Examples(np.arange(len(inputs.texts)), inputs.labels)
    job = EncoderJob(
        1,
        LocalRef({}),
        LocalRef({"weight": inputs.head, "bias": np.zeros(inputs.classes, np.float32)}),
        GNNState(Shape(inputs.width, inputs.classes)),
        Inputs(NO_GRAPH, tokens),
        Labels(Classification(inputs.classes, False), LocalRef(train)),
    )

    def read(done: TrainerSnapshot) -> dict[str, Any]:
        return {
            "loss": done.position.history[0].loss,
            "weights trained": sum(map(np.size, done.arrays.values())),
        }

    yield (
        "packed" if encoder.packs else "padded",
        lambda: next(tune_encoder(worker, ThroughLinearHead, job, None)),
        read,
    )


def _encoder(inputs: Any) -> dict[str, Any]:
    return {
        "name": inputs.encoder,
        "max_length": inputs.max_length,
        "precision": "bf16" if inputs.bf16 else "fp32",
        "int8": getattr(inputs, "int8", False),
    }


def _worker(device: str, **settings: Any) -> Worker:
    fixed = {"data": {"name": "stdlib"}, "metric": "accuracy", "gpus_per_worker": int(device == "cuda")}
    return Worker(validate(fixed | {"checkpoint_seconds": 1e9} | settings), Ranks())
