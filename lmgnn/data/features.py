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
FARTHEST = 60_000  # standard deviations, which float16 still holds


@dataclass(frozen=True)
class Features:
    values: Array  # [rows, width] float16: (raw - scaling[0]) / scaling[1]
    scaling: Array  # [2, width]

    @classmethod
    def scale(cls, columns: Sequence[Array], rows: Array | None = None) -> "Features":
        """Standardise each column but those of 0 and 1, so that years and p-values survive float16.

        Only `rows`, if given, decide how.
        """
        scaling = np.empty((2, len(columns)))
        for i, column in enumerate(columns):
            seen = np.asarray(column[rows] if rows is not None and len(rows) else column, np.float64)
            is_indicator = ((seen == 0) | (seen == 1)).all()
            scaling[:, i] = (0, 1) if is_indicator else (seen.mean(), seen.std() or 1)
        return cls.like(columns, scaling)

    @classmethod
    def like(cls, columns: Sequence[Array], scaling: Array) -> "Features":
        if len(columns) != scaling.shape[1]:
            raise UserError(f"The input has {len(columns)} features, but training had {scaling.shape[1]}.")
        values = np.empty((len(columns[0]), len(columns)), np.float16)
        for i, column in enumerate(columns):
            values[:, i] = ((np.asarray(column, np.float64) - scaling[0, i]) / scaling[1, i]).clip(
                -FARTHEST, FARTHEST
            )
        return cls(values, scaling)

    @classmethod
    def ready(cls, values: Array) -> "Features":
        return cls(values, np.repeat([[0.0], [1.0]], values.shape[1], axis=1))


def scaled(features: Features | Sequence[Array], rows: Array | None = None) -> Features | None:
    return (
        features if isinstance(features, Features) else Features.scale(features, rows) if features else None
    )


def read_columns(table: Table, names: Sequence[str], key: str | None) -> list[Array]:
    """Each name is a column of numbers, or of equally long lists of them."""
    return (
        [column for name in names for column in _numbers(table, name, key)] if table.cells.num_columns else []
    )


def read_like(table: Table, names: Sequence[str], scaling: Array) -> Array:
    """New rows of features, scaled as those of the training graph were."""
    if len(table) == 0:
        return np.empty((0, scaling.shape[1]), np.float16)
    return Features.like(read_columns(table, names, None), scaling).values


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
