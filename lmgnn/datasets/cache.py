"""An on-disk cache of parsed datasets, so that a large one is parsed only once."""

import json
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import fields
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow as pa
from pyarrow import feather
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file

from lmgnn.data.dataset import Dataset, Examples
from lmgnn.errors import UserError
from lmgnn.graph.csr import Graph
from lmgnn.io.digest import digest
from lmgnn.io.paths import local_cache

VERSION = 4  # raise it when a parser's result changes
PARTS = ("train", "valid", "test")


def cached(name: str, settings: str, sources: Iterable[Path], parse: Callable[[], Dataset]) -> Dataset:
    """Return `parse()`, or its cached result if the settings and each source's size and date still match."""
    stamps = sorted((str(path.resolve()), path.stat().st_size, path.stat().st_mtime_ns) for path in sources)
    folder = local_cache() / "parsed" / f"{name}-{digest(VERSION, settings, stamps)}"
    if folder.exists():
        try:
            return _read(folder)
        except (OSError, ValueError, SafetensorError) as error:
            raise UserError(f"The cache {folder} is damaged: {error}. Delete it and run again.") from error

    data = parse()
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=".partial-", dir=folder.parent) as aside:
            _write(data, Path(aside, name))
            with suppress(OSError):  # another run was first
                Path(aside, name).rename(folder)
    except (OSError, SafetensorError) as error:
        data.notes.append(f"The parsed data is not cached: {error}. LMGNN_CACHE names another folder.")
    return data


def _write(data: Dataset, folder: Path) -> None:
    folder.mkdir()
    nodes = {"ids": data.ids} | ({} if data.texts is None else {"texts": data.texts})
    for name, columns in {"nodes": nodes, "classes": {"classes": data.classes}}.items():
        table = pa.table(columns)
        feather.write_feather(table, folder / f"{name}.arrow", "uncompressed", chunksize=len(table))
    arrays = data.arrays() | {f"{p}_{k}": v for p in PARTS for k, v in vars(getattr(data, p)).items()}
    save_file(arrays, folder / "arrays.safetensors")
    (folder / "notes.json").write_text(json.dumps(data.notes))


def _read(folder: Path) -> Dataset:
    nodes = feather.read_table(folder / "nodes.arrow", memory_map=True)
    arrays = load_file(folder / "arrays.safetensors")
    train, valid, test = (Examples(arrays[f"{part}_rows"], arrays[f"{part}_labels"]) for part in PARTS)
    return Dataset(
        ids=nodes["ids"].chunk(0),
        texts=nodes["texts"].chunk(0) if "texts" in nodes.column_names else None,
        graph=Graph(**{each.name: arrays[each.name] for each in fields(Graph) if each.name in arrays}),
        classes=feather.read_table(folder / "classes.arrow")["classes"].chunk(0),
        train=train,
        valid=valid,
        test=test,
        notes=json.loads((folder / "notes.json").read_text()),
        node_features=arrays.get("node_features"),
        node_scaling=arrays.get("node_scaling"),
        edge_scaling=arrays.get("edge_scaling"),
    )
