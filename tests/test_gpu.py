"""The GPU's path against the CPU's."""

import numpy as np
import pyarrow as pa
import pytest
import torch
from torch.testing import assert_close

from lmgnn.config import EncoderConfig, GNNConfig
from lmgnn.graph.propagation import Transition
from lmgnn.graph.sampling import Sampler
from lmgnn.nn.backbones.base import Shape
from lmgnn.nn.backbones.registry import build_backbone
from lmgnn.nn.encoders.encoder import Encoder
from lmgnn.pipeline import driver
from tests.support import BACKBONES, FAMILIES, random_graph

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
DEVICES = torch.device("cpu"), torch.device("cuda")


def outcome(module, output):
    output.sin().sum().backward()
    return output.cpu(), [p.grad.cpu() for p in module.parameters() if p.grad is not None]


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
def test_propagation(dtype):
    graph, x = random_graph(1000, 5000), torch.randn(1000, 32).to(dtype)
    assert_close(*(Transition(graph, x.to(d))(x.to(d)).cpu() for d in DEVICES), atol=2e-3, rtol=0)


@pytest.mark.parametrize("name", BACKBONES)
def test_backbones(name):
    graph, x, results = random_graph(200, 1000), torch.randn(200, 8), []
    for device in DEVICES:
        torch.manual_seed(0)
        gnn = build_backbone(Shape(8, 3), GNNConfig(name=name, hidden=16)).to(device).eval()
        sample = Sampler(graph, device).sample(np.arange(20), [4] * gnn.depth)
        results.append(outcome(gnn, gnn(x[sample.nodes].to(device), sample.blocks)))
    assert_close(*results, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_encoders(families, family, precision):
    results = []
    for device, each in zip(DEVICES, ("fp32", precision), strict=True):
        encoder = Encoder(EncoderConfig(name=str(families[family]), precision=each)).to(device).train()
        tokens = encoder.tokenizer(pa.array(["MKV", "", "LAG HTW WAC DE"]))
        vectors, gradients = outcome(encoder, encoder(tokens, np.arange(3)))
        results.append((vectors, torch.cat([gradient.flatten() for gradient in gradients])))
    assert_close(results[0][0], results[1][0], atol=0.1 if precision == "bf16" else 1e-3, rtol=0)
    assert torch.cosine_similarity(results[0][1], results[1][1], dim=0) > 0.99


@pytest.mark.parametrize("name", ["sage", "gat", "gamlp"])
def test_a_whole_run(configure, name):
    runs = (configure(f"gnn.name={name}", f"gpus_per_worker={gpus}", "overwrite=true") for gpus in (0, 1))
    on_cpu, on_gpu = (driver.train(config)["valid"] for config in runs)
    assert on_gpu == pytest.approx(on_cpu, abs=0.15)
