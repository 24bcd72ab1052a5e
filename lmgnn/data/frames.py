"""Tables from what a Python program holds: frames, columns, records, and PyG's `Data`."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from lmgnn.config import DataConfig
from lmgnn.data.limits import check_size
from lmgnn.data.table import TEXT, Table
from lmgnn.errors import UserError
from lmgnn.store import Array

MASKS = {"train_mask": "train", "val_mask": "valid", "valid_mask": "valid", "test_mask": "test"}


def from_frame(frame: Any, name: str) -> Table:
    """From pandas, where a named index is a column too; Arrow; a dict of columns; or a list of rows."""
    if hasattr(frame, "reset_index") and hasattr(frame, "columns"):
        indices = [each for each in frame.index.names if each is not None and each not in frame.columns]
        return _from_columns(list((frame.reset_index(indices) if indices else frame).items()), name)
    if isinstance(frame, Mapping):
        return _from_columns(list(frame.items()), name)
    if hasattr(frame, "__arrow_c_stream__"):
        return Table(name, pa.table(frame))
    if isinstance(frame, list | tuple) and all(isinstance(row, Mapping) for row in frame):
        return from_records(frame, name)
    raise UserError(
        f"{name} must be a path, a frame, a dict of columns or a list of rows with named cells, "
        f"not this {type(frame).__name__}."
    )


def from_records(records: Iterable[Mapping[str, Any]], name: str) -> Table:
    """A key that a record lacks is an empty cell."""
    columns: dict[str, list[Any]] = {}
    for row, record in enumerate(records):
        for key in record:
            if key not in columns:
                check_size(name, columns=len(columns) + 1)
                columns[key] = [None] * row
        for key, cells in columns.items():
            cells.append(record.get(key))
    return _from_columns(list(columns.items()), name)


def from_pyg(graph: Any, texts: Sequence[str] | None, config: DataConfig) -> tuple[Table, Table]:
    """A node's id is its number. `x` and `edge_attr` become columns of those names."""
    if getattr(graph, "edge_index", None) is None:
        raise UserError(f"graph must be a PyG Data with an edge_index, not this {type(graph).__name__}.")
    count = graph.num_nodes if texts is None or "x" in graph or "num_nodes" in graph else len(texts)
    nodes: dict[str, Any] = {config.id: np.arange(count)} | ({} if texts is None else {config.text[0]: texts})
    if "y" in graph:
        nodes[config.label] = _labels(_array(graph.y))
    if masks := {key: _array(graph[key]) for key in MASKS if key in graph}:
        if any(mask.shape != (count,) or mask.dtype != bool for mask in masks.values()):
            raise UserError("Each of the graph's masks must hold one boolean for each node.")
        if (sum(masks.values(), np.zeros(count)) > 1).any():
            raise UserError("The graph's masks overlap. A node can be in one split only.")
        nodes["split"] = np.select(list(masks.values()), [MASKS[key] for key in masks], "none")
    edges = dict(zip((config.src, config.dst), _array(graph.edge_index), strict=True))
    for table, column, key in [
        (nodes, "x", "x"),
        (edges, "edge_attr", "edge_attr"),
        (edges, "weight", "edge_weight"),
    ]:
        if key in graph:
            table[column] = graph[key]
    return from_frame(nodes, "graph"), from_frame(edges, "graph.edge_index")


def _labels(y: Array) -> pa.Array:
    """A negative number or NaN is no label. Several columns hold 1 for each label that a node has."""
    if y.ndim == 2 and y.shape[1] > 1:
        return pa.ListArray.from_arrays(np.r_[0, (y > 0).sum(axis=1).cumsum()], np.nonzero(y > 0)[1])
    return pa.array(y.ravel(), mask=~(y.ravel() >= 0))


def _array(tensor: torch.Tensor) -> Array:
    return tensor.detach().cpu().to_dense().numpy()


def _from_columns(columns: list[tuple[Any, Any]], name: str) -> Table:
    try:
        arrays, names = [_column(cells) for _, cells in columns], [str(key) for key, _ in columns]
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
    """Cells of several types, and numbers past 64 bits, become text."""
    if isinstance(cells, str):
        raise TypeError("one is a single text")
    cells = _array(cells) if isinstance(cells, torch.Tensor) else cells
    if isinstance(cells, np.ndarray) and cells.ndim == 2:
        return pa.FixedSizeListArray.from_arrays(cells.ravel(), cells.shape[1])
    try:
        return pa.array(cells, from_pandas=True)
    except (pa.ArrowException, OverflowError):
        if any(isinstance(cell, list) for cell in cells):  # one label in some cells, and several in others
            lists = [cell if isinstance(cell, list) else [cell] for cell in cells]
            return pa.array([list(map(_text, cell)) for cell in lists], pa.list_(TEXT))
        return pa.array(list(map(_text, cells)), TEXT)


def _text(cell: object) -> str | None:
    is_missing = cell is None or type(cell).__name__ in ("NAType", "NaTType")
    return None if is_missing or (isinstance(cell, float) and np.isnan(cell)) else str(cell)
