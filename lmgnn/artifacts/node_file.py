"""A saved model's per-node arrays, in nodes.arrow or in parts, memory-mapped and read row by row."""

import re
from collections.abc import Mapping
from functools import cached_property
from hashlib import blake2b
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lmgnn.artifacts.tables import as_lists
from lmgnn.errors import UserError
from lmgnn.io.records import open_value
from lmgnn.io.sharded import Array, LocalRef, ShardedArray, ShardedColumn
from lmgnn.io.tables.table import TEXT
from lmgnn.io.tensor_store import SUFFIX, shard_name

EMBEDDING, TEXT_DIGEST, GUESSES = "embedding", "text digest", "first pooling"
VOTES, PASSED_ON, STATE, TIME = "votes", "votes passed on", "state", "time"
PARTS = "nodes"  # the folder


def numbered(name: str, number: int) -> str:
    """Return the name of a saved model's further embedding column, encoder or GNN. Its own has number 0."""
    return f"{name}-{number}" if number else name


def mass_of(shares: str) -> str:
    """Return the name of the column with the total weight by which the column `shares` was normalised."""
    return f"mass of {shares}"


def text_digests(texts: pa.Array) -> Array:
    """Return a 64-bit hash of each text [texts, 1], which tells later whether a node's text has changed."""
    digests = (blake2b(text, digest_size=8).digest() for text in texts.cast(pa.large_binary()).to_pylist())
    return np.frombuffer(b"".join(digests), "<u8")[:, None]


def write_nodes(path: Path, ids: ShardedColumn, columns: Mapping[str, ShardedArray]) -> None:
    """Write nodes.arrow one shard at a time, so that the driver never holds the whole table."""

    def batch(number: int) -> pa.RecordBatch:
        arrays = {name: as_lists(rows.shards[number].get()) for name, rows in columns.items()}
        return pa.record_batch({"id": ids.shards[number].get()} | arrays)

    batches = map(batch, range(len(ids.shards)))
    with pa.ipc.new_file(path, (first := next(batches)).schema) as writer:
        writer.write(first)
        for each in batches:
            writer.write(each)


def part_name(column: str, number: int) -> str:
    """Return the path in the model's folder of a shard of `id` or of another column."""
    return f"{PARTS}/{shard_name(re.sub(r'[ ,]+', '-', column), number)}{SUFFIX}"


class SavedArray(ShardedArray):
    """A `ShardedArray` whose shards are the file's record batches, whatever their sizes."""

    @cached_property
    def _starts(self) -> Array:
        return np.cumsum([0, *map(len, self)])[:-1]


class NodeFile:
    def __init__(self, folder: Path, parts: Mapping[str, Any] | None = None) -> None:
        """Open nodes.arrow, or else the `count` parts of each of the `columns` that `parts` lists."""
        if parts is None:
            table = pa.ipc.open_file(pa.memory_map(str(folder / "nodes.arrow"))).read_all()
            ids = table["id"].chunks
            shards = {name: list(map(_matrix, table[name].chunks)) for name in table.column_names[1:]}
        else:
            shards = {
                name: [open_value(folder / part_name(name, number)) for number in range(parts["count"])]
                for name in parts["columns"]
            }
            ids = shards.pop("id")
        self.ids = pa.concat_arrays(ids)
        self._ids_as_text = self.ids.cast(TEXT)
        self.columns = {
            name: SavedArray([LocalRef(shard.reshape(len(shard), -1)) for shard in each], len(self.ids))
            for name, each in shards.items()
        }

    def find(self, ids: pa.Array) -> Array:
        """Return the node number of each id, or -1. Only the given ids are hashed, not all of the file's."""
        ids = ids.cast(TEXT)
        numbers = np.flatnonzero(pc.is_in(self._ids_as_text, ids))
        places = pc.index_in(ids, self._ids_as_text.take(numbers)).fill_null(-1)
        return np.append(numbers, -1)[np.asarray(places)]

    def take(self, column: str, nodes: Array) -> Array:
        """Return the rows of `column` for `nodes`, with zeros for nodes that the file does not have."""
        if column not in self.columns:
            raise UserError(
                "This run predicted only for chosen nodes, so it lacks the propagated labels that its model "
                "needs for any other input. Train with data.predict_for=all, or with blend=false "
                "'gnn.label_hops=[]'."
            )
        rows = self.columns[column].take(np.minimum(nodes, len(self.ids) - 1))
        rows[nodes >= len(self.ids)] = 0
        return rows


def _matrix(lists: pa.Array) -> Array:
    return np.asarray(lists.flatten()).reshape(len(lists), -1)
