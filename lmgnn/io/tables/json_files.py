"""The reader of JSON Lines and JSON arrays. Python's parser keeps long numbers exact and guesses no dates."""

import json
from collections.abc import Iterator
from io import BufferedReader
from typing import Any

import numpy as np

from lmgnn.errors import UserError
from lmgnn.io.paths import AnyPath, open_stream
from lmgnn.io.tables.delimited import NOT_UTF8
from lmgnn.io.tables.frames import from_records
from lmgnn.io.tables.layout import Layout
from lmgnn.io.tables.limits import LONGEST_ROW, check_size
from lmgnn.io.tables.table import Table

PEEK, CHUNK = 4096, 16 << 20


def read_json(file: AnyPath, layout: Layout) -> Table:
    with BufferedReader(open_stream(file)) as stream:
        if stream.peek(PEEK).removeprefix(b"\xef\xbb\xbf").lstrip().startswith(b"["):
            return from_records(_array(stream, file), str(file), layout)
        numbers: list[int] = []
        cells = from_records(_lines(stream, file, numbers), str(file), layout).cells
    return Table(str(file), cells, [(str(file), np.array(numbers))])


def _array(stream: BufferedReader, file: AnyPath) -> list[dict[str, Any]]:
    content = bytearray()
    while chunk := stream.read(CHUNK):
        content += chunk
        check_size(file, size=len(content))
    try:
        records = json.loads(content.decode("utf-8-sig"))
    except UnicodeError:
        raise UserError(f"{file}: {NOT_UTF8}") from None
    except (ValueError, RecursionError) as error:
        raise UserError(f"{file} starts as a JSON array, but is none: {error}.") from None
    for number, record in enumerate(records, 1):
        if not isinstance(record, dict):
            raise UserError(f"{file}, row {number}: each item must be an object, not {repr(record)[:60]}.")
    return list(records)


def _lines(stream: BufferedReader, file: AnyPath, numbers: list[int]) -> Iterator[dict[str, Any]]:
    """Yield each line's record, and add its line number to `numbers`."""
    size = 0
    for number, line in enumerate(iter(lambda: stream.readline(LONGEST_ROW), b""), 1):
        size += len(line)
        check_size(file, size=size)
        if line.strip():
            numbers.append(number)
            yield _record(line, f"{file}, row {number}")


def _record(line: bytes, where: str) -> dict[str, Any]:
    if len(line) == LONGEST_ROW:
        raise UserError(f"{where} is longer than the limit of {LONGEST_ROW >> 20} MiB.")
    try:
        record = json.loads(line.decode("utf-8-sig"))
        if b"\\ud" in line.lower():  # a lone surrogate is not valid Unicode
            json.dumps(record, ensure_ascii=False).encode()
    except UnicodeError:
        raise UserError(f"{where}: {NOT_UTF8}") from None
    except (ValueError, RecursionError):
        record = None
    if not isinstance(record, dict):
        raise UserError(
            f"{where}: each line must be one JSON object, or the file one array of objects. "
            f"This line starts with {line[:60]!r}."
        )
    return record
