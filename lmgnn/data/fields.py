"""The columns that training and prediction both read: ids, texts and the ends of edges."""

from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lmgnn.config import DataConfig
from lmgnn.data.attributes import join_by_id, read_fasta
from lmgnn.data.delimited import Keys
from lmgnn.data.table import Table, is_empty, joined
from lmgnn.errors import UserError

USUAL_ENDS = [("src", "dst"), ("source", "target"), ("from", "to")]


def node_keys(config: DataConfig) -> Keys:
    return [[config.id]]


def graph_keys(config: DataConfig) -> Keys:
    return [[config.smiles]] if config.smiles else [[config.graph], [config.id]]


def edge_keys(config: DataConfig) -> Keys:
    return USUAL_ENDS if (config.src, config.dst) == USUAL_ENDS[0] else [(config.src, config.dst)]


def read_ids(nodes: Table, column: str) -> pa.Array:
    if len(nodes) == 0:
        raise UserError(f"{nodes.name} has no rows.")
    ids = some_ids(nodes, column, "data.id")
    first_rows = np.asarray(pc.index_in(ids, ids))
    if (repeated := first_rows != np.arange(len(ids))).any():
        nodes.refuse(repeated, ids, f"the id {{}} is also that of {nodes.where(first_rows[repeated][0])}.")
    return ids


def read_texts(nodes: Table, ids: pa.Array, config: DataConfig, notes: list[str]) -> pa.Array:
    """Line breaks are made alike, since some tokenizers tell them apart."""
    if config.sequences is not None:
        return join_by_id(ids, [read_fasta(config.sequences)], str(config.sequences), notes)
    texts = reduce(joined, (nodes.text(column, "data.text") for column in config.text))
    return pc.replace_substring_regex(texts, r"\r\n?", "\n")


def read_ends(edges: Table, config: DataConfig) -> dict[str, pa.Array]:
    """The ids of the sources and of the targets, by their columns' names."""
    keys = edge_keys(config)
    if edges.cells.num_columns == 0:  # no records, so no names either
        return dict.fromkeys(keys[0], pa.array([], pa.large_string()))
    names = next((pair for pair in keys if all(name in edges for name in pair)), keys[0])
    return {
        name: some_ids(edges, name, key) for name, key in zip(names, ("data.src", "data.dst"), strict=True)
    }


def some_ids(table: Table, column: str, key: str) -> pa.Array:
    """A column of ids that may repeat."""
    ids = table.column(column, key)
    if pa.types.is_nested(ids.type):
        raise UserError(f"Column {column!r} of {table.name} holds {ids.type}, not ids.")
    if "binary" in str(ids.type):
        ids = table.text(column)
    table.refuse(is_empty(ids), ids, f"{column} is empty.")
    if pa.types.is_floating(ids.type):
        numbers = np.asarray(ids)
        rounded = np.abs(numbers) >= 2.0 ** (np.finfo(numbers.dtype).nmant + 1)
        table.refuse(rounded, ids, f"{column} is {{}}, a float that has lost digits. Keep ids as text.")
        return ids.cast(pa.int64()) if (numbers % 1 == 0).all() else ids
    return ids
