"""A folder of safetensors files, each written atomically and verified by a checksum when it is read."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from lmgnn.errors import UserError
from lmgnn.io.disk import FileRef
from lmgnn.io.paths import AnyPath, names_in, remove, wrap_io_errors, writing_whole
from lmgnn.io.records import Record
from lmgnn.io.sharded import Array

T = TypeVar("T")
SUFFIX = ".safetensors"
KEPT = "The checkpoint is kept, and the same command goes on from it."


@dataclass(frozen=True)
class TensorStore:
    folder: AnyPath

    def names(self) -> list[str]:
        with wrap_io_errors("read", self.folder):
            files = names_in(self.folder)
        return [name.removesuffix(SUFFIX) for name in files if name.endswith(SUFFIX)]

    def save(self, name: str, record: Record | FileRef[Any]) -> None:
        """Write a record, or have the worker that has it in a file link or upload that."""
        with wrap_io_errors("write", file := self._file(name), KEPT):
            if isinstance(record, FileRef):
                record.copy_to(file)
            else:
                with writing_whole(file) as aside:
                    record.write(aside)

    def load(self, name: str) -> Record | None:
        """Read a record, and raise `UserError` if it is damaged. Only a `CacheStore` returns None instead."""
        return self.load_with(name, Record.read)

    def load_with(self, name: str, read: Callable[[AnyPath], T | None]) -> T | None:
        """Do as `load`, with a function that reads the file, or returns None for a damaged one."""
        with wrap_io_errors("read", file := self._file(name)):
            if (found := read(file)) is not None:
                return found
        raise UserError(f"{file} is damaged. Delete that file; the same command then goes on from before it.")

    def find(self, name: str) -> Record | None:
        """Read a record, or return None if the store has none of that name."""
        return self.load(name) if name in self.names() else None

    def discard(self, name: str) -> None:
        with wrap_io_errors("delete", self._file(name)):
            remove(self._file(name))

    def _file(self, name: str) -> AnyPath:
        return self.folder / f"{name}{SUFFIX}"


def shard_name(name: str, number: int) -> str:
    return f"{name}-{number:05}"


def files_in(folder: Path) -> dict[str, Array]:
    """Read each file under `folder` as a uint8 array for the object store, keyed by its relative path."""
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): np.fromfile(path, np.uint8) for path in files}


def write_files(folder: Path, files: dict[str, Array]) -> None:
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        content.tofile(folder / name)
