"""Molecules as graphs, with OGB's features of atoms and bonds, each as a one-hot vector."""

import json
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lmgnn.config import DataConfig
from lmgnn.data.features import Features
from lmgnn.data.fields import read_ids
from lmgnn.data.raw import Raw
from lmgnn.errors import UserError
from lmgnn.io.paths import AnyPath, open_stream, wrap_io_errors
from lmgnn.io.sharded import Array
from lmgnn.io.tables.frames import from_records
from lmgnn.io.tables.table import Table

ATOM_KINDS, BOND_KINDS = (119, 5, 12, 12, 10, 6, 6, 2, 2), (5, 6, 2)  # values per feature
ROWS_NAMED = 10
DRUGOOD_SPLITS = {
    "train": "train",
    "ood_val": "valid",
    "ood_test": "test",
    "iid_val": "none",
    "iid_test": "iid_test",
}


def from_smiles(table: Table, config: DataConfig) -> Raw:
    """Parse a table of SMILES into graphs. Without a column of ids, a molecule's SMILES is its id."""
    smiles = pc.utf8_trim_whitespace(table.text(str(config.smiles), "data.smiles"))
    ids = read_ids(table, config.id) if config.id in table or config.id != "id" else smiles
    parsed = _parse(smiles.to_pylist())
    good, notes = np.flatnonzero([each is not None for each in parsed]), list(table.notes)
    if not len(good):
        raise UserError(f"No row of {table.name} has a SMILES that RDKit reads.")
    bad = np.setdiff1d(np.arange(len(table)), good)
    notes += [
        f"{table.where(row)}: RDKit cannot read {smiles[row].as_py()[:80]!r}. It is left out."
        for row in bad[:ROWS_NAMED]
    ]
    if len(bad) > ROWS_NAMED:
        rows = [table.where(row).split()[-1] for row in bad[ROWS_NAMED:]]
        notes.append(f"So are {len(rows):,} more: rows {', '.join(rows)}.")
    atoms, bonds, ends = (
        [parsed[row][key] for row in good] for key in ("node_feat", "edge_feat", "edge_index")
    )
    counts = np.array([[len(a), len(b)] for a, b in zip(atoms, bonds, strict=True)]).T
    arrays = np.concatenate(atoms), np.concatenate(bonds), np.concatenate(ends, axis=1)
    return as_raw(table.take(good), ids.take(good), *arrays, *counts, notes=notes)


def as_raw(
    table: Table,
    ids: pa.Array,
    atoms: Array,
    bonds: Array,
    ends: Array,
    sizes: Array,
    edges: Array,
    **more: Any,
) -> Raw:
    """Build a `Raw` from the concatenated atom and bond features of molecules, in OGB's encoding.

    `sizes` and `edges` [molecules] count each molecule's atoms and edges. `ends` [2, edges] numbers the atoms
    from 0 within each molecule.
    """
    src, dst = ends + (sizes.cumsum() - sizes).repeat(edges)
    features = {"node_features": _one_hot(atoms, ATOM_KINDS), "edge_features": _one_hot(bonds, BOND_KINDS)}
    return Raw.of_graphs(table, sizes, src, dst, graph_ids=ids, **features, **more)


def read_drugood(file: AnyPath) -> Table:
    """Read a DrugOOD JSON file, using its out-of-distribution splits for validation and test."""
    with wrap_io_errors("read", file), open_stream(file) as stream:
        try:
            splits = json.loads(stream.read())["split"]
            records = [row | {"split": ours} for name, ours in DRUGOOD_SPLITS.items() for row in splits[name]]
        except (ValueError, KeyError, TypeError) as error:
            raise UserError(
                f"{file} is not a DrugOOD file, with lists of records under 'split': {error!r}"
            ) from None
    return from_records(records, str(file))


def scaffolds(smiles: pa.Array) -> list[str]:
    """Return each molecule's Bemis-Murcko scaffold as SMILES, with chirality."""
    _need_rdkit()
    from rdkit.Chem.Scaffolds.MurckoScaffold import MurckoScaffoldSmiles

    return [MurckoScaffoldSmiles(each.strip(), includeChirality=True) for each in smiles.to_pylist()]


def _parse(smiles: list[str]) -> list[Any]:
    _need_rdkit()
    from rdkit import rdBase

    smiles2graph = import_ogb("utils.mol").smiles2graph

    def parse(text: str) -> Any:
        try:
            return smiles2graph(text) if text else None
        except (AttributeError, ValueError):  # RDKit gave no molecule, or a bond that OGB has no number for
            return None

    with rdBase.BlockLogs():
        return list(map(parse, smiles))


def _one_hot(numbers: Array, kinds: Sequence[int]) -> Features:
    values = np.zeros((len(numbers), sum(kinds)), np.float16)
    np.put_along_axis(values, numbers.astype(np.int64) + np.cumsum([0, *kinds[:-1]]), 1, axis=1)
    return Features.ready(values)


def import_ogb(module: str) -> Any:
    sys.modules.setdefault("outdated", None)  # type: ignore[arg-type]  # or ogb looks for updates online
    return import_module(f"ogb.{module}")


def _need_rdkit() -> None:
    if not find_spec("rdkit"):
        raise UserError("SMILES need RDKit: pip install 'lmgnn[molecules]'.")
