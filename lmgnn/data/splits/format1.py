"""The migration of format-1 runs: it reconstructs the split and the positive class that they used.

Format 1 stored neither. They are computed here once, and passed on as a split column and as `data.positive`.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np
import pyarrow.compute as pc

from lmgnn.config import Config
from lmgnn.data.labels.columns import LabelColumn, read_labels, with_labels
from lmgnn.data.raw import Raw
from lmgnn.data.splits.declared import PART_NAMES
from lmgnn.data.splits.splitter import LINK_SHARES, Splitter, read_groups
from lmgnn.data.splits.splitters import IID_TEST, TEST, Split
from lmgnn.data.splits.times import parse_times
from lmgnn.graph.csr import pair_numbers
from lmgnn.io.sharded import Array
from lmgnn.io.tables.table import TEXT

NOTE = "The settings are of format 1, so the split and the defaults of that release apply."


class ShuffledSplitter(Splitter):
    """Format 1's splitter: it shuffles rows, ignores masks and file names, and takes any number as a time."""

    implied = None

    @cached_property
    def times(self) -> Array:
        column = str(self.config.data.split)
        return parse_times(self.table, column, pc.utf8_trim_whitespace(self.table.text(column)))

    def group_keys(self, rows: Array) -> Array:
        return read_groups(self.table, str(self.config.data.split), "data.split", rows)[rows]

    def at_random(self, rows: Array, keys: Array, valid: float, test: float, draw: int = 0) -> Split:
        """Fill the test split and then the validation split with whole groups, in a random order."""
        _, numbers, sizes = np.unique(keys, return_inverse=True, return_counts=True)
        order = np.random.default_rng(self.config.split_seed).permutation(len(sizes))
        ends = np.concatenate([[0], sizes[order].cumsum()])

        def cut(share: float, start: int, spare: int) -> int:
            nearest = int(np.abs(ends - ends[start] - round(share * len(rows))).argmin())
            return max(min(max(nearest, start + (share > 0)), len(sizes) - spare), start)

        tested = cut(test, 0, 2)
        return Split.of(rows, TEST - np.digitize(np.argsort(order)[numbers], [tested, cut(valid, tested, 1)]))


def migrate(raw: Raw, config: Config) -> Raw:
    """Return `raw` with the split and the positive class that format 1 would have chosen."""
    data, notes = config.data, [*raw.notes, NOTE]
    of_edges = config.of_pairs and not data.inductive
    table = raw.edges if of_edges else raw.graphs if config.task == "graph" else raw.nodes
    assert table is not None
    keys = pair_numbers(raw.src, raw.dst) if of_edges else np.arange(len(table))
    sizes = None if raw.batch is None else np.bincount(raw.batch)
    shares = LINK_SHARES if config.task == "link" else None
    splitter = ShuffledSplitter(table, config, notes, keys.take, sizes, shares=shares)

    labelled = raw.edges if config.task == "edge" else table
    assert labelled is not None
    labels = None if config.task == "link" or data.targets else read_labels(labelled, config, [])
    if labels is not None and labelled is table:
        split = with_labels(splitter(np.unique(labels.rows)), labels)
    else:
        split = splitter(np.flatnonzero(raw.src != raw.dst) if of_edges else np.arange(len(table)))
    split = splitter.with_validation(split)
    parts = split.parts(len(table))
    if config.task == "node" and data.inductive:
        raw = replace(raw, node_parts=splitter.parts_of_all(split))
    parts[splitter.in_distribution()] = IID_TEST

    columns: dict[str, object] = {"split_by": "column", "split_shares": None}
    if isinstance(labels, LabelColumn) and not labels.multilabel and data.positive is None:
        trained = np.isin(labels.rows, split.train) if labelled is table else parts[raw.src[labels.rows]] == 0
        classes = pc.unique(labels.names.filter(trained)).sort()
        if len(classes) == 2:  # the one that sorted last
            columns["positive"] = classes.cast(TEXT)[1].as_py()
    return replace(raw, split=PART_NAMES.take(parts), columns=raw.columns | columns, notes=notes)
