"""The examples of a node task: labelled nodes, and the weights of their edges."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lmgnn.config import Config
from lmgnn.data.assembly import Builder
from lmgnn.data.dataset import Dataset
from lmgnn.data.features import FORMATTED_NUMBER, NUMBER, read_weights
from lmgnn.data.labels.columns import LabelColumn, RawLabels
from lmgnn.data.raw import Raw
from lmgnn.data.splits.selection import select
from lmgnn.data.splits.splitters import IID_TEST, NO_SPLIT
from lmgnn.data.tables import Tables, from_tables
from lmgnn.errors import UserError
from lmgnn.io.sharded import Array
from lmgnn.io.tables.table import TEXT, Table


class NodeBuilder(Builder):
    @classmethod
    def read(cls, tables: Tables, config: Config, labelled: bool = True) -> Raw:
        raw = from_tables(tables, config, labelled)
        return replace(raw, weights=_read_weights(tables.edges, config, raw.notes))

    def build(self) -> Dataset:
        config, raw, view = self.config.data, self.raw, self.view
        splitter = self._splitter(raw.nodes)
        labels = self._labels(raw.nodes)
        split, iid_test = self._split(splitter, labels), splitter.in_distribution()
        is_visible = np.ones(len(raw.ids), bool)
        is_visible[split.held_out] = is_visible[iid_test] = False
        if self.by_time:
            view.follow_node_times(splitter.times, split.train)
        if config.selection_bias or config.labels_per_class:
            train, others = self._selected(labels, is_visible)
            split, iid_test = split._replace(train=train), iid_test if len(iid_test) else others
        if config.inductive:
            parts = splitter.parts_of_all(split)
            if raw.node_parts is not None:
                parts = np.where(parts == NO_SPLIT, raw.node_parts, parts)
            parts[iid_test] = IID_TEST
            view.cut_between(parts)
        view.has_directions = True
        data = self._shifted(self._labelled(raw.nodes, labels, split), raw.nodes, labels, split, iid_test)
        if config.isolate_held_out:
            is_visible &= view.nodes
            apart = view.graph(is_visible[raw.src] & is_visible[raw.dst])
            data = replace(data, messages={"train": apart}, visible=np.flatnonzero(is_visible))
        is_seeded = splitter.has_drawn or bool(config.selection_bias or config.labels_per_class)
        return replace(data, is_seeded=is_seeded)

    def _selected(self, labels: RawLabels, is_free: Array) -> tuple[Array, Array]:
        """Draw the training nodes, and an in-distribution test set, from the labelled nodes in `is_free`."""
        if not isinstance(labels, LabelColumn) or labels.multilabel:
            raise UserError("data.selection_bias and data.labels_per_class need one class for each node.")
        names = labels.names.filter(free := is_free[labels.rows])
        classes = np.asarray(pc.index_in(names, names))
        graph = self.view.graph(self.view.kept, with_values=False)
        train, others = select(graph, labels.rows[free], classes, self.config.data, self.config.split_seed)
        self.notes.append(f"{len(train):,} training labels are drawn from {len(names):,}.")
        return train, others


def _read_weights(edges: Table, run: Config, notes: list[str]) -> Array | None:
    """Return the edge weights [edge rows], or None if there are none or all are equal.

    The default column `weight` may be absent or mean something else. A column that the user named must hold
    weights.
    """
    is_default = run.data.edge_weight == "auto"
    name = "weight" if is_default else run.data.edge_weight
    if name is None or (is_default and name not in edges):
        return None
    try:
        weights = read_weights(edges, name)
        return weights if len(weights) and np.ptp(weights) else None
    except UserError as error:
        if not is_default:
            raise
        if run.format > 1 and _are_meant_as_weights(edges.column(name)):
            raise UserError(f"{error} To train without weights, set data.edge_weight=none.") from None
        notes.append(f"The edges' weights are not used. {error}")
        return None


def _are_meant_as_weights(cells: pa.Array) -> bool:
    """Return whether most cells are numbers in some format, and none is negative."""
    if pa.types.is_nested(cells.type):
        return False
    texts = pc.utf8_trim_whitespace(cells.cast(TEXT)).fill_null("")
    is_number = np.asarray(pc.match_substring_regex(texts, f"{NUMBER}|{FORMATTED_NUMBER}"))
    return bool(is_number.mean() > 0.5) and not pc.any(pc.match_substring_regex(texts, r"^-\.?\d")).as_py()
