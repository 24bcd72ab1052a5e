"""A table from one file, or from the parts that a folder or a pattern names."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from fnmatch import fnmatchcase
from io import BufferedReader
from pathlib import PurePath
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from lmgnn.data.delimited import NOT_UTF8, Keys, read_delimited
from lmgnn.data.frames import from_records
from lmgnn.data.limits import LONGEST_ROW, check_size
from lmgnn.data.table import TEXT, Table, plain
from lmgnn.errors import UserError
from lmgnn.storage.places import Place, explained, for_arrow, names_in, open_stream, size_of

COMPRESSED, PARQUET, JSON = {".gz", ".bz2", ".zst"}, {".parquet", ".pq"}, {".jsonl", ".ndjson", ".json"}
UNREAD = {".xlsx", ".xls", ".ods", ".zip", ".xz", ".tar", ".pkl", ".pt", ".npy", ".npz", ".feather"}


def read_table(place: Place, keys: Keys = ()) -> Table:
    """`keys` are names by which a header is told from a title above it."""
    with explained("read", place):
        files = _files(place)
        check_size(place, size=sum(size_of(file) for file in files if _kind(file) not in PARQUET))
    parts: list[Table] = []
    for file in files:
        with explained("read", file):
            parts.append(_with_partitions(_read_file(file, keys), str(file).removeprefix(str(place))))
        check_size(place, sum(map(len, parts)), size=sum(part.cells.nbytes for part in parts))
    return parts[0] if len(parts) == 1 else _concatenate(str(place), parts)


def _files(place: Place) -> list[Place]:
    """Names that start with . or _ are other tools' notes, such as Spark's _SUCCESS."""
    if place.exists() and not place.is_dir():
        return [place]
    if not place.exists() and "*" not in place.name:
        raise UserError(f"{place} does not exist.")
    folder, pattern = (place, "*") if place.exists() else (place.parent, place.name)
    files = [folder / name for name in names_in(folder) if name[0] not in "._" and fnmatchcase(name, pattern)]
    if not files:
        raise UserError(f"{place} holds no file.")
    return [file for each in files if size_of(each) for file in _files(each)] or files[:1]


def _with_partitions(table: Table, path: str) -> Table:
    """Folders named like `split=train` give a column, of text."""
    cells = table.cells
    for name, value in re.findall(r"/([^/=]+)=([^/]*)(?=/)", path):
        value = None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
        if name not in table:
            cells = cells.append_column(name, pa.repeat(pa.scalar(value, TEXT), len(cells)))
    return replace(table, cells=cells)


def _kind(file: Place) -> str:
    name = PurePath(file.name.lower())
    return name.with_suffix("").suffix if name.suffix in COMPRESSED else name.suffix


def _read_file(file: Place, keys: Keys) -> Table:
    if (kind := _kind(file)) in UNREAD:
        raise UserError(f"{file} is a {kind} file. Save it as CSV, TSV, Parquet or JSON Lines.")
    if kind in PARQUET:
        return _read_parquet(file)
    return _read_lines(file) if kind in JSON else read_delimited(file, keys)


def _read_parquet(file: Place) -> Table:
    try:
        with parquet.ParquetFile(**for_arrow(file)) as reader:
            groups = map(reader.metadata.row_group, range(reader.num_row_groups))
            check_size(
                file,
                reader.metadata.num_rows,
                len(reader.schema_arrow),
                sum(g.total_byte_size for g in groups),
            )
            return Table(str(file), cells := reader.read(), [(str(file), range(1, len(cells) + 1))])
    except pa.ArrowException as error:
        raise UserError(f"Cannot read {file} as Parquet: {error}") from error


def _read_lines(file: Place) -> Table:
    """With Python's parser, which keeps a number of any length, and takes no text for a date."""
    numbers: list[int] = []

    def records(stream: BufferedReader) -> Iterator[dict[str, Any]]:
        size = 0
        for number, line in enumerate(iter(lambda: stream.readline(LONGEST_ROW), b""), 1):
            check_size(file, size=(size := size + len(line)))
            if line.strip():
                numbers.append(number)
                yield _record(line, f"{file}, row {number}")

    with BufferedReader(open_stream(file)) as stream:
        cells = from_records(records(stream), str(file)).cells
    return Table(str(file), cells, [(str(file), np.array(numbers))])


def _record(line: bytes, where: str) -> dict[str, Any]:
    if len(line) == LONGEST_ROW:
        raise UserError(f"{where} is longer than the limit of {LONGEST_ROW >> 20} MiB.")
    try:
        record = json.loads(line.decode("utf-8-sig"))
        if b"\\ud" in line.lower():  # half of a pair of surrogates is no character
            json.dumps(record, ensure_ascii=False).encode()
    except UnicodeError:
        raise UserError(f"{where}: {NOT_UTF8}") from None
    except (ValueError, RecursionError):
        record = None
    if not isinstance(record, dict):
        raise UserError(f"{where}: each line must be one JSON object, and this starts with {line[:60]!r}.")
    return record


def _concatenate(name: str, parts: list[Table]) -> Table:
    """Columns are matched by name. Those whose types differ between the parts become text, if they can."""
    parts, columns = [part for part in parts if len(part)] or parts[:1], dict[str, pa.ChunkedArray]()
    notes = [note for part in parts for note in part.notes]
    for column in {
        plain(each): each for part in parts[::-1] for each in part.cells.column_names if plain(each)
    }.values():
        if lacking := [part.name for part in parts if column not in part]:
            notes.append(
                f"{lacking[0]} has no column {column!r}, unlike other parts; its cells count as empty."
            )
        pieces = [part.column(column) if column in part else pa.nulls(len(part)) for part in parts]
        kinds = {piece.type for piece in pieces if piece.null_count < len(piece)}
        kind = kinds.pop() if len(kinds) == 1 else TEXT
        try:
            columns[column] = pa.chunked_array(
                [p.cast(kind) if p.null_count < len(p) else pa.nulls(len(p), kind) for p in pieces]
            )
        except pa.ArrowException:
            notes.append(
                f"Column {column!r} has types that differ between the parts of {name}, and is left out."
            )
    origins = [origin for part in parts for origin in part.origins]
    return Table(name, pa.table(columns), origins, notes)
