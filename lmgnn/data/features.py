"""Numeric features of nodes and edges."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lmgnn.data.table import Table, is_empty
from lmgnn.errors import UserError
from lmgnn.store import Array

NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"


@dataclass(frozen=True)
class Features:
    values: Array  # [rows, width] float16: (raw - scaling[0]) / scaling[1]
    scaling: Array  # [2, width]

    @classmethod
    def scale(cls, columns: Sequence[Array]) -> "Features":
        """Standardise each column but those of 0 and 1, so that years and p-values survive float16."""
        values, scaling = np.empty((len(columns[0]), len(columns)), np.float16), np.empty((2, len(columns)))
        for i, column in enumerate(columns):
            column = np.asarray(column, np.float64)
            is_indicator = ((column == 0) | (column == 1)).all()
            scaling[:, i] = (0, 1) if is_indicator else (column.mean(), column.std() or 1)
            values[:, i] = (column - scaling[0, i]) / scaling[1, i]
        return cls(values, scaling)


def read_features(table: Table, names: Sequence[str], key: str) -> Features | None:
    """Each name is a column of numbers, or of equally long lists of them."""
    columns = [column for name in names for column in _numbers(table, name, key)]
    return Features.scale(columns) if columns else None


def read_like(table: Table, names: Sequence[str], scaling: Array) -> Array:
    """New rows of features, scaled as those of the training graph were."""
    if len(table) == 0:
        return np.empty((0, scaling.shape[1]), np.float16)
    columns = [column for name in names for column in _numbers(table, name, None)]
    if len(columns) != scaling.shape[1]:
        raise UserError(f"{table.name} has {len(columns)} features, but training had {scaling.shape[1]}.")
    scaled = (np.stack(columns, axis=1) - scaling[0]) / scaling[1]
    far = np.abs(scaled).max(axis=1) > np.finfo(np.float16).max
    table.refuse(far, table.column(names[0]), "a feature lies too far from the values that training had.")
    return np.asarray(scaled, np.float16)


def read_weights(table: Table, name: str, key: str | None = "data.edge_weight") -> Array:
    weights, *others = _numbers(table, name, key)
    if others:
        raise UserError(f"Column {name!r} of {table.name} holds lists, not one weight for each edge.")
    table.refuse(weights < 0, table.column(name), f"{name} is {{}}, and a weight cannot be negative.")
    return weights


def _numbers(table: Table, name: str, key: str | None) -> list[Array]:
    values = cells = table.column(name, key)
    table.refuse(is_empty(cells), cells, f"{name} is empty, and it needs a number in every row.")
    width = 1
    if pa.types.is_large_string(cells.type):
        values = pc.utf8_trim_whitespace(cells)
        wrong = ~np.asarray(pc.match_substring_regex(values, NUMBER))
        table.refuse(wrong, cells, f"{name} is {{}}, not a number written like 1234.5.")
    elif hasattr(cells, "value_lengths") and len(cells):
        lengths = np.asarray(cells.value_lengths())
        values, width = cells.flatten(), lengths[0]
        table.refuse(lengths != width, cells, f"{name} does not have {width} numbers, as the first row does.")
    try:
        if not pa.types.is_floating(values.type):
            values = values.cast(pa.float64(), safe=False)
        matrix = values.to_numpy(zero_copy_only=False).reshape(len(cells), width)
    except pa.ArrowException as error:
        raise UserError(f"Column {name!r} of {table.name} holds {cells.type}, not numbers.") from error
    table.refuse(~np.isfinite(matrix).all(axis=1), cells, f"{name} is {{}}, which is not finite.")
    return list(matrix.T)
