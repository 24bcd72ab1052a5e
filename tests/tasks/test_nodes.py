"""Regression, missing labels, targets from the structure, and inductive splits."""

import networkx as nx
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from lmgnn.data import structure
from lmgnn.errors import UserError
from lmgnn.graph.csr import Graph
from tests.support import TOPICS, dataset_of, random_graph, scores, topic_graph


def test_several_numbers_with_some_missing(fit, communities):
    nodes, edges = communities
    other = np.where(np.arange(120) % 4 == 0, np.nan, -nodes["group"] / 10)
    data = {"node_features": "x", "label": ["value", "other"]}
    run = fit({"label_hops": [1]}, nodes=nodes | {"other": other}, edges=edges, data=data, report=True)
    said, tested = run.predictions["prediction"].flatten(), np.array(run.predictions["split"]) == "test"
    errors = [
        np.sqrt(np.nanmean((np.array(a) - b)[tested] ** 2))
        for a, b in zip(said, (nodes["value"], other), strict=True)
    ]
    assert run.metrics["metric"] == "rmse" and run.metrics["test"] == pytest.approx(np.mean(errors), rel=1e-4)
    assert errors[0] < 40 and errors[1] < 0.08
    assert run.metrics["valid"] == min(phase["valid"] for phase in run.metrics["phases"])
    assert_allclose(run.predict(nodes, edges)["prediction"].flatten()[0], said[0], rtol=1e-4)
    assert "Predicted and true values" in (run.folder / "report.html").read_text()


def test_label_deconvolution_with_numbers(fit, tiny_bert):
    nodes, edges = topic_graph()
    values = [label and str(100 * list(TOPICS).index(label)) for label in nodes["label"]]
    encoder = {
        "name": tiny_bert,
        "max_length": 16,
        "epochs": 3,
        "lr": 3e-4,
        "precision": "fp32",
        "top_layers": "all",
    }
    run = fit(
        nodes=nodes | {"label": values},
        edges=edges,
        encoder=encoder,
        metric="mae",
        blend=False,
        rounds=1,
        gnn={"name": "sage"},
    )
    first, tuning, _ = run.metrics["phases"]
    assert tuning["epochs"][-1]["loss"] < 0.7 * tuning["epochs"][0]["loss"]
    assert len(set(tuning["hop_weights"])) == 3
    assert run.metrics["valid"] <= first["valid"] < 40 and run.metrics["test"] < 40


def test_a_missing_label_is_not_a_negative(fit, communities):
    nodes, edges = communities
    is_low = nodes["group"] < 3
    columns = {
        "low": [None if each and i % 5 else int(each) for i, each in enumerate(is_low)],
        "odd": nodes["group"] % 2,
    }
    run = fit(nodes=nodes | columns, edges=edges, data={"node_features": "x", "label": list(columns)})
    assert (scores(run.predictions)[is_low, 0] > 0.5).mean() > 0.8


def test_targets_from_the_structure_equal_networkx():
    graph = random_graph(directed=True)
    theirs = nx.DiGraph(zip(graph.neighbours.tolist(), graph.targets.tolist(), strict=True))
    theirs.add_nodes_from(range(40))
    expected = [nx.pagerank(theirs, tol=1e-12), nx.clustering(theirs.to_undirected())]
    ours = structure.targets(["pagerank", "clustering"], graph, None)
    assert_allclose(ours / [40, 1], [[each[node] for each in expected] for node in range(40)], atol=1e-7)

    triangle_and_path = Graph.from_edges(np.array([0, 1, 2, 3, 4]), np.array([1, 2, 0, 4, 5]), 7)
    names = ["density", "clustering", "triangles", "diameter", "mean_path"]
    found = structure.targets(names, triangle_and_path, np.array([0, 0, 0, 1, 1, 1, 2]))
    assert_allclose(found, [[1, 1, 1, 1, 1], [2 / 3, 0, 0, 2, 4 / 3], [0] * 5])


def test_a_graph_with_nothing_but_edges(fit, communities):
    nodes, edges = {"id": communities[0]["id"]}, communities[1]
    run = fit(nodes=nodes, edges=edges, data={"targets": "pagerank"})
    assert run.metrics["test"] < 0.1
    assert_allclose(
        run.predict(nodes, edges, known_ids="separate")["prediction"],
        run.predictions["prediction"],
        atol=0.15,
    )


@pytest.mark.parametrize(
    "settings",
    [
        {"method": "ld", "scr": {"weight": 1, "start": 0, "threshold": 0.3}},
        {"method": "joint", "gnn": {"norm": "batch", "whole_graph": True}},
    ],
)
def test_nothing_that_is_held_out_reaches_inductive_training(fit, tiny_bert, settings):
    nodes, edges = topic_graph()
    nodes["year"], held_out = np.arange(150.0), np.isin(nodes["split"], ["valid", "test"])
    changed = {
        "text": np.where(held_out, "opera", nodes["text"]),
        "year": np.where(held_out, 1e4, nodes["year"]),
    }
    more = {"src": [*edges["src"], "0000", "0002"], "dst": [*edges["dst"], "0003", "0001"]}
    settings = settings | {"gnn": settings.get("gnn", {}) | {"epochs": 1}, "blend": False}
    settings |= {
        "encoder": {"name": tiny_bert, "precision": "fp32"},
        "data": {"inductive": True, "node_features": "year"},
    }
    runs = [fit(nodes=n, edges=e, **settings) for n, e in [(nodes, edges), (nodes | changed, more)]]
    # Validation chooses the epoch to go on from, so later phases are compared only if it chose alike.
    losses = [[phase["epochs"][0]["loss"] for phase in run.metrics["phases"][:2]] for run in runs]
    assert_allclose(*losses, rtol=1e-3)
    graph, split = runs[0].model.graph, np.char.replace(nodes["split"], "none", "train")
    assert graph.num_edges > 100
    assert_array_equal(split[graph.neighbours], split[graph.targets])


@pytest.mark.parametrize(("by", "cells"), [("time", np.arange(120)), ("group", np.arange(120) % 7)])
def test_unlabelled_nodes_follow_their_time_or_group(communities, by, cells):
    nodes = communities[0] | {"key": cells, "label": [*np.arange(100) % 2, *[None] * 20]}
    data = dataset_of(nodes, communities[1], inductive=True, split_by=by, split="key")
    assert not set(cells[data.visible]) & set(cells[data.test.rows])
    assert data.visible.max() == 59 if by == "time" else data.visible.max() > 100


def test_a_stray_cell_among_numbers_is_named(communities):
    nodes, edges = communities
    with pytest.raises(UserError, match="row 120: label is 'low', not a number"):
        dataset_of(nodes | {"label": [*map(str, nodes["value"][1:]), "low"]}, edges)


def test_new_edges_change_the_degree_that_a_model_reads(fit, communities):
    nodes, edges = {"id": communities[0]["id"]}, communities[1]
    run = fit(nodes=nodes, edges=edges, data={"targets": "pagerank"}, blend=False)
    more = {"src": np.r_[edges["src"], [0] * 9], "dst": np.r_[edges["dst"], 1:10]}
    anew = run.predict(nodes, more, known_ids="separate")["prediction"][0].as_py()
    assert run.predict({"id": [0]}, more)["prediction"][0].as_py() == pytest.approx(anew, abs=1e-4)


def test_recall_is_that_of_the_rare_class(fit):
    """The features say nothing, so a model that never cries fraud must not score well."""
    nodes = {
        "id": np.arange(400),
        "x": np.zeros(400),
        "label": np.where(np.arange(400) % 20, "legit", "fraud"),
    }
    run = fit(nodes=nodes, edges=[], data={"node_features": "x"})
    assert set(run.predictions["prediction"].to_pylist()) == {"legit"}
    assert run.metrics["scores"]["test"]["recall"] == 0


def test_one_outlier_does_not_cost_the_score(fit):
    age = np.random.default_rng(0).integers(18, 80, 400)
    nodes = {"id": np.arange(400), "age": np.r_[999_999, age[1:]], "label": age > 48}
    assert fit(nodes=nodes, edges=[], data={"node_features": "age"}).metrics["test"] > 0.95
