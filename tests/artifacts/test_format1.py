"""What the first release stored still loads, predicts the same, repeats and resumes."""

import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

import lmgnn
from lmgnn.artifacts.outputs import with_output
from lmgnn.artifacts.summary import summarize
from lmgnn.config.recipes import load_config, validate
from lmgnn.data.inputs import read_inputs
from lmgnn.experiments.seeds import train_seeds
from lmgnn.pipeline.driver import train
from lmgnn.tasks.loading import load_dataset
from lmgnn.tools.explanation.explaining import explain
from tests.support import stopped

ARCHIVE = Path(__file__).parents[1] / "fixtures" / "format1.tar.xz"
with tarfile.open(ARCHIVE) as archive:
    FOLDERS = [Path(member.name).parts for member in archive if member.isdir()]
RUNS = [parts[1] for parts in FOLDERS if len(parts) == 2 and parts[0] == "runs"]
CUTS = [parts[1:] for parts in FOLDERS if len(parts) == 3 and parts[0] == "checkpoints"]


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(folder := tmp_path_factory.mktemp("format1"), filter="data")
    return folder


@pytest.fixture(autouse=True)
def stored(unpacked, monkeypatch):
    monkeypatch.chdir(unpacked)


def assert_same_table(found, expected, tolerance):
    found, expected = found.flatten(), expected.flatten()
    assert found.schema.names == expected.schema.names
    for name, column in zip(expected.column_names, expected.columns, strict=True):
        if pa.types.is_floating(column.type) or pa.types.is_fixed_size_list(column.type):
            np.testing.assert_allclose(
                found[name].to_pylist(), column.to_pylist(), atol=tolerance, err_msg=name
            )
        elif name != "prediction":  # a near tie may fall otherwise on another CPU, and the scores cover it
            assert found[name].to_pylist() == column.to_pylist(), name


def assert_same_run(folder, name):
    found, expected = lmgnn.load(folder), lmgnn.load(f"runs/{name}")
    assert found.metrics["digests"] == expected.metrics["digests"]
    assert found.metrics["metric"] == expected.metrics["metric"]
    for own, theirs in zip(found.metrics["phases"], expected.metrics["phases"], strict=True):
        losses = ([epoch["loss"] for epoch in phase["epochs"]] for phase in (own, theirs))
        np.testing.assert_allclose(*losses, rtol=1e-3)
    assert_same_table(found.predictions, expected.predictions, 5e-3)
    assert_same_answers(found, name, 5e-3)


def assert_same_answers(run, name, tolerance):
    request = json.loads(Path("requests.json").read_text())[name]
    for method in ("predict", "embed"):
        expected = parquet.read_table(f"answers/{name}-{method}.parquet")
        assert_same_table(getattr(run, method)(**request), expected, tolerance)


def command(name, output, *overrides):
    """The command that began the run. One had a setting that its backbone does not read."""
    return load_config(
        f"{name}.yaml", [f"output={output}", *["gnn.heads=4"] * (name == "node-two-classes"), *overrides]
    )


def test_every_task_and_phase_is_stored():
    assert {name.partition("-")[0] for name in RUNS} == {"node", "edge", "link", "graph"}
    assert {cut for name, cut in CUTS if name == "node"} >= {
        "phase1-step",
        "phase2-step",
        "phase3-step",
        "saving",
    }


@pytest.mark.parametrize("name", RUNS)
def test_a_run_predicts_the_same(name):
    assert_same_answers(lmgnn.load(f"runs/{name}"), name, 2e-3)


@pytest.mark.parametrize("name", RUNS)
def test_a_run_repeats_from_its_config(tmp_path, name):
    train(load_config(f"runs/{name}/config.yaml", [f"output={tmp_path}", "cache=none"]))
    assert_same_run(tmp_path, name)


@pytest.mark.parametrize(("name", "cut"), CUTS)
def test_a_checkpoint_resumes_as_it_began(tmp_path, capsys, name, cut):
    output = shutil.copytree(f"checkpoints/{name}/{cut}", tmp_path / "run")
    train(command(name, output))
    assert "resuming its unfinished run" in capsys.readouterr().out
    assert_same_run(output, name)


def test_a_resumed_run_can_be_stopped_again_and_repeated(tmp_path):
    output = shutil.copytree("checkpoints/node/phase1-step", tmp_path / "run")
    assert stopped(command("node", output), after="phase2-step") is None
    train(command("node", output))
    train(load_config(output / "config.yaml", [f"output={tmp_path / 'again'}"]))
    assert_same_run(tmp_path / "again", "node")


def test_a_checkpoint_is_found_without_an_output(tmp_path, monkeypatch):
    shutil.copytree("checkpoints/link/phase1-step", tmp_path / "runs" / "link")
    config = command("link", "null")
    monkeypatch.chdir(tmp_path)
    assert with_output(config, "link", None).output == Path("runs/link")


def test_a_new_setting_does_not_mix_with_old_work(tmp_path):
    output = shutil.copytree("checkpoints/link/phase1-step", tmp_path / "run")
    with pytest.raises(lmgnn.UserError, match=r"its link\.bipartite was False and is now True"):
        train(command("link", output, "link.bipartite=true"))


@pytest.mark.parametrize(("change", "version"), [([], 1), (["gnn.lr=0.02"], 2)])
def test_overwrite_resumes_unless_something_has_changed(tmp_path, change, version):
    output = shutil.copytree("checkpoints/link/phase1-step", tmp_path / "run")
    train(command("link", output, "overwrite=true", *change))
    assert load_config(output / "config.yaml").format == version


def test_later_seeds_share_the_defaults_of_the_first(tmp_path):
    shutil.copytree("runs/node-two-classes", tmp_path / "seed-0")
    before = (tmp_path / "seed-0" / "metrics.json").read_bytes()
    assert "over seeds 0, 1" in summarize(train_seeds(command("node-two-classes", tmp_path), 2))
    assert (tmp_path / "seed-0" / "metrics.json").read_bytes() == before
    assert lmgnn.load(tmp_path / "seed-1").model.classes.to_pylist() == ["fraud", "legit"]


def test_an_old_config_can_take_the_present_defaults(tmp_path):
    train(load_config("runs/link/config.yaml", [f"output={tmp_path}", "format=2"]))
    assert lmgnn.load(tmp_path).model.sides is not None


@pytest.mark.slow
def test_a_run_on_graphs_is_explained_from_its_tables(tmp_path):
    lines = list(explain(lmgnn.load("runs/graph"), ["3"], [None] * 3, None, tmp_path / "out.png"))
    assert lines[0].startswith("3: predicted")


def test_an_inductive_split_makes_no_examples_of_unlabelled_nodes():
    nodes = {"id": range(30), "label": ["a;b", "b", ""] * 10, "day": range(30)}
    data = {"name": "python", "split": "day", "split_by": "time", "inductive": True, "label_separator": ";"}
    config = validate({"format": 1, "encoder": None, "data": data})
    data = load_dataset(config, read_inputs(config.data, nodes, {"src": [0, 1], "dst": [2, 29]}))
    assert list(map(len, (data.train, data.valid, data.test))) == [12, 4, 4]
    assert data.graph.neighbours.tolist() == [2, 0]
