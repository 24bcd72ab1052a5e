"""The reader of a table from one file, or from the parts that a list, a folder or a pattern names."""

import json
import re
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import partial
from urllib.parse import unquote

import pyarrow as pa
from pyarrow import parquet

from lmgnn.errors import UserError
from lmgnn.io import scratch
from lmgnn.io.formats import JSON, PARQUET, WORKBOOK, check_readable, file_kind
from lmgnn.io.paths import (
    AnyPath,
    AnyPaths,
    arrow_file,
    each_path,
    names_in,
    open_stream,
    size_of,
    wrap_io_errors,
)
from lmgnn.io.tables.delimited import HEAD_BYTES, read_delimited, read_head
from lmgnn.io.tables.json_files import read_json
from lmgnn.io.tables.layout import EVERY_COLUMN, Layout
from lmgnn.io.tables.limits import check_size
from lmgnn.io.tables.table import TEXT, RowNumbers, Table, plain
from lmgnn.io.tables.workbooks import read_workbook

PARQUET_MAGIC = b"PAR1"  # its first and its last bytes


def read_table(paths: AnyPaths, layout: Layout = EVERY_COLUMN) -> Table:
    name = " and ".join(map(str, each_path(paths)))
    files: dict[AnyPath, str] = {}  # each with its path within the given folder
    for path in each_path(paths):
        with wrap_io_errors("read", path):
            files |= {file: str(file).removeprefix(str(path)) for file in table_files(path)}
    parts, rows, size = list[Table](), 0, 0
    for file, within in files.items():
        with wrap_io_errors("read", file):
            part = _with_partitions(_read_file(file, layout), within)
        rows, size = rows + len(part), size + part.cells.nbytes
        check_size(name, rows)
        if part.cells.nbytes <= scratch.MAX_IN_MEMORY < size:  # a larger part is on disk already
            part = replace(part, cells=scratch.spooled(part.cells.to_batches(), part.cells.schema, room=0))
        parts.append(part)
    return parts[0] if len(parts) == 1 else _concatenate(name, parts, layout)


def read_column_names(file: AnyPath, layout: Layout) -> list[str]:
    """Return the column names of one file, reading as little of it as possible."""
    try:
        if _is_parquet(file):
            with parquet.ParquetFile(arrow_file(file)) as reader:
                return list(reader.schema_arrow.names)
        with open_stream(file) as stream:
            start = stream.read(HEAD_BYTES)
        if file_kind(file) in JSON:
            return list(json.loads(start.partition(b"\n")[0]))
        return read_head(str(file), start, layout).names
    except (ValueError, TypeError) as error:
        raise UserError(f"Cannot read {file}: {error}") from error


def table_files(path: AnyPath) -> list[AnyPath]:
    """List the files that a path, folder or pattern names. Skip names starting with . or _, like _SUCCESS."""
    if path.exists() and not path.is_dir():
        return [path]
    if not path.exists() and not ("*" in path.name and path.parent.is_dir()):
        raise UserError(f"{path} does not exist.")
    folder, pattern = (path, "*") if path.exists() else (path.parent, path.name)
    files = [folder / name for name in names_in(folder) if name[0] not in "._" and fnmatchcase(name, pattern)]
    if not files:
        raise UserError(f"{path} holds no file.")
    return [file for each in files if size_of(each) for file in table_files(each)] or files[:1]


def _with_partitions(table: Table, within: str) -> Table:
    """Add a text column for each Hive partition folder in `path`, such as `split=train`."""
    cells = table.cells
    for name, value in re.findall(r"/([^/=]+)=([^/]*)(?=/)", within):
        value = None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
        if name not in table:
            cells = cells.append_column(name, pa.repeat(pa.scalar(value, TEXT), len(cells)))
    return replace(table, cells=cells)


def _read_file(file: AnyPath, layout: Layout) -> Table:
    kind = file_kind(file)
    if kind in PARQUET or _is_parquet(file):
        return _read_parquet(file)
    check_readable(file)
    check_size(file, size=size_of(file) if kind in (*WORKBOOK, *JSON) else 0)
    if kind in WORKBOOK:
        return read_workbook(file, layout)
    if kind in JSON:
        return read_json(file, layout)
    return read_delimited(str(file), partial(open_stream, file), layout)


def _is_parquet(file: AnyPath) -> bool:
    with file.open("rb") as stream:
        if stream.read(len(PARQUET_MAGIC)) != PARQUET_MAGIC:
            return False
        stream.seek(-len(PARQUET_MAGIC), 2)
        return bool(stream.read() == PARQUET_MAGIC)


def _read_parquet(file: AnyPath) -> Table:
    try:
        with parquet.ParquetFile(arrow_file(file), pre_buffer=False, buffer_size=2**22) as reader:
            check_size(file, reader.metadata.num_rows, len(reader.schema_arrow))
            cells = scratch.spooled(reader.iter_batches(), reader.schema_arrow)
            return Table(str(file), cells, [(str(file), RowNumbers(len(cells)))])
    except pa.ArrowException as error:
        raise UserError(f"Cannot read {file} as Parquet: {error}") from error


def _concatenate(name: str, parts: list[Table], layout: Layout) -> Table:
    """Concatenate tables, matching columns by name. A column whose types differ becomes text if it can."""
    parts, columns = [part for part in parts if len(part)] or parts[:1], dict[str, pa.ChunkedArray]()
    notes = [note for part in parts for note in part.notes]
    names = {plain(each): each for part in parts[::-1] for each in part.cells.column_names if plain(each)}
    if all(part.has_index and part.cells.column_names.count("") == 1 for part in parts):
        names = {"": ""} | names
    for column in names.values():
        if not layout.reads(column):
            columns[column] = pa.chunked_array([pa.nulls(sum(map(len, parts)))])
            continue
        stored = [part.cells[column] for part in parts if part.cells.column_names.count(column) == 1]
        if len(stored) == len(parts) and len({each.type for each in stored}) == 1:  # nothing is copied
            columns[column] = pa.chunked_array(
                [chunk for each in stored for chunk in each.chunks], stored[0].type
            )
            continue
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
    origins = [origin for part in parts for origin in part.origins or [(part.name, RowNumbers(len(part)))]]
    return Table(name, pa.table(columns), origins, notes, parts[0].has_header_row)
