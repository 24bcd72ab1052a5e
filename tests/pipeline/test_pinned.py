"""Short loss curves and predictions of each task, method and kind of backbone, which must not move.

After a change that is meant to move them, `python -m tests.pipeline.test_pinned` writes them again.
"""

import json
import tarfile
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
import pytest
import torch

from tests.support import rings_and_paths, topic_graph, train_quickly

FIXTURES = Path(__file__).parents[1] / "fixtures"
PINNED = FIXTURES / "pinned.json"
TUNED = {"max_length": 8, "precision": "fp32", "batch_size": 16, "lr": 1e-3}
FROZEN = {"max_length": 8, "precision": "fp32"}

CASES = {
    **{f"node {name}": {"method": name, "encoder": TUNED} for name in ("ld", "glem", "finetune", "joint")},
    "node frozen": {"method": "frozen", "encoder": FROZEN},
    "node ld gamlp": {"encoder": TUNED, "gnn": {"name": "gamlp"}},
    **{
        f"node {name}": {"gnn": {"name": name}}
        for name in ("gcn", "gat", "plain-gat", "revgat", "sign", "sagn")
    },
    "node scr": {"gnn": {"norm": "batch"}, "scr": {"weight": 1, "start": 1, "threshold": 0.3}},
    "node labels": {"data": {"label": ["even", "long"]}},
    "node regression": {"data": {"label": "value"}},
    "node time": {"data": {"split_by": "time", "split": "day"}},
    **{f"node {name}": {"debias": {"name": name}} for name in ("vd", "dvd", "ibirm", "groupdro")},
    "edge frozen": {"task": "edge"},
    "edge finetune": {"task": "edge", "method": "finetune", "encoder": TUNED},
    "edge time": {"task": "edge", "data": {"split_by": "time", "split": "day"}},
    "link frozen": {"task": "link"},
    "link joint": {"task": "link", "method": "joint", "encoder": TUNED},
    "link sign": {"task": "link", "gnn": {"name": "sign"}, "data": {"directed": True}},
    **{f"graph {name}": {"task": "graph", "gnn": {"name": name}} for name in ("gin", "gcn", "sage")},
    "graph diffpool": {"task": "graph", "gnn": {"pooling": "diffpool"}},
    **{f"graph {name}": {"task": "graph", "debias": {"name": name}} for name in ("ciga", "irm", "vrex")},
    "graph stablegnn": {"task": "graph", "debias": {"name": "stablegnn", "steps": 3}},
}


def tables(task):
    random = np.random.default_rng(0)
    if task == "graph":
        nodes, edges = rings_and_paths(40)
        return nodes | {"x": random.normal(size=(len(nodes["id"]), 3))}, edges
    nodes, edges = topic_graph(60)
    lengths, rows = np.char.str_len(nodes["text"]), np.arange(len(edges["src"]))
    nodes |= {"x": random.normal(size=(60, 3)), "day": np.arange(60), "value": lengths + random.random(60)}
    nodes |= {"even": np.arange(60) % 2, "long": lengths > 40}
    edges |= {"length": rows % 3}
    return nodes, edges | ({"label": rows % 3, "day": rows} if task == "edge" else {})


def measure(name, folder, gnn=None, **more):
    """Train the case, and return each phase's losses and the first numbers that it predicts."""
    case = CASES[name]
    nodes, edges = tables(case.get("task"))
    with tarfile.open(FIXTURES / "format1.tar.xz") as archive:  # for its tiny random encoder
        archive.extractall(
            folder, [each for each in archive if each.name.startswith("./encoder/")], filter="data"
        )
    settings = case | {
        "encoder": case["encoder"] | {"name": folder / "encoder"} if "encoder" in case else None,
        "data": {"node_features": "x", "edge_features": "length"} | case.get("data", {}),
        "gnn": {"hidden": 8, "epochs": 2, "lr": 0.003} | case.get("gnn", {}) | (gnn or {}),
    }
    if "task" not in case:  # the defaults that the numbers were pinned with
        settings["gnn"] = (
            {"name": "sage"} | settings["gnn"] | ({"label_hops": []} if name == "node sign" else {})
        )
        settings |= {"blend_nearest": 0, "blend_steps": 1}
    if name.startswith("node ld"):
        settings |= {"rounds": 1, "pseudo_labels": {"nodes": "all"}}
        settings["encoder"] |= {"top_layers": None}
    run = train_quickly(folder, nodes=nodes, edges=edges, **settings, **more)
    numbers = [column for column in run.predictions.flatten().columns if pa.types.is_floating(column.type)]
    return {
        "losses": [epoch["loss"] for phase in run.metrics["phases"] for epoch in phase["epochs"]],
        "predictions": numbers[-1][:8].to_pylist(),
    }


@pytest.mark.parametrize("name", CASES)
def test_the_curve_and_the_predictions_have_not_moved(tmp_path, name):
    found, pinned = measure(name, tmp_path), json.loads(PINNED.read_text())[name]
    np.testing.assert_allclose(found["losses"], pinned["losses"], rtol=2e-3)
    np.testing.assert_allclose(found["predictions"], pinned["predictions"], rtol=5e-3, atol=5e-3)


if __name__ == "__main__":
    torch.set_num_threads(1)
    lines = []
    for name in CASES:
        with TemporaryDirectory() as folder:
            rounded = {
                key: np.round(values, 5).tolist() for key, values in measure(name, Path(folder)).items()
            }
        lines.append(f"{json.dumps(name)}: {json.dumps(rounded)}")
    PINNED.write_text("{\n" + ",\n".join(lines) + "\n}\n")
