"""Loading of the dataset that a config names."""

from dataclasses import replace
from pathlib import Path

from lmgnn.config import Config
from lmgnn.config.variants import resolve
from lmgnn.data.assembly import assemble
from lmgnn.data.dataset import Dataset
from lmgnn.data.inputs import read_inputs
from lmgnn.data.molecules import from_smiles, read_drugood
from lmgnn.data.raw import Raw
from lmgnn.data.tables import Tables, from_tables
from lmgnn.datasets.published import locate
from lmgnn.datasets.stdlib import stdlib_tables
from lmgnn.datasets.synthetic import synthetic_tables
from lmgnn.errors import UserError
from lmgnn.io.download import Download
from lmgnn.io.paths import each_path


def downloads(config: Config) -> list[Download]:
    """Return the downloads that must be fetched before `load_dataset`."""
    return [file for file in locate(config) if isinstance(file, Download)]


def load_dataset(config: Config, tables: Tables | None = None) -> Dataset:
    """Read the dataset that `config` names, or take these `tables`, and split it."""
    found = from_tables(tables, config) if tables else read_source(config)
    return found if isinstance(found, Dataset) else assemble(found, config)


def read_source(config: Config) -> Raw | Dataset:
    """Call the dataset's loader. It returns a `Dataset` for an official node or link split, or else `Raw`."""
    paths = [file if isinstance(file, Path) else file.path for file in locate(config)]
    found: Raw | Dataset = resolve(config.data.spec.loader)(config, paths)
    return found


def read_tables(config: Config, paths: list[Path]) -> Raw:
    data = config.data
    if data.name == "python":
        raise UserError("Those tables were passed in Python. Set data.name=null, data.nodes and data.edges.")
    return from_tables(read_inputs(data, data.nodes, data.edges, data.graphs), config)


def read_stdlib(config: Config, paths: list[Path]) -> Raw:
    return from_tables(Tables(*stdlib_tables()), config)


def read_synthetic(config: Config, paths: list[Path]) -> Raw:
    return from_tables(Tables(*synthetic_tables(config.data.synthetic)), config)


def read_assays(config: Config, paths: list[Path]) -> Raw:
    """Read one of DrugOOD's JSON files."""
    raw = from_smiles(read_drugood(each_path(config.data.graphs)[0]), config.data)
    return replace(raw, metric="roc_auc" if config.data.label == ("cls_label",) else None)
