"""Loaders for the Planetoid, NELL and TU datasets."""

import tarfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from pickle import UnpicklingError
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa

from lmgnn.config import Config
from lmgnn.data.features import Features
from lmgnn.data.raw import Raw
from lmgnn.datasets.ogb import reading
from lmgnn.errors import UserError
from lmgnn.io.pickles import load_data_pickle
from lmgnn.io.tables.table import Table

BROKEN = (ValueError, IndexError, RuntimeError, TypeError, AttributeError, UnpicklingError)
PLANETOID_VALID = 500  # validation nodes, which follow the training nodes


def read_planetoid(run: Config, paths: list[Path]) -> Raw:
    """Read a Planetoid dataset or NELL with its public split. Each row of features is normalised to sum 1."""
    from scipy.sparse import csr_matrix, vstack

    name, path = str(run.data.name), paths[0].parent if paths[0].name.startswith("ind.") else paths[0]
    prefix = "nell.0.001" if name == "nell" else name
    with _folder_of(f"ind.{prefix}.x", path) as folder:
        parts = {}
        for part in ("allx", "tx", "y", "ally", "ty", "graph"):
            with (folder / f"ind.{prefix}.{part}").open("rb") as stream:
                parts[part] = load_data_pickle(stream)
        # The first nodes are in order. The test nodes have their numbers in a file, and the rest are blank.
        tested = np.loadtxt(folder / f"ind.{prefix}.test.index", np.int64, ndmin=1)
        nodes = np.r_[np.arange(parts["allx"].shape[0]), tested]
        count = max(nodes.max() + 1, len(parts["graph"]))
        x = vstack([csr_matrix(parts["allx"]), csr_matrix(parts["tx"])], dtype=np.float32).tocsr()
        x.check_format()
        x = x.tocoo()
        totals = np.bincount(nodes[x.row], x.data, count)
        features = np.zeros((count, x.shape[1]), np.float16)
        features[nodes[x.row], x.col] = x.data / totals[nodes[x.row]]
        classes = np.zeros(count, np.int64)
        classes[nodes] = np.concatenate([parts["ally"], parts["ty"]]).argmax(axis=1)
        edges = [(dst, src) for src, ends in parts["graph"].items() for dst in ends if src != dst]
        dst, src = np.unique(np.array(edges, np.int64), axis=0).T
        if min(src.min(), dst.min(), tested.min()) < 0 or max(src.max(), dst.max()) >= count:
            raise ValueError("an edge leads to a node that is not listed")
    split, trained = np.full(count, "none", "U5"), len(parts["y"])
    split[tested], split[trained : trained + PLANETOID_VALID], split[:trained] = "test", "valid", "train"
    labels = pa.array(classes, mask=(totals == 0) & (split == "none"))
    return Raw(
        pa.array(np.arange(len(labels))),
        src,
        dst,
        Table(name, pa.table({"label": labels, "split": split})),
        edges=Table(name, pa.table({"src": src})),
        node_features=Features.ready(features),
        columns={"node_features": ("x",)},
    )


def read_tu(run: Config, paths: list[Path]) -> Raw:
    """Read a TU dataset. Node and edge labels become one-hot features.

    Node attributes are used only if `data.node_features` is set or the nodes have no labels.
    """
    from torch_geometric.io import read_tu_data

    config, name, path = run.data, str(run.data.name).removeprefix("tu/"), paths[0]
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
    """Yield the folder that contains `file`, under `path`. An archive is unpacked to a temporary folder."""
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
