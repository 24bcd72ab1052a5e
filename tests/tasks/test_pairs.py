"""Edges and links."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch.testing import assert_close

import lmgnn
from lmgnn.config import GNNConfig
from lmgnn.config.recipes import validate
from lmgnn.graph.csr import Graph, pair_numbers
from lmgnn.graph.negatives import NegativeSampler
from lmgnn.graph.sampling import Sampler
from lmgnn.nn.pair_heads import PairHead
from lmgnn.tasks.pairs.supervision import Links
from tests.support import BACKBONES, dataset_of, scores, topic_graph

X = {"node_features": "x"}


def joined(graph):
    return set(pair_numbers(graph.neighbours, graph.targets).tolist())


def pairs_in(data, part, positive=True):
    return set(pair_numbers(*data.pairs.ends[part.rows[part.labels[:, 0] == positive]].T).tolist())


def both_ways(edges):
    return {"src": np.r_[edges["src"], edges["dst"]], "dst": np.r_[edges["dst"], edges["src"]]}


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize("column", [False, True])
def test_held_out_links_pass_no_messages_in_either_direction(communities, directed, column):
    nodes, edges = communities[0], both_ways(communities[1])
    if column:  # which puts the two directions of many pairs in different splits
        edges["split"] = np.random.default_rng(0).choice(["train", "valid", "test"], len(edges["src"]))
    data = dataset_of(nodes, edges, "link", directed=directed)
    train, valid, test = (
        joined(data.graph_for("train")),
        pairs_in(data, data.valid),
        pairs_in(data, data.test),
    )
    assert valid and test and not train & (valid | test) and not valid & test
    assert train | valid | test == joined(data.graph)
    assert joined(data.graph_for("valid")) == train and joined(data.graph_for("test")) == train | valid
    for part in (data.valid, data.test):
        assert not data.graph.has_edges(*data.pairs.ends[part.rows[~part.labels[:, 0]]].T).any()


def test_an_inductive_split_of_links(communities):
    data = dataset_of(*communities, "link", inductive=True, split_shares=[0.3, 0.3])
    messages = data.graph_for("test")
    assert not joined(messages) & (pairs_in(data, data.valid) | pairs_in(data, data.test))
    valid, test = (set(data.pairs.ends[part.rows].ravel()) for part in (data.valid, data.test))
    assert not valid & test and not (valid | test) & set(data.visible)
    assert (np.isin(messages.neighbours, data.visible) == np.isin(messages.targets, data.visible)).all()
    assert messages.degrees[list(test)].any()


@pytest.mark.parametrize(
    ("method", "data", "gnn"),
    [
        ("joint", {}, {}),
        ("frozen", {"directed": True}, {"name": "sign"}),
        ("frozen", {"inductive": True}, {"whole_graph": True}),
    ],
)
def test_no_step_passes_messages_over_the_links_that_it_learns(
    fit, tiny_bert, monkeypatch, method, data, gnn
):
    asked, checked, take, sample = [], [], Links.take, Sampler.sample

    def note(self, batch, key):
        pairs = take(self, batch, key)
        assert (
            self.graph.has_edges(*pairs.ends[:, 0].T).all()
            and not self.graph.has_edges(*pairs.ends[:, 1].T).any()
        )
        assert self.visible is None or np.isin(pairs.ends, self.visible).all()
        asked[:] = [pairs.ends[:, 0]]
        return pairs

    def check(self, seeds, fanouts, key=0):
        if asked:
            src, dst = asked.pop().T
            checked.append(self.graph.has_edges(src, dst).any() or self.graph.has_edges(dst, src).any())
        return sample(self, seeds, fanouts, key)

    monkeypatch.setattr(Links, "take", note)
    monkeypatch.setattr(Sampler, "sample", check)
    nodes, edges = topic_graph(60)
    settings = {"encoder": {"name": tiny_bert, "max_length": 8}, "method": method, "data": data}
    fit(
        gnn | {"epochs": 1, "batch_size": 999},
        task="link",
        nodes={k: nodes[k] for k in ("id", "text")},
        edges=both_ways(edges),
        **settings,
    )
    assert len(checked) >= 5 and not any(checked)


def test_random_links_score_at_chance(fit):
    random = np.random.default_rng(0)
    nodes, (src, dst) = (
        {"id": np.arange(300), "x": random.normal(size=(300, 16))},
        random.integers(300, size=(2, 4000)),
    )
    data = X | {"split_shares": [0.1, 0.3]}
    run = fit(
        {"batch_size": 512, "dropout": 0},
        task="link",
        nodes=nodes,
        edges=both_ways({"src": src, "dst": dst}),
        data=data,
    )
    assert run.metrics["phases"][0]["epochs"][-1]["loss"] < np.log(2) - 0.005
    assert run.metrics["test"] == pytest.approx(0.5, abs=0.04)


@pytest.mark.parametrize(("name", "head"), list(zip(BACKBONES, ["dot", "mlp", "bilinear"] * 3, strict=False)))
def test_every_backbone_finds_links_and_suggests_new_ones(fit, communities, name, head):
    nodes, edges = communities
    run = fit(
        {"name": name, "head": head, "epochs": 6, "dropout": 0},
        task="link",
        nodes=nodes,
        edges=edges,
        data=X,
        metric="mrr",
    )
    assert run.metrics["scores"]["test"]["roc_auc"] > 0.8

    suggested = run.predict({"id": [7, 3]}, top_k=4)
    src, dst = np.array(suggested["src"]), np.array(suggested["dst"])
    assert (
        src.tolist() == [7] * 4 + [3] * 4
        and not run.model.graph.has_edges(src, dst).any()
        and (src != dst).all()
    )
    everyone = run.predict(pairs={"src": [7] * 120, "dst": range(120)})["score"].to_numpy().copy()
    everyone[run.model.graph.has_edges(np.full(120, 7), np.arange(120)) | (np.arange(120) == 7)] = 0
    assert_allclose(suggested["score"][:4], np.sort(everyone)[:-5:-1], atol=1e-3)


def test_suggestions_for_a_new_node(fit, communities):
    nodes, edges = communities
    run = fit(task="link", nodes=nodes, edges=edges, data=X, report=True)
    suggested = run.predict({"id": ["new"], "x": np.eye(6)[:1]}, {"src": ["new"] * 2, "dst": [0, 6]}, top_k=5)
    assert all(int(each) % 6 == 0 and int(each) > 6 for each in suggested["dst"].to_pylist())
    assert len(run.predict()) == 1200
    assert "ROC curve" in (run.folder / "report.html").read_text()


@pytest.mark.parametrize("kind", ["classes", "labels", "numbers"])
def test_edges(fit, communities, kind):
    nodes, edges = communities
    group, amount = (
        np.minimum(edges["src"] % 6, edges["dst"] % 6),
        np.random.default_rng(0).normal(size=len(edges["src"])),
    )
    labels = {
        "classes": {"label": group // 2},
        "labels": {"a": group < 3, "b": amount > 0},
        "numbers": {"label": group + amount},
    }[kind]
    edges = edges | labels | {"amount": amount}
    data = X | {"label": list(labels), "edge_features": "amount"}
    run = fit(
        {"dropout": 0, "name": "gat", "symmetric": True},
        task="edge",
        nodes=nodes,
        edges=edges,
        data=data,
        report=True,
    )
    assert run.metrics["test"] < 0.7 if kind == "numbers" else run.metrics["test"] > 0.85
    again = run.predict(edges=edges | {"src": edges["dst"], "dst": edges["src"]})
    values = (lambda table: table["prediction"]) if kind == "numbers" else scores
    assert_allclose(values(again), values(run.predictions), atol=1e-3)
    assert (run.folder / "report.html").exists()


def test_both_directions_of_an_edge_share_a_random_split(fit, communities):
    nodes, edges = communities[0], both_ways(communities[1])
    run = fit(
        {"epochs": 1},
        task="edge",
        nodes=nodes,
        edges=edges | {"label": (edges["src"] + edges["dst"]) % 2},
        data=X,
    )
    first, second = np.split(np.array(run.predictions["split"]), 2)
    assert (first == second).all() and set(first) == {"train", "valid", "test"}


@pytest.mark.parametrize("task", ["edge", "link"])
def test_the_encoder_is_tuned_on_pairs(fit, tiny_bert, task):
    nodes, edges = topic_graph()
    edges["label"] = [
        nodes["text"][int(each)].split()[0] in ("bread", "cheese", "soup") for each in edges["src"]
    ]
    edges = edges if task == "edge" else {end: edges[end] for end in ("src", "dst")}
    encoder = {"name": tiny_bert, "max_length": 12, "lr": 5e-4, "epochs": 4, "precision": "fp32"}
    run = fit(
        {"epochs": 1},
        task=task,
        nodes=nodes,
        edges=edges,
        data={"directed": True},
        encoder=encoder,
        method="finetune",
    )
    tuning = run.metrics["phases"][0]
    assert tuning["name"] == "encoder" and tuning["epochs"][-1]["loss"] < tuning["epochs"][0]["loss"]
    frozen = fit(
        {"epochs": 1}, task=task, nodes=nodes, edges=edges, encoder={"name": tiny_bert, "max_length": 12}
    )
    new = {"id": ["new"], "text": ["rice and soup"]}
    assert not np.allclose(*(each.embed(new)["embedding"].to_pylist() for each in (run, frozen)), atol=0.01)


@pytest.mark.parametrize("head", ["mlp", "dot", "bilinear"])
def test_heads_are_symmetric_on_undirected_graphs(head):
    u, v = torch.randn(2, 5, 8)
    symmetric, directed = (
        PairHead(3, 0, each, GNNConfig(head=head, hidden=8)).eval() for each in (True, False)
    )
    if head == "bilinear":
        for each in (symmetric, directed):
            torch.nn.init.normal_(each.form.weight)
    assert_close(symmetric(u, v), symmetric(v, u))
    assert directed(u, v).allclose(directed(v, u), atol=1e-5) == (head == "dot")


def test_negatives_in_dense_graphs():
    star = Graph.from_edges(np.zeros(4, int), np.arange(1, 5), 5)
    src, dst = NegativeSampler(star).corrupt(np.array([[0, 1]] * 20), np.random.default_rng(0)).T
    assert src.all() and dst.all() and (src != dst).all()
    with pytest.raises(lmgnn.UserError, match="no negatives"):
        NegativeSampler(Graph.from_edges(*np.triu_indices(4, 1), 4)).corrupt(
            np.array([[0, 1]]), np.random.default_rng(0)
        )


def test_held_out_links_do_not_scale_the_features(communities):
    nodes, edges = communities
    split = np.resize(["train", "train", "valid", "test"], len(edges["src"]))
    data = dataset_of(
        nodes, edges | {"split": split, "w": np.where(split == "train", 2, 50)}, "link", edge_features="w"
    )
    assert data.edge_scaling[0, 0] == 2


@pytest.mark.parametrize(
    ("column", "settings", "reason"),
    [
        ({"label": [1, 0]}, {}, "takes every row for an edge"),
        ({}, {"metric": "hits@100"}, "too few negatives"),
        ({"split": ["train", "test"]}, {"data": {"inductive": True}}, "An inductive split is of the nodes"),
        (
            {"split": ["train", "test"]},
            {"data": {"split_shares": [0.1, 0.1]}},
            "leaves data.split_shares no say",
        ),
        ({"lab": ["a"]}, {"data": {"split_by": "group", "split": "lab"}}, "too few groups differ"),
    ],
)
def test_links_that_would_mislead_are_refused(fit, communities, column, settings, reason):
    nodes, edges = communities
    edges |= {name: np.resize(cells, len(edges["src"])) for name, cells in column.items()}
    with pytest.raises(lmgnn.UserError, match=reason):
        fit(task="link", nodes=nodes, edges=edges, **settings)


def test_directed_links_get_a_head_that_tells_the_direction():
    assert validate({"task": "link", "data": {"name": "python", "directed": "true"}}).gnn.head == "bilinear"


def test_an_edges_label_may_depend_on_its_direction(fit):
    random = np.random.default_rng(0)
    x, (src, dst) = random.normal(size=300), random.integers(300, size=(2, 1200))
    tables = {
        "nodes": {"id": np.arange(300), "x": x},
        "edges": {"src": src, "dst": dst, "label": x[src] < x[dst]},
    }
    assert fit({"epochs": 3}, task="edge", data=X, **tables).metrics["test"] > 0.9
    assert fit({"epochs": 3, "symmetric": True}, task="edge", data=X, **tables).metrics["test"] < 0.6
