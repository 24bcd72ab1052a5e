"""The requests that a saved model answers: one class for each kind of input."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from lmgnn.artifacts.saved import NodeModel, SavedModel
from lmgnn.artifacts.tables import embedding_tables, linked, predicted
from lmgnn.data import structure
from lmgnn.data.dataset import Pairs
from lmgnn.data.features import Features
from lmgnn.data.fields import read_ends
from lmgnn.data.raw import Raw
from lmgnn.distributed.group import Group
from lmgnn.graph.csr import Graph
from lmgnn.io.sharded import Array, ShardedArray
from lmgnn.io.tables.table import Table
from lmgnn.serving.query import Query
from lmgnn.serving.scoring import Scorer, encode
from lmgnn.serving.suggestions import suggest_links
from lmgnn.tasks.graph.forward import predict_graphs
from lmgnn.tasks.pairs.forward import predict_pairs
from lmgnn.training.worker import GNNState, Inputs


class Request(ABC):
    @property
    @abstractmethod
    def encodes(self) -> int:
        """Return the number of texts that the request must encode."""

    @abstractmethod
    def predict(self, group: Group) -> pa.Table: ...

    @abstractmethod
    def embed(self, group: Group, after_gnn: bool) -> pa.Table: ...


@dataclass(frozen=True)
class OfNodes(Request):
    model: NodeModel
    query: Query

    @property
    def encodes(self) -> int:
        return 0 if self.query.texts is None else int(self.query.unseen.sum())

    def predict(self, group: Group) -> pa.Table:
        logits = Scorer(self.model, self.query, group).logits()
        return pa.table({"id": self.query.ids, **predicted(self.model.task, self.model.classes, logits)})

    def embed(self, group: Group, after_gnn: bool) -> pa.Table:
        scorer = Scorer(self.model, self.query, group)
        if after_gnn:
            return pa.concat_tables(embedding_tables(self.query.ids, scorer.hidden()))
        return pa.concat_tables(
            embedding_tables(self.query.ids, ShardedArray.of(scorer.vectors), self.model.shape)
        )


@dataclass(frozen=True)
class OfPairs(OfNodes):
    """A request to score node pairs, as edges or as links."""

    pairs: Table
    features: Array | None  # of the pairs, scaled

    def predict(self, group: Group) -> pa.Table:
        model, config, features = self.model, self.model.config.data, self.features
        ends = read_ends(self.pairs, config)
        numbers = np.stack([self.query.find(model, self.pairs, *each) for each in ends.items()], axis=1)
        scorer = Scorer(model, query := self.query.including(numbers), group)
        order = np.argsort(query.nodes)
        pairs = group.put(Pairs(order[np.searchsorted(query.nodes, numbers, sorter=order)], features))
        logits = np.concatenate(
            list(predict_pairs(group, scorer.gnn, pairs, lambda period: scorer.outputs()))
        )
        said = linked(logits) if model.config.task == "link" else predicted(model.task, model.classes, logits)
        return pa.table(dict(zip(("src", "dst"), ends.values(), strict=True)) | said)


@dataclass(frozen=True)
class Suggestions(OfNodes):
    """A request for the `count` likeliest new links of each node."""

    count: int

    def predict(self, group: Group) -> pa.Table:
        return suggest_links(Scorer(self.model, self.query, group), self.count)


@dataclass(frozen=True)
class OfGraphs(Request):
    model: SavedModel
    raw: Raw

    @property
    def encodes(self) -> int:
        return 0 if self.raw.texts is None else len(self.raw.texts)

    def predict(self, group: Group) -> pa.Table:
        logits = np.concatenate(list(self._outputs(group, False)))
        return pa.table({"id": self.raw.graph_ids, **predicted(self.model.task, self.model.classes, logits)})

    def embed(self, group: Group, after_gnn: bool) -> pa.Table:
        """Return each graph's pooled vector. `after_gnn` is ignored: a graph has none before the GNN."""
        return pa.concat_tables(embedding_tables(self.raw.graph_ids, self._outputs(group, True)))

    def inputs(self, group: Group) -> tuple[Inputs, ShardedArray]:
        """Return the graphs as one disjoint union, and the GNN's input [nodes, width], with texts encoded."""
        model, raw = self.model, self.raw.in_graph_order()
        assert raw.batch is not None
        of_nodes, of_edges = (
            each.values
            if isinstance(each, Features)
            else Features.like(each, model.scalings[key]).values
            if each and len(each[0])
            else None
            for each, key in ((raw.node_features, "node_scaling"), (raw.edge_features, "edge_scaling"))
        )
        if not len(raw.src) and model.shape.edge_features:
            of_edges = np.empty((0, model.shape.edge_features), np.float16)
        config = model.config.data
        graph = Graph.from_edges(
            raw.src, raw.dst, len(raw.ids), config.directed, of_edges, repeats=config.repeated_edges
        )
        parts = [
            each
            for each in (None if raw.texts is None else encode(group, raw.texts), of_nodes)
            if each is not None
        ]
        x = np.concatenate(parts, axis=1) if parts else structure.stand_ins("graph", raw.ids, graph.degrees)
        ptr = np.r_[0, np.bincount(raw.batch).cumsum()]
        return Inputs(group.put(graph), ptr=group.put(ptr)), ShardedArray.of(x, group.put)

    def _outputs(self, group: Group, headless: bool) -> ShardedArray:
        state = GNNState(self.model.shape, group.put(self.model.weights["gnn"]), headless)
        return predict_graphs(group, state, *self.inputs(group))
