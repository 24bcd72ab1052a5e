"""Parsed datasets in the cache, so that a large one is parsed only once."""

from collections.abc import Callable, Iterable
from dataclasses import fields, replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from lmgnn.data.dataset import Dataset, Examples
from lmgnn.graph.csr import Graph
from lmgnn.io.cache import Cache
from lmgnn.io.paths import local_cache
from lmgnn.io.sharded import Array
from lmgnn.io.tensor_store import Record

VERSION = 5  # raise it when a parser's result changes
PARTS, COLUMNS = ("train", "valid", "test"), ("ids", "texts", "classes")


def cached(name: str, settings: str, sources: Iterable[Path], parse: Callable[[], Dataset]) -> Dataset:
    """Return `parse()`, or its cached result if the settings and each source's size and date still match."""
    stamps = sorted((str(path.resolve()), path.stat().st_size, path.stat().st_mtime_ns) for path in sources)
    warnings: list[str] = []
    store = Cache(local_cache(), warnings.append).store("parsed", VERSION, name, settings, stamps)
    if record := store.find(name):
        return _from_record(record)
    data = parse()
    arrays = data.arrays() | {f"{p}_{k}": v for p in PARTS for k, v in vars(getattr(data, p)).items()}
    arrays |= {key: _to_bytes(column) for key in COLUMNS if (column := getattr(data, key)) is not None}
    store.save(name, Record(arrays, data.notes))
    return replace(data, notes=data.notes + warnings)


def _to_bytes(column: pa.Array) -> Array:
    with pa.ipc.new_stream(sink := pa.BufferOutputStream(), pa.schema({"": column.type})) as writer:
        writer.write(pa.record_batch({"": column}))
    return np.frombuffer(sink.getvalue(), np.uint8)


def _from_record(record: Record) -> Dataset:
    arrays = record.arrays
    ids, texts, classes = (
        next(pa.ipc.open_stream(pa.py_buffer(arrays.pop(key))))[0] if key in arrays else None
        for key in COLUMNS
    )
    train, valid, test = (Examples(arrays.pop(f"{p}_rows"), arrays.pop(f"{p}_labels")) for p in PARTS)
    graph = Graph(**{each.name: arrays.pop(each.name) for each in fields(Graph) if each.name in arrays})
    return replace(Dataset(ids, texts, graph, classes, train, valid, test, record.facts), **arrays)  # type: ignore[arg-type]
