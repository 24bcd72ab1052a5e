import importlib
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose
from torch_geometric.data import Data

import lmgnn
from lmgnn.config import DataConfig
from lmgnn.config.recipes import load_config
from lmgnn.data.pyg import from_pyg
from lmgnn.io.tables.frames import from_frame
from tests.support import QUICK, scores, topic_graph, write_tables

OWN = """
import torch
import lmgnn

class Mean(lmgnn.LayeredBackbone):
    def __init__(self, shape, config):
        super().__init__(shape, config)
        self.depth, self.linear = 1, torch.nn.Linear(2 * shape.inputs, shape.outputs)

    def layer(self, index, x, block):
        return self.linear(torch.cat([x[: block.num_targets], block.mean(x)], dim=1))

class Last(lmgnn.HopBackbone):
    def __init__(self, shape, config):
        super().__init__(shape, config)
        self.depth, self.linear = config.hops, torch.nn.Linear(shape.inputs, shape.outputs)

    def from_hops(self, hops):
        return self.linear(hops[:, 0] + hops[:, -1])
"""


@pytest.fixture
def own(tmp_path, monkeypatch):
    """A module that no worker can import."""
    (file := tmp_path / "own_backbones.py").write_text(OWN)
    monkeypatch.syspath_prepend(tmp_path)
    module = importlib.import_module("own_backbones")
    file.unlink()
    yield module
    del sys.modules["own_backbones"]


def as_pyg(nodes, edges):
    y = torch.tensor(np.unique(nodes["label"], return_inverse=True)[1] - 1)
    masks = {
        f"{part[:3] if part == 'valid' else part}_mask": torch.tensor(np.array(nodes["split"]) == part)
        for part in ("train", "valid", "test")
    }
    return Data(edge_index=torch.tensor(np.array(list(edges.values()), int)), y=y, **masks)


def test_files_frames_and_pyg_give_the_same_run(tmp_path, tiny_bert):
    nodes, edges = topic_graph()
    write_tables(tmp_path, nodes, edges)
    settings = QUICK | {"method": "frozen", "encoder": {"name": tiny_bert}, "blend": False}
    forms = {
        "files": {"nodes": tmp_path / "nodes.csv", "edges": tmp_path / "edges.csv"},
        "frames": {"nodes": pd.DataFrame(nodes).set_index("id"), "edges": pd.DataFrame(edges)},
        "pyg": {"graph": as_pyg(nodes, edges), "texts": nodes["text"]},
    }
    runs = [lmgnn.train(**given, **settings, output=tmp_path / name) for name, given in forms.items()]
    for run, given in zip(runs, forms.values(), strict=True):
        assert run.metrics["test"] == runs[0].metrics["test"] > 0.9
        assert_allclose(scores(run.predict(**given)), scores(runs[0].predictions), atol=1e-5)


def test_untidy_frames():
    frame = pd.DataFrame({"id": [1, "007", 2**70], "n": pd.array([1, None, 3], "Int64"), 0: [1.5, None, "x"]})
    assert from_frame(frame, "nodes").cells.to_pydict() == {
        "id": ["1", "007", str(2**70)],
        "n": [1, None, 3],
        "0": ["1.5", None, "x"],
    }


def test_pyg_with_several_labels_and_features():
    graph = Data(torch.eye(3), torch.tensor([[0], [2]]), y=torch.tensor([[1, 1], [torch.nan, 0], [0, 1]]))
    nodes, edges = from_pyg(graph, None, DataConfig(name="python"))
    assert nodes.cells.to_pydict() == {
        "id": [0, 1, 2],
        "label0": [1, None, 0],
        "label1": [1, 0, 1],
        "x": np.eye(3).tolist(),
    }
    assert edges.cells.to_pylist() == [{"src": 0, "dst": 2}]
    with pytest.raises(lmgnn.UserError, match="'text' has 2 rows"):
        from_pyg(graph, ["a", "b"], DataConfig(name="python"))


@pytest.mark.parametrize(
    ("name", "workers"),
    [("Last", 0), pytest.param("Mean", 2, marks=pytest.mark.cluster)],
)
def test_a_backbone_of_ones_own(recipe, own, name, workers):
    backbone, (nodes, edges) = getattr(own, name), topic_graph()
    run = lmgnn.train(recipe, backbone=backbone, workers=workers, quiet=True)
    assert run.metrics["phases"][0]["valid"] > 0.9
    again = lmgnn.load(run.folder, backbone).predict(nodes, edges)
    assert_allclose(scores(again), scores(run.predictions), atol=1e-4)
    with pytest.raises(lmgnn.UserError, match="backbone=CLASS"):
        lmgnn.load(run.folder)


def test_no_file_can_name_a_backbone(recipe):
    with pytest.raises(lmgnn.UserError, match=r"gnn\.backbone cannot be"):
        load_config(recipe, ["gnn.name=own", "gnn.backbone=os.system"])


def test_edges_in_memory_with_a_label_are_an_edge_task(tmp_path):
    edges = {"src": np.arange(60), "dst": (np.arange(60) + 1) % 60, "stars": np.arange(60) % 3}
    run = lmgnn.train(
        edges=edges, data={"label": "stars"}, gnn={"epochs": 1}, workers=0, report=False, output=tmp_path
    )
    assert (run.model.config.task, run.model.classes.to_pylist()) == ("edge", [0, 1, 2])
