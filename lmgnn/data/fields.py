"""The columns that training and prediction both read: ids, texts and the ends of edges."""

import re
from collections.abc import Callable, Iterator
from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lmgnn.config import DataConfig
from lmgnn.data.attributes import join_by_id, read_fasta
from lmgnn.data.layout import edge_keys
from lmgnn.errors import UserError
from lmgnn.io.scratch import WIDE_ROWS_AT_ONCE, allocate, joined_texts
from lmgnn.io.sharded import Array
from lmgnn.io.tables.joins import fill_positions
from lmgnn.io.tables.table import INDEX, TEXT, Table, is_empty, joined

LIKE_AN_ID = re.compile(r"(?i)(id|ids|idx|key|name|node|no|number|code)$")
WHOLE_FLOAT = r"^(-?(?:0|[1-9]\d{0,14}))\.0+$"  # as pandas writes whole numbers in a column with a gap
ROUND_NUMBER = r"^[1-9](\.\d{1,4})?e\+(0[5-9]|1[0-4])$"


def read_ids(nodes: Table, column: str) -> pa.Array:
    """Read a column of unique ids. A missing column `id` may fall back to the table's unnamed index."""
    if len(nodes) == 0:
        raise UserError(f"{nodes.name} has no rows.")
    if column == "id" and column not in nodes and nodes.has_index:
        others = [name for name in nodes.cells.column_names[1:] if LIKE_AN_ID.search(name.strip())]
        column = column if others else INDEX
    ids = some_ids(nodes, column, "data.id")
    if are_row_numbers(ids):
        return ids
    first_rows = np.asarray(pc.index_in(ids, ids))
    if (repeated := first_rows != np.arange(len(ids))).any():
        nodes.refuse(repeated, ids, f"the id {{}} is also that of {nodes.where(first_rows[repeated][0])}.")
    return ids


def read_texts(nodes: Table, ids: pa.Array, config: DataConfig, notes: list[str]) -> pa.Array:
    """Return each node's text or sequence. Line breaks are normalised, as some tokenizers tell them apart."""
    if config.sequences is not None:
        return join_by_id(ids, [read_fasta(config.sequences)], str(config.sequences), notes)

    def read(part: Table) -> pa.Array:
        texts = reduce(joined, (part.text(column, "data.text") for column in config.text))
        return pc.replace_substring_regex(texts, r"\r\n?", "\n")

    return joined_texts(map(read, nodes.parts(WIDE_ROWS_AT_ONCE)))


def read_ends(edges: Table, config: DataConfig) -> dict[str, pa.Array]:
    """Return the source ids and the target ids of the edges, keyed by column name."""
    keys = edge_keys(config)
    if edges.cells.num_columns == 0:  # no records, so no names either
        return dict.fromkeys(keys[0], pa.array([], pa.large_string()))
    names = next((pair for pair in keys if all(name in edges for name in pair)), keys[0])
    return {
        name: some_ids(edges, name, key) for name, key in zip(names, ("data.src", "data.dst"), strict=True)
    }


def find_ids(cells: pa.Array, ids: pa.Array) -> Array:
    """Return each cell's position in `ids`, or -1. Without an exact match, 2.0 and 2 match each other."""
    if cells.type != ids.type:  # say, integers in Parquet and their digits in CSV
        cells, ids = cells.cast(TEXT), ids.cast(TEXT)
    places = pc.index_in(cells, ids)
    if places.null_count and cells.type == TEXT:
        places = pc.coalesce(places, pc.index_in(without_point_zero(cells), without_point_zero(ids)))
    return np.asarray(places.fill_null(-1))


def find_many_ids(table: Table, column: str, key: str, ids: pa.Array) -> Array:
    """Do as `find_ids` for a column of `table` that may not fit in memory."""
    kinds = {some_ids(part, column, key).type for part in table.parts()}
    are_integers = all(map(pa.types.is_signed_integer, {*kinds, ids.type}))
    places = allocate(len(table), np.int32)
    if are_integers and are_row_numbers(ids):
        for part in table.parts():
            cells = np.asarray(some_ids(part, column, key))
            places[part.start : part.start + len(part)] = np.where(
                (cells < 0) | (cells >= len(ids)), -1, cells
            )
        return places

    def unmatched(spell: Callable[[pa.Array], pa.Array]) -> Iterator[tuple[Array, pa.Array]]:
        for part in table.parts():
            if len(rows := np.flatnonzero(places[part.start : part.start + len(part)] < 0)):
                yield part.start + rows, spell(some_ids(part, column, key).take(rows))

    places[:] = -1
    spellings: list[Callable[[pa.Array], pa.Array]] = [
        lambda cells: cells.cast(pa.int64() if are_integers else TEXT)
    ]
    for spell in spellings + [lambda cells: without_point_zero(cells.cast(TEXT))] * (not are_integers):
        if places.min() < 0:
            fill_positions(unmatched(spell), spell(ids), places)
    return places


def are_row_numbers(ids: pa.Array) -> bool:
    return pa.types.is_integer(ids.type) and np.array_equal(ids, np.arange(len(ids), dtype=np.int32))


def without_point_zero(cells: pa.Array) -> pa.Array:
    """Write 2.0 as 2, and R's 1e+05 as 100000."""
    if pc.any(pc.match_substring(cells, "e+")).as_py():
        is_round = pc.match_substring_regex(cells, ROUND_NUMBER)
        numbers = pc.if_else(is_round, cells, "0").cast(pa.float64()).cast(pa.int64())
        cells = pc.if_else(is_round, numbers.cast(cells.type), cells)
    return pc.replace_substring_regex(cells, WHOLE_FLOAT, r"\1")


def some_ids(table: Table, column: str, key: str | None) -> pa.Array:
    """Read a column of ids that may repeat. Refuse empty cells, and floats that have lost digits."""
    ids = table.column(column, key)
    if pa.types.is_nested(ids.type):
        hint = " From pandas, save JSON with orient='records'." if pa.types.is_struct(ids.type) else ""
        raise UserError(f"Column {column!r} of {table.name} holds {ids.type}, not ids.{hint}")
    if "binary" in str(ids.type):
        ids = table.text(column)
    table.refuse(is_empty(ids), ids, f"{column} is empty.")
    if pa.types.is_floating(ids.type):
        numbers = np.asarray(ids)
        rounded = np.abs(numbers) >= 2.0 ** (np.finfo(numbers.dtype).nmant + 1)
        table.refuse(rounded, ids, f"{column} is {{}}, a float that has lost digits. Keep ids as text.")
        return ids.cast(pa.int64()) if (numbers % 1 == 0).all() else ids
    return ids
