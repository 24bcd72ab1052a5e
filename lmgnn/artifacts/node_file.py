"""model/nodes.arrow: a saved model's per-node arrays. It is memory-mapped, and read a few rows at a time."""

from collections.abc import Mapping
from functools import cached_property
from hashlib import blake2b
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lmgnn.artifacts.tables import as_lists
from lmgnn.io.sharded import Array, LocalRef, ShardedArray, row_shards
from lmgnn.io.tables.table import TEXT

EMBEDDING, TEXT_DIGEST, GUESSES = "embedding", "text digest", "first pooling"
VOTES, PASSED_ON, STATE, TIME = "votes", "votes passed on", "state", "time"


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


def write_nodes(
    path: Path, ids: pa.Array, texts: pa.Array | None, columns: Mapping[str, ShardedArray]
) -> None:
    """Write nodes.arrow one shard at a time, so that the driver never holds the whole table."""

    def batch(number: int, shard: range) -> pa.RecordBatch:
        arrays = {name: rows.shards[number].get() for name, rows in columns.items()}
        if texts is not None:
            arrays[TEXT_DIGEST] = text_digests(texts[shard.start : shard.stop])
        return pa.record_batch(
            {"id": ids[shard.start : shard.stop]} | {n: as_lists(a) for n, a in arrays.items()}
        )

    batches = (batch(*each) for each in enumerate(row_shards(len(ids))))
    with pa.ipc.new_file(path, (first := next(batches)).schema) as writer:
        writer.write(first)
        for each in batches:
            writer.write(each)


class SavedArray(ShardedArray):
    """A `ShardedArray` whose shards are the file's record batches, whatever their sizes."""

    @cached_property
    def _starts(self) -> Array:
        return np.cumsum([0, *map(len, self)])[:-1]


class NodeFile:
    def __init__(self, path: Path) -> None:
        table = pa.ipc.open_file(pa.memory_map(str(path))).read_all()
        self.ids = table["id"].combine_chunks()
        self._ids_as_text = self.ids.cast(TEXT)
        self.columns = {
            name: SavedArray([LocalRef(_matrix(chunk)) for chunk in table[name].chunks], len(table))
            for name in table.column_names[1:]
        }

    def find(self, ids: pa.Array) -> Array:
        """Return the node number of each id, or -1. Only the given ids are hashed, not all of the file's."""
        ids = ids.cast(TEXT)
        numbers = np.flatnonzero(pc.is_in(self._ids_as_text, ids))
        places = pc.index_in(ids, self._ids_as_text.take(numbers)).fill_null(-1)
        return np.append(numbers, -1)[np.asarray(places)]

    def take(self, column: str, nodes: Array) -> Array:
        """Return the rows of `column` for `nodes`, with zeros for nodes that the file does not have."""
        rows = self.columns[column].take(np.minimum(nodes, len(self.ids) - 1))
        rows[nodes >= len(self.ids)] = 0
        return rows


def _matrix(lists: pa.Array) -> Array:
    return np.asarray(lists.flatten()).reshape(len(lists), -1)
