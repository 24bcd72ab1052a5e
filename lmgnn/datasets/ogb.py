"""Loaders for ogbn-arxiv, ogbn-products and ogbn-proteins, with their official splits and raw attributes."""

import gzip
import tarfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv

from lmgnn.config import Config, DataConfig
from lmgnn.config.catalogue import DATASETS
from lmgnn.data.attributes import join_by_id, read_fasta, read_products, read_titles_and_abstracts
from lmgnn.data.dataset import Dataset, Examples
from lmgnn.data.features import Features
from lmgnn.datasets.cache import cached
from lmgnn.errors import UserError
from lmgnn.graph.csr import Graph
from lmgnn.io.download import BROKEN_ARCHIVE
from lmgnn.io.sharded import Array

Folder = Path | zipfile.Path  # archives are read in place

LAYOUTS = {  # the files of ids and of label names
    "ogbn-arxiv": ("nodeidx2paperid", "labelidx2arxivcategeory"),  # sic
    "ogbn-products": ("nodeidx2asin", "labelidx2productcategory"),
    "ogbn-proteins": ("nodeidx2proteinid", "labelidx2GO"),
}


def load_ogb(run: Config, paths: list[Path]) -> Dataset:
    config, (graph, *attributes) = run.data, paths
    sources = [
        file for path in (graph, *attributes) for file in ([path] if path.is_file() else path.rglob("*.gz"))
    ]
    settings = config.model_dump_json(
        include={"directed", "node_features", "edge_features", "robust_scaling", "repeated_edges"}
    )
    return cached(str(config.name), settings, sources, lambda: _parse(config, graph, attributes))


def read_nodes(name: str, folder: Folder) -> tuple[pa.Array, pa.Array, list[Examples]]:
    """Return the node ids, the class names in OGB's order, and the three splits with their labels."""
    kind, (ids_file, classes_file) = str(DATASETS[name].split), LAYOUTS[name]
    ids, names = (_mapping(folder / "mapping" / f"{file}.csv.gz") for file in (ids_file, classes_file))
    classes = pa.array([text or f"class {i}" for i, text in enumerate(names.to_pylist())], names.type)
    labels = np.stack(columns_of(folder / "raw" / "node-label.csv.gz", pa.int16()), axis=1)
    _check_count(folder, "node", len(ids), len(labels))
    labels = labels[:, 0].astype(np.int64) if labels.shape[1] == 1 else labels.astype(bool)

    files = (folder / "split" / kind / f"{part}.csv.gz" for part in ("train", "valid", "test"))
    splits = [np.sort(columns_of(file, pa.int64())[0]) for file in files]
    return ids, classes, [Examples(nodes, labels[nodes]) for nodes in splits]


def _parse(config: DataConfig, path: Path, attributes: list[Path]) -> Dataset:
    name, notes = str(config.name), list[str]()
    with opened(path) as folder:
        ids, classes, (train, valid, test) = read_nodes(name, folder)
        src, dst = columns_of(folder / "raw" / "edge.csv.gz", pa.int32())
        _check_count(folder, "edge", len(src))
        if min(src.min(), dst.min()) < 0 or max(src.max(), dst.max()) >= len(ids):
            raise UserError(f"{folder} has an edge to a node that it does not list.")
        of_nodes = _features(folder, "node", len(ids), config) if config.node_features else None
        of_edges = _features(folder, "edge", len(src), config) if config.edge_features else None
    # Only arxiv's edges have a direction; the other files list each edge once.
    directed = config.directed and name == "ogbn-arxiv"
    graph = Graph.from_edges(
        src, dst, len(ids), directed, of_edges.values if of_edges else None, repeats=config.repeated_edges
    )
    if name == "ogbn-arxiv" and not directed:
        graph = graph.with_directions(src, dst)

    texts = None
    if attributes:
        source = attributes[0].name if len(attributes) == 1 else "the STRING sequences"
        texts = join_by_id(
            ids, [table for path in attributes for table in _attributes(name, path)], source, notes
        )
    return Dataset(ids, texts, graph, classes, train, valid, test, notes).with_features(of_nodes, of_edges)


def _attributes(name: str, path: Path) -> Iterator[pa.Table]:
    if name == "ogbn-proteins":
        yield read_fasta(path)
    elif name == "ogbn-arxiv":
        with reading(path):
            yield read_titles_and_abstracts(path)
    else:
        with opened(path) as folder:
            for part in ("trn", "tst"):
                with reading(file := folder / f"{part}.json.gz"), file.open("rb") as stream:
                    yield read_products(stream)


def _features(folder: Folder, kind: str, count: int, config: DataConfig) -> Features:
    columns = columns_of(folder / "raw" / f"{kind}-feat.csv.gz", pa.float32())
    _check_count(folder, kind, count, len(columns[0]))
    return Features.scale(columns, robust=config.robust_scaling)


def columns_of(file: Folder, kind: pa.DataType) -> list[Array]:
    """Read the columns of a gzipped CSV file without a header, as arrays of type `kind`."""
    with reading(file), file.open("rb") as stream:
        options = csv.ConvertOptions(default_column_type=kind, null_values=[])
        table = csv.read_csv(
            gzip.open(stream), csv.ReadOptions(autogenerate_column_names=True), None, options
        )
    return [column.to_numpy() for column in table.columns]


def _mapping(file: Folder) -> pa.Array:
    """Return a mapping file's second column, sorted by its first. Ignore a third, which other tools add."""
    with reading(file), file.open("rb") as stream:
        table = csv.read_csv(
            gzip.open(stream), None, None, csv.ConvertOptions(default_column_type=pa.large_string())
        )
        return table.column(1).take(np.argsort(table.column(0).cast(pa.int64()))).combine_chunks()


def _check_count(folder: Folder, kind: str, *counts: int) -> None:
    stated = int(columns_of(folder / "raw" / f"num-{kind}-list.csv.gz", pa.int64())[0][0])
    if wrong := [count for count in counts if count != stated]:
        raise UserError(f"{folder} should have {stated:,} {kind}s, but one of its files has {wrong[0]:,}.")


@contextmanager
def opened(path: Path) -> Iterator[Folder]:
    """Yield `path` if it is a folder, or else the top folder of the zip archive."""
    with reading(path):
        if path.is_dir():
            yield path
            return
        with zipfile.ZipFile(path) as archive:
            folders = [entry for entry in zipfile.Path(archive).iterdir() if entry.is_dir()]
            yield next((entry for entry in folders if entry.name != "__MACOSX"), zipfile.Path(archive))


@contextmanager
def reading(file: Folder) -> Iterator[None]:
    """Turn the errors of reading a missing or damaged `file` into `UserError`."""
    try:
        yield
    except FileNotFoundError as error:
        raise UserError(
            f"{error.filename or error} is missing. Fetch and unpack its archive again."
        ) from error
    except (OSError, pa.ArrowException, tarfile.TarError, *BROKEN_ARCHIVE) as error:
        raise UserError(f"Cannot read {file}: {error}. If it is damaged, fetch it again.") from error
