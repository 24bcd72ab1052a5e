import numpy as np
import pytest
import torch
from torch.testing import assert_close

from lmgnn.graph import propagation
from lmgnn.graph.block import _device_sort, _host_sort
from lmgnn.graph.csr import Graph
from lmgnn.graph.devices import CPU
from lmgnn.graph.propagation import Transition, propagate_sampled, zero_rows
from lmgnn.graph.sampling import EVERY_NEIGHBOUR, Sampler
from tests.support import adjacency, random_graph, transition, whole_blocks


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize("edges_at_once", [500, 2**30])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.float16, 3e-3)])
def test_propagation_equals_dense_powers(directed, edges_at_once, dtype, tolerance, monkeypatch):
    monkeypatch.setattr(propagation, "EDGES_AT_ONCE", edges_at_once)
    graph, x = random_graph(1100, 3000, directed), torch.randn(1100, 5).to(dtype)
    graph.neighbours.flags.writeable = False  # as in the object store
    for hop, power in enumerate(Transition(graph).powers(x, 3)):
        assert power.dtype == dtype
        assert_close(power.float(), transition(graph).matrix_power(hop) @ x.float(), atol=tolerance, rtol=0)


@pytest.mark.parametrize("degree", [3, 16_000, 17_000, 1_400_000])
def test_a_hub_in_half_precision_neither_overflows_nor_loses_digits(degree):
    graph = Graph.from_edges(np.arange(1, degree + 1), np.zeros(degree), degree + 1, directed=True)
    x = torch.tensor([1024, 1 / 64]).half().repeat(degree + 1, 1)
    assert_close(Transition(graph)(x), x, atol=0, rtol=2e-3)


def test_a_graph_without_edges_keeps_its_values():
    x = torch.randn(4, 2).half()
    assert Transition(Graph.from_edges(np.zeros(0), np.zeros(0), 4))(x).equal(x)


def test_sampled_propagation_equals_dense_powers():
    graph, x, seeds = random_graph(directed=True), torch.randn(40, 5), np.array([3, 39, 8])
    subgraph = Sampler(graph).sample(seeds, [EVERY_NEIGHBOUR] * 3)
    expected = torch.stack([transition(graph).matrix_power(hop) @ x for hop in range(4)], dim=1)
    assert_close(propagate_sampled(subgraph.blocks, x[subgraph.nodes]), expected[seeds])


def test_the_gradient_of_a_sum_is_the_transpose():
    graph, x, upstream = random_graph(directed=True), torch.randn(40, 5).requires_grad_(), torch.randn(40, 5)
    whole_blocks(graph, 1)[0].sum(x).backward(upstream)
    assert_close(x.grad, adjacency(graph).T @ upstream)


def test_the_sorts_for_a_card_and_for_the_host_agree():
    keys = torch.randint(2, 30, (200,), dtype=torch.int32)
    assert_close(_device_sort(keys, 33), _host_sort(keys, 33))


@pytest.mark.parametrize("dtype", [torch.half, torch.bfloat16])
@pytest.mark.parametrize("view", ["all", "weighted", "incoming", "outgoing"])
@pytest.mark.parametrize("width", [5, 32])
def test_the_kernel_for_large_graphs_agrees_with_the_usual_one(monkeypatch, dtype, view, width):
    src, dst = np.random.default_rng(0).integers(37, size=(2, 150))
    graph = Graph.from_edges(src, dst, 40, weights=(src % 3 / 2).astype(np.float32), with_directions=True)
    values = torch.rand(40, width).to(dtype)
    expected = Transition(graph, view)(values.float())
    monkeypatch.setattr("lmgnn.graph.propagation.MAX_CACHED_NODES", 10)
    x = zero_rows(40, width, dtype, CPU)
    x[:, :width] = values
    assert x.data_ptr() % 64 == 0
    assert_close(Transition(graph, view)(x)[:, :width].float(), expected, atol=4e-3, rtol=0)
