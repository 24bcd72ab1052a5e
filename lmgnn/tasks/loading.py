"""Loading of the dataset that a config names, with the examples of its task."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from lmgnn.config import Config, DataConfig
from lmgnn.config.variants import resolve
from lmgnn.data.dataset import Dataset
from lmgnn.data.fields import some_ids
from lmgnn.data.raw import Raw
from lmgnn.data.splits import format1
from lmgnn.data.tables import Tables, row_numbers
from lmgnn.datasets.published import locate
from lmgnn.errors import UserError
from lmgnn.io.digest import digest
from lmgnn.io.tables.files import read_table
from lmgnn.io.tables.layout import Layout
from lmgnn.tasks.task import task_class


def load_dataset(config: Config, tables: Tables | None = None) -> Dataset:
    """Read the dataset that `config` names, or take these `tables`, and split it."""
    found = read_source(config, tables)
    data = found if isinstance(found, Dataset) else assemble(found, config)
    return data if config.data.predict_for == "all" else _with_chosen(data, config.data)


def read_source(config: Config, tables: Tables | None = None) -> Raw | Dataset:
    """Read the data. Return a `Dataset` for an official node or link split, or else `Raw`."""
    paths = [file if isinstance(file, Path) else file.path for file in locate(config)]
    found: Tables | Raw | Dataset = tables or resolve(config.data.spec.loader)(config, paths)
    return task_class(config).builder.read(found, config) if isinstance(found, Tables) else found


def assemble(raw: Raw, config: Config) -> Dataset:
    raw = raw.in_graph_order()
    if config.format == 1:
        raw = format1.migrate(raw, config.with_data(**raw.columns))
    builder = task_class(config).builder(raw, config.with_data(**raw.columns))
    return replace(builder.build(), metric=raw.metric, columns=raw.columns, source_digest=builder.digest())


def _with_chosen(data: Dataset, config: DataConfig) -> Dataset:
    """Choose the nodes of every split, and any that the table `data.predict_for` lists."""
    is_chosen = np.zeros(len(data.ids), bool)
    if not isinstance(config.predict_for, str):
        if not (config.predict_for.suffix or config.predict_for.exists()):
            raise UserError(
                f"data.predict_for is all, labelled or a table, and {config.predict_for} is none."
            )
        table = read_table(config.predict_for, Layout("nodes", [[config.id]], columns=[config.id]))
        ids = some_ids(table, config.id, None)
        is_chosen[row_numbers(table, config.id, ids, data.ids, "the graph")] = True
        data = replace(data, source_digest=digest(data.digest(), np.flatnonzero(is_chosen)))
    for part in filter(None, (data.train, data.valid, data.test, data.in_distribution)):
        is_chosen[part.rows] = True
    return replace(data, chosen=np.flatnonzero(is_chosen))
