from collections import Counter
from dataclasses import replace
from math import comb

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare
from torch.testing import assert_close

from lmgnn.graph.csr import Graph
from lmgnn.graph.device_sampling import DeviceSampler
from lmgnn.graph.devices import CPU
from lmgnn.graph.sampling import Sampler
from tests.support import adjacency, random_graph


def drawn(subgraph, hop=0):
    """Each target's sampled neighbours, as nodes of the whole graph."""
    block = subgraph.blocks[-1 - hop]
    neighbours = np.split(subgraph.nodes[block.sources.numpy()], block.offsets.numpy()[1:-1])
    return dict(zip(subgraph.nodes.tolist(), (n.tolist() for n in neighbours), strict=False))


@pytest.mark.parametrize("fanout", [1, 3, 100])
def test_samples_are_distinct_true_neighbours(fanout):
    graph, seeds = random_graph(directed=True, edges=300), np.array([5, 39, 2, 17])
    dense, subgraph = adjacency(graph), Sampler(graph).sample(seeds, [fanout, fanout], key=1)
    assert subgraph.nodes[:4].tolist() == seeds.tolist()
    assert len(set(subgraph.nodes)) == len(subgraph.nodes)
    assert subgraph.blocks[0].num_targets == subgraph.blocks[1].num_sources
    assert subgraph.blocks[0].degrees.tolist() == dense.sum(1)[subgraph.nodes].tolist()
    for hop in range(2):
        for node, neighbours in drawn(subgraph, hop).items():
            assert len(set(neighbours)) == len(neighbours) == min(fanout, dense[node].sum())
            assert dense[node, neighbours].all()


@pytest.mark.parametrize("vary", ["key", "node"])
def test_every_subset_is_equally_likely(vary):
    hubs = np.arange(7, 3507)  # each has the neighbours 0 to 6
    sampler = Sampler(Graph.from_edges(np.tile(np.arange(7), len(hubs)), hubs.repeat(7), 3507, directed=True))
    if vary == "key":
        draws = [drawn(sampler.sample(hubs[:1], [3], key))[7] for key in range(len(hubs))]
    else:
        draws = drawn(sampler.sample(hubs, [3])).values()
    counts = Counter(map(frozenset, draws))
    assert len(counts) == comb(7, 3)
    assert chisquare(list(counts.values())).pvalue > 0.001


def test_a_draw_depends_on_key_hop_and_node_but_not_on_the_batch():
    sampler, everyone = Sampler(random_graph(edges=600)), np.arange(40)
    together = sampler.sample(everyone, [3, 3], key=2**63 + 5)
    alone = sampler.sample(np.array([11]), [3, 3], key=2**63 + 5)
    for hop in range(2):
        assert drawn(alone, hop).items() <= drawn(together, hop).items()
    assert drawn(together, 0) != drawn(together, 1)
    assert drawn(together) != drawn(sampler.sample(everyone, [3, 3], key=6))


def test_no_seeds_give_empty_blocks():
    subgraph = Sampler(random_graph()).sample(np.array([], np.int64), [3, 3])
    assert len(subgraph.nodes) == 0
    assert [block.num_targets for block in subgraph.blocks] == [0, 0]


def test_cover_has_every_edge_once():
    graph = random_graph()
    pieces = [drawn(subgraph) for subgraph in Sampler(graph).cover(np.arange(5, 40), max_edges=25)]
    assert len(pieces) > 3
    expected = [(node, adjacency(graph)[node].nonzero()[:, 0].tolist()) for node in range(5, 40)]
    assert [item for piece in pieces for item in piece.items()] == expected


def test_a_sample_does_not_depend_on_the_threads():
    graph, samples = random_graph(3000, 60_000), []
    for threads in (1, 3):
        torch.set_num_threads(threads)
        samples.append(drawn(Sampler(graph).sample(np.arange(2500), [15], key=3)))
    assert samples[0] == samples[1]


def test_a_sampler_outlives_its_marks():
    graph = random_graph(edges=300)
    fresh, worn = Sampler(graph), Sampler(graph)
    worn._base = 2**32 - 100
    for key in range(5):
        samples = (sampler.sample(np.array([key, 20]), [3, 3], key) for sampler in (fresh, worn))
        first, second = (drawn(sample, hop=1) for sample in samples)
        assert first == second


@given(st.integers(0, 2**64 - 1), st.lists(st.integers(1, 12), min_size=1, max_size=3), st.integers(0, 40))
def test_the_device_sampler_draws_the_same_subgraph(key, fanouts, count):
    graph = random_graph(40, 200)
    graph = replace(graph, edge_features=np.arange(graph.num_edges, dtype=np.float16)[:, None])
    seeds = np.random.default_rng(key).permutation(40)[:count]
    expected, found = (
        each.sample(seeds, fanouts, key) for each in (Sampler(graph), DeviceSampler(graph, CPU))
    )
    assert found.nodes.tolist() == expected.nodes.tolist()
    for ours, theirs in zip(found.blocks, expected.blocks, strict=True):
        for name in ("offsets", "sources", "degrees", "edge_features"):
            assert_close(getattr(ours, name), getattr(theirs, name), rtol=0, atol=0)
