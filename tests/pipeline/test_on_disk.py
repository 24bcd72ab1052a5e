"""Runs that keep their arrays on disk, or predict for chosen nodes, against those that do neither."""

import shutil

import numpy as np
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from pyarrow import parquet

import lmgnn
from lmgnn.config.recipes import load_config
from lmgnn.errors import UserError
from lmgnn.experiments.seeds import content_of
from lmgnn.io.disk import Disk
from lmgnn.pipeline.driver import train
from lmgnn.pipeline.ingest import check_data
from lmgnn.report.console import ConsoleLog
from lmgnn.tasks.loading import load_dataset
from tests.support import rings_and_paths, stopped, topic_graph, write_tables

NEW = {"nodes": {"id": ["new"], "text": ["goal"]}, "edges": {"src": ["new"], "dst": ["0003"]}}


def scores(table):
    return np.array([list(row.values()) for row in table["scores"].to_pylist()])


def both(configure, tmp_path, *settings):
    places = {name: [f"storage={name}", f"output={tmp_path / name}"] for name in ("memory", "disk")}
    for own in places.values():
        train(configure("gnn.epochs=2", "cache=none", f"scratch={tmp_path / 'scratch'}", *settings, *own))
    assert list((tmp_path / "scratch").iterdir()) == []
    return [lmgnn.load(tmp_path / name) for name in places]


@pytest.mark.parametrize("settings", ["rounds=1 report=true", "gnn.name=sage method=frozen"])
def test_the_disk_changes_no_result(configure, tmp_path, settings):
    write_tables(tmp_path, *topic_graph(1100 if "frozen" in settings else 150))  # the first has two shards
    memory, disk = both(configure, tmp_path, *settings.split())
    assert (tmp_path / "disk" / "predictions.parquet" / "part-00000.parquet").exists()
    assert (tmp_path / "disk" / "report.html").exists() == ("report" in settings)
    assert disk.metrics["baselines"] == memory.metrics["baselines"]
    assert disk.predictions == memory.predictions == parquet.read_table(disk.folder / "predictions.parquet")
    assert disk.predict(**NEW) == memory.predict(**NEW)
    assert disk.embed(after_gnn=True) == memory.embed(after_gnn=True)


@pytest.mark.parametrize("task", ["edge", "link", "graph"])
def test_the_disk_changes_no_result_of_another_task(configure, tmp_path, task):
    nodes, edges = rings_and_paths() if task == "graph" else topic_graph(60)
    write_tables(tmp_path, nodes, edges | {"label": np.arange(len(edges["src"])) % 3})
    memory, disk = both(configure, tmp_path, f"task={task}", "encoder.name=none")
    assert (disk.predictions, disk.embed()) == (memory.predictions, memory.embed())
    assert task != "link" or disk.predict(top_k=2) == memory.predict(top_k=2)


def test_a_resumed_run_repeats_no_baseline_and_no_blend(configure, tmp_path, monkeypatch):
    whole = train(configure("storage=disk", "method=frozen", f"output={tmp_path / 'whole'}"))
    config = configure("storage=disk", "method=frozen", "cache=none")
    assert stopped(config, "saving") is None
    for name in ("pipeline.blending.propagate", "pipeline.arrays.votes_of", "pipeline.ingest.load_dataset"):
        monkeypatch.delattr(f"lmgnn.{name}")
    monkeypatch.delattr("lmgnn.methods.ensemble.jobs.fit_linear")
    assert train(config)["baselines"] == whole["baselines"]
    assert lmgnn.load(config.output).predict(**NEW) == lmgnn.load(tmp_path / "whole").predict(**NEW)


def test_a_damaged_graph_store_is_written_again(configure):
    config = configure("storage=disk", "method=frozen", "gnn.epochs=1", "blend=false", "overwrite=true")
    first = train(config)
    (file,) = config.cache.glob("graphs/*/graph.safetensors")
    content = bytearray(file.read_bytes())
    content[len(content) // 2] ^= 1
    file.unlink()  # the saved model has a link to it
    file.write_bytes(content)
    assert train(config)["test"] == first["test"]


@pytest.mark.parametrize("backbone", ["sign", "sage"])
def test_chosen_nodes_get_the_predictions_that_they_would_among_all(configure, tmp_path, backbone):
    parquet.write_table(pa.table({"id": ["0011", "0005"]}), tmp_path / "chosen.parquet")
    settings, tables = ["method=frozen", "blend=false", f"gnn.name={backbone}"], []
    for name, chosen in {"all": "all", "some": tmp_path / "chosen.parquet"}.items():
        train(configure(*settings, f"data.predict_for={chosen}", f"output={tmp_path / name}"))
        tables.append(lmgnn.load(tmp_path / name).predictions)
    rows = [node for node in range(150) if node % 6 < 5 or node in (5, 11)]
    assert tables[1]["id"] == tables[0]["id"].take(rows)
    assert_allclose(scores(tables[1]), scores(tables[0])[rows], atol=1e-4)


def test_a_round_for_labelled_nodes_learns_and_its_blend_refuses_other_nodes(configure):
    config = configure("data.predict_for=labelled", "storage=disk", "rounds=1", "report=true")
    assert train(config)["test"] > 0.9
    run = lmgnn.load(config.output)
    assert (len(run.predictions), len(run.embed()), (config.output / "report.html").exists()) == (
        125,
        150,
        True,
    )
    with pytest.raises(UserError, match="only for chosen nodes"):
        run.predict(**NEW)


def test_the_kernels_for_large_graphs_change_the_scores_little(configure, tmp_path, monkeypatch):
    settings = ["storage=disk", "method=frozen", "cache=none", "gnn.label_hops=[2]"]
    usual = train(configure(*settings, f"output={tmp_path / 'usual'}"))
    monkeypatch.setattr("lmgnn.graph.propagation.MAX_CACHED_NODES", 10)
    config = configure(*settings)
    assert train(config)["baselines"] == usual["baselines"]
    large, usual = lmgnn.load(config.output), lmgnn.load(tmp_path / "usual")
    assert_allclose(scores(large.predictions), scores(usual.predictions), atol=0.03)
    assert_allclose(scores(large.predict(**NEW)), scores(usual.predict(**NEW)), atol=0.03)


def test_a_run_that_cannot_fit_on_the_disk_says_so_before_it_embeds(configure, monkeypatch, capsys):
    monkeypatch.setattr(Disk, "free_bytes", lambda self: 10_000)
    with pytest.raises(UserError, match=r"needs about .* scratch disk, which has 0\.0 MB free"):
        train(configure("storage=disk"))
    assert "embed" not in capsys.readouterr().out


def test_a_saved_run_needs_neither_the_cache_nor_the_scratch_folder(configure):
    config = configure("storage=disk", "method=frozen", "gnn.epochs=1", "encoder.dimensions=8")
    train(config)
    shutil.rmtree(config.cache)
    assert (
        len(
            {file.stat().st_mode for file in (config.output / "model").glob("[ng]*/*")}
            | {(config.output / "metrics.json").stat().st_mode}
        )
        == 1
    )
    assert len(lmgnn.load(config.output).embed(**NEW)["embedding"][0]) == 8


@pytest.mark.parametrize("setting", ["format=1", "format=2", "data.labels_per_class=5"])
def test_a_store_serves_another_seed_only_if_the_split_is_the_same(configure, tmp_path, setting):
    nodes, edges = topic_graph()
    write_tables(
        tmp_path, nodes if "class" in setting else {k: nodes[k] for k in ("id", "text", "label")}, edges
    )
    for seed in (0, 1):
        config = configure("storage=disk", f"seed={seed}", setting)
        assert check_data(config, ConsoleLog.silent()).digests["split"] == load_dataset(config).split_digest()


def test_a_table_of_chosen_nodes_lies_beside_the_config_and_is_part_of_the_data(recipe, tmp_path):
    recipe.write_text(recipe.read_text().replace("edges.csv}", "edges.csv, predict_for: chosen.csv}"))
    digests = set()
    for node in ("0005", "0011"):
        (tmp_path / "chosen.csv").write_text(f"id\n{node}\n")
        digests.add(content_of(load_config(recipe), ConsoleLog.silent())[1]["data"])
    assert len(digests) == 2
    with pytest.raises(UserError, match="is all, labelled or a table"):
        load_dataset(load_config(recipe, ["data.predict_for=labeled"]))


def test_a_small_run_ignores_a_store_and_a_bad_scratch_folder_is_named(configure, tmp_path):
    settings = ["encoder.name=none", "gnn.epochs=1", "blend=false"]
    with pytest.raises(UserError, match=r"Cannot write to .*nodes\.csv.*set scratch"):
        train(configure(*settings, "storage=disk", f"scratch={tmp_path / 'nodes.csv' / 'x'}"))
    train(config := configure(*settings))
    assert (config.output / "predictions.parquet").is_file()
