"""Loading of the dataset that a config names, with the examples of its task."""

from dataclasses import replace
from pathlib import Path

from lmgnn.config import Config
from lmgnn.config.variants import resolve
from lmgnn.data.dataset import Dataset
from lmgnn.data.raw import Raw
from lmgnn.data.splits import format1
from lmgnn.data.tables import Tables
from lmgnn.datasets.published import locate
from lmgnn.tasks.task import task_class


def load_dataset(config: Config, tables: Tables | None = None) -> Dataset:
    """Read the dataset that `config` names, or take these `tables`, and split it."""
    found = read_source(config, tables)
    return found if isinstance(found, Dataset) else assemble(found, config)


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
