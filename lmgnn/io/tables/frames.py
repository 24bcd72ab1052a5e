"""Readers of tables in memory: data frames, dicts of columns and lists of records."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from lmgnn.errors import UserError
from lmgnn.io.sharded import Array
from lmgnn.io.tables.layout import EVERY_COLUMN, Layout
from lmgnn.io.tables.limits import check_cells, check_size
from lmgnn.io.tables.table import TEXT, Table, plain


def from_frame(frame: Any, name: str, layout: Layout = EVERY_COLUMN) -> Table:
    """Build a table from a pandas or Arrow-compatible frame, a dict of columns or a list of rows.

    A named pandas index becomes a column.
    """
    if hasattr(frame, "reset_index") and hasattr(frame, "columns"):
        indices = [each for each in frame.index.names if each is not None and each not in frame.columns]
        return _from_columns(list((frame.reset_index(indices) if indices else frame).items()), name)
    if isinstance(frame, Mapping):
        return _from_columns(list(frame.items()), name)
    if hasattr(frame, "__arrow_c_stream__") and hasattr(frame, "schema"):
        return Table(name, pa.table(frame))
    if isinstance(frame, list | tuple) and all(isinstance(row, Mapping) for row in frame):
        return from_records(frame, name, layout)
    raise UserError(
        f"{name} must be a path, a frame, a dict of columns or a list of rows with named cells, "
        f"not this {type(frame).__name__}."
    )


def from_records(records: Iterable[Mapping[str, Any]], name: str, layout: Layout = EVERY_COLUMN) -> Table:
    """Build a table from one mapping per row. A missing key is an empty cell.

    Keys match in any letter case, unless one record has both spellings. A key that `layout` does not read
    keeps only its name, because its values would take memory in every row.
    """
    columns, spellings, unread = dict[str, list[Any]](), dict[str, str](), set[str]()
    count = 0
    for record in records:
        for key in [key for key in record if key not in columns and key not in unread]:
            usual = spellings.setdefault(plain(str(key)), key)
            if usual not in record:
                record = {**record, usual: record[key]}
            elif layout.reads(str(key)):
                columns[key] = [None] * count
            else:
                unread.add(key)
            check_size(name, columns=len(columns) + len(unread))
            check_cells(name, count * len(columns))
        for key, cells in columns.items():
            cells.append(record.get(key))
        count += 1
        check_cells(name, count * len(columns))
    nothing = pa.nulls(count)
    return _from_columns([*columns.items(), *((key, nothing) for key in sorted(unread, key=str))], name)


def as_array(tensor: torch.Tensor) -> Array:
    return tensor.detach().cpu().to_dense().numpy()


def _from_columns(columns: list[tuple[Any, Any]], name: str) -> Table:
    try:
        arrays, names = [_column(cells) for _, cells in columns], [str(key) for key, _ in columns]
        for key in names:
            key.encode()
    except UnicodeEncodeError as error:
        raise UserError(f"{name} holds text that is not Unicode: {error.object[:60]!r}.") from None
    except TypeError as error:
        raise UserError(f"Each column of {name} must be a list of cells: {error}.") from None
    for key, array in zip(names, arrays, strict=True):
        if len(array) != len(arrays[0]):
            raise UserError(
                f"{name}: {key!r} has {len(array):,} rows, but {names[0]!r} has {len(arrays[0]):,}."
            )
    return Table(name, pa.table(arrays, names))


def _column(cells: Any) -> pa.Array:
    """Convert one column to Arrow. Cells of mixed types, and integers beyond 64 bits, become text."""
    if isinstance(cells, str):
        raise TypeError("one is a single text")
    cells = as_array(cells) if isinstance(cells, torch.Tensor) else cells
    if isinstance(cells, np.ndarray) and cells.ndim == 2:
        return pa.FixedSizeListArray.from_arrays(cells.ravel(), cells.shape[1])
    if isinstance(cells, list) and not {dict, list}.isdisjoint(map(type, cells)) and any(map(_nests, cells)):
        return pa.nulls(len(cells), pa.struct([]))  # nothing reads objects, and each key would be a column
    try:
        return pa.array(cells, from_pandas=True)
    except (pa.ArrowException, OverflowError):
        if any(isinstance(cell, list) for cell in cells):  # one label in some cells, and several in others
            lists = [cell if isinstance(cell, list) else [cell] for cell in cells]
            return pa.array([list(map(_text, cell)) for cell in lists], pa.list_(TEXT))
        return pa.array(list(map(_text, cells)), TEXT)


def _nests(cell: object) -> bool:
    return isinstance(cell, dict) or (isinstance(cell, list) and not {dict, list}.isdisjoint(map(type, cell)))


def _text(cell: object) -> str | None:
    is_missing = cell is None or type(cell).__name__ in ("NAType", "NaTType")
    return None if is_missing or (isinstance(cell, float) and np.isnan(cell)) else str(cell)
