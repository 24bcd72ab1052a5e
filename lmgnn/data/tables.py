"""A table of nodes and a table of edges, joined by id."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lmgnn.config import Config, DataConfig
from lmgnn.data.dataset import Dataset
from lmgnn.data.features import read_features, read_weights
from lmgnn.data.fields import read_ends, read_ids, read_texts
from lmgnn.data.labels import LabelColumn
from lmgnn.data.splits import Split, hold_out_validation, random_split, read_split
from lmgnn.data.table import TEXT, Table
from lmgnn.errors import UserError
from lmgnn.graph.csr import Graph
from lmgnn.storage.digest import digest
from lmgnn.store import Array


def from_tables(nodes: Table, edges: Table, run: Config) -> Dataset:
    config, notes = run.data, [*nodes.notes, *edges.notes]
    ids = read_ids(nodes, config)
    texts = read_texts(nodes, ids, config, notes) if run.encoder.name else None
    of_nodes = read_features(nodes, config.node_features, "data.node_features")
    labels = LabelColumn.read(nodes, config.label, config.label_separator)
    classes, (train, valid, test) = labels.encode(_split(nodes, labels, config, run.split_seed, notes))

    src, dst = (_node_numbers(edges, *end, ids, nodes.name) for end in read_ends(edges, config).items())
    of_edges = read_features(edges, config.edge_features, "data.edge_features")
    weights = _read_weights(edges, config, notes)
    unit = None if weights is None else weights.max(keepdims=True)
    weights = None if weights is None else (weights / unit).astype(np.float32)
    graph = Graph.from_edges(
        src, dst, len(ids), config.directed, of_edges.values if of_edges else None, weights
    )
    if not config.directed:
        graph = graph.with_directions(src, dst)
    loops = int((src == dst).sum())
    notes += spare_edges(loops, len(src) - loops - graph.num_edges // (1 if config.directed else 2))
    splits = nodes.text(config.split) if config.split and config.split in nodes else None
    given = digest(labels.nodes, labels.names, splits)
    data = Dataset(
        ids, texts, graph, classes, train, valid, test, notes, weight_unit=unit, given_labels=given
    )
    return data.with_features(of_nodes, of_edges)


def spare_edges(loops: int, repeats: int) -> list[str]:
    kinds = {"join a node to itself": loops, "repeat an edge": repeats}
    return [f"{count:,} edge rows {kind}; they add no edge." for kind, count in kinds.items() if count]


def _read_weights(edges: Table, config: DataConfig, notes: list[str]) -> Array | None:
    """The default column may be absent, or mean something else. One that the user named must hold weights."""
    is_default = config.edge_weight == "auto"
    name = "weight" if is_default else config.edge_weight
    if name is None or (is_default and name not in edges):
        return None
    try:
        weights = read_weights(edges, name)
        return weights if len(weights) and np.ptp(weights) else None
    except UserError as error:
        if not is_default:
            raise
        notes.append(f"The edges' weights are not used. {error}")
        return None


def _node_numbers(edges: Table, column: str, ends: pa.Array, ids: pa.Array, nodes_name: str) -> Array:
    if ends.type != ids.type:  # say, integers in Parquet and their digits in CSV
        ends, ids = ends.cast(TEXT), ids.cast(TEXT)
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
        given, labelled = sum(map(len, split)), [part[np.isin(part, labels.nodes)] for part in split]
        # With several labels, an empty cell means no positives, unless a whole split's labels are withheld.
        split = Split(
            *(
                part if labels.multilabel and len(some) else some
                for part, some in zip(split, labelled, strict=True)
            )
        )
        if unlabelled := given - sum(map(len, split)):
            notes.append(f"{unlabelled:,} nodes are in a split but have no label; they are not scored.")
        if negative := sum(map(len, split)) - sum(map(len, labelled)):
            notes.append(
                f"{negative:,} nodes in a split have an empty label cell: all their labels count as absent."
            )
        if len(split.train) == 0:
            raise UserError(f"No labelled node of {nodes.name} has 'train' in column {config.split!r}.")
    if len(split.valid) == 0:
        split = hold_out_validation(split, seed)
        notes.append(f"No validation nodes: {len(split.valid):,} training nodes are held out as such.")
    return split
