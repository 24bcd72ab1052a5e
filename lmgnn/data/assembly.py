"""Assembly of a `Dataset` from a reader's `Raw`: its labels, its split, and what each split may see."""

from abc import ABC, abstractmethod
from dataclasses import replace
from functools import cached_property
from typing import ClassVar

import numpy as np
import pyarrow as pa

from lmgnn.config import Config
from lmgnn.data import structure
from lmgnn.data.dataset import Dataset
from lmgnn.data.labels.columns import LabelMatrix, RawLabels, read_labels, with_labels
from lmgnn.data.raw import Raw
from lmgnn.data.splits.splitter import Splitter, read_groups
from lmgnn.data.splits.splitters import TEST, Split, hash_ids, hash_pairs
from lmgnn.data.splits.visibility import Visibility
from lmgnn.data.structure import DEGREE_INPUTS, StandIns
from lmgnn.data.tables import Tables, from_tables
from lmgnn.errors import UserError
from lmgnn.graph.csr import Graph
from lmgnn.io.digest import digest
from lmgnn.io.sharded import Array
from lmgnn.io.tables.table import Table


class Builder(ABC):
    """The steps from tables to a `Dataset` that all tasks share. Each task has a subclass."""

    shares: ClassVar[tuple[float, float] | None] = None  # of validation and test, if not the usual ones
    stand_ins: ClassVar[StandIns] = DEGREE_INPUTS

    def __init__(self, raw: Raw, config: Config) -> None:
        self.raw, self.config, self.notes = raw, config, list(raw.notes)
        self.view = Visibility(raw, config, self.notes, self.stand_ins)
        self.by_time = config.data.split_by == "time"
        self._given: list[object] = []

    @classmethod
    def read(cls, tables: Tables, config: Config, labelled: bool = True) -> Raw:
        """Join the tables by id. `labelled=False` is for prediction, and skips the checks of training."""
        return from_tables(tables, config, labelled)

    @abstractmethod
    def build(self) -> Dataset:
        """Read the labels, split the examples, and build the graphs that each split may see."""

    def digest(self) -> str:
        """Return a digest of the data, labels and declared split as read, before any random split."""
        return digest(self.raw.digest(), *self._given)

    def _splitter(self, table: Table, sizes: Array | None = None) -> Splitter:
        raw = self.raw

        def keys(rows: Array) -> Array:
            if table is raw.edges:
                return hash_pairs(self._node_hashes[raw.src[rows]], self._node_hashes[raw.dst[rows]])
            return hash_ids((raw.ids if raw.graph_ids is None else raw.graph_ids).take(rows))

        splitter = Splitter(table, self.config, self.notes, keys, sizes, raw.split, self.shares)
        if not (table is raw.edges and self.config.data.inductive) and splitter.implied is not None:
            self._given.append(splitter.implied)
        return splitter

    @cached_property
    def _node_hashes(self) -> Array:
        return hash_ids(self.raw.ids)

    def _labels(self, table: Table) -> RawLabels:
        self._watch(table)
        if names := self.config.data.targets:
            graph = Graph.from_edges(self.raw.src, self.raw.dst, len(self.raw.ids), self.config.data.directed)
            return LabelMatrix(pa.array(names), structure.targets(names, graph, self.raw.batch))
        labels = read_labels(table, self.config, self.notes)
        self._given += labels.content
        return labels

    def _labelled(self, table: Table, labels: RawLabels, split: Split) -> Dataset:
        config = self.config.data
        if config.name in (None, "python"):
            labels.check(table, split, config)
        classes, parts = labels.encode(split, config.positive)
        if len(classes) == 2 and parts[0].labels.ndim == 1:
            self.notes.append(f"The positive class is {classes[1].as_py()!r}. data.positive sets it.")
        return self.view.dataset(classes, parts)

    def _shifted(
        self, data: Dataset, table: Table, labels: RawLabels, split: Split, iid_test: Array
    ) -> Dataset:
        """Add the training environments, if any, and the `iid_test` rows as the in-distribution test set."""
        if column := self.config.data.environment:
            groups = read_groups(table, column, "data.environment", split.train)
            self._given.append(groups)
            names, environments = np.unique(groups[split.train], return_inverse=True)
            self.notes.append(f"Environments among the training examples: {len(names):,}.")
            data = replace(data, environments=environments)
        iid_test = np.intersect1d(iid_test, labels.rows)
        if len(iid_test):
            parts = labels.encode(split._replace(test=iid_test), self.config.data.positive)[1]
            return replace(data, in_distribution=parts[TEST])
        return data

    def _watch(self, table: Table) -> None:
        """Include the table's split column in the digest."""
        if self.config.data.split and self.config.data.split in table:
            self._given.append(table.text(self.config.data.split))

    def _split(self, splitter: Splitter, labels: RawLabels, given: Split | None = None) -> Split:
        """Split the labelled examples, or restrict the `given` split to them."""
        whole = given or splitter(np.unique(labels.rows))
        split, kind = with_labels(whole, labels), f"{self.config.task}s"
        if unlabelled := sum(map(len, whole)) - sum(map(len, split)):
            self.notes.append(f"{unlabelled:,} {kind} are in a split but have no label; they are not scored.")
        if negative := (~np.isin(np.concatenate(split), labels.rows)).sum():
            self.notes.append(
                f"{negative:,} {kind} in a split have an empty label cell: all their labels count as absent."
            )
        if given and not len(split.valid):
            raise UserError("No labelled edge joins two validation nodes. Raise data.split_shares.")
        return splitter.with_validation(split)
