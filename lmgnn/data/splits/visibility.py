"""What a split lets a model see: the edges that pass messages, and the rows that training may read."""

from dataclasses import replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from lmgnn.config import Config
from lmgnn.data.dataset import Dataset, Examples
from lmgnn.data.features import Features, scaled
from lmgnn.data.raw import Raw
from lmgnn.data.splits.splitters import NO_SPLIT, TRAIN
from lmgnn.data.splits.times import (
    check_edges_have_no_times,
    edge_time_column,
    forward_in_time,
    read_times,
    with_first_edges,
)
from lmgnn.data.structure import DEGREE_INPUTS, StandIns
from lmgnn.errors import UserError
from lmgnn.graph.csr import Graph
from lmgnn.io.scratch import joined_arrays, slices
from lmgnn.io.sharded import Array


def spare_edges(loops: int, repeats: int) -> list[str]:
    """Return notes on the edge rows that add no edge: self-loops and repeats."""
    kinds = {"join a node to itself": loops, "repeat an edge": repeats}
    return [f"{count:,} edge rows {kind}; they add no edge." for kind, count in kinds.items() if count > 0]


class Visibility:
    """The nodes and edges that training may read, and the graphs and scaled features built from them.

    Everything is visible at first. A split narrows that before any graph is built or feature scaled.
    """

    def __init__(
        self, raw: Raw, config: Config, notes: list[str], stand_ins: StandIns = DEGREE_INPUTS
    ) -> None:
        self.raw, self.config, self.notes, self.stand_ins = raw, config, notes, stand_ins
        self.nodes = np.ones(len(raw.ids), bool)  # the nodes that training may read
        self.edges: Array = np.broadcast_to(True, len(raw.src))  # the edge rows that training may read
        self.kept = self.edges  # the edge rows that do not cross an inductive split
        self.has_directions = False  # whether the graph records which way the input listed each edge
        self.parts: Array | None = None  # [nodes]: each node's split, in an inductive split
        self.node_times: Array | None = None
        self.edge_times: Array | None = None

    def train_within(self, nodes: Array) -> None:
        """Restrict training to the nodes in the mask `nodes`, and to the edges among them."""
        self.nodes &= nodes
        self.edges = self.edges & nodes[self.raw.src] & nodes[self.raw.dst]

    def train_on(self, rows: Array, only_their_ends: bool = True) -> None:
        """Restrict training to the edges in the mask `rows`, and with `only_their_ends`, to their nodes."""
        self.edges = self.edges & rows
        if only_their_ends:
            self.nodes &= self.ends_of(rows)

    def ends_of(self, rows: Array) -> Array:
        """Mark the nodes that these edge rows touch."""
        touched = np.zeros(len(self.raw.ids), bool)
        touched[self.raw.src[rows]] = touched[self.raw.dst[rows]] = True
        return touched

    def cut_between(self, parts: Array) -> Array:
        """Drop the edges between splits, and return each node's split. A node in no split joins training."""
        self.parts = parts = np.where(parts == NO_SPLIT, TRAIN, parts)
        self.kept = parts[self.raw.src] == parts[self.raw.dst]
        self.train_within(parts == TRAIN)
        self.notes.append(f"{(~self.kept).sum():,} edge rows cross between the splits, and are left out.")
        return parts

    def follow_node_times(self, times: Array, train: Array) -> None:
        """Pass messages only forward in time, and hide from training whatever is later than its last node."""
        raw, last = self.raw, times[train].max()
        column = None if raw.edges is None else edge_time_column(raw.edges, self.config.data)
        if raw.edges is not None and column is not None and len(raw.edges):
            self.edge_times = read_times(raw.edges, column, "data.edge_time")
            _check_same_scale(times, self.edge_times, f"Column {column!r} of {raw.edges.name}")
            times = with_first_edges(times, raw.src, raw.dst, self.edge_times)
            self.edges = self.edges & (self.edge_times <= last)
            late = (self.edge_times > np.maximum(times[raw.src], times[raw.dst])).sum()
            self.notes.append(
                f"By their column {column!r}, {late:,} edge rows are later than both ends, and are left out."
            )
        elif raw.edges is not None and self.config.data.edge_time == "auto":
            check_edges_have_no_times(raw.edges, self.config.data)
            self.notes.append("The edges have no times, so each counts as being as old as its later end.")
        self.node_times = times
        self.train_within(times <= last)
        self.notes.append("Messages pass only from earlier nodes to later ones, and between equal times.")
        if untimed := np.isinf(times).sum():
            self.notes.append(f"{untimed:,} nodes have no time, so they count as the latest.")

    def graph(self, rows: Array, with_values: bool = True, with_directions: bool = False) -> Graph:
        """Build the graph of the edge rows in the mask `rows`. Features are scaled by the training edges."""
        raw, directed = self.raw, self.config.data.directed
        taken = slice(None) if rows.all() else rows  # a view, where a copy could take gigabytes
        src, dst = raw.src[taken], raw.dst[taken]
        features = self.edge_features.values[taken] if with_values and self.edge_features else None
        weights = None if raw.weights is None else _as_shares(raw.weights[taken], raw.weights.max())
        if self.node_times is not None:
            edge_times = None if self.edge_times is None else self.edge_times[rows]
            src, dst, taken = forward_in_time(
                src, dst, self.node_times[src], self.node_times[dst], edge_times, directed
            )
            features, weights = (None if each is None else each[taken] for each in (features, weights))
            directed = True
        return Graph.from_edges(
            src,
            dst,
            len(raw.ids),
            directed,
            features,
            weights,
            self.config.data.repeated_edges,
            with_directions,
        )

    @cached_property
    def edge_features(self) -> Features | None:
        return scaled(self.raw.edge_features, _rows(self.edges), self.config.data.robust_scaling)

    def dataset(self, classes: pa.Array, parts: list[Examples]) -> Dataset:
        raw, config, graph = self.raw, self.config, self.graph(self.kept, with_directions=self.has_directions)
        if config.data.spec.has_text and not config.data.smiles and self.node_times is None:
            loops, edges = (
                sum(np.count_nonzero(raw.src[part] == raw.dst[part]) for part in slices(len(raw.src))),
                graph.num_edges // (1 if config.data.directed else 2),
            )
            self.notes += spare_edges(int(loops), int(np.count_nonzero(self.kept) - loops - edges))
        train, valid, test = parts
        visible = _rows(self.nodes)
        data = Dataset(raw.ids, raw.texts, graph, classes, train, valid, test, self.notes)
        data = replace(data, visible=visible, times=self.node_times)
        if raw.weights is not None:
            data = replace(data, weight_unit=raw.weights.max(keepdims=True))
        data = data.with_features(
            scaled(raw.node_features, visible, config.data.robust_scaling), self.edge_features
        )
        if raw.texts is None and data.node_features is None:
            self.notes.append(
                f"There is no text and no feature, so a node's input is {self.stand_ins.description}."
            )
            return replace(data, node_features=self.stand_ins.compute(raw.ids, graph.degrees))
        return data


def _as_shares(weights: Array, largest: float) -> Array:
    return joined_arrays(
        ((weights[part] / largest).astype(np.float32) for part in slices(len(weights))), len(weights)
    )


def _rows(mask: Array) -> Array | None:
    return None if mask.all() else np.flatnonzero(mask)


def _check_same_scale(node_times: Array, edge_times: Array, source: str) -> None:
    """Refuse years beside dates, or seconds beside milliseconds, whose ranges lie far apart."""
    nodes, edges = (each[np.isfinite(each)] for each in (node_times, edge_times))
    if len(edges) and max(edges.min() - nodes.max(), nodes.min() - edges.max()) > 100 * min(
        np.ptp(nodes), np.ptp(edges) or np.inf
    ):
        raise UserError(
            f"{source} has times of another kind than the nodes have. Write both alike, or set "
            "data.edge_time to another column or to none."
        )
