"""A dataset as any reader leaves it: not yet split, and with its labels still in a table."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from lmgnn.config import Metric
from lmgnn.data.features import Features
from lmgnn.data.table import Table
from lmgnn.storage.digest import digest
from lmgnn.store import Array


@dataclass(frozen=True)
class Raw:
    ids: pa.Array  # of the nodes
    src: Array
    dst: Array
    nodes: (
        Table  # with a row for each, and likewise the next two. The task's own has the labels and the split.
    )
    edges: Table | None = None
    graphs: Table | None = None
    texts: pa.Array | None = None
    node_features: Features | Sequence[Array] = ()  # ready, or columns that are yet to be scaled
    edge_features: Features | Sequence[Array] = ()
    weights: Array | None = None
    graph_ids: pa.Array | None = None
    graph_of: Array | None = None  # for each node
    motifs: Array | None = None  # [2, edges]: those that are known to decide the label
    notes: list[str] = field(default_factory=list)
    metric: Metric | None = None
    columns: dict[str, Any] = field(default_factory=dict)  # keys of `data` that the reader has decided

    def digest(self) -> str:
        features = [
            column
            for each in (self.node_features, self.edge_features)
            for column in ([each.values] if isinstance(each, Features) else each)
        ]
        return digest(
            self.ids, self.texts, self.src, self.dst, self.weights, self.graph_ids, self.graph_of, *features
        )
