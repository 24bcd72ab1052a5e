import json

import pytest
from typer.testing import CliRunner

from lmgnn.cli import app
from lmgnn.config import Range
from lmgnn.config.recipes import changed, load_config, overridden, read_settings, validate
from lmgnn.errors import UserError
from lmgnn.experiments.space import check_space
from lmgnn.pipeline.driver import train
from lmgnn.tasks.loading import load_dataset


def test_a_space_may_be_dotted_or_nested(configure):
    dotted = configure("tune.space={gnn.name: [sage, gcn], gnn.lr: {low: 1e-3, high: 0.1, log: true}}")
    nested = configure("tune.space.gnn.name=sage,gcn", "tune.space.gnn.lr={low: 1e-3, high: 0.1, log: true}")
    expected = {"gnn.name": ("sage", "gcn"), "gnn.lr": Range(low=0.001, high=0.1, log=True)}
    assert dotted.tune.space == nested.tune.space == expected


@pytest.mark.parametrize(
    ("space", "message"),
    [
        ("{gnn.hiden: [8]}", "Did you mean 'gnn.hidden'"),
        ("{gnn.name: [sage, gnc]}", "gnn.name cannot be 'gnc'"),
        ("{gnn.hidden: {low: 8, high: 64}}", "whole numbers"),
        ("{gnn.lr: {low: 0, high: 1, log: true}}", "above 0"),
        ("{gnn.lr: []}", "no values for gnn.lr"),
        ("{seed: [1, 2]}", "cannot vary seed"),
        ("{data.split_by: [random, column]}", "cannot vary data.split_by"),
        ("{data.split_shares: [[0.1, 0.1], [0.2, 0.2]]}", "cannot vary data.split_shares"),
        ("{data.inductive: [true, false]}", "cannot vary data.inductive"),
        ("{data.unlabelled: [a, b]}", "cannot vary data.unlabelled"),
        ("{link.eval_negatives: [1, 10]}", "cannot vary link.eval_negatives"),
        ("{gnn.heads: [2, 4]}", "gnn.heads has no effect with gnn.name=sign"),
    ],
)
def test_a_bad_space_is_refused_at_once(recipe, space, message):
    with pytest.raises(UserError, match=message):
        check_space(read_settings(recipe, [f"tune.space={space}"]))


def test_a_setting_may_be_varied_if_some_trial_reads_it(recipe):
    settings = read_settings(recipe, ["tune.space={gnn.name: [sage, gat], gnn.heads: [2, 4]}"])
    check_space(settings)
    assert list(validate(settings).search_space) == ["gnn.name", "gnn.heads"]


def test_a_tried_backbone_gets_its_own_defaults(configure, recipe):
    settings = read_settings(recipe, ["gnn.name=gat"])
    check_space(settings)  # the usual one
    assert validate(overridden(settings, {"gnn.name": "revgat"})) == configure("gnn.name=revgat")


def test_the_usual_space_has_what_the_method_reads(recipe):
    settings = read_settings(recipe, ["encoder=none", "data.node_features=year"])
    assert set(changed(settings, {}).search_space) == {"gnn.lr", "gnn.dropout"}
    assert changed(settings, {"encoder.lr": 0.1}).encoder.name is None


def test_a_split_seed_keeps_the_split_under_other_seeds(configure):
    first, kept, other = (
        load_dataset(configure("data.split=null", *more)).split_digest()
        for more in (["seed=3"], ["seed=4", "data.split_seed=3"], ["seed=4"])
    )
    assert first == kept != other


@pytest.mark.cluster
def test_the_written_recipe_has_the_best_validation_score(recipe, tmp_path):
    settings = ["method=frozen", "blend=false", "gnn.lr=1e-9", "tune.trials=4", "tune.space.gnn.lr=1e30,0.01"]
    assert (done := CliRunner().invoke(app, ["tune", str(recipe), *settings])).exit_code == 0, done.output
    trials = json.loads((tmp_path / "run" / "trials.json").read_text())
    assert {key for trial in trials for key in trial} == {"settings", "valid", "error"}
    assert trials[0]["settings"] == {}

    best = load_config(tmp_path / "run" / "best.yaml", [f"output={tmp_path / 'best'}"])
    assert best.gnn.lr == 0.01
    assert train(best)["valid"] == max(trial.get("valid", 0) for trial in trials) > trials[0]["valid"]

    saved = {path: path.stat().st_mtime_ns for path in (tmp_path / "run" / "trials").glob("*.json")}
    assert CliRunner().invoke(app, ["tune", str(recipe), *settings]).exit_code == 0
    assert json.loads((tmp_path / "run" / "trials.json").read_text()) == trials
    assert saved == {path: path.stat().st_mtime_ns for path in (tmp_path / "run" / "trials").glob("*.json")}
