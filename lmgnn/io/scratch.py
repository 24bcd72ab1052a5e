"""A process's folder for working files on the local disk, and arrays that live there once they are large."""

import math
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from itertools import chain
from pathlib import Path
from typing import IO, Any
from uuid import uuid4

import numpy as np
import pyarrow as pa
from filelock import FileLock, Timeout

from lmgnn.errors import ScratchError, UserError
from lmgnn.io.paths import wrap_io_errors
from lmgnn.io.records import mapped
from lmgnn.io.sharded import Array

PREFIX, LOCK = "lmgnn-scratch-", "lock"
MAX_IN_MEMORY = 2**28  # bytes of one array or table
ROWS_AT_ONCE, WIDE_ROWS_AT_ONCE = 2**20, 2**16  # the latter for rows with texts or vectors
FULL = "Free some of that disk, or set scratch to a folder on another."
_place: ContextVar[Path | None] = ContextVar("scratch", default=None)


class ScratchFolder:
    """A private folder, made at first use. If its process is killed, the next one to make one deletes it."""

    def __init__(self, parent: Path | None) -> None:
        self.path = scratch_root(parent) / f"{PREFIX}{uuid4().hex}"
        self._lock = FileLock(self.path / LOCK, thread_local=False)

    def new_path(self) -> Path:
        if not self._lock.is_locked:
            delete_abandoned(self.path.parent)
            self.path.mkdir(0o700, parents=True, exist_ok=True)
            self._lock.acquire()
            (self.path / "held").touch()
        return self.path / uuid4().hex

    def close(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)
        self._lock.release(force=True)


def scratch_root(given: Path | None = None) -> Path:
    return (given or _place.get() or Path(tempfile.gettempdir())).absolute()


@contextmanager
def writing_to(root: Path) -> Iterator[None]:
    """Turn a failure to write in the scratch folder `root` into a `ScratchError`."""
    try:
        with wrap_io_errors("write to", root, FULL):
            yield
    except UserError as error:
        raise ScratchError(*error.args) from error.__cause__


def delete_abandoned(parent: Path) -> None:
    """Delete the scratch folders in `parent` whose processes have ended."""
    for mark in parent.glob(f"{PREFIX}*/held"):
        with suppress(Timeout, OSError), FileLock(mark.with_name(LOCK), timeout=0):
            shutil.rmtree(mark.parent)


@contextmanager
def using_scratch(parent: Path | None) -> Iterator[None]:
    """Have `allocate` and `spooled` put their files in `parent`. Those have no names, so none is left."""
    token = _place.set(parent)
    try:
        yield
    finally:
        _place.reset(token)


def allocate(shape: int | tuple[int, ...], dtype: Any) -> Array:
    """Return an array of zeros: in memory if it is small, and otherwise mapped from a file."""
    size = math.prod(np.atleast_1d(shape).tolist()) * np.dtype(dtype).itemsize
    if size <= MAX_IN_MEMORY:
        return np.zeros(shape, dtype)
    with _unnamed_file() as file:
        if hasattr(os, "posix_fallocate"):  # without it, a full disk would kill the process at some write
            os.posix_fallocate(file.fileno(), 0, size)
        return np.asarray(np.memmap(file, dtype, "r+", shape=shape))


def joined_arrays(parts: Iterable[Array], count: int) -> Array:
    """Concatenate `parts`, which have `count` rows in all, into an array from `allocate`."""
    parts = iter(parts)
    first = next(parts)
    if len(first) == count:
        return first
    whole, start = allocate((count, *first.shape[1:]), first.dtype), 0
    for part in chain([first], parts):
        whole[start : start + len(part)] = part
        start += len(part)
    return whole


def joined_texts(parts: Iterable[pa.Array]) -> pa.Array:
    """Concatenate large strings without nulls. Several parts become an array that is mapped from a file."""
    parts = iter(parts)
    first, second = next(parts, pa.array([], pa.large_string())), next(parts, None)
    if second is None:
        return first
    ends = [np.zeros(1, np.int64)]
    with _unnamed_file() as file:
        for part in chain([first, second], parts):
            _, own, content = part.buffers()
            offsets = np.frombuffer(own, np.int64)[part.offset : part.offset + len(part) + 1]
            ends.append(offsets[1:] - offsets[0] + file.tell())
            file.write(content[offsets[0] : offsets[-1]])
        offsets = joined_arrays(ends, sum(map(len, ends)))
        return pa.LargeStringArray.from_buffers(len(offsets) - 1, pa.py_buffer(offsets), _mapped(file))


def spooled(batches: Iterable[pa.RecordBatch], schema: pa.Schema, room: int | None = None) -> pa.Table:
    """Collect `batches` as a table. Beyond `room` bytes, it is written to a file and mapped from there."""
    held, batches, room = [], iter(batches), MAX_IN_MEMORY if room is None else room
    for batch in batches:
        held.append(batch)
        if (room := room - batch.nbytes) < 0:
            break
    else:
        return pa.Table.from_batches(held, schema)
    with _unnamed_file() as file:
        with pa.ipc.new_stream(file, schema) as writer:
            for batch in chain((held.pop(0) for _ in range(len(held))), batches):
                writer.write_batch(batch)
        return pa.ipc.open_stream(_mapped(file)).read_all()


def joined_tables(parts: Iterable[pa.Table]) -> pa.Table:
    """Concatenate at least one table, as `spooled` does."""
    parts = iter(parts)
    first = next(parts)
    return spooled((batch for part in chain([first], parts) for batch in part.to_batches()), first.schema)


def slices(count: int, size: int | None = None) -> list[slice]:
    """Cut `count` rows into at least one slice, each small enough to work on in memory."""
    size = size or ROWS_AT_ONCE
    return [slice(start, min(start + size, count)) for start in range(0, max(count, 1), size)]


@contextmanager
def _unnamed_file() -> Iterator[IO[bytes]]:
    with writing_to(root := scratch_root()):
        root.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=root) as file:
            yield file


def _mapped(file: IO[bytes]) -> pa.Buffer:
    file.write(bytes(8))  # an empty file cannot be mapped
    file.flush()
    return pa.py_buffer(mapped(f"/dev/fd/{file.fileno()}"))
