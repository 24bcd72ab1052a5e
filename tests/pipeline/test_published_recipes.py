"""Each published recipe, end to end, on miniature data with a tiny encoder of its family."""

import sys

import numpy as np
import pytest
from pyarrow import parquet

from lmgnn.config.recipes import load_config, packaged_recipes
from lmgnn.pipeline.driver import train
from tests import ogb_miniatures as mini

FAMILY = {
    "microsoft/deberta-base": "deberta",
    "google-bert/bert-base-uncased": "bert",
    "facebook/esm2_t33_650M_UR50D": "esm",
}


@pytest.mark.parametrize("name", [name for name in packaged_recipes() if name.startswith("ogbn-")])
def test_a_published_recipe_runs_and_scores_as_ogb_does(name, families, server, tmp_path, monkeypatch):
    encoder = families[FAMILY[load_config(name).encoder.name]]
    shortened = ["gnn.epochs=3", "workers=0", "gpus_per_worker=0"]
    shortened += ["scr.start=1", "scr.threshold=0"] if load_config(name).scr.weight else []
    places = [f"encoder.name={encoder}", f"data.mirror={server.url}", f"output={tmp_path / 'run'}"]
    metrics = train(config := load_config(name, shortened + places))
    assert len(metrics["phases"]) == 1 + 2 * config.rounds

    monkeypatch.setitem(sys.modules, "outdated", None)  # or importing ogb looks for a newer version online
    from ogb.nodeproppred import Evaluator

    scores = parquet.read_table(config.output / "predictions.parquet")["scores"].to_pylist()
    predicted, truth = np.array([list(row.values()) for row in scores]), mini.FUNCTIONS
    if config.data.name != "ogbn-proteins":
        predicted, truth = predicted.argmax(1)[:, None], mini.LABELS[:, None]
    for split in ("valid", "test"):
        nodes = mini.SPLITS[split]
        (official,) = (
            Evaluator(config.data.name).eval({"y_true": truth[nodes], "y_pred": predicted[nodes]}).values()
        )
        assert metrics[split] == pytest.approx(official)
