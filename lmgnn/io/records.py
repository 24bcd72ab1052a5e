"""`Record`: named arrays and metadata in a safetensors file with a checksum, and values stored as one."""

import json
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
from safetensors.numpy import save_file

from lmgnn.io.paths import AnyPath
from lmgnn.io.sharded import Array

FACTS, CHECKSUM = "_facts", "_checksum"
ROWS, ARROW = "rows", "arrow"  # the names of a lone NumPy array, and of a lone Arrow array
Kind = Callable[..., Any] | None  # builds a value from a record's arrays and facts, as keywords


@dataclass(frozen=True)
class Record:
    arrays: dict[str, Array]
    facts: Any = field(default_factory=dict)  # anything that JSON can hold

    @classmethod
    def of(cls, value: Any) -> Self:
        """Wrap a NumPy array, an Arrow array, or a dataclass of NumPy arrays and plain values."""
        if isinstance(value, cls):
            return value
        if isinstance(value, np.ndarray):
            return cls({ROWS: value})
        if isinstance(value, pa.Array):
            with pa.ipc.new_stream(sink := pa.BufferOutputStream(), pa.schema({"": value.type})) as writer:
                writer.write(pa.record_batch({"": value}))
            return cls({ARROW: np.frombuffer(sink.getvalue(), np.uint64)})  # a wide type is stored aligned
        parts = {each.name: getattr(value, each.name) for each in fields(value)}
        arrays = {name: each for name, each in parts.items() if isinstance(each, np.ndarray)}
        return cls(arrays, {name: each for name, each in parts.items() if name not in arrays})

    def value(self, kind: Kind = None) -> Any:
        """Undo `of`, without a copy. A file names no class, so that of a dataclass is given as `kind`."""
        if kind is not None:
            return self if kind is Record else kind(**self.arrays, **self.facts)
        if ARROW in self.arrays:
            return next(pa.ipc.open_stream(pa.py_buffer(self.arrays[ARROW])))[0]
        return self.arrays[ROWS]

    def write(self, path: Path, sealed: bool = True) -> None:
        """Write the file. Unless `sealed`, its checksum is left for `seal`, as most are never checked."""
        arrays = {key: np.asarray(array, order="C") for key, array in self.arrays.items()}
        arrays[FACTS] = np.frombuffer(json.dumps(self.facts).encode(), np.uint8)
        path.touch()
        mode = path.stat().st_mode
        save_file(arrays | {CHECKSUM: np.array([_checksum(arrays) if sealed else 0], np.uint32)}, path)
        path.chmod(mode)  # safetensors makes it private, whatever the umask

    @classmethod
    def read(cls, path: AnyPath) -> Self | None:
        """Read a record into memory. Return None if it is damaged."""
        is_local = isinstance(path, Path)
        return cls.parse(
            np.fromfile(str(path), np.uint8) if is_local else np.frombuffer(path.read_bytes(), np.uint8)
        )

    @classmethod
    def parse(cls, content: Array, verify: bool = True) -> Self | None:
        """Return the record in a file's bytes, without a copy, or None if they are damaged."""
        try:
            arrays = _arrays_in(content)
            checksum = arrays.pop(CHECKSUM)[0]
            if verify and checksum != _checksum(arrays):
                return None
            return cls(arrays, json.loads(arrays.pop(FACTS).tobytes()))
        except (LookupError, ValueError, TypeError, AttributeError):
            return None


def seal(path: Path) -> None:
    """Fill in the checksum of a record that was written without one."""
    arrays = _arrays_in(np.memmap(path, np.uint8, "r+"))
    checksum = arrays.pop(CHECKSUM)
    if not checksum[0]:
        checksum[0] = _checksum(arrays)


def mapped(path: Path | str) -> Array:
    """Map a file's bytes, read-only."""
    with pa.memory_map(str(path)) as file:  # unlike Python's own maps, this one holds no file descriptor
        return np.frombuffer(file.read_buffer(), np.uint8)


def open_value(path: Path | str, kind: Kind = None) -> Any:
    """Map the value of a record that is known to be whole. `kind` is as in `Record.value`."""
    record = Record.parse(mapped(path), verify=False)
    assert record is not None
    return record.value(kind)


def _arrays_in(content: Array) -> dict[str, Array]:
    """Return views of the arrays in the bytes of a safetensors file. The library's reader would copy them."""
    start, arrays = 8 + int.from_bytes(content[:8].tobytes(), "little"), {}
    if start > len(content):
        raise ValueError("the header is cut off")
    for name, each in json.loads(content[8:start].tobytes()).items():
        (first, last), kind = each["data_offsets"], each["dtype"]
        dtype = "?" if kind == "BOOL" else f"{kind[0].lower()}{int(kind[1:]) // 8}"
        arrays[name] = content[start + first : start + last].view(dtype).reshape(each["shape"])
    return arrays


def _checksum(arrays: dict[str, Array]) -> int:
    total = 0
    for name, array in sorted(arrays.items()):
        total = zlib.crc32(
            array.reshape(-1).data, zlib.crc32(f"{name}{array.dtype}{array.shape}".encode(), total)
        )
    return total
