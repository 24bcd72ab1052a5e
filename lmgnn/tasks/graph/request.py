"""A request about whole graphs."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np
import pyarrow as pa

from lmgnn.artifacts.saved import SavedModel
from lmgnn.artifacts.tables import embedding_tables, predicted
from lmgnn.data.dataset import Structure
from lmgnn.data.features import Features, read_like
from lmgnn.data.raw import Raw
from lmgnn.data.structure import of_degrees
from lmgnn.distributed.group import Group
from lmgnn.graph.csr import Graph
from lmgnn.inference.embeddings import NewEmbeddings
from lmgnn.io.sharded import Array, ShardedArray
from lmgnn.tasks.graph.examples import GraphBuilder
from lmgnn.tasks.graph.forward import predict_graphs
from lmgnn.tasks.request import Question, Request
from lmgnn.training.worker import GNNState, Inputs


class GraphRequest(Request):
    options: ClassVar[set[str]] = {"graphs"}

    def __init__(self, model: SavedModel, question: Question, notes: list[str]) -> None:
        config, (nodes, edges, _) = model.config.with_data(sequences=question.sequences), question.tables
        self.model, self.raw = model, GraphBuilder.read(question.tables, config, labelled=False)
        self.encodes = 0 if self.raw.texts is None else len(self.raw.texts)
        self.embeddings = NewEmbeddings()
        notes += self.raw.notes
        if config.data.node_features:
            read_like(nodes, config.data.node_features, model.scalings["node_scaling"], notes)
        if config.data.edge_features:
            read_like(edges, config.data.edge_features, model.scalings["edge_scaling"], notes)

    def predict(self, group: Group) -> pa.Table:
        logits = np.concatenate(list(self._outputs(group, False)))
        return pa.table(
            {"id": self.raw.graph_ids, **predicted(self.model.target, self.model.classes, logits)}
        )

    def embed(self, group: Group, after_gnn: bool) -> pa.Table:
        """Return each graph's pooled vector. `after_gnn` is ignored: a graph has none before the GNN."""
        return pa.concat_tables(embedding_tables(self.raw.graph_ids, self._outputs(group, True)))

    def _outputs(self, group: Group, headless: bool) -> ShardedArray:
        state = GNNState(self.model.shape, group.put(self.model.weights["gnn"]), headless)
        inputs = graph_inputs(self.model, self.raw.in_graph_order(), group, self.embeddings)
        return predict_graphs(group, state, *inputs)


def graph_inputs(
    model: SavedModel, raw: Raw, group: Group, new: NewEmbeddings
) -> tuple[Inputs, ShardedArray]:
    """Return the graphs as one disjoint union, and the GNN's input [nodes, width], with texts encoded."""
    assert raw.batch is not None
    config, of_edges = model.config.data, _scaled(raw.edge_features, model, "edge_scaling")
    if not len(raw.src) and model.shape.edge_features:
        of_edges = np.empty((0, model.shape.edge_features), np.float16)
    graph = Graph.from_edges(
        raw.src, raw.dst, len(raw.ids), config.directed, of_edges, repeats=config.repeated_edges
    )
    embeddings = None if raw.texts is None else new.of(group, raw.texts)
    parts = [x for x in (embeddings, _scaled(raw.node_features, model, "node_scaling")) if x is not None]
    x = np.concatenate(parts, axis=1) if parts else of_degrees(graph.degrees)
    ptr = np.r_[0, np.bincount(raw.batch).cumsum()]
    return Inputs(group.put(graph), structure=group.put(Structure(ptr=ptr))), ShardedArray.of(x, group.put)


def _scaled(columns: Features | Sequence[Array], model: SavedModel, scaling: str) -> Array | None:
    if isinstance(columns, Features):
        return columns.values
    return Features.like(columns, model.scalings[scaling]).values if columns and len(columns[0]) else None
