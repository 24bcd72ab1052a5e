"""Generated files with the layouts, the sizes and about the text lengths of OGB's three node datasets."""

import gzip
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from lmgnn.config import SyntheticConfig
from lmgnn.config.catalogue import DATASETS, TAXA
from lmgnn.datasets.ogb import LAYOUTS
from lmgnn.datasets.synthetic import WORDS, synthetic_edges
from lmgnn.errors import UserError
from lmgnn.io.paths import wrap_io_errors, writing_whole
from lmgnn.io.sharded import Array
from lmgnn.io.tables.table import TEXT
from lmgnn.tools.sizes import BYTES_OF_A_WORD, OGB

ROWS_AT_ONCE, MIN_NODES = 100_000, 500
VALID_NODES = {"ogbn-arxiv": 29_799, "ogbn-products": 39_323, "ogbn-proteins": 21_236}
LENGTH_SPREADS = {"ogbn-arxiv": 0.35, "ogbn-products": 0.9, "ogbn-proteins": 0.7}  # of the logarithms
RESIDUES = list("ACDEFGHIKLMNPQRSTVWY")
Random = np.random.Generator


def write_lookalike(name: str, folder: Path, scale: float = 1.0) -> None:
    """Write the files of the dataset `name` to `folder`, for use as `data.root`."""
    spec, sizes, random = DATASETS[name], OGB[name], np.random.default_rng(0)
    if taken := [each.name for each in spec.files + spec.text_files if (folder / each.name).exists()]:
        raise UserError(f"{folder / taken[0]} exists already. Choose another folder.")
    scale = max(scale, MIN_NODES / sizes.nodes)
    count = round(scale * sizes.nodes)
    numbers = pa.array(random.permutation(count) + 1_000_000).cast(TEXT)
    prefixes = {"ogbn-arxiv": [""], "ogbn-products": ["B00"], "ogbn-proteins": [f"{t}.P" for t in TAXA]}[name]
    ids = _joined(pa.array(prefixes, TEXT).take(np.arange(count) % len(prefixes)), numbers)
    spread = LENGTH_SPREADS[name]
    lengths = random.lognormal(np.log(sizes.text_bytes) - spread**2 / 2, spread, count)
    with wrap_io_errors("write to", folder):
        with _archive(folder / spec.files[0].name) as member:
            for file, columns in _graph_files(name, ids, scale, random):
                with member(f"{file}.csv.gz") as stream:
                    header = file.startswith("mapping")
                    csv.write_csv(
                        pa.table(columns),
                        stream,
                        csv.WriteOptions(include_header=header, quoting_style="none"),
                    )
        _write_texts(name, [folder / each.name for each in spec.text_files], ids, lengths, random)


def _graph_files(
    name: str, ids: pa.Array, scale: float, random: Random
) -> Iterator[tuple[str, dict[str, Any]]]:
    sizes, count, (ids_file, classes_file) = OGB[name], len(ids), LAYOUTS[name]
    classes = random.permutation(np.arange(count, dtype=np.int32) % 10)
    edges = min(round(scale * sizes.edges / 2), count**2 // 100)
    src, dst = synthetic_edges(classes, SyntheticConfig(nodes=count, edges=edges), random)
    yield "raw/edge", {"src": src, "dst": dst}
    yield from {"raw/num-node-list": {"": [count]}, "raw/num-edge-list": {"": [edges]}}.items()
    kind, rows = ("edge", edges) if sizes.edge_features else ("node", count)
    width = sizes.edge_features or sizes.node_features
    yield f"raw/{kind}-feat", {str(i): random.random(rows, np.float32).round(3) for i in range(width)}
    if sizes.edge_features:  # proteins, which have several labels each
        flags = (random.random((10, sizes.classes)) < 0.2)[classes] ^ (
            random.random((count, sizes.classes)) < 0.1
        )
        yield "raw/node-label", {str(i): column.astype(np.int8) for i, column in enumerate(flags.T)}
    else:
        yield "raw/node-label", {"": (classes * 5 + random.integers(5, size=count)) % sizes.classes}
    yield f"mapping/{ids_file}", {"node idx": np.arange(count), "id": ids}
    yield f"mapping/{classes_file}", {"label idx": np.arange(sizes.classes), "name": np.arange(sizes.classes)}
    ends = np.cumsum([sizes.train, VALID_NODES[name]]) * count // sizes.nodes
    for part, nodes in zip(("train", "valid", "test"), np.split(np.arange(count), ends), strict=True):
        yield f"split/{DATASETS[name].split}/{part}", {"": nodes}


def _write_texts(name: str, files: list[Path], ids: pa.Array, lengths: Array, random: Random) -> None:
    def write(stream: IO[bytes], rows: Array, before: str, between: str, after: str) -> None:
        parts, space, size = (RESIDUES, "", 1) if name == "ogbn-proteins" else (WORDS, " ", BYTES_OF_A_WORD)
        for chunk in np.array_split(rows, len(rows) // ROWS_AT_ONCE + 1):
            offsets = np.r_[0, np.ceil(lengths[chunk] / size).astype(np.int64).cumsum()]
            drawn = pa.array(parts, TEXT).take(random.integers(len(parts), size=offsets[-1], dtype=np.uint8))
            texts = pc.binary_join(pa.LargeListArray.from_arrays(offsets, drawn), pa.scalar(space, TEXT))
            stream.write(
                "".join(_joined(before, ids.take(chunk), between, texts, after).to_pylist()).encode()
            )

    if name == "ogbn-products":
        with _archive(files[0]) as member:
            halves = np.split(random.permutation(len(ids)), [len(ids) * 7 // 10])
            for part, rows in zip(("trn", "tst"), halves, strict=True):
                with member(f"{part}.json.gz") as stream:
                    write(stream, rows, '{"uid": "', '", "title": "A title", "content": "', '"}\n')
        return
    frame = ("", "\tA title\t", "\n") if name == "ogbn-arxiv" else (">", "\n", "\n")
    for number, file in enumerate(files):
        with writing_whole(file) as aside, cast(IO[bytes], gzip.open(aside, "wb", 1)) as stream:
            write(stream, random.permutation(np.arange(number, len(ids), len(files))), *frame)


@contextmanager
def _archive(file: Path) -> Iterator[Callable[[str], Any]]:
    """Write a zip archive, and yield a function that opens a gzipped member of its top folder."""

    @contextmanager
    def member(name: str) -> Iterator[Any]:
        with (
            archive.open(f"{file.stem}/{name}", "w", force_zip64=True) as raw,
            gzip.open(raw, "wb", 1) as stream,
        ):
            yield stream

    with writing_whole(file) as aside, zipfile.ZipFile(aside, "w") as archive:
        yield member


def _joined(*parts: str | pa.Array) -> pa.Array:
    return pc.binary_join_element_wise(
        *(pa.scalar(x, TEXT) if isinstance(x, str) else x for x in (*parts, ""))
    )
