"""Loaders for the user's tables and for the datasets that need no download."""

from dataclasses import replace
from pathlib import Path

from lmgnn.config import Config
from lmgnn.data.inputs import read_inputs
from lmgnn.data.molecules import from_smiles, read_drugood
from lmgnn.data.raw import Raw
from lmgnn.data.tables import Tables
from lmgnn.datasets.stdlib import stdlib_tables
from lmgnn.datasets.synthetic import synthetic_tables
from lmgnn.errors import UserError
from lmgnn.io.paths import each_path


def read_tables(config: Config, paths: list[Path]) -> Tables:
    data = config.data
    if data.name == "python":
        raise UserError("Those tables were passed in Python. Set data.name=null, data.nodes and data.edges.")
    return read_inputs(data, data.nodes, data.edges, data.graphs)


def read_stdlib(config: Config, paths: list[Path]) -> Tables:
    return Tables(*stdlib_tables())


def read_synthetic(config: Config, paths: list[Path]) -> Tables:
    return Tables(
        *synthetic_tables(config.data.synthetic, config.format > 1, config.encoder.name is not None)
    )


def read_assays(config: Config, paths: list[Path]) -> Raw:
    """Read one of DrugOOD's JSON files."""
    raw = from_smiles(read_drugood(each_path(config.data.graphs)[0]), config.data)
    return replace(raw, metric="roc_auc" if config.data.label == ("cls_label",) else None)
