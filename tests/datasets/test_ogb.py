import gzip
import os
import zipfile
from pathlib import Path

import numpy as np
import pytest

from lmgnn.config.recipes import validate
from lmgnn.datasets import ogb
from lmgnn.datasets.published import downloads
from lmgnn.errors import UserError
from lmgnn.graph.csr import Graph
from lmgnn.pipeline.ingest import check_data, read_data
from lmgnn.report.console import ConsoleLog
from lmgnn.tasks.loading import load_dataset
from tests import ogb_miniatures as mini

REAL_ARXIV = Path(__file__).parents[3] / "shared" / "data" / "ogb" / "ogbn_arxiv_PARTIAL"


@pytest.fixture
def root(tmp_path):
    for name, content in mini.published_files().items():
        (tmp_path / name).write_bytes(content)
    return tmp_path


def config(name, encoder=(), **data):
    return validate(
        {"data": {"name": f"ogbn-{name}", **data}, "encoder": dict(encoder), "gnn": {"name": "gat"}}
    )


@pytest.mark.parametrize("name", mini.IDS)
def test_a_downloaded_graph_is_joined_to_its_attributes_by_id(name, server, capsys):
    data = read_data(config(name, mirror=server.url), ConsoleLog())
    texts = {
        "arxiv": [f'"{i}. {text}' for i, text in enumerate(mini.NODES["text"])],
        "products": [f"{i}. {text}" for i, text in enumerate(mini.NODES["text"])],
        "proteins": list(mini.SEQUENCES),
    }[name]
    texts[mini.MISSING] = ""
    assert (data.ids.to_pylist(), data.texts.to_pylist()) == (mini.IDS[name], texts)
    assert f"1 nodes, such as '{mini.IDS[name][mini.MISSING]}', are missing" in capsys.readouterr().out

    labels = mini.FUNCTIONS if name == "proteins" else mini.LABELS
    for part, nodes in mini.SPLITS.items():
        assert getattr(data, part).rows.tolist() == sorted(nodes)
        np.testing.assert_array_equal(getattr(data, part).labels, labels[sorted(nodes)])
    if name != "proteins":
        assert data.classes.to_pylist() == ["Food, fresh", "class 1", "sport", "unused"]
    np.testing.assert_array_equal(
        data.graph.neighbours, Graph.from_edges(*mini.PAIRS.T, mini.COUNT).neighbours
    )


def test_the_graph_store_is_used_until_a_source_changes(root, monkeypatch):
    settings = config("proteins", root=root, edge_features="features").model_copy(update={"storage": "disk"})
    data = load_dataset(settings)
    expected = Graph.from_edges(*mini.PAIRS.T, mini.COUNT, features=mini.EDGE_FEATURES)
    shift, scale = data.edge_scaling[:2]
    np.testing.assert_allclose(data.graph.edge_features * scale + shift, expected.edge_features, atol=1e-3)

    first = check_data(settings, ConsoleLog.silent())
    monkeypatch.delattr(ogb, "read_nodes")
    second = check_data(settings, ConsoleLog.silent())
    assert (second.digests, second.classes, second.description) == (
        first.digests,
        data.classes,
        data.describe(),
    )
    os.utime(root / "4932.protein.sequences.v11.0.fa.gz", (0, 0))
    with pytest.raises(NameError, match="read_nodes"):
        check_data(settings, ConsoleLog.silent())


@pytest.mark.parametrize("order", "CF")
def test_papers_are_read_in_small_blocks_from_arrays_in_either_order(tmp_path, monkeypatch, order):
    monkeypatch.setattr("lmgnn.datasets.papers.BYTES_AT_ONCE", 100)
    for name, content in mini.papers_files(order).items():
        (tmp_path / name).write_bytes(content)
    data = load_dataset(config("papers100M", root=tmp_path, node_features="features"))
    expected = Graph.from_edges(*mini.PAIRS.T, mini.COUNT, with_directions=True)
    np.testing.assert_equal(vars(data.graph), vars(expected))
    assert data.node_features.argmax(axis=1).tolist() == mini.LABELS.tolist()
    assert data.test.labels.tolist() == mini.LABELS[sorted(mini.SPLITS["test"])].tolist()
    assert data.chosen.tolist() == sorted(node for nodes in mini.SPLITS.values() for node in nodes)
    texts = data.texts.to_pylist()
    assert (texts[0], texts[mini.MISSING], texts[7]) == ('"0', "", f'"7. {mini.NODES["text"][7]}')


@pytest.mark.parametrize("form", ["titleabs.tsv", "titleabs.tsv.gz"])
def test_files_that_the_user_has_unpacked(root, form):
    packed = load_dataset(config("arxiv", root=root))
    zipfile.ZipFile(root / "arxiv.zip").extractall(own := root / "own")
    (own / "arxiv").rename(own / "ogbn_arxiv")
    (own / form).write_bytes((gzip.compress if form.endswith("gz") else bytes)(mini.titles_and_abstracts()))
    assert downloads(config("arxiv", root=own)) == []
    assert load_dataset(config("arxiv", root=own)).texts == packed.texts


def test_a_column_added_to_the_protein_ids_is_tolerated(root):
    files = mini.graph_files("proteins")
    table = [(i, id, "MKV") for i, id in enumerate(mini.IDS["proteins"])]
    files["mapping/nodeidx2proteinid.csv.gz"] = mini.rows(table, "node idx,protein id,protein seq")
    (root / "proteins.zip").write_bytes(mini.zipped("proteins", files))
    assert load_dataset(config("proteins", root=root)).ids.to_pylist() == mini.IDS["proteins"]


def test_a_file_to_fetch_by_hand_is_named_before_any_download(tmp_path):
    with pytest.raises(UserError, match=rf"needs Amazon-3M.raw.zip.*drive.google.com.* to {tmp_path}/Amazon"):
        downloads(config("products", root=tmp_path))


def test_numeric_features_need_no_text(root):
    (root / "Amazon-3M.raw.zip").unlink()
    data = load_dataset(config("products", {"name": "none"}, root=root, node_features="features"))
    assert data.texts is None
    np.testing.assert_array_equal(data.node_features, mini.NODE_FEATURES)


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("raw/edge.csv.gz", mini.rows(mini.PAIRS[:-1]), "edges, but one of its files has"),
        ("raw/edge.csv.gz", mini.rows(mini.PAIRS + 40), "a node that it does not list"),
        ("raw/edge.csv.gz", mini.rows(mini.PAIRS)[:-20], "Cannot read .*edge.csv.gz"),
        ("split/time/test.csv.gz", None, "test.csv.gz is missing"),
    ],
    ids=["short", "foreign node", "cut", "missing"],
)
def test_a_damaged_archive_is_refused(root, file, content, message):
    files = {name: data for name, data in (mini.graph_files("arxiv") | {file: content}).items() if data}
    (root / "arxiv.zip").write_bytes(mini.zipped("arxiv", files))
    with pytest.raises(UserError, match=message):
        load_dataset(config("arxiv", root=root))


@pytest.mark.skipif(not REAL_ARXIV.exists(), reason="needs the mapping, label and split files of ogbn-arxiv")
def test_the_real_files_of_ogbn_arxiv():
    ids, classes, parts = ogb.read_nodes("ogbn-arxiv", REAL_ARXIV)
    assert (len(ids), len(classes), [len(part) for part in parts]) == (169_343, 40, [90_941, 29_799, 48_603])
    assert (ids[0].as_py(), classes[0].as_py()) == ("9657784", "arxiv cs na")
    years = np.loadtxt(REAL_ARXIV / "raw" / "node_year.csv.gz")
    assert [(years[part.rows].max(), part.labels.max()) for part in parts] == [
        (2017, 39),
        (2018, 39),
        (2020, 39),
    ]


def test_an_unrelated_folder_is_not_taken_for_the_graph(root):
    (root / "arxiv.zip").unlink()
    (root / "arxiv").mkdir()
    assert [file.path.name for file in downloads(config("arxiv", root=root))] == ["arxiv.zip"]


@pytest.mark.parametrize(
    ("name", "features", "digest"),
    [
        ("arxiv", {"node_features": "features"}, "4c8ba0a2ec23516801d03f5adbc08411"),
        ("proteins", {"edge_features": "features"}, "6f40c33ae22382ca6bc37354edc7c52f"),
    ],
)
def test_format_1_checkpoints_find_the_digest_that_they_stored(root, name, features, digest):
    data = {"name": f"ogbn-{name}", "root": root} | features
    assert load_dataset(validate({"format": 1, "data": data})).digest() == digest
