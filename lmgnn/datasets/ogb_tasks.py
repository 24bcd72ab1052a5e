"""Loaders for OGB's molecule and link datasets, from their raw files."""

import gzip
from dataclasses import replace
from io import BytesIO
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from pyarrow import csv

from lmgnn.config import Config
from lmgnn.data import structure
from lmgnn.data.dataset import Dataset
from lmgnn.data.features import Features
from lmgnn.data.links import link_examples
from lmgnn.data.molecules import as_raw
from lmgnn.data.raw import Raw
from lmgnn.data.splits.splitters import Split
from lmgnn.datasets.ogb import Folder, columns_of, opened, reading
from lmgnn.errors import UserError
from lmgnn.graph.csr import Graph
from lmgnn.io.sharded import Array
from lmgnn.io.tables.table import Table


def read_molecules(run: Config, paths: list[Path]) -> Raw:
    name, path, metric = str(run.data.name), paths[0], run.data.spec.metric
    with opened(path) as folder:
        atoms, bonds, ends, sizes, edges = (
            np.stack(columns_of(folder / "raw" / f"{file}.csv.gz", pa.int64()), axis=1)
            for file in ("node-feat", "edge-feat", "edge", "num-node-list", "num-edge-list")
        )
        files = (folder / "split" / "scaffold" / f"{part}.csv.gz" for part in Split._fields)
        parts = Split(*(columns_of(file, pa.int64())[0] for file in files)).parts(len(sizes))
        with reading(file := folder / "mapping" / "mol.csv.gz"), file.open("rb") as stream:
            cells = csv.read_csv(gzip.open(stream))
    if (len(atoms), len(bonds), len(cells)) != (sizes.sum(), edges.sum(), len(sizes)):
        raise UserError(f"The files of {path} disagree on the numbers of atoms, bonds or molecules.")
    labels = tuple(each for each in cells.column_names if each not in ("smiles", "mol_id"))
    table = Table(name, cells.append_column("split", pa.array(np.array([*Split._fields, "none"])[parts])))
    columns = {"label": labels, "regression": metric == "rmse"}
    ids = pa.array(np.arange(len(sizes)))
    return as_raw(table, ids, atoms, bonds, ends.T, sizes[:, 0], edges[:, 0], metric=metric, columns=columns)


def load_links(config: Config, paths: list[Path]) -> Dataset:
    """Load an OGB link dataset with its official negatives.

    OGB's rules let validation edges pass messages at test time in ogbl-collab only.
    """
    name, path = str(config.data.name), paths[0]
    kind, metric = str(config.data.spec.split), config.data.spec.metric
    with opened(path) as folder:
        count = int(columns_of(folder / "raw" / "num-node-list.csv.gz", pa.int64())[0][0])
        train = np.stack(columns_of(folder / "raw" / "edge.csv.gz", pa.int32()), axis=1)
        held_out = [_links(folder / "split" / kind / f"{part}.pt") for part in ("valid", "test")]
        has_features = (file := folder / "raw" / "node-feat.csv.gz").exists()
        features = (
            Features.scale(columns_of(file, pa.float32()), robust=config.data.robust_scaling)
            if has_features
            else None
        )
    pairs, valid, test = link_examples(*held_out)
    if min(train.min(), pairs.ends.min()) < 0 or max(train.max(), pairs.ends.max()) >= count:
        raise UserError(f"{path} has an edge to a node that it does not list.")

    def graph(*edges: Array) -> Graph:
        src, dst = np.concatenate(edges).T
        return Graph.from_edges(src, dst, count, config.data.directed)

    messages = dict.fromkeys(["train", "valid", "test"], graph(train))
    if name == "ogbl-collab":
        messages["test"] = graph(train, held_out[0][0])
    ids = pa.array(np.arange(count))
    whole = graph(train, *(each[0] for each in held_out))
    none = valid.sample(0)
    data = Dataset(ids, None, whole, pa.array(["link"]), none, valid, test, task="link", pairs=pairs)
    data = replace(
        data, messages=messages, metric=metric, columns={"node_features": ("x",) if features else ()}
    )
    if features:
        return data.with_features(features, None)
    return replace(data, node_features=structure.stand_ins("link", ids, whole.degrees))


def _links(file: Folder) -> tuple[Array, Array]:
    """Return a split's positive and negative pairs, each [pairs, 2]. Only arrays are unpickled from it."""
    rebuild: Any = np.empty(0).__reduce__()[0]
    allowed: list[Any] = [(rebuild, f"numpy.{core}.multiarray._reconstruct") for core in ("core", "_core")]
    allowed += [np.ndarray, np.dtype, *(type(np.dtype(kind)) for kind in ("i4", "i8", "f4", "f8"))]
    try:
        with reading(file), torch.serialization.safe_globals(allowed):
            found = {
                key: np.asarray(each)
                for key, each in torch.load(BytesIO(file.read_bytes()), weights_only=True).items()
            }
    except (UnpicklingError, RuntimeError) as error:
        raise UserError(
            f"{file} is not a split of OGB's: it is damaged, or holds more than arrays."
        ) from error
    if "edge" in found:
        return found["edge"], found["edge_neg"]
    sources, negatives = found["source_node"], found["target_node_neg"]
    positives = np.stack([sources, found["target_node"]], axis=1)
    return positives, np.stack([sources.repeat(negatives.shape[1]), negatives.ravel()], axis=1)
