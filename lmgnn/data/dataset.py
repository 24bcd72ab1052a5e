"""`Dataset`: a graph with labels on its nodes, on pairs of nodes, or on the small graphs that it contains."""

from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np
import pyarrow as pa

from lmgnn.config import Metric
from lmgnn.data.features import Features
from lmgnn.graph.csr import Graph
from lmgnn.io.digest import digest
from lmgnn.io.sharded import Array
from lmgnn.io.tables.table import is_empty


@dataclass(frozen=True)
class Examples:
    """The examples of one split: their indices in ascending order, and their labels.

    `labels` is [examples] of class numbers; or [examples, classes] of booleans, or of int8 with -1 for a
    missing label; or [examples, targets] of floats, with NaN for a missing one. The classes of
    `Dataset.classes` are numbered first. Any further class never occurs in training, so it is scored but
    never predicted.
    """

    rows: Array
    labels: Array

    def __len__(self) -> int:
        return len(self.rows)

    def sample(self, most: int) -> "Examples":
        """Return a random subset of at most `most` examples, which is the same in every run."""
        kept = np.sort(np.random.default_rng(0).permutation(len(self))[:most])
        return Examples(self.rows[kept], self.labels[kept])


@dataclass(frozen=True)
class Pairs:
    """The node pairs of an edge or link task. For links, a split has its positives, then their negatives."""

    ends: Array  # [pairs, 2] node indices
    features: Array | None = None  # [pairs, width] float16
    periods: Array | None = None  # [pairs]: which of `Dataset.messages` each is predicted from, by position

    def periods_of(self, rows: Array) -> Array:
        return np.zeros(len(rows), np.int8) if self.periods is None else self.periods[rows]


@dataclass(frozen=True, kw_only=True)
class Structure:
    """How a task's examples lie in the graph. Unlike the rest of a `Dataset`, every worker reads it."""

    pairs: Pairs | None = None
    ptr: Array | None = None  # [graphs + 1]: graph i has the nodes from ptr[i] to ptr[i + 1]
    visible: Array | None = None  # the nodes that training may read, in an inductive split or one by time
    sides: Array | None = None  # [nodes]: each node's side, for links in a bipartite graph
    environments: Array | None = None  # [training examples]: each one's environment, numbered from 0


class Labelled:
    """Anything with training examples, which show its kind of label."""

    train: Examples

    @property
    def has_labels(self) -> bool:
        """Whether training reads labels, and not just the edges."""
        return len(self.train) > 0

    @property
    def regression(self) -> bool:
        return bool(self.train.labels.dtype.kind == "f")

    @property
    def multilabel(self) -> bool:
        return self.train.labels.ndim == 2 and not self.regression


@dataclass(frozen=True)
class Dataset(Structure, Labelled):
    """A graph with its inputs, and the training, validation and test examples of one task."""

    ids: pa.Array  # the user's own, in the order of the node numbers
    texts: pa.Array | None  # None when there is no encoder
    graph: Graph  # every known edge; a saved model keeps this graph
    classes: pa.Array  # the user's names of the classes that occur in training, or of the targets
    train: Examples  # empty for links, whose positives are the edges that pass messages in training
    valid: Examples
    test: Examples  # for the final score alone; no training job gets it
    notes: list[str] = field(default_factory=list)  # what the reader filled in or left out
    node_features: Array | None = None
    node_scaling: Array | None = None  # as in `Features`
    edge_scaling: Array | None = None
    weight_unit: Array | None = None  # [1]: the input's edge weights were divided by this
    source_digest: str | None = None  # of the data as read, before `seed` changed its split
    graph_ids: pa.Array | None = None
    messages: dict[str, Graph] = field(default_factory=dict)  # by split or period, if not all of `graph`
    times: Array | None = None  # [nodes], if the edges of `graph` lead only forward in time
    in_distribution: Examples | None = None  # held out, but drawn as the training examples were
    metric: Metric | None = None  # the official metric of a published dataset
    columns: dict[str, Any] = field(default_factory=dict)  # the keys of `data` by which new input is read
    chosen: Array | None = None  # the ascending nodes to predict for, if not all
    is_seeded: bool = False  # whether the seed has had a say in it

    def with_features(self, nodes: Features | None, edges: Features | None) -> "Dataset":
        """Return a copy with the node features and both scalings. Edge features are already in the graph."""
        data = replace(self, edge_scaling=edges.scaling) if edges else self
        return replace(data, node_features=nodes.values, node_scaling=nodes.scaling) if nodes else data

    def structure(self) -> Structure:
        return Structure(**{each.name: getattr(self, each.name) for each in fields(Structure)})

    def graph_for(self, split: str) -> Graph:
        """Return the graph that passes messages for a split or period."""
        return self.messages.get(split, self.graph)

    def arrays(self) -> dict[str, Array]:
        """Return the arrays of the graph and its features by name, without any labels."""
        names = ("node_features", "node_scaling", "edge_scaling", "weight_unit", "sides")
        features = {name: getattr(self, name) for name in names}
        return {name: array for name, array in (vars(self.graph) | features).items() if array is not None}

    def digest(self) -> str:
        """Return a digest of the data as it was given, which is the same for every seed."""
        if self.source_digest:
            return self.source_digest
        # A scaling counts by its centres and scales alone, which is all that format 1 had of it.
        arrays = [array[:2] if name.endswith("scaling") else array for name, array in self.arrays().items()]
        return digest(self.ids, self.texts, *arrays, self.split_digest())

    def split_digest(self) -> str:
        """Return a digest of each split's examples and labels. Runs that share it have paired scores."""
        parts = [array for part in (self.train, self.valid, self.test) for array in vars(part).values()]
        return digest(self.classes, *parts, *([self.pairs.ends] if self.pairs else []))

    @property
    def num_examples(self) -> int:
        if self.graph_ids is not None:
            return len(self.graph_ids)
        if self.chosen is not None:
            return len(self.chosen)
        return len(self.pairs.ends) if self.pairs else self.graph.num_nodes

    @property
    def labels_nodes(self) -> bool:
        return self.pairs is None and self.ptr is None

    def describe(self) -> list[str]:
        graphs = "" if self.graph_ids is None else f"{len(self.graph_ids):,} graphs, "
        counts = f"{graphs}{self.graph.num_nodes:,} nodes, {self.graph.num_edges:,} directed edges"
        if not self.has_labels:
            valid, test = (int(part.labels.sum()) for part in (self.valid, self.test))
            negatives = self.num_examples - valid - test
            counts += f"; {valid:,} valid and {test:,} test links, with {negatives:,} negatives"
        else:
            kind = "targets" if self.regression else "labels" if self.multilabel else "classes"
            counts += f", {len(self.classes):,} {kind}; "
            counts += f"{len(self.train):,} train, {len(self.valid):,} valid, {len(self.test):,} test"
        empty = 0 if self.texts is None else int(is_empty(self.texts).sum())
        without_text = [f"{empty:,} nodes have no text; they are encoded as an empty one."] if empty else []
        return [counts, *self.notes, *without_text]
