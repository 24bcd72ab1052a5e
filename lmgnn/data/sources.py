"""The dataset that a config asks for."""

from pathlib import Path

from lmgnn.config import Config
from lmgnn.data.dataset import Dataset
from lmgnn.data.download import Download
from lmgnn.data.given import given_tables
from lmgnn.data.ogb import LAYOUTS, load_ogb
from lmgnn.data.ogb_files import locate
from lmgnn.data.stdlib import stdlib_tables
from lmgnn.data.synthetic import synthetic_tables
from lmgnn.data.tables import from_tables
from lmgnn.errors import UserError


def downloads(config: Config) -> list[Download]:
    """What must be fetched before `load_dataset`."""
    return (
        [file for file in locate(config) if isinstance(file, Download)] if config.data.name in LAYOUTS else []
    )


def load_dataset(config: Config) -> Dataset:
    data = config.data
    if data.name in LAYOUTS:
        graph, *attributes = (file if isinstance(file, Path) else file.path for file in locate(config))
        return load_ogb(data, graph, attributes)
    if data.nodes and data.edges:
        return from_tables(*given_tables(data, data.nodes, data.edges), config)
    if data.name == "python":
        raise UserError("Those tables were passed in Python. Set data.name=null, data.nodes and data.edges.")
    return from_tables(
        *(stdlib_tables() if data.name == "stdlib" else synthetic_tables(data.synthetic)), config
    )
