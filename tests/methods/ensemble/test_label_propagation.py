import numpy as np
import pytest
import torch
from torch.testing import assert_close

from lmgnn.graph.csr import Graph
from lmgnn.methods.ensemble.label_propagation import NEAR, Reach, as_shares, sources, sums_around
from tests.support import adjacency, random_graph

PRIOR = torch.tensor([0.5, 0.3, 0.2])


def propagate_labels(graph, view, labels, known, reach):
    x = sources(graph.degrees, labels, known)
    return [as_shares(sums, PRIOR) for sums in sums_around(graph, view, x, reach)]


def test_it_is_symmetric_label_propagation_with_rescaled_rows():
    graph, labels, known = random_graph(), torch.eye(3)[torch.arange(40) % 3], (torch.arange(40) < 9).float()
    scale = adjacency(graph).sum(1).clamp(min=1).rsqrt()
    step = scale[:, None] * adjacency(graph) * scale
    results = propagate_labels(graph, "all", labels, known, Reach(150, (0.5, 0.9)))
    for decay, shares in zip((0.5, 0.9), results, strict=True):
        solved = torch.linalg.solve(torch.eye(40) - decay * step, step @ (labels * known[:, None]))
        assert_close(shares[:37], (solved / solved.sum(1, keepdim=True))[:37])
        assert_close(shares[37:], PRIOR.expand(3, 3))


@pytest.mark.parametrize(
    ("view", "expected"),
    [("all", [1, 1, 1]), ("weighted", [1, 0.25, 0]), ("incoming", [1, 0, 1]), ("outgoing", [0, 1, 1])],
)
def test_each_view_hears_its_own_neighbours(view, expected):
    src, dst = np.array([0, 3, 2, 3]), np.array([3, 1, 3, 2])
    weights = np.array([1, 0.25, 0, 0], np.float32)
    graph = Graph.from_edges(src, dst, 4, weights=weights, with_directions=True)
    (shares,) = propagate_labels(graph, view, torch.eye(4)[:, :3], torch.ones(4), NEAR)
    assert_close(shares[3], torch.tensor(expected) / sum(expected))
    assert shares[1].equal(PRIOR) == (view == "outgoing")


def test_edges_that_are_listed_both_ways_have_no_direction():
    src, dst = np.array([0, 1]), np.array([1, 0])
    assert Graph.from_edges(src, dst, 2, with_directions=True).views == ["all"]
