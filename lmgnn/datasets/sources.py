"""The dataset that a config asks for."""

from dataclasses import replace
from pathlib import Path

from lmgnn.config import Config, catalogue
from lmgnn.data.assembly import assemble
from lmgnn.data.dataset import Dataset
from lmgnn.data.inputs import given_tables
from lmgnn.data.molecules import from_smiles, read_drugood
from lmgnn.data.raw import Raw
from lmgnn.data.tables import Tables, from_tables
from lmgnn.datasets.classics import read_planetoid, read_tu
from lmgnn.datasets.motifs import generate
from lmgnn.datasets.ogb import load_ogb
from lmgnn.datasets.ogb_tasks import load_links, read_molecules
from lmgnn.datasets.published import locate
from lmgnn.datasets.shifted import build_cmnist, read_sentences
from lmgnn.datasets.stdlib import stdlib_tables
from lmgnn.datasets.synthetic import synthetic_tables
from lmgnn.errors import UserError
from lmgnn.io.download import Download
from lmgnn.io.paths import each_path


def downloads(config: Config) -> list[Download]:
    """What must be fetched before `load_dataset`."""
    files = locate(config) if catalogue.is_published(config.data.name) else []
    return [file for file in files if isinstance(file, Download)]


def load_dataset(config: Config, tables: Tables | None = None) -> Dataset:
    if config.data.name in catalogue.OGB_FEATURES:
        graph, *attributes = _paths(config)
        return load_ogb(config.data, graph, attributes)
    if config.data.name in catalogue.LINKS:
        return load_links(config, _paths(config)[0])
    return assemble(from_tables(tables, config) if tables else read_raw(config), config)


def read_raw(config: Config) -> Raw:
    data, name = config.data, str(config.data.name)
    if name in catalogue.PLANETOID:
        first = _paths(config)[0]
        return read_planetoid(name, first.parent if first.name.startswith("ind.") else first)
    if catalogue.is_tu(name):
        return read_tu(name.removeprefix("tu/"), _paths(config)[0], data)
    if name in catalogue.MOLECULES:
        return read_molecules(name, _paths(config)[0])
    if name in catalogue.MOTIFS:
        return generate(data)
    if name in catalogue.USERS_FILES:
        return build_cmnist(data) if name == "cmnist" else read_sentences(data)
    if name == "drugood" and data.graphs:
        return replace(
            from_smiles(read_drugood(each_path(data.graphs)[0]), data),
            metric="roc_auc" if data.label == ("cls_label",) else None,
        )
    if name in catalogue.GENERATED:
        return from_tables(
            Tables(*(stdlib_tables() if name == "stdlib" else synthetic_tables(data.synthetic))), config
        )
    if name == "python":
        raise UserError("Those tables were passed in Python. Set data.name=null, data.nodes and data.edges.")
    return from_tables(given_tables(data, data.nodes, data.edges, data.graphs), config)


def _paths(config: Config) -> list[Path]:
    return [file if isinstance(file, Path) else file.path for file in locate(config)]
