"""Whole graphs."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch.testing import assert_close
from torch_geometric.data import Data
from torch_geometric.nn import GCNConv, GINEConv, dense_diff_pool

import lmgnn
from lmgnn.config import GNNConfig
from lmgnn.nn.graphs.layers import GCN, GIN
from lmgnn.nn.graphs.network import DiffPool
from tests.support import TOPICS, adjacency, one_graph, rings_and_paths, rows, scores

ALCOHOLS = [f"{'C' * n}{end}" for n in range(1, 16) for end in ("O", "N", "(C)CO", "(C)CN")]


@pytest.mark.parametrize("pooling", ["mean", "max", "sum", "diffpool"])
@pytest.mark.parametrize("name", ["gin", "gcn", "sage"])
def test_a_prediction_depends_on_neither_the_batch_nor_the_order_of_nodes(fit, name, pooling):
    nodes, edges = rings_and_paths()
    gnn = {"name": name, "pooling": pooling, "layers": 2, "epochs": 8, "batch_size": 12, "dropout": 0}
    run = fit(gnn, task="graph", nodes=nodes, edges=edges, data={"edge_features": "length"})
    assert run.metrics["valid"] > 0.8

    random = np.random.default_rng(0)
    for chosen in ([17], [40, 3, 8]):
        parts = [
            rows(t, random.permutation(np.flatnonzero(np.isin(t["graph"], chosen)))) for t in (nodes, edges)
        ]
        found = run.predict(*parts)
        assert_allclose(scores(found), scores(run.predictions)[found["id"].to_pylist()], atol=1e-4)
    assert_allclose(
        run.embed(*parts)["embedding"].to_pylist(),
        np.array(run.embed()["embedding"].to_pylist())[found["id"].to_pylist()],
        atol=1e-3,
    )


def test_layers_equal_pygs():
    (_, batch), config = one_graph(), GNNConfig(hidden=8, norm="none")
    index, gin, gcn, theirs = (
        torch.stack([batch.src, batch.dst]),
        GIN(3, config),
        GCN(0, config),
        GCNConv(8, 8),
    )
    gine = GINEConv(torch.nn.Identity())
    assert_close(gin(batch.x, batch), gin.mlp(gine(batch.x, index, gin.messages.edge(batch.edge_features))))
    theirs.lin.weight, gcn.linear.bias = gcn.linear.weight, None
    assert_close(gcn(batch.x, batch), theirs(batch.x, index))


def test_diffpool_equals_the_dense_one():
    graph, batch = one_graph()
    pool = DiffPool(3, GNNConfig(name="gin", hidden=8, clusters=[4], norm="none")).eval()
    (ours,), penalty = pool(batch.x, batch)
    logits = pool.first(pool.layer(batch.x, batch).relu())
    x, coarse, link, entropy = dense_diff_pool(batch.x, adjacency(graph), logits, normalize=False)
    assert_close(ours, pool.layers[0](x, coarse).relu())
    assert_close(penalty[0], link / 12 + entropy)


def test_nodes_with_text_and_a_table_of_graphs(fit, tiny_bert):
    nodes, edges = rings_and_paths()
    topic = np.array(list(TOPICS))[np.arange(60) % 3]
    nodes["text"] = [
        TOPICS[topic[graph]][node % 7] for graph, node in zip(nodes["graph"], nodes["id"], strict=True)
    ]
    graphs = {"graph": np.arange(60)[::-1], "label": topic[::-1]}
    run = fit(
        nodes=nodes, edges=edges, graphs=graphs, encoder={"name": tiny_bert, "precision": "fp32"}, report=True
    )
    assert run.metrics["test"] == 1 and run.predictions["prediction"].to_pylist() == list(topic[::-1])
    assert_allclose(scores(run.predict(nodes, edges))[::-1], scores(run.predictions), atol=1e-3)
    assert "Confusions" in (run.folder / "report.html").read_text()


def test_statistics_as_targets(fit):
    nodes, edges = rings_and_paths()
    run = fit(
        {"pooling": "sum", "dropout": 0, "epochs": 40, "norm": "none", "batch_size": 8},
        task="graph",
        nodes=nodes,
        edges=edges,
        data={"targets": "diameter"},
    )
    assert run.metrics["metric"] == "rmse" and run.metrics["test"] < 1


def test_molecules_with_missing_labels_and_a_bad_row(fit, tmp_path):
    rows = [
        f"{each},{int('O' in each)},{'' if i % 3 else int(len(each) > 9)}" for i, each in enumerate(ALCOHOLS)
    ]
    (file := tmp_path / "m.csv").write_text("\n".join(["SMILES,oxygen,long", "C1CC,1,1", *rows]))
    run = fit({"pooling": "sum"}, graphs=file, data={"label": "*", "split_by": "random"})
    assert run.predictions["id"].to_pylist() == ALCOHOLS and run.metrics["scores"]["test"]["roc_auc"] > 0.8
    with pytest.warns(UserWarning, match=r"m\.csv, row 2: RDKit cannot read 'C1CC'"):
        assert_allclose(scores(run.predict(graphs=file)), scores(run.predictions), atol=1e-4)
    assert run.predict(graphs=[{"smiles": "O"}])["id"].to_pylist() == ["O"]


def test_a_list_of_pyg_graphs(fit):
    graphs = [
        Data(torch.full((3, 1), i % 2.0), torch.tensor([[0, 1], [1, 2]]), y=torch.tensor([i % 2]))
        for i in range(30)
    ]
    assert fit(graph=graphs).predict(graph=graphs[:2])["prediction"].to_pylist() == [0, 1]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda n, e: (n | {"label": np.r_[["x"], n["label"][1:]]}, e),
            "row 2: label is 'ring', unlike in the first row",
        ),
        (lambda n, e: (n, e | {"dst": e["dst"] + 50}), "dst is '51 of graph 0', which is no id"),
        (
            lambda n, e: (n | {"id": np.arange(len(n["id"]))}, {"src": [0], "dst": [99]}),
            "leads to another graph",
        ),
    ],
)
def test_bad_graphs_are_refused(fit, change, message):
    nodes, edges = change(*rings_and_paths())
    with pytest.raises(lmgnn.UserError, match=message):
        fit(task="graph", nodes=nodes, edges=edges)
