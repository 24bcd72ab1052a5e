"""Numeric features of nodes and edges."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lmgnn.data.scaling import Scaling
from lmgnn.errors import UserError
from lmgnn.io.scratch import WIDE_ROWS_AT_ONCE, allocate, slices
from lmgnn.io.sharded import Array
from lmgnn.io.tables.table import TEXT, Table, is_empty

NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
# One number with a decimal comma, groups of thousands or a currency, such as 1,5 or $1,234.50.
FORMATTED_NUMBER = r"^[$€£]? ?[-+]?(\d{1,3}([,.' ]\d{3})+|\d+)([.,]\d+)? ?[%€]?$"
BRACKETS = "[](){} \n"
BETWEEN_NUMBERS = r"\s*[,;|]\s*|\s+"
FARTHEST = 60_000  # standard deviations, which float16 still holds


@dataclass(frozen=True)
class Features:
    values: Array  # [rows, width] float16, scaled
    scaling: Array  # [6, width]: the `Scaling` of each column

    @classmethod
    def scale(cls, columns: Sequence[Array], rows: Array | None = None, robust: bool = True) -> "Features":
        """Standardise columns with the statistics of `rows`, so that years and p-values survive float16."""
        seen = rows if rows is not None and len(rows) else slice(None)
        scalings = [Scaling.fit(np.asarray(column[seen], np.float64), robust) for column in columns]
        return cls.like(columns, np.ascontiguousarray(np.transpose(scalings), np.float64))

    @classmethod
    def like(cls, columns: Sequence[Array], scaling: Array) -> "Features":
        """Scale columns with a `scaling` [6, width] that was fitted earlier."""
        if len(columns) != scaling.shape[1]:
            raise UserError(f"The input has {len(columns)} features, but training had {scaling.shape[1]}.")
        values = allocate((len(columns[0]), len(columns)), np.float16)
        for rows, (i, column) in product(slices(len(values), WIDE_ROWS_AT_ONCE), enumerate(columns)):
            values[rows, i] = (
                Scaling(*scaling[:, i]).apply(np.asarray(column[rows], np.float64)).clip(-FARTHEST, FARTHEST)
            )
        return cls(values, scaling)

    @classmethod
    def ready(cls, values: Array) -> "Features":
        """Wrap `values` [rows, width] that need no scaling."""
        return cls(values, np.array(Scaling())[:, None].repeat(values.shape[1], axis=1))


def scaled(
    features: Features | Sequence[Array], rows: Array | None = None, robust: bool = True
) -> Features | None:
    if isinstance(features, Features):
        return features
    return Features.scale(features, rows, robust) if features else None


def read_columns(table: Table, names: Sequence[str], key: str | None) -> list[Array]:
    """Read numeric columns as arrays [rows]. A column of equal-length lists gives one array per position."""
    return (
        [column for name in names for column in _numbers(table, name, key)] if table.cells.num_columns else []
    )


def read_like(table: Table, names: Sequence[str], scaling: Array, notes: list[str]) -> Array:
    """Scale new rows of features as those of training were, and note values far outside their range."""
    if len(table) == 0:
        return np.empty((0, scaling.shape[1]), np.float16)
    named = [(name, column) for name in names for column in _numbers(table, name, None)]
    values, found = Features.like([column for _, column in named], scaling).values, dict[str, str]()
    for (name, column), fitted in zip(named, map(Scaling._make, scaling.T), strict=True):
        far = np.flatnonzero(fitted.is_far(column))
        if len(far) and name not in found:
            found[name] = (
                f"{table.where(far[0])}: {name} is {column[far[0]]:g}, far outside the range of training, "
                f"{fitted.smallest:g} to {fitted.largest:g}. Rows like it: {len(far):,}. "
                "Predictions for them and for their neighbours may be wrong."
            )
    notes += found.values()
    return values


def read_weights(table: Table, name: str, key: str | None = "data.edge_weight") -> Array:
    weights, *others = _numbers(table, name, key)
    if others:
        raise UserError(f"Column {name!r} of {table.name} holds lists, not one weight for each edge.")
    if weights.min(initial=0) < 0:
        table.refuse(weights < 0, table.column(name), f"{name} is {{}}, and a weight cannot be negative.")
    return weights


def _numbers(table: Table, name: str, key: str | None) -> list[Array]:
    """Read a column of numbers, or of lists of them, in parts. Return an array [rows] for each position."""
    parts = table.parts(WIDE_ROWS_AT_ONCE)
    first = _matrix(next(parts), name, key, None)
    if len(first) == len(table):
        return list(first.T)
    columns = allocate((first.shape[1], len(table)), first.dtype)
    columns[:, : len(first)] = first.T
    for part in parts:
        columns[:, part.start : part.start + len(part)] = _matrix(part, name, key, len(columns)).T
    return list(columns)


def _matrix(table: Table, name: str, key: str | None, expected: int | None) -> Array:
    """Return the column as [rows, width], where the width must be the `expected` one of any earlier rows."""
    values = cells = table.column(name, key)
    table.refuse(is_empty(cells), cells, f"{name} is empty, and it needs a number in every row.")
    if cells.type == TEXT:
        values = pc.utf8_trim_whitespace(cells)
        values = _split_vectors(values) if expected is None else _as_lists(values) if expected > 1 else values
    width = 1
    if hasattr(values, "value_lengths") and len(cells):
        lengths = np.asarray(values.value_lengths())
        values, width = values.flatten(), expected or lengths[0]
        table.refuse(lengths != width, cells, f"{name} does not have {width} numbers, as the first row does.")
    if values.type == TEXT:
        is_number = np.asarray(pc.match_substring_regex(values, NUMBER)).reshape(len(cells), width)
        table.refuse(
            np.asarray(~is_number.all(axis=1)), cells, f"{name} is {{}}, not a number written like 1234.5."
        )
    try:
        if not pa.types.is_floating(values.type):
            values = values.cast(pa.float64(), safe=False)
        matrix = values.to_numpy(zero_copy_only=False).reshape(len(cells), width)
    except pa.ArrowException as error:
        raise UserError(f"Column {name!r} of {table.name} holds {cells.type}, not numbers.") from error
    table.refuse(~np.isfinite(matrix).all(axis=1), cells, f"{name} is {{}}, which is not finite.")
    return np.asarray(matrix)


def _split_vectors(cells: pa.Array) -> pa.Array:
    """Parse cells such as "[0.5, 2]" or "0.5 2" as lists, unless every cell could be a single number."""
    first = cells[0].as_py() if len(cells) else ""
    items = re.split(BETWEEN_NUMBERS, first.strip(BRACKETS))
    if items == [first] or not all(re.match(NUMBER, item) for item in items):
        return cells
    if pc.all(pc.match_substring_regex(cells, FORMATTED_NUMBER)).as_py():
        return cells
    return _as_lists(cells)


def _as_lists(cells: pa.Array) -> pa.Array:
    return pc.split_pattern_regex(pc.utf8_trim(cells, BRACKETS), BETWEEN_NUMBERS)
