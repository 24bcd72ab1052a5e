"""A graph whose nodes have text and, some of them, labels."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from unicodedata import normalize

import numpy as np
import pyarrow as pa

from lmgnn.data.features import Features
from lmgnn.data.table import is_empty
from lmgnn.graph.csr import Graph
from lmgnn.storage.digest import digest
from lmgnn.store import Array


@dataclass(frozen=True)
class Labelled:
    """The nodes of one split, ascending, and their labels.

    `labels` is [nodes] of class numbers, or [nodes, classes] of booleans when a node may have several.
    The classes of `Dataset.classes` come first. Later ones never occur in training: they can be scored,
    but not predicted.
    """

    nodes: Array
    labels: Array

    def __len__(self) -> int:
        return len(self.nodes)

    def sample(self, most: int) -> "Labelled":
        """The same nodes in every run."""
        rows = np.sort(np.random.default_rng(0).permutation(len(self))[:most])
        return Labelled(self.nodes[rows], self.labels[rows])


@dataclass(frozen=True)
class Dataset:
    ids: pa.Array  # the user's own, in the order of the node numbers
    texts: pa.Array | None  # None when there is no encoder
    graph: Graph
    classes: pa.Array  # the user's names of the classes that occur in training
    train: Labelled
    valid: Labelled
    test: Labelled  # stays on the driver, for the final score alone
    notes: list[str] = field(default_factory=list)  # what the reader filled in or left out
    node_features: Array | None = None
    node_scaling: Array | None = None  # as in `Features`
    edge_scaling: Array | None = None
    weight_unit: Array | None = None  # [1]: the given weight that is 1 in the graph
    given_labels: str | None = None  # a digest of the labels and the split, before `seed` changed them

    def with_features(self, nodes: Features | None, edges: Features | None) -> "Dataset":
        """The values of `edges` are in the graph already."""
        data = replace(self, edge_scaling=edges.scaling) if edges else self
        return replace(data, node_features=nodes.values, node_scaling=nodes.scaling) if nodes else data

    def arrays(self) -> dict[str, Array]:
        """The graph and its features by name, without any label."""
        names = ("node_features", "node_scaling", "edge_scaling", "weight_unit")
        features = {name: getattr(self, name) for name in names}
        return {name: array for name, array in (vars(self.graph) | features).items() if array is not None}

    def digest(self) -> str:
        """Of the content as it was given, so it is the same for every seed."""
        return digest(self.ids, self.texts, *self.arrays().values(), self.given_labels or self.split_digest())

    def split_digest(self) -> str:
        """Of the nodes and labels of each split. Two runs' scores are paired if it is the same."""
        parts = [array for part in (self.train, self.valid, self.test) for array in vars(part).values()]
        return digest(self.classes, *parts)

    @property
    def multilabel(self) -> bool:
        return self.train.labels.ndim == 2

    def describe(self) -> list[str]:
        counts = (
            f"{self.graph.num_nodes:,} nodes, {self.graph.num_edges:,} directed edges, "
            f"{len(self.classes):,} {'labels' if self.multilabel else 'classes'}; "
            f"{len(self.train):,} train, {len(self.valid):,} valid, {len(self.test):,} test"
        )
        empty = 0 if self.texts is None else int(is_empty(self.texts).sum())
        without_text = [f"{empty:,} nodes have no text; they are encoded as an empty one."] if empty else []
        return [counts, *self.notes, *without_text, *_lookalikes(self.classes.to_pylist())]


def _lookalikes(classes: list[object]) -> Iterator[str]:
    first: dict[str, object] = {}
    for name in classes:
        if (other := first.setdefault(normalize("NFKC", str(name)).casefold().rstrip("."), name)) != name:
            yield f"{other!r} and {name!r} count as two classes. If they are one, spell them alike."
