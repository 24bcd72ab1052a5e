"""A folder of safetensors files, each written atomically and verified by a checksum when it is read."""

import json
import zlib
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load, load_file, save_file

from lmgnn.errors import UserError
from lmgnn.io.paths import AnyPath, names_in, remove, wrap_io_errors, writing_whole
from lmgnn.io.sharded import Array

SUFFIX = ".safetensors"
FACTS, CHECKSUM = "_facts", "_checksum"
KEPT = "The checkpoint is kept, and the same command goes on from it."


@dataclass(frozen=True)
class Record:
    """The content of one file in a `TensorStore`: named arrays, and metadata."""

    arrays: dict[str, Array]
    facts: Any = field(default_factory=dict)  # anything that JSON can hold


@dataclass(frozen=True)
class TensorStore:
    folder: AnyPath

    def names(self) -> list[str]:
        with wrap_io_errors("read", self.folder):
            files = names_in(self.folder)
        return [name.removesuffix(SUFFIX) for name in files if name.endswith(SUFFIX)]

    def save(self, name: str, record: Record) -> None:
        arrays = {key: np.asarray(array, order="C") for key, array in record.arrays.items()}
        arrays[FACTS] = np.frombuffer(json.dumps(record.facts).encode(), np.uint8)
        arrays[CHECKSUM] = np.array([_checksum(arrays)], np.uint32)
        with wrap_io_errors("write", self._file(name), KEPT), writing_whole(self._file(name)) as aside:
            save_file(arrays, aside)

    def load(self, name: str) -> Record | None:
        """Read a record, and raise `UserError` if it is damaged. Only a `CacheStore` returns None instead."""
        file = self._file(name)
        with wrap_io_errors("read", file), suppress(SafetensorError, KeyError):
            arrays = load_file(file) if isinstance(file, Path) else load(file.read_bytes())
            if arrays.pop(CHECKSUM)[0] == _checksum(arrays):
                return Record(arrays, json.loads(arrays.pop(FACTS).tobytes()))
        raise UserError(
            f"{self._file(name)} is damaged. Delete that file; the same command then goes on from before it."
        )

    def find(self, name: str) -> Record | None:
        """Read a record, or return None if the store has none of that name."""
        return self.load(name) if name in self.names() else None

    def discard(self, name: str) -> None:
        with wrap_io_errors("delete", self._file(name)):
            remove(self._file(name))

    def _file(self, name: str) -> AnyPath:
        return self.folder / f"{name}{SUFFIX}"


def _checksum(arrays: dict[str, Array]) -> int:
    total = 0
    for name, array in sorted(arrays.items()):
        total = zlib.crc32(
            array.reshape(-1).data, zlib.crc32(f"{name}{array.dtype}{array.shape}".encode(), total)
        )
    return total


def files_in(folder: Path) -> dict[str, Array]:
    """Read each file under `folder` as a uint8 array for the object store, keyed by its relative path."""
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): np.fromfile(path, np.uint8) for path in files}


def write_files(folder: Path, files: dict[str, Array]) -> None:
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        content.tofile(folder / name)
