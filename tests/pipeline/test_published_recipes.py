"""Each published recipe, end to end, on miniature data with a tiny encoder of its family."""

import json
import re
import sys

import numpy as np
import pytest
import torch
from pyarrow import parquet
from typer.testing import CliRunner

from lmgnn.artifacts.outputs import with_output
from lmgnn.cli import app
from lmgnn.config.recipes import load_config, packaged_recipes
from lmgnn.errors import UserError
from lmgnn.io.cache import Cache
from lmgnn.io.paths import local_cache
from lmgnn.pipeline.driver import train
from tests import ogb_miniatures as mini

FAMILY = {
    "sentence-transformers/all-MiniLM-L6-v2": "bert",
    "microsoft/deberta-base": "deberta",
    "google-bert/bert-base-uncased": "bert",
    "facebook/esm2_t33_650M_UR50D": "esm",
}


@pytest.mark.parametrize("name", [name for name in packaged_recipes() if name.startswith("ogbn-")])
def test_a_published_recipe_runs_and_scores_as_ogb_does(name, families, server, tmp_path, monkeypatch):
    encoder = families[FAMILY[load_config(name).encoder.name]]
    shortened = ["gnn.epochs=3", "gnn.hidden=24", "workers=0", "gpus_per_worker=0", "cpus_per_worker=1"]
    shortened += ["scr.start=1", "scr.threshold=0"] if load_config(name).scr.weight else []
    places = [f"encoder.name={encoder}", f"data.mirror={server.url}", f"output={tmp_path / 'run'}"]
    metrics = train(config := load_config(name, shortened + places))
    assert metrics["evaluator"].startswith("ogb ")
    assert len(metrics["phases"]) == 1 + 2 * config.rounds

    monkeypatch.setitem(sys.modules, "outdated", None)  # or importing ogb looks for a newer version online
    from ogb.nodeproppred import Evaluator

    table = parquet.read_table(config.output / "predictions.parquet")
    scores = table["scores"].to_pylist()
    predicted, truth = np.array([list(row.values()) for row in scores]), mini.FUNCTIONS
    if config.data.name != "ogbn-proteins":
        predicted, truth = predicted.argmax(1)[:, None], mini.LABELS[:, None]
    for split in ("valid", "test"):
        nodes = mini.SPLITS[split]
        rows = nodes if len(table) == mini.COUNT else np.searchsorted(table["id"], nodes)
        (official,) = (
            Evaluator(config.data.name).eval({"y_true": truth[nodes], "y_pred": predicted[rows]}).values()
        )
        assert metrics[split] == pytest.approx(official)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["ogbn-arxiv-gcn", "ogbn-products-sagn", "ogbn-proteins-gat"])
def test_a_rehearsal_on_generated_files_runs_every_stage_and_leaves_nothing_for_a_real_run(
    name, families, tmp_path
):
    recipe, run = load_config(name), lambda *arguments: CliRunner().invoke(app, list(map(str, arguments)))
    assert run("generate", tmp_path, "--like", recipe.data.name, "--scale", 0).exit_code == 0
    settings = [
        f"encoder.name={families[FAMILY[recipe.encoder.name]]}",
        "encoder.max_length=16",
        "gnn.hidden=24",
    ]
    settings += [
        f"data.root={tmp_path}",
        f"output={tmp_path / 'run'}",
        "report=false",
        "encoder.precision=fp32",
    ]
    result = run(
        "train", name, *settings, "workers=0", "gpus_per_worker=0", "cpus_per_worker=1", "--rehearse"
    )
    assert "The rehearsal has passed" in result.output, result.exception
    assert "missing from" not in result.output
    metrics = json.loads((tmp_path / "run-rehearsal" / "metrics.json").read_text())
    assert [len(phase["epochs"]) for phase in metrics["phases"]] == [1] * (1 + 2 * recipe.rounds)
    assert metrics["phases"][1]["trace"][-1]["step"] == 2
    assert not (tmp_path / "run").exists()
    assert {kind for kind, _, _ in Cache(local_cache()).entries()} == {"tokens"}


def test_a_rehearsal_replaces_a_rehearsal_but_no_real_run(configure, tmp_path):
    settings = ["method=frozen", "gnn.epochs=1", "blend=false"]
    for _ in range(2):
        train(with_output(configure(*settings, "rehearsal=true"), "", None))
    train(configure(*settings, f"output={tmp_path / 'real-rehearsal'}"))
    with pytest.raises(UserError, match="already holds a run"):
        train(
            with_output(
                configure(*settings, "rehearsal=true", "overwrite=true", f"output={tmp_path / 'real'}"),
                "",
                None,
            )
        )


def test_seeds_of_an_ogb_run_give_the_leaderboards_form(server, tmp_path):
    settings = [
        "encoder.name=none",
        "method=frozen",
        "data.node_features=features",
        "gnn.epochs=2",
        "gnn.hidden=8",
        "gnn.layers=1",
        "gnn.norm=none",
    ]
    settings += [
        f"data.mirror={server.url}",
        f"output={tmp_path}",
        "workers=0",
        "gpus_per_worker=0",
        "cpus_per_worker=1",
        "report=false",
    ]
    output = CliRunner().invoke(app, ["train", "ogbn-arxiv-gcn", *settings, "--seeds", "2"]).output
    tests = [json.loads((tmp_path / f"seed-{seed}" / "metrics.json").read_text())["test"] for seed in (0, 1)]
    form = dict(re.findall(r"(?m)^  (\w.*?)  +(.*)", output.partition("leaderboard:")[2]))
    assert form["Test performance"] == f"{np.mean(tests):.4f}, {np.std(tests, ddof=1):.4f}"
    assert (form["Dataset"], form["External data"], form["Parameters"]) == (
        "ogbn-arxiv",
        "No",
        str(3 * 4 + 4),
    )
    assert (form["Hardware"], "asks for 10 seeds" in output) == ("1 x 1 CPU thread(s)", True)


def test_nothing_takes_a_rehearsal_for_a_result(configure, recipe, tmp_path):
    config = with_output(configure("method=frozen", "blend=false", "rehearsal=true"), "", None)
    assert train(config)["rehearsal"]
    commands = [
        ["compare", recipe, "rehearsal=false,true"],
        ["tune", recipe, "rehearsal=true"],
        ["summary", config.output],
    ]
    for command in [*commands, ["embed", config.output, "--out", tmp_path / "out.csv"]]:
        result = CliRunner().invoke(app, list(map(str, command)))
        assert (result.exit_code, "rehearsal" in result.output) == (1, True)


def test_a_recipe_without_its_gpu_stops_before_any_download(server, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    with pytest.raises(UserError, match="Set gpus_per_worker=0"):
        train(load_config("ogbn-arxiv-gcn", [f"data.mirror={server.url}", f"output={tmp_path}"]))
    assert server.requests == []
