"""Links between two kinds of node, such as customers and products."""

import numpy as np
import pytest

from lmgnn.errors import UserError
from lmgnn.graph.sides import find_sides
from tests.support import dataset_of

NODES = {"id": np.arange(202), "x": np.c_[np.arange(202) % 2, np.random.default_rng(0).normal(size=202)]}
CUSTOMERS, PRODUCTS = 2 * np.random.default_rng(1).integers(100, size=(2, 2500)) + [[0], [1]]
EDGES = {"src": CUSTOMERS, "dst": PRODUCTS}
LISTINGS = {
    "from one side": EDGES,
    "both ways": {"src": np.r_[CUSTOMERS, PRODUCTS], "dst": np.r_[PRODUCTS, CUSTOMERS]},
    "sorted": {"src": np.minimum(CUSTOMERS, PRODUCTS), "dst": np.maximum(CUSTOMERS, PRODUCTS)},
}


@pytest.mark.parametrize("listing", LISTINGS)
def test_every_negative_joins_the_two_sides(listing):
    data = dataset_of(NODES, LISTINGS[listing], "link")
    assert (data.pairs.ends.sum(axis=1) % 2 == 1).all()


@pytest.mark.parametrize("directed", [False, True])
def test_random_links_score_at_chance_and_suggestions_cross_over(fit, directed):
    data = {"node_features": "x", "directed": directed, "split_shares": [0.1, 0.3]}
    run = fit({"epochs": 3, "batch_size": 256}, task="link", nodes=NODES, edges=EDGES, data=data)
    assert run.metrics["test"] == pytest.approx(0.5, abs=0.06)

    suggested = run.predict(top_k=3)  # 200 and 201 have no edge, and go by their features
    src, dst = (np.array(suggested[end]) for end in ("src", "dst"))
    assert len(src) == 3 * 202 and ((src + dst) % 2 == 1).all()
    assert not (run.model.graph.has_edges(src, dst) | run.model.graph.has_edges(dst, src)).any()

    new = {"id": [300, 301, 303], "x": np.array([[1.0, 0], [0, 0], [1, 0]])}  # an edge outweighs features
    suggested = run.predict(new, {"src": [300, 0], "dst": [1, 301]}, top_k=50)
    assert ((np.array(suggested["src"]) + np.array(suggested["dst"])) % 2 == 1).all()


def test_other_graphs_have_no_sides(fit, communities):
    assert find_sides(communities[1]["src"], communities[1]["dst"], 120) is None
    tree = np.arange(1, 100), np.arange(99) // 2
    assert find_sides(*tree, 100) is None and find_sides(*tree, 100, insist=True) is not None
    with pytest.raises(UserError, match="do not divide the nodes into two sides"):
        fit(task="link", edges=communities[1], link={"bipartite": True})


@pytest.mark.parametrize("listing", LISTINGS)
def test_a_stray_edge_is_named_and_does_not_end_the_sides(fit, listing):
    edges = {end: np.r_[stray, LISTINGS[listing][end]] for end, stray in {"src": 1, "dst": 3}.items()}
    with pytest.raises(UserError, match="row 1: the edge from 1 stays within one side"):
        dataset_of(NODES, edges, "link")
    sides = fit({"epochs": 1}, task="link", nodes=NODES, edges=edges, link={"bipartite": True}).model.sides
    assert len(set((sides[:200] + np.arange(200)) % 2)) == 1


def test_every_component_has_sides():
    src, dst = (np.r_[ends, ends + 200] for ends in LISTINGS["both ways"].values())
    assert find_sides(src, dst, 401).tolist() == [0, 1] * 200 + [-1]
