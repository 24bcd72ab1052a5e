import gzip
import pickle

import networkx as nx
import numpy as np
import pytest

from lmgnn.config.recipes import validate
from lmgnn.data.splits.selection import disagreement
from lmgnn.datasets.motifs import generate
from lmgnn.errors import UserError
from lmgnn.graph.csr import Graph
from lmgnn.tasks.loading import load_dataset
from tests.support import dataset_of


def config_of(name, **data):
    return validate({"data": {"name": name, **data}})


def columns(raw):
    return [np.array(raw.graphs.cells[name]) for name in ("label", "decoy", "split")]


def test_house_and_star():
    raw = generate(config_of("house-star", bias=0.8), [])
    label, decoy, split = columns(raw)
    for part, share in {"train": 0.8, "valid": 0.5, "test": 0.25, "iid_test": 0.8}.items():
        assert (decoy[(split == part) & (label == "house")] == 0).mean() == pytest.approx(share, abs=0.06)
    assert (decoy[label == "none"] == 0).mean() == pytest.approx(0.25, abs=0.03)
    assert nx.is_isomorphic(nx.Graph(raw.motifs[:, :6].T.tolist()), nx.house_graph())
    assert set(label[raw.batch[raw.motifs[0]]]) == {"house"}


def test_spmotif():
    raw = generate(config_of("spmotif-mixed", scale=0.2), [])
    (label, base, split), sizes = columns(raw), np.bincount(raw.batch)
    number, value = np.arange(len(label)) % 3, raw.node_features.values[sizes.cumsum() - 1, 0]
    for part, share in {"train": 0.9, "valid": 1 / 3, "test": 1 / 3}.items():
        assert [(each == number)[split == part].mean() for each in (base, value)] == pytest.approx(
            [share] * 2, abs=0.05
        )
    assert [sizes[split == part].mean() for part in ("train", "test")] == pytest.approx([26, 91], rel=0.1)
    assert (raw.src < raw.dst).all() and (raw.batch[raw.src] == raw.batch[raw.dst]).all()
    assert nx.is_isomorphic(nx.Graph(raw.motifs[:, :5].T.tolist()), nx.cycle_graph(5))
    one_way, both = (
        load_dataset(config_of("spmotif-struc", scale=0.01, **each)) for each in ({}, {"directed": False})
    )
    assert both.graph.num_edges == 2 * one_way.graph.num_edges and len(both.in_distribution) == 9


@pytest.mark.parametrize("protocol", ["inductive", "isolate_held_out"])
def test_rows_held_out_in_distribution_never_reach_training(protocol):
    ids, split = np.arange(200), np.repeat(["train", "iid_test", "valid", "test"], 50)
    nodes, edges = {"id": ids, "label": ids % 2, "split": split}, {"src": ids, "dst": (ids * 7 + 1) % 200}
    data = dataset_of(nodes, edges, labels_per_class=20, **{protocol: True})
    assert data.in_distribution.rows.tolist() == list(range(50, 100))
    assert data.train.rows.max() < 50 and data.visible.tolist() == list(range(50))
    graph = data.graph_for("train")
    assert graph.neighbours[graph.targets < 50].max() < 50


def test_biased_labels_are_those_at_odds_with_their_neighbours():
    random, label = np.random.default_rng(0), np.arange(3000) % 3
    src = np.arange(3000)
    dst = (src + np.where(random.random(3000) < 0.2, 1, 3)) % 3000
    split = np.where(src < 2400, "none", np.where(src < 2700, "valid", "test"))
    split[:3], edges = "train", {"src": src, "dst": dst}
    odd, means = disagreement(Graph.from_edges(src, dst, 3000), src[:2400], label[:2400]), []
    for bias in (None, "light", "heavy"):
        data = dataset_of(
            {"id": src, "label": label, "split": split},
            edges,
            selection_bias=bias,
            labels_per_class=50,
            isolate_held_out=True,
        )
        assert np.bincount(data.train.labels).tolist() == [50] * 3 and not set(data.train.rows) & set(
            data.in_distribution.rows
        )
        means.append(odd[data.train.rows].mean())
    assert means[0] + 0.05 < means[1] < means[2] - 0.05
    assert not data.graph_for("train").degrees[2400:].any() and data.graph.degrees[2400:].all()

    others = {"id": src, "label": np.where(src < 2400, label, 0), "split": split}
    assert (
        dataset_of(others, edges, selection_bias="heavy", labels_per_class=50).train.rows.tolist()
        == data.train.rows.tolist()
    )


@pytest.mark.parametrize("name", ["Graph-SST5", "Graph-Twitter"])
def test_parse_trees_are_split_by_degree(tmp_path, name):
    batch = np.arange(40).repeat(sizes := np.arange(2, 42))
    chains = [(node, node + 1) for node in range(len(batch) - 1) if batch[node] == batch[node + 1]]
    for part, numbers in {
        "edge_index": chains,
        "node_indicator": batch + 1,
        "graph_labels": sizes % 3,
    }.items():
        np.savetxt(tmp_path / f"{name}_{part}.txt", numbers, "%d")
    (features := tmp_path / f"{name}_node_features.pkl").write_bytes(
        pickle.dumps(np.ones((len(batch), 4), "f4"))
    )
    data = load_dataset(config := config_of(name.lower(), root=tmp_path))
    spans = [(part.rows[0], part.rows[-1]) for part in (data.train, data.valid, data.test)]
    assert spans == ([(1, 19), (20, 23), (32, 39)] if "SST" in name else [(20, 39), (8, 11), (1, 7)])

    features.write_bytes(pickle.dumps(tmp_path))
    with pytest.raises(UserError, match="which is no array"):
        load_dataset(config)


def test_coloured_superpixels(tmp_path):
    digits, images = np.arange(240, dtype=np.uint8) % 10, np.zeros((240, 28, 28), np.uint8)
    images[:, 6:22, 12:16] = 255
    (tmp_path / "train-images-idx3-ubyte.gz").write_bytes(gzip.compress(bytes(16) + images.tobytes()))
    (tmp_path / "train-labels.idx1-ubyte").write_bytes(bytes(8) + digits.tobytes())
    data = load_dataset(config_of("cmnist", root=tmp_path))
    assert [len(part) for part in (data.train, data.valid, data.test)] == [160, 20, 60]
    assert 30 < np.diff(data.ptr).max() <= 75 and data.graph.degrees.mean() > 3
    is_green = np.maximum.reduceat(data.node_features[:, 3], data.ptr[:-1]) > 0
    assert (
        (is_green[data.train.rows] == data.train.labels).mean()
        > 0.75
        > 0.25
        > (is_green[data.test.rows] == data.test.labels).mean()
    )
    assert (data.train.labels == (digits[:160] >= 5)).mean() == pytest.approx(0.75, abs=0.1)
    assert data.environments.tolist() == [0] * 80 + [1] * 80
