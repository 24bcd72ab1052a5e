"""Miniatures in the layouts of the published datasets."""

import gzip
import json
import pickle
import shutil
import tarfile

import numpy as np
import pytest
import torch
from scipy.sparse import csr_matrix
from torch_geometric.io import read_planetoid_data

from lmgnn.config.catalogue import PLANETOID_PARTS
from lmgnn.config.recipes import validate
from lmgnn.data.molecules import from_smiles
from lmgnn.datasets.published import downloads
from lmgnn.errors import UserError
from lmgnn.io.tables.frames import from_frame
from lmgnn.tasks.loading import load_dataset


def load(name, root, **data):
    config = validate({"data": {"name": name, "root": root, **data}})
    assert downloads(config) == []
    return load_dataset(config)


def write(folder, files):
    for name, rows in files.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        text = "".join(",".join(map(str, np.atleast_1d(row))) + "\n" for row in rows).encode()
        path.write_bytes(gzip.compress(text) if name.endswith(".gz") else text)


@pytest.mark.parametrize(("name", "prefix"), [("cora", "cora"), ("nell", "nell.0.001")])
def test_planetoid_and_nell(tmp_path, name, prefix):
    x, y = csr_matrix(np.eye(4)[np.arange(520) % 4] + np.eye(4)[0]), np.eye(2)[np.arange(520) % 2]
    graph = {node: [(node + 1) % 520] for node in range(520 + 5 * (name == "nell"))}  # NELL's relations
    parts = {
        "x": x[:4],
        "allx": x[:510],
        "tx": x[510:],
        "y": y[:4],
        "ally": y[:510],
        "ty": y[510:],
        "graph": graph,
    }
    write(folder := tmp_path / "Cora" / "raw", {f"ind.{prefix}.test.index": range(510, 520)})
    for part, content in parts.items():
        (folder / f"ind.{prefix}.{part}").write_bytes(pickle.dumps(content))
    with tarfile.open(tmp_path / "nell_data.tar.gz", "w:gz") as archive:
        archive.add(folder, "nell_data")
    data = load(name, tmp_path)
    assert [len(part) for part in (data.train, data.valid, data.test)] == [4, 500, 10]
    assert data.node_features.shape == (len(graph), 4) and data.node_features[1].tolist() == [0.5, 0.5, 0, 0]
    theirs = read_planetoid_data(str(folder), prefix)
    assert data.test.labels.tolist() == theirs.y[theirs.test_mask].tolist()
    assert data.graph.has_edges(*theirs.edge_index.numpy()).all()


def test_a_planetoid_file_cannot_run_code(tmp_path):
    class Planted:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    for part in PLANETOID_PARTS:
        (tmp_path / f"ind.cora.{part}").write_bytes(pickle.dumps(Planted()))
    with pytest.raises(UserError, match="open, which is no array"):
        load("cora", tmp_path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("labelled", [True, False])
def test_tu(tmp_path, labelled):
    files = {
        "A": [(3 * g + a, 3 * g + b) for g in range(9) for a, b in [(1, 2), (2, 1)]]
    }  # the last has no edge
    files |= {"graph_indicator": np.arange(30) // 3 + 1, "graph_labels": [-1, 1] * 5}
    if labelled:
        files |= {
            "node_labels": np.arange(30) % 3,
            "node_attributes": np.arange(30) / 7,
            "edge_labels": [0, 0, 1, 1] * 4 + [0, 0],
        }
    write(tmp_path / "made" / "TOY", {f"TOY_{name}.txt": rows for name, rows in files.items()})
    shutil.make_archive(tmp_path / "TOY", "zip", tmp_path / "made")
    data = load("tu/TOY", tmp_path)
    assert data.ptr.tolist() == list(range(0, 31, 3)) and data.graph.neighbours[:4].tolist() == [
        1,
        0,
        4,
        3,
    ]
    assert data.node_features.shape[1] == (3 if labelled else 17)
    if labelled:
        assert load("tu/TOY", tmp_path, node_features="attributes").node_features.shape[1] == 4


def test_ogb_molecules_equal_their_smiles(tmp_path):
    smiles = ["CO", "O", "CO"]
    carbon, oxygen, water = (
        [5, 0, 4, 5, 3, 0, 2, 0, 0],
        [7, 0, 2, 5, 1, 0, 2, 0, 0],
        [7, 0, 2, 5, 2, 0, 2, 0, 0],
    )
    raw = {
        "node-feat": [carbon, oxygen, water, carbon, oxygen],
        "edge": [[0, 1]] * 2,
        "edge-feat": [[0, 0, 0]] * 2,
    }
    files = {
        f"raw/{name}.csv.gz": rows
        for name, rows in (raw | {"num-node-list": [2, 1, 2], "num-edge-list": [1, 0, 1]}).items()
    }
    files |= {f"split/scaffold/{part}.csv.gz": [row] for row, part in enumerate(["train", "valid", "test"])}
    files["mapping/mol.csv.gz"] = [
        ["solubility", "smiles", "mol_id"],
        *([i + 0.5, each, i] for i, each in enumerate(smiles)),
    ]
    write(tmp_path / "ogbg_molesol", files)
    data = load("ogbg-molesol", tmp_path)
    parsed = from_smiles(from_frame({"smiles": smiles}, "t"), validate({"data": {"graphs": "t.csv"}}).data)
    assert (data.node_features == parsed.node_features.values).all() and data.graph.neighbours.tolist() == [
        1,
        0,
        4,
        3,
    ]
    assert (data.metric, data.test.labels.tolist()) == ("rmse", [[2.5]])


@pytest.mark.parametrize(
    ("name", "kind"), [("ogbl-collab", "time"), ("ogbl-ddi", "target"), ("ogbl-citation2", "time")]
)
def test_ogb_links(tmp_path, name, kind):
    folder = tmp_path / name.replace("-", "_")
    write(folder, {"raw/edge.csv.gz": [[0, 1], [1, 2]], "raw/num-node-list.csv.gz": [6]})
    (splits := folder / "split" / kind).mkdir(parents=True)
    for part, (a, b) in {"valid": (2, 3), "test": (3, 4)}.items():
        ranked = {"source_node": [a], "target_node": [b], "target_node_neg": [[0, 5]]}
        arrays = ranked if "citation" in name else {"edge": [[a, b]], "edge_neg": [[a, 0], [a, 5]]}
        torch.save({key: np.array(each) for key, each in arrays.items()}, splits / f"{part}.pt")
    data = load(name, tmp_path)
    assert data.pairs.ends[data.test.rows].tolist() == [[3, 4], [3, 0], [3, 5]]
    assert data.graph_for("test").num_edges == {"ogbl-collab": 6, "ogbl-ddi": 4, "ogbl-citation2": 2}[name]

    torch.save({"edge": tmp_path}, splits / "test.pt")
    with pytest.raises(UserError, match="holds more than arrays"):
        load(name, tmp_path)


def test_drugood(tmp_path):
    rows = [{"smiles": "CCO", "cls_label": label, "domain_id": label} for label in (0, 1)]
    splits = dict.fromkeys(["train", "iid_val", "iid_test", "ood_val"], rows) | {"ood_test": rows[:1]}
    (file := tmp_path / "ec50.json").write_text(json.dumps({"split": splits}))
    data = load_dataset(validate({"data": {"name": "drugood", "graphs": file}}))
    assert (len(data.graph_ids), len(data.train), len(data.valid), len(data.test), data.metric) == (
        9,
        2,
        2,
        1,
        "roc_auc",
    )
