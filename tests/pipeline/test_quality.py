"""`quality`, `time_limit`, and what a run decides about tuning."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import lmgnn
from lmgnn.artifacts.checkpoint import Checkpoint
from lmgnn.config.recipes import load_config, validate
from lmgnn.datasets.synthetic import WORDS
from lmgnn.distributed.group import InProcess
from lmgnn.errors import UserError
from lmgnn.io.sharded import ShardedArray
from lmgnn.pipeline.driver import train
from lmgnn.pipeline.rounds import has_paid
from lmgnn.pipeline.visits import visits
from lmgnn.training.state import TrainerState
from lmgnn.training.worker import Worker
from tests.support import predictions, scores, stages_on, stopped, topic_graph, write_tables

DATA = {"data": {"nodes": "nodes.csv", "edges": "edges.csv"}}


def names(metrics):
    return [(phase["name"], phase["round"]) for phase in metrics["phases"]]


def test_the_defaults_follow_the_quality_and_the_other_settings():
    usual = validate(DATA)
    assert (usual.method, usual.rounds, usual.encoder.top_layers, usual.gnn.name) == (
        "ld",
        None,
        "auto",
        "sign",
    )
    assert validate(DATA | {"quality": "fast"}).method == "frozen"
    assert validate(DATA | {"gnn": {"name": "sign"}}).gnn.label_hops == usual.gnn.label_hops
    for settings in ({"gnn": {"fanout": 5}}, {"gnn": {"layers": 3}}, {"method": "joint"}, {"format": 1}):
        assert validate(DATA | settings).gnn.name == "sage"
    for config in (
        validate(DATA | {"method": "glem"}),
        validate(DATA | {"format": 1}),
        load_config("ogbn-arxiv-gcn"),
    ):
        assert (config.rounds, config.encoder.top_layers, config.pseudo_labels.nodes) == (1, None, "all")
    with pytest.raises(UserError, match="quality=best needs labelled nodes"):
        validate(DATA | {"quality": "best", "task": "link"})


@pytest.mark.parametrize("method", ["ld", "finetune"])
def test_the_score_without_tuning_is_that_of_a_frozen_run(configure, tmp_path, method):
    nodes, edges = topic_graph()
    write_tables(tmp_path, nodes | {"label": [*nodes["label"][:60], *nodes["label"][:90]]}, edges)
    weak = ["metric=roc_auc", "gnn.epochs=2"]
    frozen = train(configure(*weak, "quality=fast", f"output={tmp_path / 'frozen'}"))
    tuned = train(configure(*weak, f"method={method}"))
    assert frozen["valid"] < 1
    assert "frozen" not in frozen["baselines"]
    assert tuned["baselines"]["frozen"] == pytest.approx({"valid": frozen["valid"], "test": frozen["test"]})


@pytest.mark.parametrize("family", ["bert", "deberta"])
def test_keeping_the_frozen_layers_output_changes_no_result(
    configure, families, tmp_path, monkeypatch, family
):
    def run(name, *more):
        config = configure(
            f"encoder.name={families[family]}",
            "encoder.max_length=6",
            "encoder.windows=2",
            "rounds=1",
            f"output={tmp_path / name}",
            *more,
        )
        return (metrics := train(config))["stages"], [each["loss"] for each in metrics["phases"][2]["epochs"]]

    (first, kept), (second, computed_later) = run("a"), run("b")
    monkeypatch.setattr("lmgnn.pipeline.embedding.STATES_SHARE", 0)
    third, never_kept = run("c")
    assert ["frozen layers" in each for each in (first, second, third)] == [False, True, False]
    np.testing.assert_allclose([computed_later, never_kept], [kept, kept], rtol=1e-3)


@pytest.mark.parametrize(("pays", "rounds"), [(False, 1), (True, 3)])
def test_a_round_that_pays_is_followed_by_one_on_all_layers(configure, tiny_bert, monkeypatch, pays, rounds):
    monkeypatch.setattr("lmgnn.pipeline.rounds.has_paid", lambda *_: pays)
    tuned, save = [], Checkpoint.save_progress

    def note(self, phase, position, progress):
        layers = {
            name.split(".")[4]
            for name in progress.arrays
            if name.startswith("encoder.transformer.encoder.layer")
        }
        tuned.extend([sorted(layers)] if layers else [])
        save(self, phase, position, progress)

    monkeypatch.setattr(Checkpoint, "save_progress", note)
    metrics = train(configure("gnn.epochs=2"))
    assert tuned == [["1"], ["0", "1"], ["0", "1"]][:rounds]
    assert metrics["valid"] >= metrics["baselines"]["frozen"]["valid"]


def test_tuning_stops_when_its_checks_find_no_progress(configure, monkeypatch):
    monkeypatch.setattr("lmgnn.training.loop.MIN_STEPS_TO_A_CHECK", 1)
    settings = ["encoder.lr=1e-12", "encoder.epochs=10", "rounds=1", "gnn.epochs=2", "overwrite=true"]
    epochs = [
        len(train(configure(*settings, f"encoder.patience={n}"))["phases"][1]["epochs"]) for n in (2, "null")
    ]
    assert epochs == [3, 10]


def test_past_the_time_limit_a_run_ends_with_a_model_that_predicts(configure, capsys):
    config = configure("time_limit=0.001", "quality=best", "gnn.epochs=100000", "gnn.patience=null")
    metrics = train(config)
    assert names(metrics) == [("gnn", 0), ("blend", 0)]
    assert len(metrics["phases"][0]["epochs"]) == 1
    assert metrics["test"] > 0.8
    log = capsys.readouterr().out
    assert "has ended this phase at step 1" in log
    assert "The time limit leaves no room for round 1" in log
    assert (
        lmgnn.load(config.output).predict({"id": ["new"], "text": ["piano opera"]})["prediction"][0].as_py()
        == "music"
    )


@pytest.mark.parametrize("blend", [True, False])
def test_the_best_quality_saves_an_average_that_predicts_as_in_training(
    configure, families, tmp_path, monkeypatch, blend
):
    monkeypatch.setattr(
        "lmgnn.pipeline.search._loss", lambda run, phases: -len(phases)
    )  # so that all are kept
    settings = [
        "quality=best",
        f"search.encoders={families['roberta']}",
        "search.backbones=sage",
        "gnn.epochs=2",
        f"blend={blend}",
        "cache=none",
    ]
    config = configure(*settings, "report=true")
    metrics = train(config)
    (average,) = [phase for phase in metrics["phases"] if phase["name"] == "average"]
    assert average["variant"] in ("8 of 8 models", "9 of 9 models")
    assert (config.output / "model/encoder-1/config.json").exists()
    assert (config.output / "report.html").exists()

    nodes, edges = topic_graph()
    run, expected = lmgnn.load(config.output), scores(predictions(config))
    np.testing.assert_allclose(scores(run.predict(nodes)), expected, atol=0.01)
    if not blend:  # as new nodes, which every encoder must embed; they hear no label votes
        renamed = run.predict(nodes, edges, known_ids="separate")
        np.testing.assert_allclose(scores(renamed)[-10:], expected[-10:], atol=0.01)

    resumed = configure(*settings, f"output={tmp_path / 'resumed'}")
    stopped(resumed, "phase8-logits")
    train(resumed)
    np.testing.assert_allclose(scores(predictions(resumed)), expected, atol=1e-5)


def test_new_nodes_are_embedded_in_int8_if_training_did(configure):
    config = configure(
        "encoder.int8=true", "encoder.precision=auto", "blend=false", "rounds=1", "encoder.lr=3e-3"
    )
    train(config)
    run, (nodes, _) = lmgnn.load(config.output), topic_graph()
    again = run.embed({"id": [f"new {each}" for each in nodes["id"]], "text": nodes["text"]})
    np.testing.assert_allclose(
        again["embedding"].to_pylist(), run.embed()["embedding"].to_pylist(), atol=2e-3
    )


def test_a_near_copy_of_a_training_text_gets_its_label(configure, tmp_path):
    nodes, edges = topic_graph(600)
    random = np.random.default_rng(0)
    nodes["text"] = [" ".join(random.choice(WORDS, 6)) for _ in range(300)] * 2
    nodes["label"] = random.choice(["a", "b", "c"], 300).tolist() * 2
    nodes["split"] = ["train"] * 300 + ["valid", "test"] * 150
    write_tables(tmp_path, nodes, edges)
    metrics = train(configure("quality=fast", "gnn.epochs=1"))
    assert metrics["test"] > 0.99
    assert metrics["blend"]["near copies"] > 0


@pytest.mark.parametrize(
    ("mended", "spoiled", "pays"), [(0, 0, False), (12, 9, False), (12, 0, True), (0, 12, False)]
)
def test_a_round_has_paid_if_its_gain_stands_out_from_the_noise(configure, tmp_path, mended, spoiled, pays):
    write_tables(tmp_path, *topic_graph(600))
    run = stages_on(InProcess(configure("metric=accuracy"), Worker), tmp_path)
    valid = run.valid.get()

    def phase(wrong):
        logits = np.zeros((600, 3), np.float32)
        logits[valid.rows, (valid.labels + np.isin(np.arange(100), wrong)) % 3] = 1
        return run.finish("gnn", 0, None, ShardedArray.of(logits), TrainerState())

    assert has_paid(run, phase(range(20)), phase(range(mended, 20 + spoiled))) == pays


def test_a_sample_of_dull_nodes_keeps_their_weight_in_the_loss(configure, tmp_path):
    run = stages_on(InProcess(configure("metric=accuracy"), Worker), tmp_path)
    text, others = run.blender.text, np.setdiff1d(np.arange(150), run.gold.rows())
    logits = text.take(np.arange(150))
    logits[others[:15]] *= -1
    labels = replace(run.gold, teacher=ShardedArray.of(logits), pseudo_weight=0.5)
    visited, _ = visits(run.arrays, labels, lambda: text, 2)
    nodes = visited.rows()
    assert len(nodes) == 75 + 30 and set(nodes) >= {*run.gold.rows(), *others[:15]}
    weights = visited.weights(nodes)
    assert [weights[np.isin(nodes, part)].sum() for part in (others[:15], others[15:])] == pytest.approx(
        [0.1, 0.4]
    )


def test_a_resumed_run_keeps_its_finished_phases_whatever_the_time_limit(configure):
    settings = ["quality=best", "search.encoders=none", "gnn.epochs=2"]
    stopped(configure(*settings), "phase6-logits")
    metrics = train(configure(*settings, "time_limit=0.001"))
    assert len([name for name, _ in names(metrics) if name in ("gnn", "encoder")]) == 6
    assert metrics["cut_short"]


def test_an_embedding_that_would_pass_the_time_limit_is_not_started(configure, monkeypatch, capsys):
    monkeypatch.setattr("lmgnn.inference.encoding.seconds_per_text", lambda *_: 10.0)
    assert names(train(configure("time_limit=1000"))) == [("gnn", 0), ("blend", 0)]
    assert "no room for round 1" in capsys.readouterr().out


def test_a_time_limit_that_is_not_reached_changes_nothing(configure):
    limited, plain = (
        train(configure(limit, "overwrite=true")) for limit in ("time_limit=9999", "time_limit=null")
    )
    assert "cut_short" not in limited
    assert [each["epochs"] for each in limited["phases"]] == [each["epochs"] for each in plain["phases"]]


def test_a_further_encoder_that_cannot_be_loaded_stops_the_run_before_any_work(configure, tmp_path, capsys):
    (tmp_path / "config.json").write_text("{}")
    with pytest.raises(UserError, match="needs no further encoder"):
        train(configure("quality=best", f"search.encoders={tmp_path}"))
    assert "embed" not in capsys.readouterr().out


def test_an_override_of_quality_or_method_replaces_what_a_runs_config_spells_out(configure):
    train(config := configure("gnn.epochs=1"))
    saved = config.output / "config.yaml"
    assert load_config(saved, ["quality=fast"]).method == "frozen"
    assert load_config(saved, ["quality=fast", "method=ld"]).rounds is None
    finetuned = load_config(saved, ["method=finetune"])
    assert (finetuned.rounds, finetuned.encoder.top_layers) == (1, None)


def test_an_edit_of_the_texts_leaves_the_label_votes_as_they_are(configure):
    train(config := configure("quality=fast", "gnn.name=sign", "blend=false"))
    nodes = topic_graph()[0]
    edited = lmgnn.load(config.output).predict(
        nodes | {"text": [f"{text} " for text in nodes["text"]]}, known_ids="update"
    )
    np.testing.assert_allclose(scores(edited), scores(predictions(config)), atol=1e-3)


def test_training_leaves_the_callers_random_state(configure):
    before = torch.get_rng_state()
    train(configure("quality=fast"))
    assert torch.equal(torch.get_rng_state(), before)
