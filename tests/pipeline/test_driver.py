import json
import os
import shutil

import numpy as np
import pytest
import torch
from pyarrow import parquet
from torch.testing import assert_close

import lmgnn
from lmgnn.config.recipes import load_config
from lmgnn.errors import UserError
from lmgnn.pipeline.driver import train
from tests.support import BACKBONES, TOPICS, predictions, scores, topic_graph, write_tables


@pytest.mark.parametrize(
    ("method", "phases"),
    [
        ("frozen", "gnn0"),
        ("finetune", "encoder1 gnn1 encoder2 gnn2"),
        ("glem", "gnn0 encoder1 gnn1 encoder2 gnn2"),
        ("joint", "gnn0 encoder1 gnn1 encoder2 gnn2"),
        ("ld", "gnn0 encoder1 gnn1 encoder2 gnn2"),
    ],
)
def test_every_method_learns_and_keeps_its_best_phase(configure, method, phases):
    metrics = train(config := configure(f"method={method}", "rounds=2"))
    *trained, blend = metrics["phases"]
    assert " ".join(f"{phase['name']}{phase['round']}" for phase in trained) == phases
    assert (blend["name"], metrics["best"]["name"]) == ("blend", "blend")
    assert metrics["valid"] == max(phase["valid"] for phase in metrics["phases"])
    assert metrics["test"] > 0.8

    nodes, predicted = topic_graph()[0], predictions(config).to_pydict()
    assert (predicted["id"], predicted["split"]) == (nodes["id"], nodes["split"])
    assert set(predicted["prediction"]) == set(TOPICS)
    right = np.array(predicted["prediction"]) == nodes["label"]
    for split in ("valid", "test"):
        assert metrics[split] == pytest.approx(right[np.array(nodes["split"]) == split].mean())


def test_round_zero_is_the_frozen_run(configure, tmp_path):
    frozen, ld = (
        train(configure(f"method={name}", f"output={tmp_path / name}")) for name in ("frozen", "ld")
    )
    assert frozen["phases"][0] | {"seconds": 0} == ld["phases"][0] | {"seconds": 0}


def test_several_labels_per_node(configure, tmp_path):
    nodes, edges = topic_graph()
    both = {"food": "food;indoors", "music": "music;indoors", "sport": "sport", "": ""}
    write_tables(tmp_path, nodes | {"label": [both[label] for label in nodes["label"]]}, edges)
    metrics = train(config := configure("data.label_separator=;", "gnn.name=sign"))
    assert (metrics["metric"], metrics["test"] > 0.9) == ("roc_auc", True)
    for row in predictions(config).to_pylist():
        assert row["prediction"] == [label for label, score in row["scores"].items() if score > 0.5]


def test_the_seed_decides_the_predictions(configure, tmp_path):
    configs = [configure(f"seed={seed}", f"output={tmp_path / str(i)}") for i, seed in enumerate([3, 3, 4])]
    losses = [[phase["epochs"] for phase in train(config)["phases"]] for config in configs]
    assert losses[0] == losses[1] != losses[2]
    assert predictions(configs[0]) == predictions(configs[1]) != predictions(configs[2])


@pytest.mark.parametrize("setting", ["method=ld", "method=glem", "gnn.name=gamlp"])
def test_scrambled_test_labels_change_no_prediction(configure, tmp_path, setting):
    honest = train(first := configure(setting))
    nodes, edges = topic_graph()
    scrambled = np.random.default_rng(0).choice([*TOPICS, "a class of its own"], 150)
    nodes["label"] = np.where(np.array(nodes["split"]) == "test", scrambled, nodes["label"])
    write_tables(tmp_path, nodes, edges)
    fooled = train(second := configure(setting, f"output={tmp_path / 'second'}"))
    assert predictions(first) == predictions(second)
    assert [phase["epochs"] for phase in honest["phases"]] == [phase["epochs"] for phase in fooled["phases"]]
    assert fooled["test"] < 0.6 < honest["test"]


def test_no_test_nodes_and_no_edges(configure, tmp_path):
    nodes, _ = topic_graph()
    nodes["split"] = [split.replace("test", "") for split in nodes["split"]]
    write_tables(tmp_path, nodes, {"src": [], "dst": []})
    metrics = train(configure())
    assert metrics["test"] is None
    assert metrics["valid"] > 0.6


@pytest.mark.parametrize(
    ("overrides", "predictor"),
    [
        (["method=frozen"], "gnn"),
        (["method=finetune", "gnn.lr=1e-9"], "linear"),
        (
            ["gnn.lr=1e-9", "ld.alpha=0", "pseudo_labels.weight=0", "gnn.name=gcn"],
            "gnn_alone",
        ),
    ],
)
def test_the_run_folder_reproduces_its_predictions(configure, tmp_path, overrides, predictor):
    nodes, edges = topic_graph()
    edges["dst"].reverse()  # misleading, so an encoder phase can win
    write_tables(tmp_path, nodes, edges)
    # A GNN that hardly trains lets the encoder phase win, so that each kind of predictor is saved.
    metrics = train(config := configure("encoder.epochs=5", "blend=false", *overrides))
    assert json.loads((config.output / "model" / "model.json").read_text())["predictor"] == predictor
    run = config.output
    names = {"config.yaml", "metrics.json", "predictions.parquet", "embeddings.parquet", "model"}
    assert {path.name for path in run.iterdir()} == names
    assert {path.suffix for path in run.rglob("*.*")} <= {
        ".arrow",
        ".yaml",
        ".json",
        ".parquet",
        ".safetensors",
        ".txt",
    }
    assert json.loads((run / "metrics.json").read_text()) == {"format": 2, **metrics}
    assert load_config(run / "config.yaml") == config.model_copy(update={"metric": "accuracy"})

    saved = lmgnn.load(run)
    encoded = saved.embed(nodes, known_ids="separate")
    vectors = [
        each["embedding"].to_pylist() for each in (encoded, parquet.read_table(run / "embeddings.parquet"))
    ]
    assert_close(*map(torch.tensor, vectors), atol=2e-3, rtol=0)
    assert_close(scores(saved.predict(nodes, edges)), scores(predictions(config)), atol=1e-3, rtol=0)


@pytest.mark.parametrize("method", ["finetune", "glem", "joint", "ld"])
@pytest.mark.parametrize("name", BACKBONES)
def test_every_backbone_works_with_every_method(configure, tmp_path, name, method):
    nodes, edges = topic_graph(60)
    write_tables(tmp_path, nodes | {"year": range(1960, 2020)}, edges | {"weight": range(len(edges["src"]))})
    features = ["data.node_features=year", "data.edge_features=weight", "gnn.label_hops=1,2"]
    metrics = train(configure(f"gnn.name={name}", f"method={method}", "gnn.norm=batch", *features))
    losses = [
        epoch["loss"] for phase in metrics["phases"] if phase["name"] == "gnn" for epoch in phase["epochs"]
    ]
    assert losses[-1] < losses[0]
    assert metrics["valid"] >= 0.7


@pytest.mark.parametrize("encoder", [["encoder.name=none"], []], ids=["alone", "joined"])
def test_numeric_features_reach_the_gnn(configure, tmp_path, encoder):
    nodes, _ = topic_graph()
    numbers = {topic: [1000.0 * (label == topic) for label in nodes["label"]] for topic in TOPICS}
    write_tables(tmp_path, nodes | numbers | {"text": ["the same"] * 150}, {"src": [], "dst": []})
    config = configure("data.node_features=food,music,sport", *encoder)
    assert train(config)["test"] == 1
    assert (config.output / "model" / "encoder").exists() != bool(encoder)


def test_sequences_from_fasta_with_their_truncation_in_the_log(configure, families, tmp_path, capsys):
    nodes, edges = topic_graph()
    records = zip(nodes["id"], nodes["label"], strict=True)
    (tmp_path / "p.fa").write_text("".join(f">{id}\n{label * 3}*\n" for id, label in records))
    del nodes["text"]
    write_tables(tmp_path, nodes, edges)
    assert (
        train(configure(f"data.sequences={tmp_path / 'p.fa'}", f"encoder.name={families['esm']}"))["test"]
        > 0.9
    )
    cut = sum(label in ("music", "sport") for label in nodes["label"])
    assert f"{cut} of 150 texts are cut to 16 tokens" in capsys.readouterr().out


def test_proteins_with_a_text_encoder_are_refused(configure, tmp_path):
    nodes, edges = topic_graph()
    write_tables(tmp_path, nodes | {"text": ["MKVLA" * 40] * 150}, edges)
    with pytest.raises(UserError, match="reads most tokens of these texts as unknown"):
        train(configure())


def test_a_broken_encoder_folder_is_named(configure, tmp_path, tiny_bert):
    folder = shutil.copytree(tiny_bert, tmp_path / "encoder")
    os.truncate(folder / "model.safetensors", 100_000)
    with pytest.raises(UserError, match="Cannot load the encoder"):
        train(configure(f"encoder.name={folder}"))
    with pytest.raises(UserError, match=r"has no config\.json"):
        train(configure(f"encoder.name={tmp_path}"))
