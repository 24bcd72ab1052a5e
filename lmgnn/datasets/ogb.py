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

from lmgnn.config import Config
from lmgnn.config.catalogue import DATASETS
from lmgnn.data.attributes import join_by_id, read_fasta, read_products, read_titles_and_abstracts
from lmgnn.data.dataset import Dataset, Examples
from lmgnn.data.raw import NO_TABLE, Raw
from lmgnn.data.splits.visibility import Visibility
from lmgnn.errors import UserError
from lmgnn.io.download import BROKEN_ARCHIVE
from lmgnn.io.sharded import Array

Folder = Path | zipfile.Path  # archives are read in place

LAYOUTS = {  # the files of ids and of label names
    "ogbn-arxiv": ("nodeidx2paperid", "labelidx2arxivcategeory"),  # sic
    "ogbn-products": ("nodeidx2asin", "labelidx2productcategory"),
    "ogbn-proteins": ("nodeidx2proteinid", "labelidx2GO"),
}


def load_ogb(run: Config, paths: list[Path]) -> Dataset:
    path, *attributes = paths
    config, name, notes = run.data, str(run.data.name), list[str]()
    with opened(path) as folder:
        ids, classes, parts = read_nodes(name, folder)
        src, dst = columns_of(folder / "raw" / "edge.csv.gz", pa.int32())
        _check_count(folder, "edge", len(src))
        check_ends(folder, len(ids), src, dst)
        of_nodes = _features(folder, "node", len(ids)) if config.node_features else ()
        of_edges = _features(folder, "edge", len(src)) if config.edge_features else ()
    texts = None
    if attributes:
        source = attributes[0].name if len(attributes) == 1 else "the STRING sequences"
        tables = [table for path in attributes for table in _attributes(name, path)]
        texts = join_by_id(ids, tables, source, notes)
    has_directions = name == "ogbn-arxiv"  # the other files list each edge once
    raw = Raw(ids, src, dst, NO_TABLE, texts=texts, node_features=of_nodes, edge_features=of_edges)
    view = Visibility(raw, run.with_data(directed=config.directed and has_directions), notes)
    view.has_directions = has_directions
    return view.dataset(classes, parts)


def read_nodes(name: str, folder: Folder) -> tuple[pa.Array, pa.Array, list[Examples]]:
    """Return the node ids, the class names in OGB's order, and the three splits with their labels."""
    kind, (ids_file, classes_file) = str(DATASETS[name].split), LAYOUTS[name]
    ids, names = (_mapping(folder / "mapping" / f"{file}.csv.gz") for file in (ids_file, classes_file))
    classes = pa.array([text or f"class {i}" for i, text in enumerate(names.to_pylist())], names.type)
    labels = np.stack(columns_of(folder / "raw" / "node-label.csv.gz", pa.int16()), axis=1)
    _check_count(folder, "node", len(ids), len(labels))
    return ids, classes, read_splits(folder, kind, labels[:, 0] if labels.shape[1] == 1 else labels)


def read_splits(folder: Folder, kind: str, labels: Array) -> list[Examples]:
    """Return the three splits, given each node's class [nodes] or labels [nodes, labels]."""
    files = (folder / "split" / kind / f"{part}.csv.gz" for part in ("train", "valid", "test"))
    splits = [np.sort(columns_of(file, pa.int64())[0]) for file in files]
    return [Examples(nodes, labels[nodes].astype(np.int64 if labels.ndim == 1 else bool)) for nodes in splits]


def check_ends(folder: Folder, count: int, *ends: Array) -> None:
    if any(each.min() < 0 or each.max() >= count for each in ends):
        raise UserError(f"{folder} has an edge to a node that it does not list.")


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


def _features(folder: Folder, kind: str, count: int) -> list[Array]:
    columns = columns_of(folder / "raw" / f"{kind}-feat.csv.gz", pa.float32())
    _check_count(folder, kind, count, len(columns[0]))
    return columns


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
