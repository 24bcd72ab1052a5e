"""A run's first stage: its input is read into memory, or once into a graph store that later runs open."""

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from uuid import uuid4

from lmgnn.artifacts.checkpoint import STORE, Checkpoint
from lmgnn.config import Config
from lmgnn.config.variants import resolve
from lmgnn.data.dataset import Dataset
from lmgnn.data.store import MANIFEST, Manifest, read_manifest, write_store
from lmgnn.data.tables import Tables
from lmgnn.datasets.published import downloads, locate
from lmgnn.errors import UserError
from lmgnn.io.cache import Cache
from lmgnn.io.digest import digest
from lmgnn.io.paths import AnyPath, each_path, local_cache, stamp_of, wrap_io_errors
from lmgnn.io.scratch import using_scratch
from lmgnn.io.tables.files import table_files
from lmgnn.io.tensor_store import TensorStore
from lmgnn.report.console import ConsoleLog
from lmgnn.tasks.loading import load_dataset

VERSION = 1  # raise it when the same input gives another dataset
# With `storage=auto`, a run with more of either keeps its arrays on disk.
MAX_NODES_IN_MEMORY, MAX_INPUT_BYTES_IN_MEMORY = 100_000, 2**26


@dataclass(frozen=True)
class GraphStore:
    """A dataset in files."""

    manifest: Manifest
    files: TensorStore
    rewrite: Callable[[], object]  # reads the input again, for when a file is damaged


@dataclass(frozen=True)
class InMemory:
    """A dataset in the driver's memory."""

    manifest: Manifest
    dataset: Dataset

    @classmethod
    def of(cls, dataset: Dataset) -> "InMemory":
        return cls(Manifest.of(dataset), dataset)


Source = GraphStore | InMemory


def read_data(config: Config, display: ConsoleLog, tables: Tables | None = None) -> Dataset:
    """Download and load the dataset, or build it from `tables`, and check it against the config."""
    download(config, display)
    with display.stage("read data"):
        data = _checked(config, tables)
    display.say(*data.describe())
    return data


def check_data(config: Config, display: ConsoleLog) -> Manifest:
    """Read and check the data outside a run. A large input leaves its graph store in the cache for one."""
    if config.cache is None:
        return Manifest.of(read_data(config, display))
    download(config, display)
    with TemporaryDirectory(prefix="lmgnn-") as aside:
        return open_data(config, display, Checkpoint(Path(aside)), Cache(config.cache, display.say)).manifest


def download(config: Config, display: ConsoleLog) -> None:
    for each in downloads(config):
        with display.stage(f"download {each.path.name}") as watch:
            each.fetch(watch)


def is_large_input(config: Config) -> bool:
    """Return whether it is plain, before reading, that a run will keep its arrays on disk."""
    if config.storage != "auto":
        return config.storage == "disk"
    if config.data.name == "synthetic":
        return config.data.synthetic.nodes > MAX_NODES_IN_MEMORY
    return sum(stamp["size"] for stamp in (_stamps(config) or {}).values()) > MAX_INPUT_BYTES_IN_MEMORY


def needs_disk(config: Config, num_nodes: int) -> bool:
    """Return whether a run on so many nodes keeps its arrays on disk."""
    has_many = num_nodes > MAX_NODES_IN_MEMORY and config.task != "graph"
    return (config.storage == "auto" and has_many) or is_large_input(config)


def open_data(
    config: Config,
    display: ConsoleLog,
    checkpoint: Checkpoint,
    cache: Cache | None,
    tables: Tables | None = None,
    on_ray: bool = False,
) -> Source:
    """Return the run's data: from a graph store that is up to date, or else read from the input.

    A large input is written as a store, in the cache or else the checkpoint. With `on_ray`, a task does that.
    """
    places = _Places(config, _keys(config, tables), checkpoint.folder, cache.folder if cache else None, cache)
    write: Callable[[], object] = lambda: places.write(_checked(config, tables))  # noqa: E731
    if on_ray and tables is None:
        from lmgnn.distributed.cluster import run_apart

        here = (Path.cwd(), local_cache()) if places.has_local_paths() else None
        write = partial(run_apart, partial(_ingest, replace(places, cache=None), here), here is not None)

    with display.stage("read data"):
        source: Source | None = None if config.storage == "memory" else places.find(write)
        if source and not needs_disk(config, source.manifest.num_nodes):
            source = None  # a run with `storage=disk` has left it
        if source is None and on_ray and tables is None:
            write()
        elif source is None:
            data = _checked(config, tables)
            if needs_disk(config, data.graph.num_nodes):
                places.write(data)
            else:
                source = InMemory.of(data)
        source = source or places.find(write)
    assert source is not None
    display.say(*source.manifest.description)
    return source


@dataclass(frozen=True)
class _Places:
    """Where the store of one input may be."""

    config: Config
    keys: tuple[str, str] | None  # for any seed and for this one; None if the input's changes cannot be seen
    checkpoint: AnyPath
    cache_folder: AnyPath | None
    cache: Cache | None
    own_key: str = field(default_factory=lambda: uuid4().hex)

    def find(self, write: Callable[[], object]) -> GraphStore | None:
        for key in self.keys or [self.own_key]:
            for store in self._stores(key):
                with suppress(UserError):
                    if manifest := read_manifest(store):
                        return GraphStore(manifest, store, write)
        return None

    def write(self, data: Dataset) -> None:
        is_seeded = data.is_seeded or self.config.task != "node" or self.config.format == 1
        for store in self._stores(self.keys[is_seeded] if self.keys else self.own_key):
            write_store(data, store)
            if MANIFEST in store.names():  # a cache that fails goes on in silence
                return

    def has_local_paths(self) -> bool:
        paths = [*_input_paths(self.config), self.cache_folder, self.checkpoint]
        return any(isinstance(each, Path) for each in paths)

    def _stores(self, key: str) -> list[TensorStore]:
        cache = self.cache or (self.cache_folder and Cache(self.cache_folder, lambda note: None))
        shared: list[TensorStore] = [cache.store("graphs", key)] if cache and self.keys else []
        return [*shared, TensorStore(self.checkpoint / f"{STORE}-{key}")]


def _ingest(places: _Places, here: tuple[Path, Path] | None) -> None:
    """Write the store in a process of its own. `here` has the driver's current folder and local cache."""
    if here:
        os.chdir(here[0])
        os.environ["LMGNN_CACHE"] = str(here[1])
    places.write(_checked(places.config, None))


def _checked(config: Config, tables: Tables | None) -> Dataset:
    with using_scratch(config.scratch):
        data = load_dataset(config, tables)
    notes = list(data.notes)
    if data.graph.edge_features is not None and not config.reads_edge_features:
        notes.append(f"Only gat passes edge features in its messages; {config.gnn.name} leaves them out.")
        graphs = {id(g): replace(g, edge_features=None) for g in (data.graph, *data.messages.values())}
        data = replace(
            data, graph=graphs[id(data.graph)], messages={k: graphs[id(g)] for k, g in data.messages.items()}
        )
    if config.debias.spec.path:
        notes += resolve(config.debias.spec.path).check(config.debias.name, data)
    if data.regression and config.scr.weight:
        raise UserError(
            "SCR needs the confidence of a class, so it does not fit regression. Set scr.weight=0."
        )
    return replace(data, notes=notes)


def _keys(config: Config, tables: Tables | None) -> tuple[str, str] | None:
    """Return digests of all that decides the dataset: without the seed, and with it."""
    data = config.data
    if tables is not None or not (data.name in (None, "synthetic") or data.spec.files):
        return None
    if (stamps := _stamps(config)) is None:
        return None
    settings = config.model_dump(mode="json", include={"format", "task", "data", "link", "metric"})
    ignored_by = config.gnn.name if data.edge_features and not config.reads_edge_features else None
    checks = config.debias.name, bool(config.scr.weight), ignored_by
    key = digest(VERSION, settings, config.encoder.name is None, checks, stamps)
    return key, digest(key, config.split_seed)


def _input_paths(config: Config) -> list[AnyPath]:
    data = config.data
    listed = None if isinstance(data.predict_for, str) else data.predict_for
    given = [
        path
        for each in (data.nodes, data.edges, data.graphs, data.sequences, listed)
        for path in each_path(each)
    ]
    return given + [each if isinstance(each, Path) else each.path for each in locate(config)]


def _stamps(config: Config) -> dict[str, dict[str, Any]] | None:
    """Return the size and the dates of each input file, or None if they cannot all be listed."""
    stamps: dict[str, dict[str, Any]] = {}
    for path in _input_paths(config):
        with wrap_io_errors("read", path):
            try:
                stamps |= {str(file): stamp_of(file) for file in table_files(path)}
            except UserError:  # the reader says what is missing, if anything is
                return None
    return stamps
