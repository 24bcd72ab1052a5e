import json
import re
import shutil
import socket
from contextlib import suppress
from types import SimpleNamespace

import numpy as np
import psutil
import pyarrow as pa
import pytest
import torch
from numpy.testing import assert_allclose
from pyarrow import csv, parquet
from typer.testing import CliRunner

import lmgnn
from lmgnn.cli import app
from lmgnn.errors import UserError
from lmgnn.inference import encoding
from lmgnn.io.checksums import CHECKSUMS, write_checksums
from lmgnn.io.sharded import ShardedColumn
from lmgnn.pipeline.driver import train
from lmgnn.report.console import ConsoleLog
from tests.support import BACKBONES, rows, scores, topic_graph, train_quickly, write_tables


def numeric_graph(multilabel=False):
    """Nodes that need no encoder, with weighted edges that have a feature."""
    (nodes, edges), random = topic_graph(), np.random.default_rng(0)
    topics = np.unique(nodes["label"], return_inverse=True)[1]
    nodes["x"] = np.eye(4)[topics] + random.normal(size=(150, 4))
    if multilabel:
        nodes["label"] = [
            [label, "even"][: 1 + i % 2] if label else [] for i, label in enumerate(nodes["label"])
        ]
    return nodes, edges | {"weight": random.uniform(1, 9, len(edges["src"]))}


def train_numeric(folder, nodes, edges, gnn=None, data=None, **settings):
    data = {"node_features": "x", "edge_features": "weight"} | (data or {})
    folder.mkdir(exist_ok=True)
    return train_quickly(
        folder, nodes=nodes, edges=edges, data=data, gnn=gnn or {}, **{"encoder": None} | settings
    )


@pytest.mark.parametrize("name", BACKBONES)
def test_the_training_graph_gets_the_runs_own_predictions(tmp_path, name):
    nodes, edges = numeric_graph(multilabel=name in ("gat", "sagn"))
    gnn = {"name": name, "label_hops": [1, 3], "epochs": 3}
    run = train_numeric(tmp_path, nodes, edges, gnn, {"directed": name == "gcn"})
    assert run.model.ensembles is not None
    everything = run.predict(nodes, edges)
    assert everything["prediction"] == run.predictions["prediction"]
    assert_allclose(scores(everything), scores(run.predictions), atol=1e-4)

    some = [140, 77, 3]
    few = run.predict(rows({"id": nodes["id"], "x": nodes["x"]}, some))
    assert_allclose(scores(few), scores(run.predictions)[some], atol=1e-4)
    hidden = np.array(run.embed(after_gnn=True)["embedding"].to_pylist())
    assert hidden.shape == (150, 32)
    of_few = run.embed(rows({"id": nodes["id"], "x": nodes["x"]}, some), after_gnn=True)
    assert_allclose(of_few["embedding"].to_pylist(), hidden[some], atol=1e-4)


@pytest.mark.parametrize("name", BACKBONES)
def test_new_nodes_are_scored_as_if_they_had_been_in_the_graph(tmp_path, name):
    nodes, edges = numeric_graph()
    old = np.maximum(*(np.array(edges[end], int) for end in ("src", "dst"))) < 120
    gnn = {"name": name, "label_hops": [], "epochs": 2}
    run = train_numeric(tmp_path, rows(nodes, slice(120)), rows(edges, old), gnn, blend=False)
    joined = run.predict(rows(nodes, slice(120, None)), rows(edges, ~old))
    whole = run.predict(nodes, edges, known_ids="separate")
    assert_allclose(scores(joined), scores(whole)[120:], atol=2e-3)


def test_new_nodes_are_smoothed_from_their_neighbours(tmp_path):
    """The features say nothing, and a chain of two new nodes leads to the training graph."""
    nodes, edges = numeric_graph()
    run = train_numeric(tmp_path, nodes | {"x": np.ones((150, 1))}, edges, {"label_hops": [2]})
    music = [
        i
        for i, label, split in zip(*(nodes[c] for c in ("id", "label", "split")), strict=True)
        if (label, split) == ("music", "train")
    ]
    new = {"id": ["near", "far"], "x": np.ones((2, 1))}
    links = {"src": ["near"] * 4, "dst": [*music[:3], "far"], "weight": [5] * 4}
    assert run.predict(new, links)["prediction"].to_pylist() == ["music", "music"]
    assert scores(run.predict(new, links))[1, 1] > scores(run.predict(new))[1, 1] + 0.1
    with pytest.raises(UserError, match="needs a column 'weight'"):
        run.predict(new, {"src": ["near"], "dst": ["far"]})


def test_only_new_texts_are_encoded(trained, monkeypatch):
    run, nodes, edges = trained
    encoded, embed_texts = [], encoding.embed_texts
    monkeypatch.setattr(encoding, "embed_texts", lambda w, t: encoded.extend(t.get()) or embed_texts(w, t))
    everything = topic_graph()[0]
    predicted = run.predict(everything, edges)["prediction"].to_pylist()
    assert [text.as_py() for text in encoded] == nodes["text"]
    right = [guess == label for guess, label in zip(predicted[120:], nodes["label"], strict=True) if label]
    assert np.mean(right) > 0.9


def test_labels_of_new_nodes_are_no_input_and_order_does_not_matter(trained):
    run, nodes, edges = trained
    backwards = slice(None, None, -1)
    other = run.predict(rows(nodes, backwards) | {"label": ["food"] * 30}, rows(edges, backwards))
    assert_allclose(scores(other)[backwards], scores(run.predict(nodes, edges)), atol=1e-3)


def test_another_graph_may_use_the_same_ids(trained):
    run, (nodes, edges) = trained[0], topic_graph(seed=1)
    renamed = {name: [f"new {cell}" for cell in cells] for name, cells in edges.items()}
    expected = run.predict(nodes | {"id": [f"new {cell}" for cell in nodes["id"]]}, renamed)
    with pytest.warns(UserWarning, match="taken as another graph"):
        assert_allclose(scores(run.predict(nodes, edges)), scores(expected), atol=1e-6)


def test_a_known_id_with_another_text_must_be_explained(trained):
    run, edited = trained[0], [{"id": "0002", "text": "piano concert"}]
    with pytest.raises(UserError, match="row 1: the training graph has the id '0002' with another text"):
        run.predict([*edited, {"id": "new", "text": "song"}], [{"src": "new", "dst": "0002"}])
    alone = run.predict([{"id": "new", "text": "piano concert"}])
    assert_allclose(scores(run.predict(edited, known_ids="separate")), scores(alone))
    updated = scores(run.predict(edited, known_ids="update"))
    assert not np.allclose(updated, scores(alone)) and not np.allclose(updated, scores(run.predictions)[2])


@pytest.mark.parametrize(
    ("nodes", "edges", "message"),
    [
        ([{"id": "a", "text": "x"}], [{"src": "a", "dst": "b"}], "row 1: dst is 'b', which is no id"),
        ([{"id": "a", "text": "x"}] * 2, None, "row 2: the id 'a' is also that of"),
        ([{"id": "a"}], None, "no column 'text'"),
        ([], None, "has no rows"),
        ([("a", "x")], None, "must be a path, a frame"),
        ({"id": ["a"], "text": ["x", "y"]}, None, "'text' has 2 rows"),
    ],
)
def test_bad_input_is_refused(trained, nodes, edges, message):
    with pytest.raises(UserError, match=re.escape(message)):
        trained[0].predict(nodes, edges)


def test_a_moved_run_needs_no_network_and_runs_no_code(trained, tmp_path, monkeypatch):
    run, nodes, edges = trained
    model = shutil.copytree(run.folder, tmp_path / "moved") / "model"
    (model / "encoder" / "planted.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    for file, change in {
        model / "encoder" / "config.json": {"auto_map": {"AutoModel": "planted.Model"}},
        model / "model.json": {"encoder": run.model.config.encoder.model_dump() | {"name": "gone/model"}},
    }.items():
        file.write_text(json.dumps(json.loads(file.read_text()) | change))
    (model / CHECKSUMS).unlink()
    write_checksums(model)
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("It used the network."))
    state = torch.get_rng_state()
    assert lmgnn.load(model.parent).predict(nodes, edges) == run.predict(nodes, edges)
    assert not (tmp_path / "ran").exists() and state.equal(torch.get_rng_state())


@pytest.mark.parametrize("damage", ["a bit", "cut", "gone"])
def test_any_damaged_file_of_the_model_is_refused(trained, tmp_path, damage):
    model = shutil.copytree(trained[0].folder, tmp_path / "run") / "model"
    files = [path for path in model.rglob("*") if path.is_file()]
    assert len(files) > 10
    for path in files:
        content = path.read_bytes()
        flipped = bytearray(content)
        flipped[len(content) // 2] ^= 1
        path.unlink() if damage == "gone" else path.write_bytes(
            flipped if damage == "a bit" else content[:50]
        )
        with pytest.raises(UserError, match=r"damaged|has no model/model\.json"):
            lmgnn.load(tmp_path / "run")
        path.write_bytes(content)


def test_the_tuned_encoder_loads_in_other_libraries(trained, tiny_bert):
    from sentence_transformers import SentenceTransformer
    from transformers import AutoModel

    run, texts = trained[0], ["piano and cheese", "a long match " * 20]
    ours = run.embed({"id": ["a", "b"], "text": texts})["embedding"].to_pylist()
    folder = str(run.folder / "model" / "encoder")
    assert_allclose(SentenceTransformer(folder).encode(texts), ours, atol=3e-3)
    tuned, pretrained = (AutoModel.from_pretrained(each).state_dict() for each in (folder, tiny_bert))
    assert tuned.keys() == pretrained.keys()
    assert not all(tuned[name].equal(pretrained[name]) for name in tuned if name.startswith("encoder"))
    assert run.embed() == parquet.read_table(run.folder / "embeddings.parquet").cast(run.embed().schema)


def test_sequences_come_from_fasta(configure, families, tmp_path):
    nodes, edges = topic_graph(30)
    write_tables(tmp_path, nodes | {"text": [text.replace(" ", "").upper() for text in nodes["text"]]}, edges)
    train(config := configure(f"encoder.name={families['esm']}", "method=frozen", "gnn.epochs=1"))
    (tmp_path / "new.fasta").write_text(">p1 a protein\nMKV\nLA\n")
    run = lmgnn.load(config.output)
    assert run.predict({"id": ["p1"]}, sequences=tmp_path / "new.fasta") == run.predict(
        pa.table({"id": ["p1"], "text": ["MKVLA"]})
    )


def test_the_command_changes_no_input(trained, tmp_path):
    run, nodes, edges = trained
    write_tables(tmp_path, nodes, edges)
    arguments = [
        "predict",
        str(run.folder),
        *(f"--{name}={tmp_path / name}.csv" for name in ("nodes", "edges")),
    ]
    for out in (tmp_path / "edges.csv", run.folder / "predictions.parquet"):
        assert "--out would change" in CliRunner().invoke(app, [*arguments, f"--out={out}"]).output
    for others in (
        [str(run.folder), f"--nodes={tmp_path}/nod*.csv", f"--out={tmp_path}/nodes.csv"],
        [f"{run.folder}/model", arguments[2], f"--out={run.folder}/model/classes.parquet"],
    ):
        assert "--out would change" in CliRunner().invoke(app, ["predict", *others]).output
    assert CliRunner().invoke(app, [*arguments, f"--out={tmp_path}/out.parquet"]).exit_code == 0
    assert parquet.read_table(tmp_path / "out.parquet") == run.predict(nodes, edges)


def test_out_replaces_no_table_of_training_wherever_it_is(configure, tmp_path):
    def embed(run, out):
        return CliRunner().invoke(app, ["embed", str(run), f"--out={out}"])

    train(config := configure("method=frozen", "gnn.epochs=1"))
    moved, other = shutil.copy(tmp_path / "nodes.csv", tmp_path / "moved.csv"), tmp_path / "other"
    shutil.copytree(config.output, other)
    (tmp_path / "link.csv").symlink_to(tmp_path / "edges.csv")
    for run, out in [
        (config.output, tmp_path / "nodes.csv"),
        (config.output / "model", tmp_path / "edges.csv"),
        (config.output, tmp_path / "link.csv"),
        (config.output, moved),
        (config.output, other / "predictions.parquet"),
    ]:
        before = out.read_bytes()
        assert "--out would" in embed(run, out).output
        assert out.read_bytes() == before
    for name in ("out.csv", "out.parquet", "out.jsonl") * 2:  # an earlier result is replaced
        assert embed(config.output, tmp_path / name).exit_code == 0


def test_an_option_that_is_given_twice_drops_nothing(trained, tmp_path):
    run, nodes, _ = trained
    for name, part in {"a": slice(10), "b": slice(10, None)}.items():
        csv.write_csv(pa.table(nodes)[part], tmp_path / f"{name}.csv")
    arguments = ["predict", str(run.folder), f"--nodes={tmp_path}/a.csv", f"--nodes={tmp_path}/b.csv"]
    assert CliRunner().invoke(app, [*arguments, f"--out={tmp_path}/out.parquet"]).exit_code == 0
    assert parquet.read_table(tmp_path / "out.parquet") == run.predict(nodes)
    refused = CliRunner().invoke(app, [*arguments, f"--out={tmp_path}/1.csv", f"--out={tmp_path}/2.csv"])
    assert refused.exit_code == 2 and "given twice" in refused.output


def test_a_value_far_outside_the_training_range_is_pointed_out(tmp_path):
    nodes, edges = topic_graph()
    nodes["x"], edges["weight"] = np.arange(150.0), np.arange(len(edges["src"])) % 9
    run = train_numeric(tmp_path, nodes, edges, {"epochs": 1, "name": "gat"})
    new = {"id": ["a", "b"], "x": [160, 999_999]}, {"src": ["a"], "dst": ["b"], "weight": [500]}
    with pytest.warns() as notes:
        run.predict(*new)
    assert [str(note.message).partition(" Rows")[0] for note in notes] == [
        "nodes, row 2: x is 999999, far outside the range of training, 0 to 149.",
        "edges, row 1: weight is 500, far outside the range of training, 0 to 8.",
    ]


@pytest.mark.cluster
def test_many_new_texts_go_to_ray_and_a_lost_worker_costs_only_its_part(trained, monkeypatch, capsys):
    (run, nodes, edges), sent, shard = trained, [], ShardedColumn.of

    def kill_before_the_second_part(texts):
        sent.append(len(texts))
        for child in psutil.Process().children(recursive=True) if len(sent) == 2 else ():
            with suppress(psutil.Error):
                if "ray::WorkerActor" in " ".join(child.cmdline()):
                    child.kill()
        return shard(texts)

    monkeypatch.setattr(
        "lmgnn.inference.embeddings.ShardedColumn", SimpleNamespace(of=kill_before_the_second_part)
    )
    monkeypatch.setattr("lmgnn.inference.embeddings.ROWS_AT_ONCE", 8)
    monkeypatch.setattr("lmgnn.serving.run.MAX_WITHOUT_RAY", 10)
    on_ray = lmgnn.Run(run.folder, display=ConsoleLog()).predict(nodes, edges)
    assert capsys.readouterr().out.count("Ray workers: 1") == 2
    assert sum(sent) - sent[1] == len(on_ray)
    assert_allclose(scores(on_ray), scores(run.predict(nodes, edges, workers=0)), atol=1e-4)
