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
from lmgnn.data.dataset import Dataset
from lmgnn.data.links import link_examples
from lmgnn.data.molecules import as_raw
from lmgnn.data.raw import NO_TABLE, Raw
from lmgnn.data.splits.splitters import TEST, TRAIN, VALID, Split
from lmgnn.data.splits.visibility import Visibility
from lmgnn.data.structure import ID_INPUTS
from lmgnn.datasets.ogb import Folder, check_ends, columns_of, opened, reading
from lmgnn.errors import UserError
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
        file = folder / "raw" / "node-feat.csv.gz"
        features = columns_of(file, pa.float32()) if file.exists() else ()
    pairs, valid, test = link_examples(*held_out)
    check_ends(path, count, train, pairs.ends)
    edges = [train, *(positives for positives, _ in held_out)]
    src, dst = np.concatenate(edges).T
    parts = np.repeat(np.array([TRAIN, VALID, TEST], np.int8), list(map(len, edges)))
    raw = Raw(pa.array(np.arange(count)), src, dst, NO_TABLE, node_features=features)
    view = Visibility(raw, config, [], ID_INPUTS)
    messages = dict.fromkeys(["train", "valid", "test"], view.graph(parts == TRAIN))
    if name == "ogbl-collab":
        messages["test"] = view.graph(parts <= VALID)
    data = view.dataset(pa.array(["link"]), [valid.sample(0), valid, test])
    columns = {"node_features": ("x",) if features else ()}
    return replace(data, pairs=pairs, messages=messages, metric=metric, columns=columns)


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
