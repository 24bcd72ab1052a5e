"""Graphs on which one source of evidence decides, and the default run must find it."""

import numpy as np
import pytest
import torch

import lmgnn
from lmgnn.errors import UserError
from lmgnn.methods.ensemble.nearest import _largest
from lmgnn.pipeline.driver import train
from lmgnn.tasks.loading import load_dataset
from tests.support import TOPICS, topic_graph, write_tables

COUNT = 600
CLASSES = np.random.default_rng(0).integers(3, size=COUNT)


def partners(shift, each=6):
    """Edges from each node to some whose class is its own plus `shift`."""
    random, src = np.random.default_rng(shift), np.arange(COUNT).repeat(each)
    return src, np.array([random.choice(np.flatnonzero((CLASSES[i] + shift) % 3 == CLASSES)) for i in src])


@pytest.fixture
def run(configure, tmp_path):
    def run(src, dst, *overrides, texts=("the same",) * COUNT, labels=CLASSES, **columns):
        split = np.resize(["train", "train", "valid", "test"], COUNT)
        nodes = {"id": range(COUNT), "text": texts, "label": labels, "split": split}
        write_tables(tmp_path, nodes, {"src": src, "dst": dst} | columns)
        metrics = train(
            configure("method=frozen", "gnn.name=sage", "gnn.epochs=3", "overwrite=true", *overrides)
        )
        assert metrics["valid"] >= max(each["valid"] for each in metrics["baselines"].values())
        return metrics["test"], {name: each["test"] for name, each in metrics["baselines"].items()}

    return run


def test_known_labels_where_the_text_says_nothing(run):
    score, others = run(*partners(0))
    assert min(score, others["label_propagation"]) > 0.95
    assert max(others["text"], others["unblended"]) < 0.5


def test_words_past_the_encoders_limit_where_the_edges_say_nothing(run):
    texts = [f"{'and ' * 20}kind{number}" for number in CLASSES]
    score, others = run(*np.random.default_rng(1).integers(COUNT, size=(2, 3000)), texts=texts)
    assert score == others["text"] == 1
    assert max(others["label_propagation"], others["unblended"]) < 0.5


def test_neighbours_that_disagree_in_one_direction(run):
    score, others = run(*partners(1, each=2))
    assert score > 0.95
    assert max(others.values()) < 0.85


def test_weights_that_tell_the_true_edges(run):
    src, dst = np.concatenate(
        [partners(0), np.random.default_rng(1).integers(COUNT, size=(2, 40_000))], axis=1
    )
    weight = np.where(np.arange(len(src)) < 6 * COUNT, 500, 1)
    assert run(src, dst, weight=weight)[0] > 0.95
    assert run(src, dst, "data.edge_weight=none", weight=weight)[0] < 0.85


def test_macro_f1_gives_a_rare_class_its_due(run):
    random = np.random.default_rng(0)
    rare = random.random(COUNT) < 0.1
    texts = np.where(rare | (random.random(COUNT) < 0.2), "red", "blue")  # a red node is mostly not rare
    score, others = run([], [], "metric=macro_f1", texts=texts, labels=rare.astype(int))
    assert score > others["text"] + 0.1


@pytest.mark.parametrize("cell", ["-1", "heavy"])
def test_a_column_of_weights_that_is_none(configure, tmp_path, cell):
    nodes, edges = topic_graph()
    cells = [cell] * (len(edges["src"]) - 1) + ["2"]
    write_tables(tmp_path, nodes, edges | {"weight": cells})
    data = load_dataset(configure())
    assert data.graph.weights is None
    assert any("weights are not used" in note and "row 2" in note for note in data.notes)
    with pytest.raises(UserError, match="row 2: weight is"):
        load_dataset(configure("data.edge_weight=weight"))


def test_validation_labels_are_no_input(run):
    """Each test node's only neighbour is a validation node of its class."""
    valid = np.arange(2, COUNT, 4)
    score, others = run(valid, valid + 1, labels=CLASSES[np.arange(COUNT) // 2])
    assert max(score, *others.values()) < 0.5


def test_an_encoder_that_tuning_has_spoiled_is_left_out(configure, tmp_path):
    """No training text has a word of another's, so only the pretrained embeddings can tell the topic."""
    words = [(word, topic) for topic, each in TOPICS.items() for word in each]
    nodes = {"id": range(21), "text": [w for w, _ in words], "label": [t for _, t in words]}
    write_tables(tmp_path, nodes | {"split": np.resize(["train", "valid"], 21)}, {"src": [], "dst": []})
    metrics = train(config := configure("method=finetune", "encoder.lr=1", "encoder.epochs=3"))
    assert (
        metrics["valid"] >= metrics["baselines"]["text"]["valid"] > metrics["baselines"]["unblended"]["valid"]
    )
    right = np.array(lmgnn.load(config.output).predict(nodes)["prediction"]) == nodes["label"]
    assert right[1::2].mean() == metrics["valid"]


@pytest.mark.parametrize(("columns", "count"), [(1, 1), (7, 7), (45, 20), (500, 20)])
def test_the_nearest_nodes_are_those_of_topk(columns, count):
    values = torch.randn(30, columns).round(decimals=1)  # with ties
    found = torch.from_numpy(_largest(values.numpy(), count))
    assert values.gather(1, found).equal(values.topk(count).values)
    assert all(len(row.unique()) == count for row in found)
