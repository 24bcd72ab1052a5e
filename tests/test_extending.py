"""The steps of docs/extending.md, followed as they are written."""

import re
import sys
from dataclasses import replace
from importlib.util import module_from_spec, spec_from_file_location

import numpy as np
import pytest
from numpy.testing import assert_allclose

from lmgnn.config import variants
from lmgnn.config.recipes import load_config
from lmgnn.errors import UserError
from tests.commands import ROOT
from tests.support import scores, topic_graph, train_quickly


@pytest.fixture
def follow(tmp_path, monkeypatch):
    def follow(heading, edit=str):
        section = (ROOT / "docs" / "extending.md").read_text().split(f"## {heading}\n")[1]
        name = re.search(r"in `(lmgnn/[\w/]+)\.py`:", section)[1].replace("/", ".")
        code, entry = re.findall(r"(?s)```python\n(.*?)```", section)[:2]
        (file := tmp_path / "added.py").write_text(code)
        module = module_from_spec(spec := spec_from_file_location(name, file))
        spec.loader.exec_module(module)
        monkeypatch.setitem(sys.modules, name, module)
        table = getattr(variants, re.search(r"Add it to `(\w+)`", section)[1])
        ((key, value),) = eval(f"{{{edit(entry)}}}", vars(variants)).items()
        monkeypatch.setitem(table, key, value)

    return follow


def test_the_new_backbone_trains_with_the_new_method_and_predicts(follow, tmp_path, tiny_bert):
    follow("A backbone")
    follow("A method")
    nodes, edges = topic_graph(90)
    encoder, gnn = {"name": tiny_bert, "max_length": 16}, {"name": "sgc", "hops": 1, "epochs": 30, "lr": 0.03}
    run = train_quickly(
        tmp_path, nodes=nodes, edges=edges, method="smoothed", encoder=encoder, gnn=gnn, blend=False
    )
    assert [phase["name"] for phase in run.metrics["phases"]] == ["gnn", "encoder", "gnn"]
    assert run.metrics["phases"][-1]["valid"] > 0.7
    assert_allclose(scores(run.predict(nodes)), scores(run.predictions), atol=5e-3)


def test_a_hop_backbone_whose_entry_does_not_say_so_is_refused_before_training(follow, tmp_path):
    follow("A backbone", lambda entry: entry.replace('loader="hops", ', ""))
    nodes = {"id": np.arange(20), "label": np.arange(20) % 2}
    with pytest.raises(UserError, match="needs loader='hops'"):
        train_quickly(
            tmp_path, nodes=nodes, edges={"src": [0], "dst": [1]}, encoder=None, gnn={"name": "sgc"}
        )


def test_an_entry_reads_the_settings_that_its_fields_imply(monkeypatch):
    objectives = variants.METHODS["glem"].objectives
    monkeypatch.setitem(
        variants.METHODS, "new", variants.MethodSpec(objectives, pseudo_labelled=("encoder",))
    )
    monkeypatch.setitem(variants.BACKBONES, "new", replace(variants.BACKBONES["gcn"], loader="full graph"))
    config = load_config("demo", ["method=new", "pseudo_labels.weight=0.3", "gnn.name=new", "gnn.layers=1"])
    assert config.pseudo_labels.weight == 0.3 and config.gnn.whole_graph
    with pytest.raises(UserError, match="gnn_weight has no effect"):
        load_config("demo", ["method=new", "pseudo_labels.gnn_weight=0.3"])
    with pytest.raises(ValueError, match="needs a GNN phase before it"):
        variants.MethodSpec(objectives, starts_with_gnn=False, pseudo_labelled=("encoder",))
