import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from lmgnn.graph.csr import Graph
from lmgnn.graph.growth import GrownGraph
from lmgnn.inference.label_votes import votes_heard
from lmgnn.methods.ensemble.label_propagation import FAR, extend_sums, sources, sums_around
from tests.support import label_votes, random_graph

EDGES = st.lists(st.tuples(st.integers(0, 11), st.integers(0, 11)), unique_by=frozenset, max_size=25)


def edges_into(graph, row, names):
    span = slice(graph.offsets[row], graph.offsets[row + 1])
    return sorted(zip(names[graph.neighbours[span]], graph.weights[span], strict=True))


@given(
    edges=EDGES,
    seeds=st.lists(st.integers(0, 11), unique=True, min_size=1, max_size=3),
    directed=st.booleans(),
)
def test_a_region_has_the_edges_and_degrees_of_the_joined_graph(edges, seeds, directed):
    src, dst = np.array(edges, int).reshape(-1, 2).T
    weights, is_old = np.arange(len(src), dtype=np.float32), (np.maximum(src, dst) < 8) & (src % 3 > 0)
    old = Graph.from_edges(src[is_old], dst[is_old], 8, directed, weights=weights[is_old])
    whole = Graph.from_edges(src, dst, 12, directed, weights=weights)
    region = GrownGraph.of(old, 12, src, dst, directed, weights=weights).around(np.array(seeds), 2)

    reached = set(seeds)
    for size in region.within:
        assert sorted(region.nodes[:size]) == sorted(reached)
        reached |= {other for node in reached for other, _ in edges_into(whole, node, np.arange(12))}
    assert region.graph.degrees.tolist() == whole.degrees[region.nodes].tolist()
    for row, node in enumerate(region.nodes[: region.within[1]]):
        assert edges_into(region.graph, row, region.nodes) == edges_into(whole, node, np.arange(12))


def test_spreading_over_fresh_nodes_alone_is_exact():
    graph, values, known = random_graph(), torch.rand(40, 3), torch.ones(40)
    sums = torch.rand(40, 4)
    extend_sums(
        graph, "all", sources(graph.degrees, values, known), sums, torch.arange(40), FAR.hops, *FAR.decays
    )
    assert_close(sums, sums_around(graph, "all", sources(graph.degrees, values, known), FAR)[0])


@pytest.mark.parametrize("node", [30, 39])
def test_a_node_hears_the_votes_that_its_neighbours_pass_on(node):
    graph, voters, labels, hops = random_graph(), np.arange(20), torch.rand(20, 3), [3, 1]
    votes, passed = label_votes(graph, voters, labels, hops)
    heard = votes_heard(graph, passed, torch.tensor([node]), hops)
    assert_close(heard[0], votes[node])
