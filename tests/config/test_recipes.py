import re
from pathlib import Path

import pytest

from lmgnn.config.recipes import known_keys, load_config, packaged_recipes
from lmgnn.config.unread import CHOICES
from lmgnn.errors import UserError


@pytest.mark.parametrize("name", packaged_recipes())
def test_packaged_recipes_load(name):
    assert load_config(name).output.parent == Path("runs")


def test_overrides_are_parsed_by_their_field():
    config = load_config("demo", ["encoder.lr=2e-5", "data.label=no", "data.id=007", "gnn.patience=null"])
    assert (config.encoder.lr, config.data.label, config.data.id) == (2e-5, ("no",), "007")
    assert config.gnn.patience is None
    assert config.encoder.epochs == 3  # the rest of the section stays


@pytest.mark.parametrize("separator", ["|", " ", ";", ",", "#", ":"])
def test_any_separator_can_be_an_override(separator):
    assert load_config("demo", [f"data.label_separator={separator}"]).data.label_separator == separator


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("gnn.epoch=3", "Unknown key 'gnn.epoch'. Did you mean 'gnn.epochs'?"),
        ("wrokers=3", "Did you mean 'workers'?"),
        ("encodr.lr=1", "Did you mean 'encoder'?"),
        ("method=glom", "method cannot be 'glom'"),
        ("gnn.epochs=0", "gnn.epochs cannot be '0'"),
        ("encoder.lr=nan", "finite"),
        ("gnn=gcn", "such as gnn.name"),
        ("encoder=none", "there is none; set method=frozen"),
        ("data.node_features=label", "the label that is to be predicted"),
        ("gnn={name: gat, heads: 3}", "a multiple of 3"),
        ("gnn={name: sign, whole_graph: true}", "does not apply"),
        ("data.node_features=year,LABEL", "the label that is to be predicted"),
        ("encoder={lora_rank: 4, tune_embeddings: true}", "need encoder.tune_embeddings=false"),
        ("rounds", "key=value"),
        ("data.name=null", "data.edges is required"),
    ],
)
def test_a_wrong_setting_is_named(override, message):
    with pytest.raises(UserError, match=re.escape(message)):
        load_config("demo", [override])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("data: {nodes: [", "not valid YAML"),
        ("- a", "must hold settings"),
        ("", "is required"),
        ("seed: 1\nseed: 2", "'seed' is given twice"),
        ("data: {node: a.csv, edges: b.csv}", "Did you mean 'data.nodes'"),
    ],
)
def test_a_wrong_file_is_explained(tmp_path, text, message):
    (tmp_path / "c.yaml").write_text(text)
    with pytest.raises(UserError, match=message):
        load_config(tmp_path / "c.yaml")


def test_an_unknown_recipe_suggests_the_nearest():
    with pytest.raises(UserError, match="Did you mean 'demo'"):
        load_config("dmeo")


def test_inputs_are_found_beside_the_config_or_here_but_never_guessed(recipe, tmp_path, monkeypatch):
    (here := tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(here)
    (here / "other.csv").touch()
    config = load_config(recipe, ["data.edges=other.csv"])
    assert (config.data.nodes, config.data.edges) == (tmp_path / "nodes.csv", here / "other.csv")
    (here / "nodes.csv").touch()
    with pytest.raises(UserError, match="could be"):
        load_config(recipe)
    assert load_config(recipe, ["data.nodes=nodes.csv"]).data.nodes == here / "nodes.csv"


def test_every_key_is_documented():
    page = (Path(__file__).parents[2] / "docs" / "configuration.md").read_text()
    keys = list(known_keys())
    leaves = [key for key in keys if not any(other.startswith(f"{key}.") for other in keys)]
    assert [key for key in leaves if f"`{key}`" not in page] == []


def test_a_separator_that_the_shell_or_yaml_swallowed_is_refused(recipe):
    for override in ("data.label_separator=", "data={nodes: a, edges: b, label_separator: }"):
        with pytest.raises(UserError, match="Put it in quotes"):
            load_config(recipe, [override])


def test_the_label_is_not_a_text(recipe):
    with pytest.raises(UserError, match=r"data\.text holds 'label'"):
        load_config(recipe, ["data.text=Label"])


def test_a_tilde_without_such_a_user_is_a_plain_name(recipe):
    config = load_config(recipe, ["output=~runs", "data.nodes=~nobody-here/n.csv"])
    assert (config.output, config.data.nodes) == (Path("~runs"), Path("~nobody-here/n.csv"))


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [
        ("gnn.heads=8", "gnn.name=sage"),
        ("gnn.hops=3", "gnn.name=sage"),
        ("gnn.name=sign gnn.fanout=5", "gnn.name=sign"),
        ("gnn.name=revgat gnn.batch_size=5", "gnn.whole_graph=true"),
        ("method=frozen encoder.lr=0.1", "method=frozen"),
        ("method=frozen rounds=2", "method=frozen"),
        ("method=glem ld.alpha=0", "method=glem"),
        ("pseudo_labels.gnn_weight=0.5", "method=ld"),
        ("scr.start=1", "scr.weight=0.0"),
        ("debias.name=irm debias.ratio=0.2", "debias.name=irm"),
        ("link.negatives=5", "task=node"),
        ("encoder.name=none method=frozen encoder.max_length=9", "encoder.name=none"),
    ],
)
def test_a_setting_that_the_run_would_not_read_is_refused(overrides, cause):
    key = overrides.split()[-1].partition("=")[0]
    with pytest.raises(UserError, match=re.escape(f"{key} has no effect with {cause}.")):
        load_config("demo", overrides.split())


def test_an_override_supersedes_what_a_recipe_has_for_the_old_choice(tmp_path):
    assert load_config("demo", ["method=frozen"]).encoder.epochs == 1  # the recipe has 3
    (recipe := tmp_path / "r.yaml").write_text("{data: {name: stdlib}, gnn: {heads: 8}}")
    assert load_config(recipe, ["gnn.name=gat"]).gnn.heads == 8
    with pytest.raises(UserError, match=r"gnn\.heads has no effect"):
        load_config(recipe, ["method=frozen"])


def test_every_setting_that_may_be_unread_exists():
    assert {key for table in CHOICES.values() for spec in table.values() for key in spec.settings} <= set(
        known_keys()
    )
