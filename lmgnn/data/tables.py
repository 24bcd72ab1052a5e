"""A table of nodes and a table of edges, joined by id."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lmgnn.config import DataConfig
from lmgnn.data.dataset import Dataset
from lmgnn.data.labels import LabelColumn
from lmgnn.data.splits import Split, hold_out_validation, random_split, read_split
from lmgnn.data.table import Table, is_empty
from lmgnn.errors import UserError
from lmgnn.graph.csr import Graph
from lmgnn.store import Array


def from_tables(nodes: Table, edges: Table, config: DataConfig, seed: int) -> Dataset:
    notes: list[str] = []
    ids = _read_ids(nodes, config.id)
    texts = nodes.text(config.text, "data.text")
    if without_text := int(is_empty(texts).sum()):
        notes.append(f"{without_text:,} nodes have no text; they are encoded as an empty one.")

    labels = LabelColumn.read(nodes, config.label, config.label_separator)
    classes, (train, valid, test) = labels.encode(_split(nodes, labels, config, seed, notes))

    src, dst = (_node_numbers(edges, column, ids, nodes.name) for column in ("src", "dst"))
    graph = Graph.from_edges(src, dst, len(ids), config.directed)
    if spare := len(src) - graph.num_edges // (1 if config.directed else 2):
        notes.append(f"{spare:,} edge rows repeat an edge or join a node to itself; they add nothing.")
    return Dataset(ids, texts, graph, classes, train, valid, test, notes)


def _read_ids(nodes: Table, column: str) -> pa.Array:
    ids = nodes.column(column, "data.id")
    if len(ids) == 0:
        raise UserError(f"{nodes.name} has no rows.")
    if pa.types.is_nested(ids.type):
        raise UserError(f"Column {column!r} of {nodes.name} holds {ids.type}, not ids.")
    nodes.refuse(is_empty(ids), ids, "the id is empty.")
    first_row = np.asarray(pc.index_in(ids, ids))
    nodes.refuse(first_row != np.arange(len(ids)), ids, "the id {} is used by an earlier row too.")
    return ids


def _node_numbers(edges: Table, column: str, ids: pa.Array, nodes_name: str) -> Array:
    ends = edges.column(column)
    if ends.type != ids.type:  # say, integers in Parquet and their digits in CSV
        ends, ids = edges.text(column), ids.cast(pa.large_string())
    numbers = pc.index_in(ends, ids)
    edges.refuse(np.asarray(numbers.is_null()), ends, f"{column} is {{}}, which is no id in {nodes_name}.")
    return np.asarray(numbers)


def _split(nodes: Table, labels: LabelColumn, config: DataConfig, seed: int, notes: list[str]) -> Split:
    if len(labels.nodes) == 0:
        raise UserError(f"Column {config.label!r} of {nodes.name} is empty: no node has a label.")
    # Only the default column may be absent: one that the user named must exist.
    if config.split is None or (config.split == "split" and config.split not in nodes):
        split = random_split(np.unique(labels.nodes), seed)
        notes.append(f"No split column: the labelled nodes are split 60/20/20 at random, with seed {seed}.")
    else:
        split = read_split(nodes, config.split)
        if not labels.multilabel:
            given = sum(map(len, split))
            split = Split(*(part[np.isin(part, labels.nodes)] for part in split))
            if unlabelled := given - sum(map(len, split)):
                notes.append(f"{unlabelled:,} nodes are in a split but have no label; they are not scored.")
        if len(split.train) == 0:
            raise UserError(f"No labelled node of {nodes.name} has 'train' in column {config.split!r}.")
    if len(split.valid) == 0:
        split = hold_out_validation(split, seed)
        notes.append(f"No validation nodes: {len(split.valid):,} training nodes are held out as such.")
    return split
