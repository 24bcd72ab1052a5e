"""The loader for ogbn-papers100M, whose arrays and texts are streamed to the scratch disk."""

import io
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.lib import format as npy

from lmgnn.config import Config
from lmgnn.data.dataset import Dataset
from lmgnn.data.raw import NO_TABLE, Raw
from lmgnn.data.splits.visibility import Visibility
from lmgnn.datasets.ogb import Folder, check_ends, opened, read_splits, reading
from lmgnn.errors import UserError
from lmgnn.io.scratch import WIDE_ROWS_AT_ONCE, allocate, joined_texts, slices
from lmgnn.io.sharded import Array
from lmgnn.io.tables.table import TEXT, joined

BYTES_AT_ONCE = 2**26
LINE = r"^(?P<node>\d{1,10})\t(?P<text>.*)"


def load_papers(run: Config, paths: list[Path]) -> Dataset:
    """Read the dataset. A node's id is its index, and a class's name is its number."""
    path, *with_texts = paths
    notes, features = list[str](), list[Array]()
    with opened(path) as folder:
        with reading(file := folder / "raw" / "node-label.npz"), file.open("rb") as stream:
            (labels,) = _columns(zipfile.ZipFile(stream), "node_label", np.float32)
        with reading(file := folder / "raw" / "data.npz"), file.open("rb") as stream:
            src, dst = _columns(archive := zipfile.ZipFile(stream), "edge_index", np.int32, in_rows=True)
            features += list(_columns(archive, "node_feat", np.float16)) if run.data.node_features else []
        check_ends(folder, len(labels), src, dst)
        parts = read_splits(folder, "time", labels)
    texts = _texts(with_texts[0], len(labels), notes) if with_texts else None
    raw = Raw(
        pa.array(np.arange(len(labels), dtype=np.int32)),
        src,
        dst,
        NO_TABLE,
        texts=texts,
        node_features=features,
    )
    view = Visibility(raw, run, notes)
    view.has_directions = True
    return view.dataset(pa.array(range(int(np.nanmax(labels)) + 1)), parts)


def _columns(archive: zipfile.ZipFile, name: str, dtype: Any, in_rows: bool = False) -> Array:
    """Return a matrix of an npz file as [columns, items]. Unless `in_rows`, the file has its transpose."""
    if f"{name}.npy" not in archive.namelist():
        raise OSError(f"it has no array {name}")
    with archive.open(f"{name}.npy") as stream:
        read_header = (
            npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
        )
        shape, is_fortran, stored = read_header(stream)
        columns = allocate(shape if in_rows else shape[::-1], dtype)
        in_file_order = columns.reshape(-1, 1) if in_rows != is_fortran else columns.T
        row_bytes = in_file_order.shape[1] * stored.itemsize
        for part in slices(len(in_file_order), BYTES_AT_ONCE // row_bytes):
            values = np.frombuffer(stream.read((part.stop - part.start) * row_bytes), stored)
            in_file_order[part] = values.reshape(in_file_order[part].shape)
    return columns


def _texts(path: Path, count: int, notes: list[str]) -> pa.Array:
    with opened(path) as folder:
        (titles, of_titles), (abstracts, of_abstracts) = (
            _lines(folder / f"idx_{name}.tsv", count) for name in ("title", "abs")
        )
    if missing := np.count_nonzero((of_titles < 0) & (of_abstracts < 0)):
        notes.append(f"{missing:,} nodes are missing from {path.name}.")

    def taken(texts: pa.Array, lines: Array) -> pa.Array:
        return texts.take(pa.array(lines, mask=lines < 0)).fill_null("")

    return joined_texts(
        joined(taken(titles, of_titles[part]), taken(abstracts, of_abstracts[part]))
        for part in slices(count, WIDE_ROWS_AT_ONCE)
    )


def _lines(file: Folder, count: int) -> tuple[pa.Array, Array]:
    """Read lines of a node's index, a tab and a text. Return the texts, and each node's line or -1."""
    line_of = np.full(count, -1, np.int32)

    def read(stream: IO[bytes]) -> Iterator[pa.Array]:
        decoded, start = io.TextIOWrapper(stream, "utf-8-sig", "replace", newline="\n"), 0
        while lines := decoded.readlines(BYTES_AT_ONCE):
            fields = pc.extract_regex(pa.array(lines, TEXT), LINE).drop_null()
            nodes = np.asarray(fields.field("node").cast(pa.int64()))
            if nodes.max(initial=0) >= count:
                raise UserError(f"{file} has a text for node {nodes.max()}, but there are {count:,} nodes.")
            line_of[nodes] = start + np.arange(len(nodes))
            start += len(nodes)
            yield fields.field("text")

    with reading(file), file.open("rb") as stream:
        return joined_texts(read(stream)), line_of
