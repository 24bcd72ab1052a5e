import json

import numpy as np
import pyarrow as pa
import pytest
import torch
from pyarrow import parquet
from safetensors.torch import load_file
from torch.nn.functional import linear
from torch.testing import assert_close

from lmgnn.config import EncoderConfig, GNNConfig
from lmgnn.graph.csr import Graph
from lmgnn.models.encoder import Encoder
from lmgnn.models.registry import build_backbone
from lmgnn.pipeline import train
from lmgnn.recipes import load_config
from tests.support import TOPICS, topic_graph, whole_blocks, write_tables


def predictions(config):
    return parquet.read_table(config.output / "predictions.parquet")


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
    assert " ".join(f"{phase['name']}{phase['round']}" for phase in metrics["phases"]) == phases
    assert metrics["valid"] == max(phase["valid"] for phase in metrics["phases"])
    assert metrics["test"] > 0.8

    nodes, predicted = topic_graph()[0], predictions(config).to_pydict()
    assert (predicted["id"], predicted["split"]) == (nodes["id"], nodes["split"])
    assert set(predicted["prediction"]) == set(TOPICS)
    right = np.array(predicted["prediction"]) == nodes["label"]
    for split in ("valid", "test"):
        assert metrics[split] == right[np.array(nodes["split"]) == split].mean()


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


@pytest.mark.parametrize("method", ["ld", "glem"])
def test_scrambled_test_labels_change_no_prediction(configure, tmp_path, method):
    honest = train(first := configure(f"method={method}"))
    nodes, edges = topic_graph()
    scrambled = np.random.default_rng(0).choice([*TOPICS, "a class of its own"], 150)
    nodes["label"] = np.where(np.array(nodes["split"]) == "test", scrambled, nodes["label"])
    write_tables(tmp_path, nodes, edges)
    fooled = train(second := configure(f"method={method}", f"output={tmp_path / 'second'}"))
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


@torch.no_grad()
def predict_from_folder(folder, texts):
    description, stored = (
        json.loads((folder / "model.json").read_text()),
        load_file(folder / "graph.safetensors"),
    )
    encoder = Encoder(EncoderConfig(**description["encoder"] | {"name": str(folder / "encoder")})).eval()
    vectors = encoder.encode(encoder.tokenizer(pa.array(texts)), np.arange(len(texts))).half().float()
    if description["predictor"] == "linear":
        return vectors, linear(vectors, **load_file(folder / "head.safetensors"))
    classes = parquet.read_table(folder / "classes.parquet").num_rows
    gnn = build_backbone(description["inputs"], classes, GNNConfig(**description["gnn"])).eval()
    gnn.load_state_dict(load_file(folder / "gnn.safetensors"))
    graph = Graph(stored["offsets"].numpy(), stored["neighbours"].numpy())
    alone = description["predictor"] == "gnn_alone"
    return vectors, gnn.alone(vectors) if alone else gnn(vectors, whole_blocks(graph, gnn.depth))


@pytest.mark.parametrize(
    "overrides",
    [["method=frozen"], ["method=finetune", "encoder.epochs=3"], ["encoder.epochs=3", "gnn.epochs=1"]],
    ids=" ".join,
)
def test_the_run_folder_reproduces_its_predictions(configure, overrides):
    metrics = train(config := configure(*overrides))
    run = config.output
    names = {"config.yaml", "metrics.json", "predictions.parquet", "embeddings.parquet", "model"}
    assert {path.name for path in run.iterdir()} == names
    assert {path.suffix for path in run.rglob("*.*")} <= {
        ".yaml",
        ".json",
        ".parquet",
        ".safetensors",
        ".txt",
    }
    assert json.loads((run / "metrics.json").read_text()) == {"format": 1, **metrics}
    assert load_config(run / "config.yaml") == config.model_copy(update={"metric": "accuracy"})

    vectors, logits = predict_from_folder(run / "model", topic_graph()[0]["text"])
    assert_close(
        vectors, torch.tensor(parquet.read_table(run / "embeddings.parquet")["embedding"].to_pylist())
    )
    scores = [list(row.values()) for row in predictions(config)["scores"].to_pylist()]
    assert_close(logits.softmax(1), torch.tensor(scores))
