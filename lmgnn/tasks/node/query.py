"""Matching of the input's node and edge tables with the training graph."""

from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lmgnn.artifacts.node_file import EMBEDDING, TEXT_DIGEST, TIME, text_digests
from lmgnn.artifacts.saved import NodeModel
from lmgnn.config import DataConfig
from lmgnn.data.features import read_like, read_weights
from lmgnn.data.fields import read_ends, read_ids, read_texts, without_point_zero
from lmgnn.data.splits.times import edge_time_column, forward_in_time, read_times
from lmgnn.data.splits.visibility import spare_edges
from lmgnn.data.structure import DEGREE_INPUTS, ID_INPUTS
from lmgnn.data.tables import Tables
from lmgnn.errors import UserError
from lmgnn.graph.growth import GrownGraph
from lmgnn.inference.embeddings import NewEmbeddings
from lmgnn.io.paths import AnyPath
from lmgnn.io.sharded import Array
from lmgnn.io.tables.frames import from_records
from lmgnn.io.tables.table import TEXT, Table, is_empty
from lmgnn.tasks.request import KnownIds

MIN_CLASHES = 10  # shared ids with different content, from which the input is taken as another graph


@dataclass(frozen=True)
class Query:
    """The nodes to score, and the training graph extended by the input's nodes and edges."""

    ids: pa.Array
    nodes: Array  # node numbers in `graph`: one for each id, then any that `including` has added
    unseen: Array  # for each id, whether the saved model lacks its embedding
    texts: pa.Array | None
    features: Array  # [ids, any width], scaled
    graph: GrownGraph
    linked: bool = True  # whether the input is joined to the training graph
    embeddings: NewEmbeddings = field(default_factory=NewEmbeddings)  # of its unseen texts

    @classmethod
    def of_training_graph(cls, model: NodeModel) -> "Query":
        """Return a query of every node of the training graph. It has no texts, since a run stores none."""
        count = model.graph.num_nodes
        return cls(
            model.nodes.ids,
            np.arange(count),
            np.zeros(count, bool),
            None,
            np.empty((count, 0)),
            _ungrown(model),
        )

    @property
    def fresh(self) -> Array:
        """Return a mask [nodes] of the nodes whose stored propagation results are missing or out of date."""
        return np.asarray(self.unseen | (self.graph.gained(self.nodes) > 0))

    def including(self, nodes: Array) -> "Query":
        """Return the query with those of `nodes` appended that it does not have yet."""
        return replace(self, nodes=np.concatenate([self.nodes, np.setdiff1d(nodes, self.nodes)]))

    def find(self, model: NodeModel, table: Table, column: str, ends: pa.Array) -> Array:
        """Return the node number of each id in `ends`, from the query or else from the training graph.

        An unknown id raises a `UserError` that names its row of `table` and its `column`.
        """
        found = np.full(len(ends), -1)
        for spelled in (ends.cast(TEXT), without_point_zero(ends.cast(TEXT))):
            found[found < 0] = np.append(self.nodes[: len(self.ids)], -1)[
                _places(spelled.filter(found < 0), self.ids)
            ]
            if self.linked and (found < 0).any():
                found[found < 0] = model.nodes.find(spelled.filter(found < 0))
        where = "among the nodes or in the training graph" if self.linked else "among the nodes"
        table.refuse(found < 0, ends, f"{column} is {{}}, which is no id {where}.")
        return found


def read_query(
    model: NodeModel, tables: Tables, known_ids: KnownIds, sequences: AnyPath | None, notes: list[str]
) -> Query:
    """Read the input's tables, number their nodes by the rule `known_ids`, and add their edges to the graph.

    Notes for the user are appended to `notes`.
    """
    (nodes, edges, _), config = tables, model.config.data.model_copy(update={"sequences": sequences})
    ids, texts, features = _read_nodes(model, nodes, config, notes)
    if (
        known_ids == "separate"
        and texts is None
        and not features.size
        and (model.config.encoder.name or config.node_features)
    ):
        raise UserError("The nodes of a separate graph need their own texts or features.")
    ends, count = read_ends(edges, config), model.graph.num_nodes
    numbers = np.full(len(ids), -1) if known_ids == "separate" else model.nodes.find(ids)
    unseen, linked = ~_is_unchanged(model, numbers, texts, features), known_ids != "separate"
    if known_ids == "same" and (differing := unseen & (numbers >= 0)).any():
        is_closed = len(edges) and all((_places(each, ids) >= 0).all() for each in ends.values())
        if not (is_closed and unseen.all() and differing.sum() >= MIN_CLASHES):
            problem = (
                "the training graph has the id {} with another text or other features. Set known ids to "
                "'update' if that node was edited, or to 'separate' if this is another graph."
            )
            nodes.refuse(differing, ids, problem)
        notes.append(
            "This is taken as another graph: all ids that it shares with training have other content."
        )
        numbers[:], linked = -1, False
    new = numbers < 0
    numbers[new] = count + np.arange(new.sum())

    query = Query(ids, numbers, unseen, texts, features, _ungrown(model), linked)
    src, dst = (query.find(model, edges, *each) for each in ends.items())
    graph = _with_edges(model, query, tables, src, dst, notes)
    if texts is not None and (empty := (is_empty(texts) & unseen).sum()):
        notes.append(f"{empty:,} nodes have no text; they are encoded as an empty one.")
    if not (model.config.encoder.name or config.node_features) and len(ids):
        stand_ins = ID_INPUTS if model.config.of_pairs else DEGREE_INPUTS
        features = stand_ins.compute(ids, graph.around(numbers, 1).graph.degrees[: len(ids)])
    return replace(query, graph=graph, features=features)


def _with_edges(
    model: NodeModel, query: Query, tables: Tables, src: Array, dst: Array, notes: list[str]
) -> GrownGraph:
    """Add the edges to the training graph. With a split by time, filter them as training did."""
    config, values = model.config.data, _values(model, tables.edges, notes)
    directed, rows = config.directed, np.arange(len(src))
    if TIME in model.nodes.columns:
        column = edge_time_column(tables.edges, config) if len(src) else None
        own_times = read_times(tables.edges, column, "data.edge_time", is_whole=False) if column else None
        times = (_times(model, query, tables.nodes, ends) for ends in (src, dst))
        src, dst, rows = forward_in_time(src, dst, next(times), next(times), own_times, directed)
        directed = True
        if late := len(tables.edges) - len(np.unique(rows)):
            notes.append(f"{late:,} edge rows are later than the nodes that they lead to, and are left out.")
    elif model.config.task == "edge" and config.split_by == "time" and str(config.split) in tables.edges:
        own_times = read_times(tables.edges, str(config.split), is_whole=False)
        rows = np.flatnonzero(own_times == own_times.min(initial=np.inf))  # only the earliest pass messages
        src, dst = src[rows], dst[rows]
    features, weights = (None if each is None else each[rows] for each in values)
    count = max(model.graph.num_nodes, query.nodes.max(initial=0) + 1)
    graph = GrownGraph.of(model.graph, count, src, dst, directed, features, weights, config.repeated_edges)
    known, loops = int(model.graph.has_edges(src, dst).sum()), int((src == dst).sum())
    notes += spare_edges(loops, len(src) - known - loops - graph.added.num_edges // (1 if directed else 2))
    return graph


def _times(model: NodeModel, query: Query, nodes: Table, asked: Array) -> Array:
    """Return the times of the `asked` nodes. A new node without a time counts as the latest."""
    count, column = model.graph.num_nodes, str(model.config.data.split)
    given = read_times(nodes, column, is_whole=False) if column in nodes else np.full(len(query.ids), np.inf)
    times, of_new = model.nodes.take(TIME, asked)[:, 0], given[query.nodes >= count]
    times[asked >= count] = of_new[asked[asked >= count] - count]
    return times


def _read_nodes(
    model: NodeModel, nodes: Table, config: DataConfig, notes: list[str]
) -> tuple[pa.Array, pa.Array | None, Array]:
    """Return the ids, texts and scaled features [nodes, width] of the node table.

    For edges and links, the table may be absent, or hold only ids of the training graph.
    """
    if model.config.of_pairs and not nodes.cells.num_columns:
        return model.nodes.ids[:0], None, np.empty((0, 0), np.float16)
    ids, texts = read_ids(nodes, config.id), None
    features = np.empty((len(ids), 0), np.float16)
    only_ids = model.config.of_pairs and nodes.cells.num_columns == 1 and not config.sequences
    if only_ids and (model.nodes.find(ids) >= 0).all():
        return ids, None, features
    if model.config.encoder.name:
        texts = read_texts(nodes, ids, config, notes)
    if config.node_features:
        features = read_like(nodes, config.node_features, model.scalings["node_scaling"], notes)
    return ids, texts, features


def _places(ends: pa.Array, ids: pa.Array) -> Array:
    return np.asarray(pc.index_in(ends.cast(TEXT), ids.cast(TEXT)).fill_null(-1))


def _ungrown(model: NodeModel) -> GrownGraph:
    none = np.empty(0, np.int64)
    return GrownGraph.of(
        model.graph, model.graph.num_nodes, none, none, False, *_values(model, from_records([], ""), [])
    )


def _is_unchanged(model: NodeModel, numbers: Array, texts: pa.Array | None, features: Array) -> Array:
    same, rows = numbers >= 0, np.flatnonzero(numbers >= 0)
    if width := features.shape[1]:
        same[rows] &= (model.nodes.take(EMBEDDING, numbers[rows])[:, -width:] == features[rows]).all(axis=1)
    if texts is not None:
        same[rows] &= (model.nodes.take(TEXT_DIGEST, numbers[rows]) == text_digests(texts.take(rows)))[:, 0]
    return same


def _values(model: NodeModel, edges: Table, notes: list[str]) -> tuple[Array | None, Array | None]:
    """Return the edges' scaled features and weights. Each is None if the model does not read it."""
    config, features, weights = model.config.data, None, None
    if model.graph.edge_features is not None:
        features = read_like(edges, config.edge_features, model.scalings["edge_scaling"], notes)
    if model.graph.weights is not None:
        name = "weight" if config.edge_weight == "auto" else str(config.edge_weight)
        if len(edges) and name not in edges:
            raise UserError(f"{edges.name} needs a column {name!r}, as the edges of training had.")
        given = read_weights(edges, name) if len(edges) else np.empty(0)
        weights = np.minimum(given / model.scalings["weight_unit"], 2**20).astype(np.float32)
    return features, weights
