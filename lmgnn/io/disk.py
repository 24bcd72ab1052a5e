"""Values in files on a worker's local disk, which its machine maps and other machines ask that worker for."""

import errno
import os
import shutil
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Generic, Protocol, TypeVar

import numpy as np
import pyarrow as pa

from lmgnn.io.checksums import sha256
from lmgnn.io.paths import COPY_BYTES, AnyPath, copy_file, writing_whole
from lmgnn.io.records import Kind, Record, mapped, open_value, seal
from lmgnn.io.scratch import ScratchFolder, writing_to
from lmgnn.io.sharded import Array, Ragged

T = TypeVar("T")


class Server(Protocol):
    """A worker's `Disk`, seen from any process of its group."""

    def start(self, method: str, *args: Any) -> Callable[[], Any]:
        """Call a method of the disk, and return a function that waits for its result."""


SERVERS: dict[str, Server] = {}  # by their folders


def add_servers(servers: dict[str, Server]) -> None:
    """Add to `SERVERS`. An actor's own code cannot, since Ray pickles it with a copy of its globals."""
    SERVERS.update(servers)


@dataclass(frozen=True)
class FileRef(Generic[T]):
    """A `Ref` to a file in a worker's scratch folder, which holds a `Record`, or plain `bytes`."""

    copies: tuple[str, ...]  # its paths; what every machine needs has one on each
    kind: Kind = None  # as `Record.value` takes it, or `bytes`

    def get(self) -> T:
        value: T = self._value
        return value

    @cached_property
    def server(self) -> Server | None:
        """The worker to ask for the value, or None if this machine has the file."""
        return None if self._local_copy else self._owner

    def copy_to(self, target: AnyPath) -> None:
        """Have the owner link or upload the file. If it cannot reach `target`, fetch the bytes from it."""
        owner, path = self._owner, self.copies[0]
        if not isinstance(target, Path):
            owner.start("export", self, target)()
            return
        with writing_whole(target.absolute()) as aside:
            aside.touch()
            if not owner.start("export", self, aside)():
                with aside.open("wb") as file:
                    while block := owner.start("read_block", path, file.tell())():
                        file.write(block)

    def sha256(self) -> str:
        return str(self._owner.start("sha256", self)())

    @property
    def _owner(self) -> Server:
        return SERVERS[os.path.dirname(self.copies[0])]  # noqa: PTH120

    @cached_property
    def _local_copy(self) -> str | None:
        return next(filter(os.path.exists, self.copies), None)

    @cached_property
    def _value(self) -> Any:
        return _open(self._local_copy, self.kind) if self._local_copy else self._owner.start("get", self)()

    def __reduce__(self) -> tuple[Any, ...]:
        return FileRef, (self.copies, self.kind)


class RemoteFileRef(FileRef[T]):
    """The driver's form of a `FileRef`. It maps and keeps nothing, so the driver's memory stays flat."""

    _local_copy = None

    def get(self) -> T:
        value: T = self._owner.start("get", self)()
        return value


class Disk:
    """A worker's files. The methods from `get` on serve other processes, beside the worker's jobs."""

    def __init__(self, parent: Path | None) -> None:
        self.folder = ScratchFolder(parent)
        self._opened: dict[str, Any] = {}

    def keep(self, value: Any) -> Any:
        """Return a `FileRef` to `value` if that is an array or a `Record`, and else the value."""
        is_plain = isinstance(value, np.ndarray | pa.Array)
        if not (is_plain or isinstance(value, Record | Ragged)):
            return value
        return self.write(
            lambda path: Record.of(value).write(path, sealed=False), None if is_plain else type(value)
        )

    def write(self, fill: Callable[[Path], object], kind: Kind = bytes) -> FileRef[Any]:
        """Return a reference to the new file that `fill` writes."""
        with writing_to(self.folder.path.parent):
            fill(path := self.folder.new_path())
        return FileRef((str(path),), kind)

    def get(self, file: FileRef[T]) -> T:
        if (path := file.copies[0]) not in self._opened:
            self._opened[path] = _open(path, file.kind)
        value: T = self._opened[path]
        return value

    def read(self, files: Sequence[FileRef[Any]], rows: Sequence[Array], read: Callable[..., T]) -> list[T]:
        return [read(self.get(file), each) for file, each in zip(files, rows, strict=True)]

    def delete(self, paths: Sequence[str]) -> None:
        for path in paths:
            self._opened.pop(path, None)
            Path(path).unlink(missing_ok=True)

    def export(self, file: FileRef[Any], target: AnyPath) -> bool:
        """Copy `file` to a bucket, or over the empty file `target`. Return False if that is not seen here."""
        path = self._sealed(file)
        if isinstance(target, Path):
            if not target.exists():
                return False
            target.unlink()
        copy_file(path, target, may_link=True)
        return True

    def sha256(self, file: FileRef[Any]) -> str:
        return sha256(self._sealed(file))

    def fetch(self, source: AnyPath, stamp: object) -> tuple[str, bool]:
        """Link or download `source` to a new path. Return that, and whether this machine sees the source."""
        with writing_to(self.folder.path.parent):
            path = self.folder.new_path()
        if is_seen := _stamp(source) == stamp:
            try:
                copy_file(source, path, may_link=True)
            except OSError as error:
                is_full = error.errno in (errno.ENOSPC, errno.EDQUOT)
                with writing_to(self.folder.path.parent) if is_full else nullcontext():
                    raise
        return str(path), is_seen

    def is_whole(self, path: str) -> bool:
        return Record.parse(mapped(path)) is not None

    def read_block(self, path: str, start: int) -> bytes:
        with Path(path).open("rb") as file:
            file.seek(start)
            return file.read(COPY_BYTES)

    def append_block(self, path: str, block: bytes) -> None:
        with writing_to(self.folder.path.parent), Path(path).open("ab") as file:
            file.write(block)

    def free_bytes(self) -> int:
        with writing_to(self.folder.path.parent):
            return shutil.disk_usage(self.folder.new_path().parent).free

    def close(self) -> None:
        self._opened.clear()
        self.folder.close()

    def start(self, method: str, *args: Any) -> Callable[[], Any]:
        """Serve a call from this process."""
        result = getattr(self, method)(*args)
        return lambda: result

    def _sealed(self, file: FileRef[Any]) -> Path:
        path = Path(file.copies[0])
        if file.kind is not bytes and path.stat().st_nlink == 1:
            seal(path)
        return path


def fetch_to(server: Server, source: AnyPath) -> str | None:
    """Get a stored record onto a worker's disk. Return its path there, or None if it is damaged.

    It passes through this process only if it is in a local folder that the worker's machine does not see.
    """
    if isinstance(source, Path):
        (source := source.absolute()).stat()
    path, is_seen = server.start("fetch", source, _stamp(source))()
    if not is_seen:
        with source.open("rb") as file:
            server.start("append_block", path, b"")()
            while block := file.read(COPY_BYTES):
                server.start("append_block", path, block)()
    return str(path) if server.start("is_whole", path)() else None


def _stamp(source: AnyPath) -> object:
    """Return what tells a local file from another of the same name on another machine."""
    if not isinstance(source, Path):
        return "bucket"
    return (source.stat().st_size, source.stat().st_mtime_ns) if source.exists() else None


def _open(path: str, kind: Kind) -> Any:
    return Path(path).read_bytes() if kind is bytes else open_value(path, kind)
