"""Tables of nodes to score and of their edges, matched with the training graph."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lmgnn.data.features import read_like, read_weights
from lmgnn.data.fields import read_ends, read_ids, read_texts
from lmgnn.data.frames import from_records
from lmgnn.data.table import TEXT, Table, is_empty
from lmgnn.data.tables import spare_edges
from lmgnn.errors import UserError
from lmgnn.graph.growth import GrownGraph
from lmgnn.prediction.saved import SavedModel
from lmgnn.results.node_file import EMBEDDING, TEXT_DIGEST, text_digests
from lmgnn.storage.places import Place
from lmgnn.store import Array

# What an id of the training graph means: that node as it was; that node, edited; or another node.
KnownIds = Literal["same", "update", "separate"]


@dataclass(frozen=True)
class Query:
    ids: pa.Array
    nodes: Array  # their numbers in `graph`
    unseen: Array  # for each, whether the saved model lacks its embedding
    texts: pa.Array | None
    features: Array  # [nodes, any width], scaled
    graph: GrownGraph
    notes: list[str]

    @classmethod
    def of_training_graph(cls, model: SavedModel) -> "Query":
        """Enough for its embeddings. The texts are not stored."""
        count, none = model.graph.num_nodes, np.empty(0, np.int64)
        graph = GrownGraph.of(model.graph, count, none, none, False, *_values(model, from_records([], "")))
        return cls(
            model.nodes.ids, np.arange(count), np.zeros(count, bool), None, np.empty((count, 0)), graph, []
        )

    @property
    def fresh(self) -> Array:
        """For each node, whether what was smoothed for it in training is missing or out of date."""
        return np.asarray(self.unseen | (self.graph.gained(self.nodes) > 0))


def read_query(
    model: SavedModel, nodes: Table, edges: Table, known_ids: KnownIds, sequences: Place | None = None
) -> Query:
    config, notes = (
        model.config.data.model_copy(update={"sequences": sequences}),
        [*nodes.notes, *edges.notes],
    )
    ids, ends = read_ids(nodes, config), read_ends(edges, config)
    texts = read_texts(nodes, ids, config, notes) if model.config.encoder.name else None
    features = np.empty((len(ids), 0), np.float16)
    if config.node_features:
        features = read_like(nodes, config.node_features, model.scalings["node_scaling"])

    rows = {
        name: np.asarray(pc.index_in(end.cast(TEXT), ids.cast(TEXT)).fill_null(-1))
        for name, end in ends.items()
    }
    numbers = np.full(len(ids), -1) if known_ids == "separate" else model.nodes.find(ids)
    unseen = ~_is_unchanged(model, numbers, texts, features)
    if known_ids == "same" and (differing := unseen & (numbers >= 0)).any():
        if unseen.all() and len(edges) and all((each >= 0).all() for each in rows.values()):
            notes.append("This is another graph: the ids that it shares with training have other content.")
            numbers[:] = -1
        else:
            problem = (
                "the training graph has the id {} with another text or other features. Set known ids to "
                "'update' if that node was edited, or to 'separate' if this is another graph."
            )
            nodes.refuse(differing, ids, problem)
    count, new = model.graph.num_nodes, numbers < 0
    numbers[new] = count + np.arange(new.sum())

    src, dst = (
        _numbers(model, edges, name, ends[name], rows[name], numbers, known_ids != "separate")
        for name in ends
    )
    graph = GrownGraph.of(model.graph, count + new.sum(), src, dst, config.directed, *_values(model, edges))
    added, loops = graph.added.num_edges // (1 if config.directed else 2), int((src == dst).sum())
    notes.append(f"{len(ids):,} nodes, {new.sum():,} of them new, and {added:,} new edges.")
    notes += spare_edges(loops, len(src) - loops - added)
    if texts is not None and (empty := (is_empty(texts) & unseen).sum()):
        notes.append(f"{empty:,} nodes have no text; they are encoded as an empty one.")
    return Query(ids, numbers, unseen, texts, features, graph, notes)


def _is_unchanged(model: SavedModel, numbers: Array, texts: pa.Array | None, features: Array) -> Array:
    same, rows = numbers >= 0, np.flatnonzero(numbers >= 0)
    if width := features.shape[1]:
        same[rows] &= (model.nodes.take(EMBEDDING, numbers[rows])[:, -width:] == features[rows]).all(axis=1)
    if texts is not None:
        same[rows] &= (model.nodes.take(TEXT_DIGEST, numbers[rows]) == text_digests(texts.take(rows)))[:, 0]
    return same


def _numbers(
    model: SavedModel, edges: Table, column: str, ends: pa.Array, rows: Array, numbers: Array, linked: bool
) -> Array:
    """Of the edges' `ends`, which are `rows` of the table of nodes, or else in the training graph."""
    found = np.where(rows >= 0, numbers[rows], -1)
    if linked:
        found[rows < 0] = model.nodes.find(ends.filter(rows < 0))
    where = "among the nodes or in the training graph" if linked else "among the nodes"
    edges.refuse(found < 0, ends, f"{column} is {{}}, which is no id {where}.")
    return found


def _values(model: SavedModel, edges: Table) -> tuple[Array | None, Array | None]:
    """The edges' features and weights, where the model reads them."""
    config, features, weights = model.config.data, None, None
    if model.graph.edge_features is not None:
        features = read_like(edges, config.edge_features, model.scalings["edge_scaling"])
    if model.graph.weights is not None:
        name = "weight" if config.edge_weight == "auto" else str(config.edge_weight)
        if len(edges) and name not in edges:
            raise UserError(f"{edges.name} needs a column {name!r}, as the edges of training had.")
        given = read_weights(edges, name) if len(edges) else np.empty(0)
        weights = np.minimum(given / model.scalings["weight_unit"], 2**20).astype(np.float32)
    return features, weights
