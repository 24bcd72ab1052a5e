"""From what a reader found to a `Dataset` for the task: its labels, its split, and who may see what."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lmgnn.catalogue import has_text
from lmgnn.config import Config
from lmgnn.data import structure
from lmgnn.data.dataset import Dataset, Labelled, Pairs
from lmgnn.data.features import Features, scaled
from lmgnn.data.labels import LabelColumn, LabelMatrix, read_labels
from lmgnn.data.links import check_all_are_links, held_out_links
from lmgnn.data.raw import Raw
from lmgnn.data.selection import select
from lmgnn.data.shares import FAMILIAR, NO_SPLIT, TRAIN, VALID, Split
from lmgnn.data.splits import Splitter, read_groups
from lmgnn.data.table import Table
from lmgnn.errors import UserError
from lmgnn.graph.csr import Graph, pair_numbers
from lmgnn.storage.digest import digest
from lmgnn.store import Array


def assemble(raw: Raw, config: Config) -> Dataset:
    config = config.model_copy(update={"data": config.data.model_copy(update=raw.columns)})
    builder = Builder(raw.in_graph_order(), config)
    levels = {"node": builder.nodes, "edge": builder.edges, "link": builder.links, "graph": builder.graphs}
    data = levels[config.task]()
    return replace(data, level=config.task, metric=raw.metric, columns=raw.columns, given=builder.digest())


def spare_edges(loops: int, repeats: int) -> list[str]:
    kinds = {"join a node to itself": loops, "repeat an edge": repeats}
    return [f"{count:,} edge rows {kind}; they add no edge." for kind, count in kinds.items() if count]


class Builder:
    def __init__(self, raw: Raw, config: Config) -> None:
        self.raw, self.config, self.notes = raw, config, list(raw.notes)
        self.parts: Array | None = None  # of the nodes, in an inductive split
        self.kept = np.ones(len(raw.src), bool)  # the edge rows that do not cross that split
        self.seen: Array | None = None  # those that training may read, if not all
        self._given: list[object] = []

    def nodes(self) -> Dataset:
        labels = self._labels(self.raw.nodes)
        split = self._split(splitter := Splitter(self.raw.nodes, self.config, self.notes), labels)
        config, raw = self.config.data, self.raw
        familiar = splitter.in_distribution()
        is_visible = ~np.isin(np.arange(len(raw.ids)), np.r_[split.held_out, familiar])
        if config.selection_bias or config.labels_per_class:
            train, others = self._selected(labels, is_visible)
            split, familiar = split._replace(train=train), familiar if len(familiar) else others
        if config.inductive:
            parts = splitter.parts_of_all(split)
            parts[familiar] = FAMILIAR
            self._cut(parts)
        data = self._shifted(self._dataset(*labels.encode(split)), raw.nodes, labels, split, familiar)
        if config.isolate_held_out:
            apart = self._graph(is_visible[raw.src] & is_visible[raw.dst])
            data = replace(data, messages={"train": apart}, visible=np.flatnonzero(is_visible))
        if config.directed:
            return data
        return replace(data, graph=data.graph.with_directions(raw.src[self.kept], raw.dst[self.kept]))

    def edges(self) -> Dataset:
        raw = self.raw
        assert raw.edges is not None
        labels, same = self._labels(raw.edges), pair_numbers(raw.src, raw.dst)
        splitter = Splitter(raw.edges, self.config, self.notes, same)
        split = self._split(splitter, labels, self._split_of_ends() if self.config.data.inductive else None)
        if repeated := np.isin(same[split.held_out], same[split.train]).sum():
            self.notes.append(f"{repeated:,} held-out edges join two nodes that a training edge joins too.")
        features = self._edge_features()
        pairs = Pairs(np.stack([raw.src, raw.dst], axis=1), features.values if features else None)
        return replace(self._dataset(*labels.encode(split)), pairs=pairs)

    def links(self) -> Dataset:
        """Both directions of a pair share the earliest split that any of its rows has."""
        raw, inductive = self.raw, self.config.data.inductive
        assert raw.edges is not None
        check_all_are_links(raw.edges, self.config.data.label[0])
        same = np.unique(pair_numbers(raw.src, raw.dst), return_inverse=True)[1]
        if inductive:  # half of a held-out part's edges are predicted, from the other half
            parts = self._split_of_ends().parts(len(same))
            asked = np.random.default_rng(self.config.split_seed).random(len(same))[same] < 0.5
            parts[~asked & self.kept] = TRAIN
        else:
            splitter = Splitter(raw.edges, self.config, self.notes, same)
            self._watch(raw.edges)
            parts = splitter.with_validation(splitter(np.flatnonzero(raw.src != raw.dst))).parts(len(same))
            np.minimum.at(earliest := np.full(len(same), NO_SPLIT, np.int8), same, parts)
            parts = earliest[same]
            self.seen = np.flatnonzero(parts == TRAIN)
        none = Labelled(np.empty(0, np.int64), np.empty((0, 1), bool))
        data = self._dataset(pa.array(["link"]), [none] * 3)
        pairs, valid, test = held_out_links(data.graph, raw.src, raw.dst, parts, self.parts, self.config)
        messages = dict.fromkeys(["train", "valid", "test"], self._graph(parts == TRAIN))
        if not inductive:
            messages["test"] = self._graph(parts <= VALID)
        if not messages["train"].degrees[slice(None) if data.visible is None else data.visible].any():
            raise UserError("No edge is left to train on.")
        return replace(data, pairs=pairs, valid=valid, test=test, messages=messages)

    def graphs(self) -> Dataset:
        raw = self.raw
        assert raw.graphs is not None and raw.graph_of is not None
        labels, sizes = self._labels(raw.graphs), np.bincount(raw.graph_of)
        split = self._split(splitter := Splitter(raw.graphs, self.config, self.notes, sizes=sizes), labels)
        data = self._dataset(*labels.encode(split))
        data = replace(data, graph_ids=raw.graph_ids, graph_starts=np.r_[0, sizes.cumsum()])
        return self._shifted(data, raw.graphs, labels, split, splitter.in_distribution())

    def digest(self) -> str:
        return digest(self.raw.digest(), *self._given)

    def _labels(self, table: Table) -> LabelColumn | LabelMatrix:
        self._watch(table)
        if names := self.config.data.targets:
            graph = Graph.from_edges(self.raw.src, self.raw.dst, len(self.raw.ids), self.config.data.directed)
            return LabelMatrix(pa.array(names), structure.targets(names, graph, self.raw.graph_of))
        labels = read_labels(table, self.config, self.notes)
        self._given += vars(labels).values()
        return labels

    def _selected(self, labels: LabelColumn | LabelMatrix, is_free: Array) -> tuple[Array, Array]:
        """Two draws from the labelled nodes that are not held out."""
        if not isinstance(labels, LabelColumn) or labels.multilabel:
            raise UserError("data.selection_bias and data.labels_per_class need one class for each node.")
        names = labels.names.filter(free := is_free[labels.rows])
        classes = np.asarray(pc.index_in(names, names))
        train, others = select(
            self._graph(self.kept), labels.rows[free], classes, self.config.data, self.config.split_seed
        )
        self.notes.append(f"{len(train):,} training labels are drawn from {len(names):,}.")
        return train, others

    def _shifted(
        self, data: Dataset, table: Table, labels: LabelColumn | LabelMatrix, split: Split, familiar: Array
    ) -> Dataset:
        """With any environments, and any `familiar` examples: held out, within the training distribution."""
        if column := self.config.data.environment:
            groups = read_groups(table, column, "data.environment", split.train)
            self._given.append(groups)
            names, environments = np.unique(groups[split.train], return_inverse=True)
            self.notes.append(f"Environments among the training examples: {len(names):,}.")
            data = replace(data, environments=environments)
        familiar = np.intersect1d(familiar, labels.rows)
        if len(familiar):
            return replace(data, in_distribution=labels.encode(split._replace(test=familiar))[1][2])
        return data

    def _watch(self, table: Table) -> None:
        """Count its split column in the digest."""
        if self.config.data.split and self.config.data.split in table:
            self._given.append(table.text(self.config.data.split))

    def _split(
        self, splitter: Splitter, labels: LabelColumn | LabelMatrix, given: Split | None = None
    ) -> Split:
        """Of the examples that have a label."""
        split = given or splitter(np.unique(labels.rows))
        count, labelled = sum(map(len, split)), [part[np.isin(part, labels.rows)] for part in split]
        # With several labels, an empty cell means no positives, unless a whole split's labels are withheld.
        is_listed = isinstance(labels, LabelColumn) and labels.multilabel
        split = Split(
            *(part if is_listed and len(some) else some for part, some in zip(split, labelled, strict=True))
        )
        kind = f"{self.config.task}s"
        if unlabelled := count - sum(map(len, split)):
            self.notes.append(f"{unlabelled:,} {kind} are in a split but have no label; they are not scored.")
        if negative := sum(map(len, split)) - sum(map(len, labelled)):
            self.notes.append(
                f"{negative:,} {kind} in a split have an empty label cell: all their labels count as absent."
            )
        if given and not len(split.valid):
            raise UserError("No labelled edge joins two validation nodes. Raise data.split_shares.")
        return splitter.with_validation(split)

    def _split_of_ends(self) -> Split:
        """Split the nodes, and give each edge row the part that both its ends are in."""
        splitter = Splitter(self.raw.nodes, self.config, self.notes)
        edges, count = self.raw.edges, len(self.raw.ids)
        assert edges is not None
        if "split" in edges and splitter.how == "random" and not self.config.data.split_by:
            raise UserError(
                f"An inductive split is of the nodes, so the column 'split' of {edges.name} cannot be used. "
                "Give the nodes one, or set data.split_by."
            )
        self._watch(self.raw.nodes)
        parts = self._cut(splitter.with_validation(splitter(np.arange(count))).parts(count))
        return Split.of(np.flatnonzero(self.kept), parts[self.raw.src[self.kept]])

    def _cut(self, parts: Array) -> Array:
        """Nodes in no split stay with the training nodes."""
        self.parts = parts = np.where(parts == NO_SPLIT, TRAIN, parts)
        self.kept = parts[self.raw.src] == parts[self.raw.dst]
        self.seen = np.flatnonzero(self.kept & (parts[self.raw.src] == TRAIN))
        self.notes.append(f"{(~self.kept).sum():,} edge rows cross between the splits, and are left out.")
        return parts

    def _dataset(self, classes: pa.Array, parts: list[Labelled]) -> Dataset:
        raw, config, graph = self.raw, self.config, self._graph(self.kept)
        loops, edges = int((raw.src == raw.dst).sum()), graph.num_edges // (1 if config.data.directed else 2)
        if has_text(config.data.name) and not config.data.smiles:
            self.notes += spare_edges(loops, self.kept.sum() - loops - edges)
        visible = None if self.parts is None else np.flatnonzero(self.parts == TRAIN)
        train, valid, test = parts
        data = Dataset(raw.ids, raw.texts, graph, classes, train, valid, test, self.notes, visible=visible)
        if raw.weights is not None:
            data = replace(data, weight_unit=raw.weights.max(keepdims=True))
        data = data.with_features(scaled(raw.node_features, visible), self._edge_features())
        if raw.texts is None and data.node_features is None:
            self.notes.append(structure.stand_in_note(config.task))
            return replace(data, node_features=structure.stand_ins(config.task, raw.ids, graph.degrees))
        return data

    def _graph(self, rows: Array) -> Graph:
        """Of these edge rows."""
        raw, features, weights = self.raw, self._edge_features(), None
        if raw.weights is not None:
            weights = (raw.weights[rows] / raw.weights.max()).astype(np.float32)
        values = features.values[rows] if features else None
        return Graph.from_edges(
            raw.src[rows], raw.dst[rows], len(raw.ids), self.config.data.directed, values, weights
        )

    def _edge_features(self) -> Features | None:
        return scaled(self.raw.edge_features, self.seen)
