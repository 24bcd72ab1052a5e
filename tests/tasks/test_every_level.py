"""What all tasks share: workers, checkpoints, and refusals at the start."""

import re
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

from lmgnn.config.recipes import load_config, validate
from lmgnn.distributed.loopback import private_ray
from lmgnn.errors import UserError
from lmgnn.pipeline.driver import train
from lmgnn.tasks.loading import load_dataset
from tests.support import rings_and_paths, stopped, topic_graph, write_tables

STEADY = ["gnn.dropout=0", "gnn.input_dropout=0", "encoder.dropout=0", "gnn.epochs=2", "gnn.norm=batch"]


@pytest.fixture
def of_task(configure, tmp_path):
    def of_task(task, *more):
        nodes, edges = rings_and_paths() if task == "graph" else topic_graph(60)
        # Without a feature a ring's nodes are all alike, and BatchNorm would magnify their rounding errors.
        nodes["x"] = np.random.default_rng(0).normal(size=len(nodes["id"]))
        write_tables(tmp_path, nodes, edges | {"label": np.arange(len(edges["src"])) % 3})
        own = {
            "graph": ["encoder.name=none", "data.node_features=x", "gnn.pooling=diffpool", "gnn.layers=2"],
            "link": ["method=joint"],
            "edge": ["method=finetune"],
        }
        return configure(f"task={task}", *own[task], *STEADY, *more)

    return of_task


def losses(metrics):
    return [epoch["loss"] for phase in metrics["phases"] for epoch in phase["epochs"]]


@pytest.mark.parametrize("task", ["edge", "link", "graph"])
def test_a_stopped_run_goes_on_to_the_same_result(of_task, tmp_path, task):
    whole = train(of_task(task, f"output={tmp_path / 'whole'}"))
    config = of_task(task, "checkpoint_seconds=0")
    assert stopped(config, "step", times=3) is None
    resumed = train(config)
    assert (losses(resumed), resumed["test"]) == (losses(whole), whole["test"])


@pytest.mark.cluster
def test_two_workers_take_the_same_steps_as_one(of_task, tmp_path, monkeypatch):
    with private_ray(cpus=2):
        for task in ("edge", "link", "graph"):
            # Lone graphs leave a worker empty. Adam soon spreads their rounding errors, so one epoch.
            batches = ["gnn.batch_size=1", "gnn.epochs=1"] if task == "graph" else ["gnn.batch_size=64"]
            plain = ["gnn.optimizer=adam", "gnn.lr=1e-4", *batches]
            one, two = (
                train(of_task(task, *plain, f"workers={n}", f"output={tmp_path / task}{n}")) for n in (0, 2)
            )
            assert_allclose(losses(two), losses(one), rtol=5e-3)

        monkeypatch.chdir(tmp_path)  # Ray's processes stay where it was started
        config = of_task("link", "workers=1", "storage=disk", "cache=cache", "output=relative")
        config = config.with_data(nodes=Path("nodes.csv"), edges=Path("edges.csv"))
        assert train(config)["digests"]["data"] == load_dataset(config).digest()


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ("task=link method=ld", "method ld does not fit task=link"),
        ("task=graph method=joint", "choose frozen"),
        ("task=edge blend=true", "blend needs labelled nodes"),
        ("task=graph gnn.name=sign", "task=graph takes gnn.name=sage, gcn, gin"),
        ("gnn.name=gin", "gin is for task=graph"),
        ("gnn.head=dot", "gnn.head is for task=edge or link"),
        ("task=link metric=rmse", "has no regression"),
        ("data.targets=diameter", "can be pagerank, clustering"),
        ("data.split_by=scaffold", "needs molecules"),
        ("data.split_by=time", "needs the column of each time"),
        ("metric=mrr", "mrr does not fit these labels"),
        ("metric=rmse", "label is 'sport', not a number"),
        ("task=edge", "edges.csv has no column 'label'"),
        ("task=graph", "nodes.csv has no column 'graph'"),
    ],
)
def test_a_task_that_does_not_fit_is_refused(recipe, settings, reason):
    with pytest.raises(UserError, match=re.escape(reason)):
        train(load_config(recipe, settings.split()))


def test_a_dataset_has_its_own_task():
    assert validate({"data": {"name": "tu/MUTAG"}}).task == "graph"
    with pytest.raises(UserError, match="this data is for task=link, not node"):
        validate({"data": {"name": "ogbl-ddi"}, "task": "node"})
