"""A graph whose nodes have text and, some of them, labels."""

from dataclasses import dataclass, field

import pyarrow as pa

from lmgnn.graph.csr import Graph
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


@dataclass(frozen=True)
class Dataset:
    ids: pa.Array  # the user's own, in the order of the node numbers
    texts: pa.Array
    graph: Graph
    classes: pa.Array  # the user's names of the classes that occur in training
    train: Labelled
    valid: Labelled
    test: Labelled  # stays on the driver, for the final score alone
    notes: list[str] = field(default_factory=list)  # what the reader filled in or left out

    @property
    def multilabel(self) -> bool:
        return self.train.labels.ndim == 2

    def describe(self) -> str:
        return (
            f"{self.graph.num_nodes:,} nodes, {self.graph.num_edges:,} directed edges, "
            f"{len(self.classes):,} {'labels' if self.multilabel else 'classes'}; "
            f"{len(self.train):,} train, {len(self.valid):,} valid, {len(self.test):,} test"
        )
