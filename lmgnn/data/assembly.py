"""Assembly of a `Dataset` from a reader's `Raw`: its labels, its split, and what each split may see."""

from dataclasses import replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lmgnn.config import Config
from lmgnn.data import structure
from lmgnn.data.dataset import Dataset, Examples, Pairs
from lmgnn.data.labels.columns import LabelColumn, LabelMatrix, Labels, read_labels, with_labels
from lmgnn.data.links import check_all_are_links, held_out_links, read_sides
from lmgnn.data.raw import Raw
from lmgnn.data.splits import format1
from lmgnn.data.splits.declared import implied_split
from lmgnn.data.splits.selection import select
from lmgnn.data.splits.splitter import Splitter, read_groups
from lmgnn.data.splits.splitters import IID_TEST, NO_SPLIT, TEST, TRAIN, VALID, Split, hash_ids, hash_pairs
from lmgnn.data.splits.times import period_starts
from lmgnn.data.splits.visibility import Visibility
from lmgnn.errors import UserError
from lmgnn.graph.csr import Graph, pair_numbers
from lmgnn.graph.negatives import NegativeSampler
from lmgnn.io.digest import digest
from lmgnn.io.sharded import Array
from lmgnn.io.tables.table import Table


def assemble(raw: Raw, config: Config) -> Dataset:
    raw = raw.in_graph_order()
    if config.format == 1:
        raw = format1.migrate(raw, _as_read(raw, config))
    builder = Builder(raw, _as_read(raw, config))
    builders = {"node": builder.nodes, "edge": builder.edges, "link": builder.links, "graph": builder.graphs}
    data = builders[config.task]()
    return replace(data, task=config.task, metric=raw.metric, columns=raw.columns, given=builder.digest())


def _as_read(raw: Raw, config: Config) -> Config:
    """Return `config` with the `data` settings that the reader chose."""
    return config.model_copy(update={"data": config.data.model_copy(update=raw.columns)})


class Builder:
    """A builder of the `Dataset`, with one method for each task: `nodes`, `edges`, `links` and `graphs`."""

    def __init__(self, raw: Raw, config: Config) -> None:
        self.raw, self.config, self.notes = raw, config, list(raw.notes)
        self.view = Visibility(raw, config, self.notes)
        self.by_time = config.data.split_by == "time"
        self._given: list[object] = []

    def nodes(self) -> Dataset:
        config, raw, view = self.config.data, self.raw, self.view
        splitter = self._splitter(raw.nodes)
        labels = self._labels(raw.nodes)
        split, iid_test = self._split(splitter, labels), splitter.in_distribution()
        is_visible = ~np.isin(np.arange(len(raw.ids)), np.r_[split.held_out, iid_test])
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
        data = self._shifted(self._labelled(raw.nodes, labels, split), raw.nodes, labels, split, iid_test)
        if config.isolate_held_out:
            is_visible &= view.nodes
            apart = view.graph(is_visible[raw.src] & is_visible[raw.dst])
            data = replace(data, messages={"train": apart}, visible=np.flatnonzero(is_visible))
        if config.directed or self.by_time:
            return data
        return replace(data, graph=data.graph.with_directions(raw.src[view.kept], raw.dst[view.kept]))

    def edges(self) -> Dataset:
        raw, view, inductive = self.raw, self.view, self.config.data.inductive
        assert raw.edges is not None
        splitter = self._splitter(raw.edges)
        labels = self._labels(raw.edges)
        split = self._split(splitter, labels, self._split_of_ends() if inductive else None)
        same = pair_numbers(raw.src, raw.dst)
        if repeated := np.isin(same[split.held_out], same[split.train]).sum():
            self.notes.append(f"{repeated:,} held-out edges join two nodes that a training edge joins too.")
        messages, periods = {}, None
        if self.by_time and not inductive:
            times = splitter.times
            view.train_on(times <= times[split.train].max())
            starts = period_starts(times, *split)
            messages = {name: view.graph(times <= start) for name, start in starts.items()}
            periods = (np.searchsorted(list(starts.values()), times, "right") - 1).astype(np.int8)
            self.notes.append("Each edge is predicted from the graph as it was when its period began.")
        features = view.edge_features
        pairs = Pairs(np.stack([raw.src, raw.dst], axis=1), features.values if features else None, periods)
        return replace(self._labelled(raw.edges, labels, split), pairs=pairs, messages=messages)

    def links(self) -> Dataset:
        """Build the link dataset. Both directions of a pair share the earliest split of any of its rows."""
        raw, view, inductive = self.raw, self.view, self.config.data.inductive
        assert raw.edges is not None
        if inductive and self.by_time:
            raise UserError("Links are split by the times of their edges, so set data.inductive=false.")
        check_all_are_links(raw.edges, self.config.data.label[0])
        same = np.unique(pair_numbers(raw.src, raw.dst), return_inverse=True)[1]
        if inductive:  # half of a held-out part's edges are predicted, from the other half
            parts = self._split_of_ends().parts(len(same))
            asked = np.random.default_rng(self.config.split_seed).random(len(same))[same] < 0.5
            parts[~asked & view.kept] = TRAIN
            passing = parts
        else:
            splitter = self._splitter(raw.edges)
            self._watch(raw.edges)
            own = splitter.with_validation(splitter(np.flatnonzero(raw.src != raw.dst))).parts(len(same))
            np.minimum.at(earliest := np.full(len(same), NO_SPLIT, np.int8), same, own)
            parts = earliest[same]
            passing = own if self.by_time else parts  # a later row of an early pair is still later
            view.train_on(passing == TRAIN, only_their_ends=self.by_time)
        none = Examples(np.empty(0, np.int64), np.empty((0, 1), bool))
        data, sides = view.dataset(pa.array(["link"]), [none] * 3), read_sides(raw, self.config, self.notes)
        messages = dict.fromkeys(["train", "valid", "test"], view.graph(passing == TRAIN))
        if not inductive:
            messages["test"] = view.graph(passing <= VALID)
        samplers = {}
        for part, known in {VALID: messages["test"], TEST: data.graph}.items():
            if self.by_time:  # nothing is known yet of later edges and of their nodes
                samplers[part] = NegativeSampler(known, np.flatnonzero(view.ends_of(passing <= part)), sides)
            else:
                among = None if view.parts is None else np.flatnonzero(view.parts == part)
                samplers[part] = NegativeSampler(data.graph, among, sides)
        pairs, valid, test = held_out_links(raw.src, raw.dst, parts, samplers, self.config)
        if not messages["train"].degrees[view.nodes].any():
            raise UserError("No edge is left to train on.")
        return replace(data, pairs=pairs, valid=valid, test=test, messages=messages, sides=sides)

    def graphs(self) -> Dataset:
        raw = self.raw
        assert raw.graphs is not None and raw.batch is not None
        sizes = np.bincount(raw.batch)
        splitter = self._splitter(raw.graphs, sizes)
        labels = self._labels(raw.graphs)
        split = self._split(splitter, labels)
        if self.by_time:
            self.view.train_within(np.isin(raw.batch, split.train))
        data = self._labelled(raw.graphs, labels, split)
        data = replace(data, graph_ids=raw.graph_ids, ptr=np.r_[0, sizes.cumsum()])
        return self._shifted(data, raw.graphs, labels, split, splitter.in_distribution())

    def digest(self) -> str:
        """Return a digest of the data, labels and declared split as read, before any random split."""
        return digest(self.raw.digest(), *self._given)

    def _splitter(self, table: Table, sizes: Array | None = None) -> Splitter:
        raw = self.raw

        def keys(rows: Array) -> Array:
            if table is raw.edges:
                return hash_pairs(self._node_hashes[raw.src[rows]], self._node_hashes[raw.dst[rows]])
            return hash_ids((raw.ids if raw.graph_ids is None else raw.graph_ids).take(rows))

        splitter = Splitter(table, self.config, self.notes, keys, sizes, raw.split)
        if not (table is raw.edges and self.config.data.inductive) and splitter.implied is not None:
            self._given.append(splitter.implied)
        return splitter

    @cached_property
    def _node_hashes(self) -> Array:
        return hash_ids(self.raw.ids)

    def _labels(self, table: Table) -> Labels:
        self._watch(table)
        if names := self.config.data.targets:
            graph = Graph.from_edges(self.raw.src, self.raw.dst, len(self.raw.ids), self.config.data.directed)
            return LabelMatrix(pa.array(names), structure.targets(names, graph, self.raw.batch))
        labels = read_labels(table, self.config, self.notes)
        self._given += labels.content
        return labels

    def _labelled(self, table: Table, labels: Labels, split: Split) -> Dataset:
        config = self.config.data
        if config.name in (None, "python"):
            labels.check(table, split, config)
        classes, parts = labels.encode(split, config.positive)
        if len(classes) == 2 and parts[0].labels.ndim == 1:
            self.notes.append(f"The positive class is {classes[1].as_py()!r}. data.positive sets it.")
        return self.view.dataset(classes, parts)

    def _selected(self, labels: Labels, is_free: Array) -> tuple[Array, Array]:
        """Draw the training nodes, and an in-distribution test set, from the labelled nodes in `is_free`."""
        if not isinstance(labels, LabelColumn) or labels.multilabel:
            raise UserError("data.selection_bias and data.labels_per_class need one class for each node.")
        names = labels.names.filter(free := is_free[labels.rows])
        classes = np.asarray(pc.index_in(names, names))
        graph = self.view.graph(self.view.kept, with_values=False)
        train, others = select(graph, labels.rows[free], classes, self.config.data, self.config.split_seed)
        self.notes.append(f"{len(train):,} training labels are drawn from {len(names):,}.")
        return train, others

    def _shifted(self, data: Dataset, table: Table, labels: Labels, split: Split, iid_test: Array) -> Dataset:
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

    def _split(self, splitter: Splitter, labels: Labels, given: Split | None = None) -> Split:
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

    def _split_of_ends(self) -> Split:
        """Split the nodes, and give each edge row the part that both its ends are in."""
        raw, view, config = self.raw, self.view, self.config.data
        assert raw.edges is not None
        splitter, count = self._splitter(raw.nodes), len(raw.ids)
        is_open = splitter.how == "random" and not config.split_by
        if is_open and ("split" in raw.edges or implied_split(raw.edges, config, []) is not None):
            raise UserError(
                f"An inductive split is of the nodes, so the split of {raw.edges.name} cannot be used. "
                "Give the nodes one, or set data.split_by."
            )
        self._watch(raw.nodes)
        split = splitter.with_validation(splitter(np.arange(count)))
        if self.by_time:
            view.follow_node_times(splitter.times, split.train)
        parts = view.cut_between(split.parts(count))
        return Split.of(np.flatnonzero(view.kept), parts[raw.src[view.kept]])
