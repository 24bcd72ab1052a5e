import numpy as np
import pytest
import torch
from torch.testing import assert_close

from lmgnn.graph.propagation import propagate, propagate_sampled
from lmgnn.graph.sampling import EVERY_NEIGHBOUR, Sampler
from tests.support import adjacency, random_graph, transition, whole_blocks


@pytest.mark.parametrize("directed", [False, True])
def test_propagation_equals_dense_powers(directed):
    graph, x = random_graph(1100, 3000, directed), torch.randn(1100, 5)  # two shards
    for hop, power in enumerate(propagate(graph, x, 3)):
        assert_close(power, transition(graph).matrix_power(hop) @ x)


def test_sampled_propagation_equals_dense_powers():
    graph, x, seeds = random_graph(directed=True), torch.randn(40, 5), np.array([3, 39, 8])
    subgraph = Sampler(graph).sample(seeds, [EVERY_NEIGHBOUR] * 3)
    expected = torch.stack([transition(graph).matrix_power(hop) @ x for hop in range(4)], dim=1)
    assert_close(propagate_sampled(subgraph.blocks, x[subgraph.nodes]), expected[seeds])


def test_the_gradient_of_a_sum_is_the_transpose():
    graph, x, upstream = random_graph(directed=True), torch.randn(40, 5).requires_grad_(), torch.randn(40, 5)
    whole_blocks(graph, 1)[0].sum(x).backward(upstream)
    assert_close(x.grad, adjacency(graph).T @ upstream)
