"""Comparisons of a device's fast paths with the plain result on the CPU.

Each returns its error: the distance between the two results, relative to the plain one.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from lmgnn.config import DebiasConfig, GNNConfig
from lmgnn.config.variants import BACKBONES
from lmgnn.graph.batching import GraphBatch
from lmgnn.graph.csr import Graph
from lmgnn.graph.device_sampling import draws_alike
from lmgnn.graph.devices import seed_torch, to_device
from lmgnn.graph.propagation import Transition
from lmgnn.graph.sampling import EVERY_NEIGHBOUR, Sampler
from lmgnn.nn.backbones.base import Shape
from lmgnn.nn.backbones.registry import build_backbone
from lmgnn.nn.encoders.encoder import Encoder
from lmgnn.nn.encoders.pretrained import load_transformer
from lmgnn.nn.encoders.tokens import Tokens
from lmgnn.nn.graphs.network import GraphNetwork

TOLERANCE, BF16_TOLERANCE = 0.01, 0.15
NODES, WIDTH = 500, 16


def encoder_error(encoder: Encoder, tokens: Tokens) -> float:
    """Compare a batch's embeddings and a gradient with transformers' own, on each text alone."""
    nodes, plain = np.arange(len(tokens)), load_transformer(encoder.config)
    windows = encoder.tokenizer.frame(tokens, nodes)
    texts = torch.from_numpy(windows.ids).split(windows.lengths.tolist())
    name = next(n for n, p in encoder.transformer.named_parameters() if p.ndim == 2 and ".0." in n)
    plain.requires_grad_(False).get_parameter(name).requires_grad_()
    expected = torch.cat([plain(ids[None])[0].mean(dim=1) for ids in texts])
    found = encoder.eval()(tokens, nodes)
    return _error(
        _with_gradients(expected, [plain.get_parameter(name)]),
        _with_gradients(found, [encoder.transformer.get_parameter(name)]),
    )


def graph_errors(device: torch.device) -> Iterator[tuple[str, float]]:
    """Yield the error of sampling, of propagation and of each backbone."""
    random = np.random.default_rng(0)
    src, dst = (NODES * random.random((2, 8 * NODES)) ** 2).astype(np.int32)
    graph = Graph.from_edges(src, dst, NODES, features=random.random((len(src), 4)).astype(np.float16))
    x = torch.from_numpy(random.standard_normal((NODES, WIDTH), np.float32))
    yield "sampling", 0.0 if draws_alike(device) else 1.0
    half = x.half().to(device)
    yield "propagation in float16", _error([Transition(graph)(x)], [Transition(graph)(half)])
    for name, spec in BACKBONES.items():
        if spec.path:
            config = GNNConfig(name=name, hidden=32)
            yield (
                name,
                _error(_backbone(config, graph, x, True), _backbone(config, graph, x.to(device), False)),
            )
        if spec.graph_layer:
            config = GNNConfig(name=name, hidden=32)
            yield (
                f"{name} on graphs",
                _error(_network(config, graph, x), _network(config, graph, x.to(device))),
            )


def _backbone(config: GNNConfig, graph: Graph, x: Tensor, is_plain: bool) -> list[Tensor]:
    seed_torch(0)
    gnn = build_backbone(Shape(WIDTH, 5, 4), config).to(x.device).eval()
    if config.whole_graph:
        seeds, fanouts = np.arange(NODES), [EVERY_NEIGHBOUR]
    else:
        seeds, fanouts = np.arange(50), [5] * gnn.depth
    sample = Sampler(graph, x.device).sample(seeds, fanouts)
    blocks = sample.blocks * (gnn.depth // len(fanouts))
    if is_plain:  # a mask makes a block add its messages one by one, and RevGAT store its activations
        blocks = [replace(block, mask=torch.ones(len(block.sources))) for block in blocks]
    return _with_gradients(gnn(x[to_device(sample.nodes, x.device)], blocks), list(gnn.parameters()))


def _network(config: GNNConfig, graph: Graph, x: Tensor) -> list[Tensor]:
    seed_torch(0)
    network = GraphNetwork(Shape(WIDTH, 5), config, DebiasConfig()).to(x.device).eval()
    batch, src, dst = (
        to_device(each.astype(np.int64), x.device)
        for each in (np.zeros(NODES), graph.neighbours, graph.targets)
    )
    return _with_gradients(network(GraphBatch(x, batch, 1, src, dst)).logits, list(network.parameters()))


def _with_gradients(outputs: Tensor, parameters: list[Tensor]) -> list[Tensor]:
    direction = torch.randn(outputs.shape, generator=torch.Generator().manual_seed(0)).to(outputs.device)
    gradients = torch.autograd.grad(outputs, parameters, direction, allow_unused=True)
    return [outputs.detach(), torch.cat([each.flatten() for each in gradients if each is not None])]


def _error(plain: Sequence[Tensor], fast: Sequence[Tensor]) -> float:
    errors = [(a - b.cpu().float()).norm() / a.norm() for a, b in zip(plain, fast, strict=True)]
    return float(torch.stack(errors).nan_to_num(1.0).max())
