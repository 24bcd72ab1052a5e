import json

import numpy as np
import pytest

from lmgnn.artifacts.summary import summarize
from lmgnn.errors import UserError
from lmgnn.experiments.seeds import train_seeds
from lmgnn.pipeline.driver import train
from tests.support import topic_graph, write_tables


def test_seeds_are_summarised_by_mean_and_unbiased_deviation(configure, tmp_path):
    quick = ["method=frozen", "gnn.epochs=1", "gnn.lr=1e-4", "blend=false"]
    runs = train_seeds(configure(*quick, "seed=4"), 3)
    tests = [json.loads((run / "metrics.json").read_text())["test"] for run in runs]
    assert len(set(tests)) > 1
    assert summarize(runs).startswith("accuracy over seeds 4, 5, 6\nvalid ")
    assert summarize(runs).endswith(f"test  {np.mean(tests):.4f} ± {np.std(tests, ddof=1):.4f}")

    written = [(run / "metrics.json").read_text() for run in runs]
    assert train_seeds(configure(*quick, "seed=4"), 3) == runs
    assert [(run / "metrics.json").read_text() for run in runs] == written
    with pytest.raises(UserError, match="already holds a run"):
        train_seeds(configure(*quick, "seed=3", "gnn.dropout=0"), 2)
    assert not (tmp_path / "run" / "seed-3").exists()
    with pytest.raises(UserError, match="same seed"):
        summarize([*runs, runs[0]])
    train(other := configure(*quick, "gnn.name=gcn", f"output={tmp_path / 'other'}"))
    with pytest.raises(UserError, match=r"differ in gnn\.name"):
        summarize([*runs, other.output])


def test_seeds_may_split_differently_but_need_the_same_data(configure, tmp_path):
    quick, (nodes, edges) = ["method=frozen", "gnn.epochs=1", "data.split=null"], topic_graph()
    runs = train_seeds(configure(*quick), 2)
    assert summarize(runs).startswith("accuracy over seeds 0, 1")
    write_tables(tmp_path, nodes | {"label": nodes["label"][::-1]}, edges)
    with pytest.raises(UserError, match="differ in their data"):
        summarize([*runs, *train_seeds(configure(*quick, "seed=2"), 1)])
