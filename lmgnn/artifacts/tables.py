"""Arrow tables of predictions and embeddings, and writers for the output formats."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from pyarrow import csv, parquet

from lmgnn.data.features import NUMBER
from lmgnn.data.targets import Regression, TargetType
from lmgnn.errors import UserError
from lmgnn.io.paths import AnyPath, wrap_io_errors, writing_whole
from lmgnn.io.scratch import WIDE_ROWS_AT_ONCE, slices
from lmgnn.io.sharded import Array, Shard, ShardedArray
from lmgnn.io.tables.table import TEXT
from lmgnn.nn.backbones.base import Shape

FORMATS = (".parquet", ".csv", ".tsv", ".jsonl")
FORMULA = r"^(\s*[=+\-@\x{ff1d}\x{ff0b}\x{ff0d}\x{ff20}]|[\t\r\n])"  # the start of a spreadsheet formula


@dataclass(frozen=True)
class ShardedTable:
    shards: list[Shard]
    make: Callable[[Shard], pa.Table]  # which a worker can call


def predicted(target: TargetType, classes: pa.Array, logits: Array) -> dict[str, pa.Array]:
    """Return the output columns for `logits` [examples, outputs].

    There is always `prediction`. Classification adds `scores`, and with one class per example also `score`.
    """
    if isinstance(target, Regression):
        numbers = list(target.in_units(logits).T)
        return {
            "prediction": pa.StructArray.from_arrays(numbers, classes.to_pylist())
            if numbers[1:]
            else numbers[0]
        }
    scores = target.expected(torch.tensor(logits)).numpy()
    by_name = pa.StructArray.from_arrays(list(scores.T), list(map(str, classes.to_pylist())))
    if not target.exclusive:
        offsets = np.concatenate([[0], (logits > 0).sum(axis=1).cumsum()])
        positives = pa.ListArray.from_arrays(offsets, classes.take(np.nonzero(logits > 0)[1]))
        return {"prediction": positives, "scores": by_name}
    return {"prediction": classes.take(logits.argmax(axis=1)), "score": scores.max(axis=1), "scores": by_name}


def linked(logits: Array) -> dict[str, Array]:
    """Return the columns `prediction` and `score` for the link logits [pairs, 1]."""
    return {"prediction": logits[:, 0] > 0, "score": torch.tensor(logits[:, 0]).double().sigmoid().numpy()}


def embedding_table(ids: pa.Array, vectors: Array, inputs_of: Shape | None = None) -> pa.Table:
    """Return a table of `id` and `embedding`.

    If `vectors` are the inputs of a GNN of shape `inputs_of`, their gain is divided out, so that they equal
    the encoder's output.
    """
    rows = vectors.astype(np.float32)
    if inputs_of is not None:
        rows[:, : inputs_of.embedding_width] /= inputs_of.embedding_gain
    return pa.table({"id": ids, "embedding": as_lists(rows)})


def embedding_tables(
    ids: pa.Array, vectors: ShardedArray, inputs_of: Shape | None = None
) -> Iterator[pa.Table]:
    """Yield the `embedding_table` of each shard of `vectors`."""
    start = 0
    for shard in vectors:
        yield embedding_table(ids[start : start + len(shard)], shard, inputs_of)
        start += len(shard)


def as_lists(array: Array) -> pa.Array:
    """Convert `array` [rows, ...] to an Arrow array with one flat, fixed-size list for each row."""
    return pa.FixedSizeListArray.from_arrays(array.ravel(), array[0].size)


def check_format(place: AnyPath) -> None:
    if place.suffix.lower() not in FORMATS:
        raise UserError(f"The name of {place} must end in one of {', '.join(FORMATS)}.")


def write_table(table: pa.Table, place: AnyPath, label_separator: str = ";") -> list[str]:
    """Write `table` in the format that the path's extension names. Return notes for the user."""
    check_format(place)
    with wrap_io_errors("write", place), writing_whole(place) as aside:
        match place.suffix.lower():
            case ".parquet":
                parquet.write_table(table, aside, WIDE_ROWS_AT_ONCE)
            case ".jsonl":
                _write_lines(table, aside)
            case suffix:
                if guarded := _write_cells(table, aside, "\t" if suffix == ".tsv" else ",", label_separator):
                    return [
                        f"{guarded:,} cells would be formulas in a spreadsheet, so a ' stands before them."
                    ]
    return []


def _write_cells(table: pa.Table, path: Path, delimiter: str, label_separator: str) -> int:
    """Write delimited text, part by part, and return the number of escaped cells."""
    guarded = 0
    with path.open("wb") as file:
        for part in slices(len(table), WIDE_ROWS_AT_ONCE):
            cells, count = _for_spreadsheets(table[part], label_separator)
            csv.write_csv(cells, file, csv.WriteOptions(include_header=not part.start, delimiter=delimiter))
            guarded += count
    return guarded


def _write_lines(table: pa.Table, path: Path) -> None:
    with path.open("w", encoding="utf-8") as file:
        for batch in table.to_batches(1024):
            file.writelines(
                json.dumps(row, ensure_ascii=False, default=str) + "\n" for row in batch.to_pylist()
            )


def _for_spreadsheets(table: pa.Table, label_separator: str) -> tuple[pa.Table, int]:
    """Flatten `table` to one value per cell, and escape formulas. Return it and the number of escaped cells.

    Headers need no escaping, since none starts with a name from the user's data.
    """
    columns, guarded, table = dict[str, pa.ChunkedArray](), 0, table.flatten()
    for name, column in zip(table.column_names, table.columns, strict=True):
        if pa.types.is_fixed_size_list(column.type):
            columns |= {f"{name}.{i}": pc.list_element(column, i) for i in range(column.type.list_size)}
        elif pa.types.is_floating(column.type) or pa.types.is_integer(column.type):
            columns[name] = column
        else:
            if pa.types.is_list(column.type):
                column = pc.binary_join(column.cast(pa.list_(pa.string())), label_separator)
            text = column.cast(TEXT)
            risky = pc.and_not(
                pc.match_substring_regex(text, FORMULA), pc.match_substring_regex(text, NUMBER)
            )
            columns[name] = pc.if_else(risky, pc.utf8_replace_slice(text, 0, 0, "'"), text)
            guarded += pc.sum(risky).as_py()
    return pa.table(columns), guarded
