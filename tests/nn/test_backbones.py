import numpy as np
import pytest
import torch
from torch.testing import assert_close
from torch_geometric.nn import GCNConv, SAGEConv

from lmgnn.config import GNNConfig
from lmgnn.graph.csr import Graph
from lmgnn.graph.sampling import Sampler
from lmgnn.nn.backbones.base import Shape
from lmgnn.nn.backbones.convolutions import GCNLayer, SAGELayer
from lmgnn.nn.backbones.registry import build_backbone
from lmgnn.nn.dropout import Dropout
from tests.support import adjacency, random_graph, transition, whole_blocks


@pytest.fixture(params=[False, True], ids=["undirected", "directed"])
def graph(request):
    return random_graph(directed=request.param)


def edge_index(graph):
    return adjacency(graph).T.nonzero().T


def test_sage_equals_dense_and_pyg(graph):
    layer, x, dense = SAGELayer(6, 4), torch.randn(40, 6), adjacency(graph)
    output = layer(x, whole_blocks(graph, 1)[0])
    assert_close(output, layer.own(x) + layer.neighbours(dense @ x / dense.sum(1, keepdim=True).clamp(min=1)))
    peer = SAGEConv(6, 4)
    peer.lin_l.weight, peer.lin_l.bias, peer.lin_r.weight = (
        layer.neighbours.weight,
        layer.own.bias,
        layer.own.weight,
    )
    assert_close(output, peer(x, edge_index(graph)))


def test_gcn_equals_dense_and_pyg(graph):
    layer, x, looped = GCNLayer(6, 4), torch.randn(40, 6), adjacency(graph) + torch.eye(40)
    output, scale = layer(x, whole_blocks(graph, 1)[0]), torch.diag(looped.sum(1).rsqrt())
    assert_close(output, layer.linear(scale @ looped @ scale @ x))
    peer = GCNConv(6, 4)
    peer.lin.weight, peer.bias = layer.linear.weight, layer.linear.bias
    assert_close(output, peer(x, edge_index(graph)))


@torch.no_grad()
def test_sampled_gcn_is_unbiased():
    graph, layer, x = random_graph(edges=300), GCNLayer(6, 4), torch.rand(40, 6)
    samples = [layer(x, Sampler(graph).sample(np.arange(40), [3], key).blocks[0]) for key in range(1000)]
    assert_close(torch.stack(samples).mean(0), layer(x, whole_blocks(graph, 1)[0]), atol=0.02, rtol=0)


def test_sign_equals_dense(graph):
    sign, x = build_backbone(Shape(6, 4), GNNConfig(name="sign", hidden=8)).eval(), torch.randn(40, 6)
    branches = [branch(transition(graph).matrix_power(hop) @ x) for hop, branch in enumerate(sign.branches)]
    assert_close(sign(x, whole_blocks(graph, 2)), sign.output(sign.activation(torch.cat(branches, 1))))


@pytest.mark.parametrize("name", ["sage", "gcn", "gat", "revgat", "sign"])
def test_alone_is_the_ordinary_pass_on_self_loops(name):
    gnn, x = build_backbone(Shape(6, 4), GNNConfig(name=name, layers=3, hidden=8)).eval(), torch.randn(9, 6)
    loops = Graph(np.arange(10), np.arange(9, dtype=np.int32))
    assert_close(gnn.forward_without_edges(x), gnn(x, whole_blocks(loops, gnn.depth)))
    assert_close(gnn.forward_without_edges(x)[:3], gnn.forward_without_edges(x[:3]))


@pytest.mark.parametrize("rate", [0.1, 0.5, 0.75])
def test_dropout_drops_its_share_and_keeps_the_mean(rate):
    torch.manual_seed(0)
    x = torch.ones(25_001, 4, requires_grad=True)
    dropped = Dropout(rate)(x)
    assert_close(torch.autograd.grad(dropped.sum(), x)[0], dropped)
    again = Dropout(rate)(x).flatten()
    masks = torch.stack([again[1:], again[:-1], dropped.flatten()[1:]])
    assert_close(masks.corrcoef(), torch.eye(3), atol=0.02, rtol=0)
    assert_close((dropped == 0).float().mean(0), torch.full((4,), rate), atol=0.01, rtol=0)
    assert dropped.mean().item() == pytest.approx(1, abs=0.02)
    assert Dropout(rate).eval()(torch.ones(5)).eq(1).all()


def test_gats_input_layer_may_be_narrower():
    gnn = build_backbone(Shape(6, 3), GNNConfig(name="gat", input_width=4, hidden=8))
    assert (gnn.input[0].out_features, gnn.layers[0].own.weight.shape) == (4, (8, 4))
    assert gnn(torch.randn(40, 6), whole_blocks(random_graph(), 2)).shape == (40, 3)


def test_the_dropouts_of_embeddings_and_of_label_votes():
    calm = {
        "dropout": 0,
        "input_dropout": 0,
        "edge_dropout": 0,
        "hidden": 8,
        "label_hops": [1],
        "norm": "layer",
    }
    x, votes, blocks = torch.randn(40, 6), torch.rand(40, 1, 3), whole_blocks(random_graph(), 4)
    for key, varying in [("embedding_dropout", [True, False]), ("label_dropout", [False, True])]:
        gnn = build_backbone(
            Shape(6, 3), GNNConfig(name="revgat", label_layers=4, **calm, **{key: 0.5})
        ).train()
        assert [
            not gnn(x, blocks).equal(gnn(x, blocks)),
            not gnn.from_votes(votes).equal(gnn.from_votes(votes)),
        ] == varying
    assert sum(isinstance(part, torch.nn.Linear) for part in gnn.label_input) == 4
