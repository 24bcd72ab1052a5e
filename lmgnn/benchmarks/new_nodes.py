"""The accuracy and latency of `predict` on unseen nodes: the test nodes, left out of the training graph."""

import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lmgnn.config import Config
from lmgnn.data.dataset import Dataset
from lmgnn.data.fields import read_ends
from lmgnn.data.inputs import read_inputs
from lmgnn.data.metrics import score
from lmgnn.data.tables import Tables
from lmgnn.errors import UserError
from lmgnn.io.sharded import Array
from lmgnn.io.tables.table import TEXT, Table
from lmgnn.pipeline import driver
from lmgnn.report.console import ConsoleLog
from lmgnn.serving.run import Run
from lmgnn.tasks.loading import load_dataset

REQUEST, REQUESTS = 100, 5


def benchmark(config: Config, display: ConsoleLog) -> dict[str, Any]:
    if not config.data.nodes:
        raise UserError("predict needs data.nodes and data.edges.")
    nodes, edges, _ = tables = read_inputs(config.data, config.data.nodes, config.data.edges)
    data = load_dataset(config, tables)
    if (
        not data.labels_nodes
        or data.regression
        or not len(data.test)
        or not config.data.split
        or config.data.split not in nodes
    ):
        raise UserError("predict needs classes of nodes, and a split column with test nodes.")
    ends = np.stack(
        [pc.index_in(e.cast(TEXT), data.ids.cast(TEXT)) for e in read_ends(edges, config.data).values()]
    )
    old = ~np.isin(np.arange(len(nodes)), data.test.rows)

    def request(new: Array) -> tuple[pa.Table, pa.Table]:
        """Return the tables of the `new` nodes, and of their edges to each other and the training graph."""
        is_new = np.isin(ends, new)
        is_known = is_new.any(axis=0) & (is_new | old[ends]).all(axis=0)
        return nodes.cells.take(new), edges.cells.filter(is_known)

    with TemporaryDirectory(prefix="lmgnn-") as folder:
        seen = (
            Table(nodes.name, nodes.cells.filter(old)),
            Table(edges.name, edges.cells.filter(old[ends].all(axis=0))),
        )
        settings = {"output": Path(folder, "run"), "report": False}
        metric = driver.train(config.model_copy(update=settings), display, tables=Tables(*seen))["metric"]
        run, seconds = Run(Path(folder, "run"), display=ConsoleLog.silent()), []
        shuffled = np.random.default_rng(0).permutation(data.test.rows)
        for new in np.array_split(shuffled, range(REQUEST, len(shuffled), REQUEST))[:REQUESTS]:
            asked, start = request(new), time.perf_counter()
            run.predict(*asked)
            seconds.append(time.perf_counter() - start)
        test = _score(metric, run.predict(*request(data.test.rows), workers=0), data)
    display.say(
        f"{metric} of the {len(data.test):,} test nodes, brought in by predict: {test:.4f}",
        f"{REQUEST} new nodes: {seconds[0]:.2f} s at first, and a median of {median(seconds):.2f} s",
    )
    return {"name": "predict", "ratios": {}, "metric": metric, "test": test, "seconds": seconds}


def _score(metric: Any, predictions: pa.Table, data: Dataset) -> float:
    chances = np.stack([column.to_numpy() for column in predictions["scores"].flatten()], axis=1).clip(
        1e-30, 1 - 1e-7
    )
    return (
        score(metric, np.log(chances / (1 - chances) if data.multilabel else chances), data.test.labels)
        or 0.0
    )
