import re

import numpy as np
import pytest
import torch
from matplotlib.image import imread
from sklearn.metrics import roc_auc_score
from typer.testing import CliRunner

import lmgnn
from lmgnn.cli import app
from lmgnn.config.recipes import load_config
from lmgnn.data.targets import Classification
from lmgnn.tasks.loading import read_source
from lmgnn.tools.explanation.explaining import share_of_top
from lmgnn.tools.explanation.masks import learn_mask
from lmgnn.tools.explanation.subjects import WholeGraphs, explain_nodes
from tests.support import QUICK


def explain(*arguments):
    return CliRunner().invoke(app, ["explain", *map(str, arguments)], catch_exceptions=False).output


def fit(folder, recipe=None, gnn=None, **settings):
    return lmgnn.train(
        recipe, output=folder / "run", **QUICK | {"gnn": QUICK["gnn"] | (gnn or {})} | settings
    )


@pytest.mark.parametrize(
    "gnn", [{"name": "sage"}, {"name": "plain-gat", "dropout": 0}, {"name": "sign", "label_hops": [1]}]
)
def test_the_edge_that_decides_a_node_is_kept(tmp_path, gnn):
    """Each labelled node has three blank neighbours, and a last one with its class."""
    count, leaves = 90, np.arange(360)
    x = np.zeros((450, 2))
    x[count + leaves[3::4], np.arange(count) % 2] = 1
    nodes = {"id": np.arange(450), "x": x, "label": [*np.arange(count) % 2, *[None] * 360]}
    edges = {"src": count + leaves, "dst": leaves // 4}
    run = fit(
        tmp_path,
        gnn=gnn,
        nodes=nodes,
        edges=edges,
        encoder=None,
        data={"node_features": "x", "directed": True},
        blend=False,
    )
    found = [explain_nodes(run.model, [str(node)], run.here) for node in (0, 1)]
    assert [each.prediction for each in found] == [0, 1]
    assert [each.ids[each.ends[0, 0]].as_py() for each in found] == [count + 3, count + 7]
    assert (
        "By GNNExplainer" in explain(run.folder, 1, "--out", tmp_path / "e.png")
        and imread(tmp_path / "e.png").std() > 0
    )
    assert "has no node 'x'" in explain(run.folder, "x")


def test_a_link(tmp_path):
    edges = {"src": np.arange(60), "dst": (np.arange(60) + 1) % 60}
    run = fit(
        tmp_path, gnn={"epochs": 1}, task="link", nodes={"id": np.arange(60)}, edges=edges, encoder=None
    )
    assert len(explain_nodes(run.model, ["3", "30"], run.here).ends) == 8
    known = explain_nodes(run.model, ["3", "4"], run.here)
    assert [0, 1] not in np.sort(known.ends).tolist() and known.prediction.startswith("a link with a score")
    assert "needs two different ids" in explain(run.folder, 3)


def test_ciga_shows_its_own_edges_and_is_scored(tmp_path):
    run = fit(tmp_path, "spmotif", {"epochs": 1}, data={"scale": 0.01}, debias={"ratio": 0.25})
    shown = explain(run.folder, 0, "--out", tmp_path / "e.png")
    assert "By CIGA" in shown and 4 <= shown.count(" - ") <= 16
    area, _, chance = map(float, re.findall(r"\d+\.\d+(?![ \d]*s\b)", explain(run.folder, "--score", 10)))

    graphs = WholeGraphs(run.model, raw := read_source(load_config(run.folder / "config.yaml")), run.here)
    motifs = {frozenset(pair) for pair in zip(*raw.motifs, strict=True)}
    found = [
        graphs.explain(each) for each in np.flatnonzero(np.array(run.predictions["split"]) == "test")[:10]
    ]
    truths = [[frozenset(pair) in motifs for pair in each.nodes[each.ends]] for each in found]
    areas = [roc_auc_score(truth, each.scores) for truth, each in zip(truths, found, strict=True)]
    assert area == pytest.approx(np.mean(areas), abs=1e-3)
    assert chance == pytest.approx(100 * np.mean(list(map(np.mean, truths))), abs=0.06)


def test_gnnexplainer_is_scored_on_houses(tmp_path):
    run = fit(
        tmp_path, "house-star", {"epochs": 1, "hidden": 8}, data={"scale": 0.02}, debias={"name": "none"}
    )
    assert "Over 2 test graphs" in explain(run.folder, "--score", 2)


def test_the_mask_does_not_depend_on_its_random_start():
    edges, gains = torch.stack([torch.zeros(8), torch.arange(1, 9)]).long(), torch.linspace(-1, 2, 8)
    mask = learn_mask(
        lambda mask: torch.stack([mask @ gains, torch.zeros(())])[None], edges, Classification(2, False)
    )
    assert (mask > 0.5).tolist() == (gains > 0).tolist()


def test_edges_that_change_nothing_tie_and_score_at_chance():
    edges, truth = torch.stack([torch.zeros(8), torch.arange(1, 9)]).long(), np.arange(8) < 2
    mask = learn_mask(lambda mask: torch.tensor([[1.0, 0]]) + 0 * mask.sum(), edges, Classification(2, False))
    assert mask.max() == mask.min() < 0.5 and share_of_top(mask, truth) == 0.25
    assert share_of_top(np.array([9, 5, 5, 5, 5, 1, 1, 1]), truth) == (1 + 1 / 4) / 2


def test_an_explanation_says_when_no_edge_is_needed(tmp_path):
    labels = np.arange(60) % 2
    nodes = {"id": np.arange(61), "x": np.eye(3)[[*labels, 2]], "label": [*labels, None]}
    edges = {"src": np.full(60, 60), "dst": np.arange(60)}
    settings = {"encoder": None, "data": {"node_features": "x", "directed": True}, "blend": False}
    run = fit(tmp_path, gnn={"epochs": 40, "patience": None}, nodes=nodes, edges=edges, **settings)
    assert "they explain little" in explain(run.folder, 0, "--out", tmp_path / "e.png")


def test_molecules_are_drawn_as_molecules(tmp_path):
    (file := tmp_path / "m.csv").write_text(
        "smiles,label\n" + "".join(f"{'C' * n}O,{n / 3}\n" for n in range(1, 21))
    )
    run = fit(tmp_path, gnn={"epochs": 1}, graphs=file, data={"split_by": "random"})
    (new := tmp_path / "new.csv").write_text("smiles\nNc1ccccc1\n")
    assert "CCO: predicted" in explain(run.folder, "CCO", "--out", tmp_path / "old.png")
    explain(run.folder, "Nc1ccccc1", "--graphs", new, "--top", 1, "--out", tmp_path / "e.png")
    red, green, blue, _ = imread(tmp_path / "e.png").reshape(-1, 4).T
    assert (
        (red > 0.95) & (abs(green - 0.5) < 0.05) & (abs(blue - 0.5) < 0.05)
    ).sum() > 500  # RDKit's highlight
    assert "The true motifs are known for" in explain(run.folder, "--score", 1)
    new.write_text("smiles\nC\n")
    assert "It has no edge" in explain(run.folder, "C", "--graphs", new)
    file.write_text(file.read_text().replace(",1.0", ",7.0"))
    assert "has changed since it was trained" in explain(run.folder, "CCO")
