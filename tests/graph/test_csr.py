import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from lmgnn.graph.csr import Graph
from tests.support import adjacency


@given(st.lists(st.tuples(st.integers(0, 7), st.integers(0, 7)), max_size=40), st.booleans())
def test_csr_equals_the_dense_adjacency(pairs, directed):
    src, dst = np.array(pairs, np.int64).reshape(-1, 2).T.copy()
    dense = torch.zeros(8, 8)
    dense[dst, src] = 1
    dense = (dense if directed else dense.maximum(dense.T)).fill_diagonal_(0)

    graph = Graph.from_edges(src, dst, 8, directed)
    assert torch.equal(adjacency(graph), dense)
    assert graph.num_edges == dense.sum()
    np.testing.assert_array_equal(graph.neighbours, dense.nonzero()[:, 1])


def test_edge_features_follow_their_edges():
    src, dst = np.array([[0, 2, 1, 0, 1], [1, 1, 0, 1, 1]])
    graph = Graph.from_edges(src, dst, 3, features=np.array([[10.0], [21], [99], [50], [77]]))
    assert graph.neighbours.tolist() == [1, 0, 2, 1]
    assert graph.edge_features[:, 0].tolist() == [99, 30, 21, 21]  # its own direction first, then its mirror


@given(
    st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3), st.integers(0, 9)), min_size=1, max_size=30),
    st.randoms(),
)
def test_repeated_edges_have_their_mean_weight_in_any_order(rows, random):
    random.shuffle(shuffled := list(rows))
    src, dst, weights = np.array(shuffled).T
    graph = Graph.from_edges(src, dst, 4, True, weights=weights.astype(np.float32))
    for source, target, weight in zip(graph.neighbours, graph.targets, graph.weights, strict=True):
        assert weight == np.float32(np.mean([w for a, b, w in rows if (a, b) == (source, target)]))
