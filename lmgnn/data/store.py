"""A `Dataset` as a manifest, which the driver holds, and named values, which the workers read.

A large dataset's values are files in a folder, the graph store. docs/scale.md describes it.
"""

from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa

from lmgnn.config import Metric
from lmgnn.data.dataset import Dataset, Examples, Labelled, Pairs, Structure
from lmgnn.graph.csr import Graph, View
from lmgnn.io.digest import digest
from lmgnn.io.records import ARROW, Kind, Record
from lmgnn.io.sharded import Array, row_shards
from lmgnn.io.tensor_store import TensorStore, shard_name

MANIFEST = "manifest"  # written last, so a store that has it is complete
SPLITS = ("train", "valid", "test", "in_distribution")


@dataclass(frozen=True)
class Manifest(Labelled):
    """What the driver knows of a dataset. Only the training and validation labels grow with the graph."""

    classes: pa.Array
    train: Examples
    valid: Examples
    scalings: dict[str, Array]  # as in `Dataset.arrays`, without the graph and the features
    num_nodes: int
    num_edges: int
    num_examples: int  # that a run predicts
    labels_nodes: bool
    views: list[View]
    widths: dict[str, int]  # of the features of the `nodes`, `edges` and `pairs`
    text_bytes: int
    sizes: dict[str, int]  # the number of examples in each split that it has
    fewest_negatives: int  # in a held-out split of links
    wholes: list[str]  # the names of the values that every machine has
    sharded: dict[str, int]  # the names of the others, each with its number of rows
    messages: dict[str, str]  # the name of the graph for each key of `Dataset.messages`
    digests: dict[str, str]
    description: list[str]
    metric: Metric | None
    columns: dict[str, Any]

    @classmethod
    def of(cls, data: Dataset) -> Self:
        graph, wholes = data.graph, _wholes(data)
        features = {
            "nodes": data.node_features,
            "edges": graph.edge_features,
            "pairs": data.pairs.features if data.pairs else None,
        }
        return cls(
            data.classes,
            data.train,
            data.valid,
            {
                name: each
                for name, each in data.arrays().items()
                if name not in (*vars(graph), "node_features")
            },
            graph.num_nodes,
            graph.num_edges,
            data.num_examples,
            data.labels_nodes,
            graph.views,
            {name: 0 if each is None else each.shape[1] for name, each in features.items()},
            0 if data.texts is None else data.texts.nbytes,
            {name: len(wholes[name]) for name in SPLITS if name in wholes},
            0
            if data.has_labels
            else min(int((~part.labels).sum()) for part in (data.valid, data.test) if len(part)),
            list(wholes),
            {name: len(each) for name, each in _columns(data).items()},
            _graph_names(data),
            {
                "data": data.digest(),
                "split": data.split_digest(),
                "chosen": digest(data.chosen),
                "texts": digest(data.texts),
                "features": digest(data.node_features),
                "edges": digest(graph.offsets, graph.neighbours),
            },
            data.describe(),
            data.metric,
            data.columns,
        )


def stored_values(data: Dataset) -> Iterator[tuple[str, Any]]:
    """Yield each whole value and each shard, with its name."""
    yield from _wholes(data).items()
    for name, column in _columns(data).items():
        for number, shard in enumerate(row_shards(len(column))):
            rows = column[shard.start : shard.stop]
            is_arrow = isinstance(rows, pa.Array)  # whose slice would carry the whole column along
            yield (
                shard_name(name, number),
                pa.concat_arrays([rows]) if is_arrow else np.ascontiguousarray(rows),
            )


def kind_of(name: str) -> Kind:
    """Return what builds the whole value of this name from its record."""
    if name.startswith("graph"):
        return Graph
    return Examples if name in SPLITS else _structure if name == "structure" else None


def write_store(data: Dataset, store: TensorStore) -> None:
    for name, value in stored_values(data):
        store.save(name, _structure_record(value) if isinstance(value, Structure) else Record.of(value))
    manifest = Manifest.of(data)
    facts = {each.name: getattr(manifest, each.name) for each in fields(manifest)[4:]}
    store.save(MANIFEST, Record(Record.of(data.classes).arrays | manifest.scalings, facts))


def read_manifest(store: TensorStore) -> Manifest | None:
    """Return the manifest of a complete store, or None."""
    if (record := store.find(MANIFEST)) is None:
        return None
    train, valid = (store.load(name) for name in ("train", "valid"))
    if train is None or valid is None:
        return None
    scalings = {name: each for name, each in record.arrays.items() if name != ARROW}
    return Manifest(record.value(), train.value(Examples), valid.value(Examples), scalings, **record.facts)


def _wholes(data: Dataset) -> dict[str, Any]:
    taught = data.visible if data.chosen is None else data.chosen
    if data.visible is not None and data.chosen is not None:
        taught = np.intersect1d(data.visible, data.chosen)
    wholes = {"graph": data.graph, "structure": data.structure(), "chosen": data.chosen, "taught": taught}
    wholes |= {name: data.messages[key] for key, name in _graph_names(data).items()}
    wholes |= {name: getattr(data, name) for name in SPLITS}
    return {name: each for name, each in wholes.items() if each is not None}


def _columns(data: Dataset) -> dict[str, Any]:
    columns = {
        "ids": data.ids if data.graph_ids is None else data.graph_ids,
        "texts": data.texts,
        "features": data.node_features,
    }
    columns["times"] = None if data.times is None else data.times[:, None]
    return {name: each for name, each in columns.items() if each is not None}


def _graph_names(data: Dataset) -> dict[str, str]:
    """Name the graph of each split or period. Those that share a graph share its name."""
    names = {id(data.graph): "graph"}
    return {key: names.setdefault(id(graph), f"graph{len(names)}") for key, graph in data.messages.items()}


def _structure_record(structure: Structure) -> Record:
    pairs = Record.of(structure.pairs).arrays if structure.pairs else {}
    return Record(Record.of(replace(structure, pairs=None)).arrays | pairs)


def _structure(**arrays: Any) -> Structure:
    pairs = {each.name: arrays.pop(each.name) for each in fields(Pairs) if each.name in arrays}
    return Structure(**arrays, pairs=Pairs(**pairs) if pairs else None)
