"""The examples of edge and link tasks: labelled edges, or held-out links with their negatives."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from lmgnn.data.assembly import Builder
from lmgnn.data.dataset import Dataset, Examples, Pairs
from lmgnn.data.links import check_all_are_links, held_out_links, read_sides
from lmgnn.data.splits.declared import implied_split
from lmgnn.data.splits.splitter import LINK_SHARES
from lmgnn.data.splits.splitters import NO_SPLIT, TEST, TRAIN, VALID, Split
from lmgnn.data.splits.times import period_starts
from lmgnn.data.structure import ID_INPUTS
from lmgnn.errors import UserError
from lmgnn.graph.csr import pair_numbers
from lmgnn.graph.negatives import NegativeSampler


class EdgeBuilder(Builder):
    stand_ins = ID_INPUTS

    def build(self) -> Dataset:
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


class LinkBuilder(EdgeBuilder):
    shares = LINK_SHARES

    def build(self) -> Dataset:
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
