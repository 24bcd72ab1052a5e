"""`Raw`: a dataset as a reader returns it, not yet split and with its labels still in a table."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa

from lmgnn.config import Metric
from lmgnn.data.features import Features
from lmgnn.io.digest import digest
from lmgnn.io.sharded import Array
from lmgnn.io.tables.table import Table

NO_TABLE = Table("the nodes", pa.table({}))


@dataclass(frozen=True)
class Raw:
    ids: pa.Array  # of the nodes
    src: Array
    dst: Array
    nodes: Table  # one row per node. Of these three tables, the task's own has the labels and the split.
    edges: Table | None = None
    graphs: Table | None = None
    texts: pa.Array | None = None
    node_features: Features | Sequence[Array] = ()  # already scaled, or columns to be scaled
    edge_features: Features | Sequence[Array] = ()
    weights: Array | None = None
    graph_ids: pa.Array | None = None
    batch: Array | None = None  # [nodes]: the graph of each node
    split: pa.Array | None = None  # each row's split name, overriding any split in the table
    node_parts: Array | None = None  # with `split`: where an inductive split puts the nodes without a label
    motifs: Array | None = None  # [2, edges]: the ground-truth edges that determine the label
    notes: list[str] = field(default_factory=list)
    metric: Metric | None = None
    columns: dict[str, Any] = field(default_factory=dict)  # keys of `data` that the reader has decided

    @classmethod
    def of_graphs(cls, graphs: Table, sizes: Array, src: Array, dst: Array, **more: Any) -> Self:
        """Build a disjoint union of graphs with `sizes` [graphs] nodes. Node ids count from 0 in each."""
        batch = np.arange(len(sizes)).repeat(sizes)
        ids = pa.array(np.arange(len(batch)) - (sizes.cumsum() - sizes)[batch])
        more = {"graph_ids": pa.array(np.arange(len(sizes)))} | more
        return cls(ids, src, dst, NO_TABLE, graphs=graphs, batch=batch, **more)

    def in_graph_order(self) -> Self:
        """Return the data with nodes reordered so that each graph's nodes are contiguous."""
        if self.batch is None or (np.diff(self.batch) >= 0).all():
            return self
        assert not isinstance(self.node_features, Features)  # readers that give `Features` are in order
        order = np.argsort(self.batch, kind="stable")
        places = np.argsort(order)
        return replace(
            self,
            ids=self.ids.take(order),
            src=places[self.src],
            dst=places[self.dst],
            texts=None if self.texts is None else self.texts.take(order),
            node_features=[x[order] for x in self.node_features],
            batch=self.batch[order],
        )

    def digest(self) -> str:
        features = [
            column
            for each in (self.node_features, self.edge_features)
            for column in ([each.values] if isinstance(each, Features) else each)
        ]
        return digest(
            self.ids, self.texts, self.src, self.dst, self.weights, self.graph_ids, self.batch, *features
        )
