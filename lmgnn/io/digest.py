"""Content hashes of arrays and plain values."""

import hashlib
import json

import numpy as np
import pyarrow as pa


def digest(*parts: object) -> str:
    """Return a hash of `parts` as 32 hexadecimal digits.

    Each part is a NumPy array, an Arrow array without nulls, or a value that JSON can hold.
    """
    total = hashlib.sha256()
    for part in parts:
        for piece in _as_text(part) if isinstance(part, pa.Array) else [part]:
            if isinstance(piece, np.ndarray):
                total.update(f"{piece.dtype}{piece.shape}".encode())
                total.update(np.ascontiguousarray(piece).reshape(-1).view(np.uint8).data)
            else:
                total.update(json.dumps([piece], sort_keys=True, default=str).encode())
    return total.hexdigest()[:32]


def _as_text(values: pa.Array) -> list[object]:
    """Return an Arrow array's type, value lengths and bytes, independent of its layout in memory."""
    text = values.cast(pa.large_binary() if "binary" in str(values.type) else pa.large_string())
    _, offsets, content = text.buffers()
    ends = np.frombuffer(offsets, np.int64)[text.offset : text.offset + len(text) + 1]
    return [str(values.type), np.diff(ends), np.frombuffer(content, np.uint8)[ends[0] : ends[-1]]]
