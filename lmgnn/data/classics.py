"""Planetoid, NELL and the TU datasets, by PyG's readers."""

import tarfile
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from pickle import UnpicklingError
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa

from lmgnn.config import DataConfig
from lmgnn.data.features import Features
from lmgnn.data.ogb import reading
from lmgnn.data.raw import Raw
from lmgnn.data.table import Table
from lmgnn.errors import UserError

BROKEN = (ValueError, IndexError, RuntimeError, UnpicklingError)


def read_planetoid(name: str, path: Path) -> Raw:
    """Each row of features sums to 1. NELL's columns that only name a relation's node are left out."""
    from torch_geometric.io.planetoid import read_file, read_planetoid_data

    prefix = "nell.0.001" if name == "nell" else name
    with _folder_of(f"ind.{prefix}.x", path) as folder, warnings.catch_warnings(action="ignore"):
        data, width = read_planetoid_data(str(folder), prefix), read_file(str(folder), prefix, "x").shape[1]
    x = data.x.to_sparse_coo().coalesce()
    (rows, columns), values = x.indices().numpy(), x.values().numpy()
    rows, columns, values = (each[columns < width] for each in (rows, columns, values))
    totals, features = np.bincount(rows, values, len(data.y)), np.zeros((len(data.y), width), np.float16)
    features[rows, columns] = values / totals[rows]

    masks = [data[f"{part}_mask"].numpy() for part in ("train", "val", "test")]
    split = np.select(masks, ["train", "valid", "test"], "none")
    labels = pa.array(data.y.numpy(), mask=(totals == 0) & (split == "none"))  # PyG gives such filler class 0
    nodes = Table(name, pa.table({"label": labels, "split": split}))
    src, dst = data.edge_index.numpy()
    return Raw(
        pa.array(np.arange(len(labels))),
        src,
        dst,
        nodes,
        edges=Table(name, pa.table({"src": src})),
        node_features=Features.ready(features),
        columns={"node_features": ("x",)},
    )


def read_tu(name: str, path: Path, config: DataConfig) -> Raw:
    """Labels of nodes and edges are one-hot features. Attributes of nodes count if asked for, or if alone."""
    from torch_geometric.io import read_tu_data

    with _folder_of(f"{name}_A.txt", path) as folder:
        data, slices, widths = read_tu_data(str(folder), name)
        motifs = None
        if (truth := folder / f"{name}_edge_gt.txt").exists():
            motifs = np.loadtxt(folder / f"{name}_A.txt", int, delimiter=",")[np.loadtxt(truth) > 0].T - 1
    sizes = np.diff(slices["x"]) if "x" in slices else np.array(data._num_nodes)
    edges, firsts = np.diff(slices["edge_index"]), sizes.cumsum() - sizes
    src, dst = data.edge_index.numpy() + firsts[: len(edges)].repeat(edges)
    skipped = 0 if config.node_features or not widths["num_node_labels"] else widths["num_node_attributes"]
    x, of_edges = ([] if each is None else list(each.numpy().T) for each in (data.x, data.edge_attr))
    y = data.y.numpy().reshape(len(sizes), -1)
    labels = {f"label{number or ''}": column for number, column in enumerate(y.T)}
    columns = {
        "label": tuple(labels),
        "regression": y.dtype.kind == "f",
        "node_features": ("x",) * bool(x),
        "edge_features": ("edge_attr",) * bool(of_edges),
    }
    table = Table(name, pa.table(labels))
    return Raw.of_graphs(
        table,
        sizes,
        src,
        dst,
        node_features=x[skipped:],
        edge_features=of_edges,
        motifs=motifs,
        columns=columns,
    )


@contextmanager
def _folder_of(file: str, path: Path) -> Iterator[Path]:
    """The folder that has this file, under a folder or in an archive."""
    with TemporaryDirectory(prefix="lmgnn-") as aside, reading(path):
        if path.suffix == ".zip":
            with zipfile.ZipFile(path) as archive:
                archive.extractall(aside)
        elif path.is_file():
            with tarfile.open(path) as bundle:
                bundle.extractall(aside, filter="data")
        if not (found := next((path if path.is_dir() else Path(aside)).rglob(file), None)):
            raise UserError(f"{path} has no file {file}.")
        try:
            yield found.parent
        except BROKEN as error:
            raise UserError(f"Cannot read {path}: {error}. If it is damaged, fetch it again.") from error
