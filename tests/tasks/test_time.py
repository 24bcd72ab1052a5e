"""Under a split by time, no score rests on a later edge or node."""

import re

import numpy as np
import pytest
from numpy.testing import assert_allclose

from lmgnn.errors import UserError
from tests.support import dataset_of, rows, scores, topic_graph

BY_DAY = {"split": "day", "split_by": "time"}


@pytest.mark.parametrize(
    "settings",
    [
        {"gnn": {"name": "gcn", "norm": "batch", "whole_graph": True}},
        {"gnn": {"name": "gamlp"}},
        {"method": "ld", "scr": {"weight": 1, "start": 0, "threshold": 0.3}},
    ],
)
def test_later_nodes_change_no_earlier_prediction(fit, tiny_bert, settings):
    nodes, edges = topic_graph()
    nodes |= {"day": np.arange(150), "x": np.arange(150.0) % 7}
    is_late = nodes["day"] >= 135  # they are all tested, and so are some before them
    changed = {"text": np.where(is_late, "opera", nodes["text"]), "x": np.where(is_late, 1e4, nodes["x"])}
    more = {"src": [*edges["src"], *nodes["id"][:130]], "dst": [*edges["dst"], *["0140"] * 130]}
    settings = {"method": "frozen", "encoder": {"name": tiny_bert, "precision": "fp32"}} | settings
    settings["gnn"] = settings.get("gnn", {}) | {"epochs": 2}
    first, second = (
        fit(nodes=n, edges=e, data=BY_DAY | {"node_features": "x"}, **settings)
        for n, e in [(nodes, edges), (nodes | changed, more)]
    )
    assert "test" in first.predictions["split"][:135].to_pylist()
    assert_allclose(scores(first.predictions)[:135], scores(second.predictions)[:135], atol=5e-3)
    assert not np.allclose(scores(first.predictions)[135:], scores(second.predictions)[135:], atol=0.05)
    assert_allclose(scores(second.predict(nodes | changed, more)), scores(second.predictions), atol=1e-3)


def test_a_new_node_hears_old_ones_and_changes_none(fit, communities):
    nodes, edges = communities
    run = fit(
        nodes=nodes | {"day": nodes["id"]},
        edges=edges,
        data=BY_DAY | {"node_features": "x", "label": "group"},
    )
    new = {"id": [119, 500], "x": np.stack([nodes["x"][119], np.zeros(6)])}
    scored = run.predict(new, {"src": [500] * 4, "dst": [5, 11, 17, 119]})
    assert scored["prediction"][1].as_py() == 5
    assert_allclose(scores(scored)[0], scores(run.predictions)[119], atol=1e-3)


def test_edges_with_times_of_their_own_and_nodes_without():
    nodes = {"id": range(6), "day": [1, 2, 3, 4, 5, None], "label": [0, 1, 0, 1, 0, None]}
    edges = {"src": [0, 0, 1, 5, 5], "dst": [1, 2, 3, 2, 4], "timestamp": [2, 9, 4, 3, 5]}
    graph = dataset_of(nodes, edges, **BY_DAY).graph
    assert sorted(zip(graph.neighbours.tolist(), graph.targets.tolist(), strict=True)) == [
        (0, 1),
        (1, 3),
        (2, 5),
        (5, 2),
        (5, 4),
    ]
    with pytest.raises(UserError, match="times of another kind"):
        dataset_of(nodes, edges | {"timestamp": ["2024-01-01"] * 5}, **BY_DAY)


def loans(count=900):
    """Whether a loan defaults is a coin flip. Each that does is followed by edges to a collector."""
    random = np.random.default_rng(0)
    day, defaults = random.uniform(0, 100, count), random.random(count) < 0.5
    chased = np.flatnonzero(defaults).repeat(3)
    edges = {
        "src": np.r_[np.arange(count), chased],
        "dst": count + np.r_[random.integers(3, 20, size=count), np.arange(len(chased)) % 3],
        "day": np.r_[day, day[chased] + 0.5],
        "label": [*np.where(defaults, "default", "repaid"), *[None] * len(chased)],
    }
    return {"id": np.arange(count + 20)}, edges


def test_coin_flips_cannot_be_read_from_later_edges(fit):
    nodes, edges = loans()
    timeless = fit({"epochs": 4}, task="edge", nodes=nodes, edges=edges)
    assert timeless.metrics["test"] > 0.9
    run = fit({"epochs": 4}, task="edge", nodes=nodes, edges=edges, data=BY_DAY)
    assert run.metrics["test"] < 0.6


def test_each_edge_is_predicted_from_edges_no_later_than_itself():
    nodes, edges = loans(200)
    data = dataset_of(nodes, edges, "edge", **BY_DAY)
    for period, graph in enumerate(data.messages.values()):
        passing = graph.has_edges(edges["src"], edges["dst"])
        assert edges["day"][passing].max() <= edges["day"][data.pairs.periods == period].min()
    assert data.graph_for("test").num_edges > 0.7 * data.graph.num_edges


def test_earlier_edges_still_count(fit):
    """A customer's first edge, to one of two agencies, tells the label of a later one."""
    random, customers = np.random.default_rng(0), np.arange(400)
    kind = random.integers(2, size=400)
    edges = {
        "src": np.r_[customers, customers],
        "dst": np.r_[400 + kind, np.full(400, 402)],
        "day": np.r_[np.zeros(400), random.uniform(1, 9, 400)],
        "label": [*[None] * 400, *kind],
    }
    assert fit({"epochs": 4}, task="edge", edges=edges, data=BY_DAY).metrics["test"] > 0.9


def test_later_links_change_nothing_in_validation(communities):
    nodes, edges = communities
    edges = rows(edges, np.argsort(edges["src"], kind="stable")) | {"day": np.arange(len(edges["src"]))}
    edges["w"], is_late = edges["day"] % 5, edges["day"] > 0.92 * len(edges["src"])
    turned = {"src": np.where(is_late, edges["dst"][0], edges["src"]), "w": np.where(is_late, 99, edges["w"])}
    turned["dst"] = np.where(
        is_late & (edges["day"] % 2 == 0), edges["src"][0], np.where(is_late, 119, edges["dst"])
    )
    first, second = (
        dataset_of(nodes, each, "link", directed=True, node_features="x", edge_features="w", **BY_DAY)
        for each in (edges, edges | turned)
    )
    for read in (
        lambda data: vars(data.graph_for("test")),
        lambda data: data.pairs.ends[data.valid.rows],
        lambda data: [data.visible, data.node_scaling],
    ):
        np.testing.assert_equal(read(first), read(second))
    assert first.visible.max() < 119


@pytest.mark.parametrize(
    "times",
    [
        ["11.2020", "01.2021", "02.2021"],
        [11.202, 1.2021, 2.2021],
        ["31122020", "01012021", "01022021"],
        [112020, 12021, 22021],
        ["2020.9", "2020.11", "2021.1"],
    ],
)
def test_dates_that_would_be_out_of_order_as_numbers_are_refused(times):
    with pytest.raises(UserError, match=re.escape("Write them like 2020-11")):
        dataset_of(
            {"id": range(9), "label": [0, 1, 0] * 3, "day": times * 3}, {"src": [0], "dst": [1]}, **BY_DAY
        )


@pytest.mark.parametrize(
    "times",
    [
        [2019, 2020, 2021],
        [20191231, 20200101, 20200119],
        [201912, 202001, 202002],
        [2020.25, 2020.5, 2021],
        [1.5, 2.2, 11],
    ],
)
def test_numbers_that_are_in_order_are_times(times):
    nodes = {"id": range(6), "label": [0, 1] * 3, "day": np.repeat(times, 2)}
    assert dataset_of(nodes, {"src": [0], "dst": [1]}, **BY_DAY).test.rows.tolist() == [4, 5]


@pytest.mark.parametrize("column", [{"created_at": [9]}, {"CreationDate": [9]}, {"made": ["2024-01-01"]}])
def test_times_of_edges_under_another_name_stop_the_run(column):
    nodes, edges = {"id": range(10), "label": [0, 1] * 5, "day": range(10)}, {"src": [0], "dst": [1]} | column
    with pytest.raises(UserError, match=f"data.edge_time={next(iter(column))}"):
        dataset_of(nodes, edges, **BY_DAY)
    assert dataset_of(nodes, edges, edge_time="none", **BY_DAY).graph.num_edges == 1


@pytest.mark.parametrize("form", ["2024/03/{:02}", "2024-03-{:02} 10:00:00 UTC"])
def test_dates_as_databases_write_them(form):
    nodes = {
        "id": range(11),
        "label": [None, *[0, 1] * 5],
        "day": ["NA", *map(form.format, range(15, 5, -1))],
    }
    assert dataset_of(nodes, {"src": [0], "dst": [1]}, **BY_DAY).test.rows.tolist() == [1, 2]


def test_any_number_is_a_time_in_prediction(fit):
    nodes = {"id": range(30), "label": [0, 1] * 15, "day": 150_000 + 71 * np.arange(30)}
    run = fit({"epochs": 1}, nodes=nodes, edges={"src": [0], "dst": [1]}, data=BY_DAY)
    assert len(run.predict({"id": [30], "day": [152_003]}, {"src": [0], "dst": [30]})) == 1
