from copy import deepcopy
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn.functional import leaky_relu
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

from lmgnn.benchmarks.memory import peak_megabytes
from lmgnn.config import GNNConfig
from lmgnn.graph.attention import attend
from lmgnn.nn.backbones.base import Shape
from lmgnn.nn.backbones.gat import Attention
from lmgnn.nn.backbones.registry import build_backbone
from tests.support import adjacency, random_graph, whole_blocks


def with_features(graph, width=3):
    return replace(
        graph, edge_features=np.random.default_rng(0).random((graph.num_edges, width)).astype(np.float16)
    )


@pytest.mark.parametrize("self_loops", [False, True])
def test_attention_and_its_gradients_equal_dense(self_loops):
    graph, x = with_features(random_graph(directed=True)), torch.randn(40, 6, requires_grad=True)
    layer, (block,) = Attention(6, 8, heads=2, edge_dropout=0, edge_features=3), whole_blocks(graph, 1)
    linked, edge_terms = adjacency(graph).bool(), torch.zeros(40, 40, 2)
    if self_loops:
        linked, block = linked | torch.eye(40, dtype=torch.bool), block.with_self_loops
    else:
        edge_terms[linked] = layer.edge(torch.tensor(graph.edge_features).float())
    logits = leaky_relu(layer.target(x)[:, None] + layer.source(x)[None] + edge_terms, 0.2)
    weights = logits.masked_fill(~linked[..., None], -1e9).softmax(1) * linked[..., None]
    expected = torch.einsum("tsh,shw->thw", weights, layer.values(x).view(40, 2, 4)).flatten(1)

    output, upstream, inputs = layer(x, block), torch.randn(40, 8), [x, *layer.parameters()]
    assert_close(output, expected)
    assert_close(*(torch.autograd.grad(y, inputs, upstream, allow_unused=True) for y in (output, expected)))


def test_huge_logits_and_dropped_edges_stay_finite():
    (block,) = whole_blocks(random_graph(), 1)
    logits = torch.where(block.targets[:, None] == 0, -torch.inf, 1e4).requires_grad_()
    output = attend(block, logits, torch.ones(40, 1, 2))
    output.sum().backward()
    assert output[:, 0, 0].tolist() == [0, *(block.counts[1:] > 0).tolist()]
    assert logits.grad.isfinite().all()


@pytest.mark.parametrize("name", ["sage", "gcn", "gat", "revgat", "sign"])
def test_no_tensor_of_edges_by_features_is_built(name):
    class Largest(TorchDispatchMode):
        size = 0

        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            result = function(*args, **kwargs or {})
            self.size = max(self.size, result.numel() if isinstance(result, torch.Tensor) else 0)
            return result

    graph = with_features(random_graph(200, 20_000))
    gnn = build_backbone(Shape(128, 4, 3), GNNConfig(name=name, hidden=128, heads=2))
    with Largest() as largest:
        gnn(torch.randn(200, 128, requires_grad=True), whole_blocks(graph, 1) * gnn.depth).sum().backward()
    assert 200 * 128 <= largest.size <= graph.num_edges * 16  # the edge encoding


def test_revgat_has_the_gradients_of_stored_activations_with_dropout_on():
    config = GNNConfig(name="revgat", layers=5, hidden=16, heads=2, dropout=0.4, edge_dropout=0.3)
    reversible, x = build_backbone(Shape(6, 4), config).double(), torch.randn(40, 6).double()
    stored, (block,) = deepcopy(reversible), whole_blocks(random_graph(), 1)

    torch.manual_seed(1)
    output = reversible(x, [block] * reversible.depth)
    output.square().sum().backward()
    torch.manual_seed(1)
    for index in range(stored.depth):
        x = stored.layer(index, x, block)
    x.square().sum().backward()

    assert_close(output, x)
    gradients = [{name: p.grad for name, p in gnn.named_parameters()} for gnn in (reversible, stored)]
    assert_close(*gradients)
    assert all(gradient.abs().sum() > 0 for gradient in gradients[0].values())
    assert_close(reversible.state_dict(), stored.state_dict())  # BatchNorm's statistics too


@pytest.mark.parametrize("name", ["gamlp", "sagn"])
def test_attention_over_hops_follows_its_formula(name):
    gnn, hops = (
        build_backbone(Shape(6, 4), GNNConfig(name=name, hops=3, hidden=8)).eval(),
        torch.randn(5, 4, 6),
    )
    hidden, scores = [branch(hops[:, hop]) for hop, branch in enumerate(gnn.branches)], []

    def mix():
        weights = torch.cat(scores, 1).softmax(1)
        return sum(weights[:, [hop]] * hidden[hop] for hop in range(len(scores)))

    for hop in range(4):
        reference = mix() if name == "gamlp" and hop else hidden[0]
        scores.append(leaky_relu(gnn.candidate(hidden[hop]) + gnn.reference(reference), 0.2))
    own = gnn.own(hops[:, 0])
    assert_close(gnn.from_hops(hops), gnn.output(gnn.activation(mix() + own)))
    assert_close(gnn.forward_without_edges(hops[:, 0]), gnn.output(gnn.activation(hidden[0] + own)))


def test_checkpointing_gat_keeps_its_gradients_and_saves_memory():
    blocks, x, results = whole_blocks(with_features(random_graph(400, 4000)), 1) * 6, torch.randn(400, 6), []
    for on in (False, True):
        torch.manual_seed(0)
        gnn = build_backbone(
            Shape(6, 4, 3), GNNConfig(name="gat", layers=6, hidden=64, norm="batch", checkpointing=on)
        )
        peak = peak_megabytes(lambda gnn=gnn: gnn(x, blocks).square().mean().backward())
        results.append((peak, [p.grad for p in gnn.parameters()], gnn.state_dict()))
    assert results[1][0] < 0.6 * results[0][0]
    assert_close(results[0][1:], results[1][1:])
