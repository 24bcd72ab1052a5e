"""From a column of label names to class numbers."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lmgnn.data.dataset import Labelled
from lmgnn.data.splits import Split
from lmgnn.data.table import Table, is_empty
from lmgnn.errors import UserError
from lmgnn.store import Array

MOST_CLASSES = 20_000
INDICATORS = {0, 1, "0", "1"}


@dataclass(frozen=True)
class LabelColumn:
    """Every (node, label name) pair of the column."""

    nodes: Array
    names: pa.Array
    multilabel: bool

    @classmethod
    def read(cls, table: Table, column: str, separator: str | None) -> "LabelColumn":
        cells = table.column(column, "data.label")
        is_list = pa.types.is_list(cells.type) or pa.types.is_large_list(cells.type)
        if is_list:
            nodes, names = np.asarray(pc.list_parent_indices(cells)), cells.flatten()
            names = Table(table.name, pa.table({column: names})).column(column)
        elif separator is not None:
            cells = pc.split_pattern(table.text(column), separator)
            nodes, names = np.asarray(pc.list_parent_indices(cells)), pc.utf8_trim_whitespace(cells.flatten())
        else:
            nodes, names = np.arange(len(cells)), cells
        if pa.types.is_nested(names.type):
            raise UserError(f"Column {column!r} of {table.name} holds {cells.type}, not labels.")
        given = ~is_empty(names)
        counts = np.unique(np.unique(nodes[given], return_counts=True)[1])
        if (
            len(counts) == 1
            and counts[0] > 1
            and set(pc.unique(names.filter(given)).to_pylist()) <= INDICATORS
        ):
            raise UserError(
                f"Column {column!r} of {table.name} holds rows of 0 and 1. List the names or numbers of each "
                "node's labels instead, such as 0 and 2 for 1, 0, 1."
            )
        return cls(nodes[given], names.filter(given), is_list or separator is not None)

    def encode(self, split: Split) -> tuple[pa.Array, list[Labelled]]:
        """The classes of the training nodes, and each part of the split with its labels.

        Only training labels decide the model's classes and their order, so held-out ones cannot reach it.
        """
        members = [np.isin(self.nodes, part) for part in split]
        classes = pc.unique(self.names.filter(members[0])).sort()
        _check_classes(classes, pc.unique(self.names.filter(np.logical_or.reduce(members))), self.multilabel)

        parts = []
        for nodes, member in zip(split, members, strict=True):
            names = self.names.filter(member)
            known = pc.unique(pa.concat_arrays([classes, names]))
            numbers = np.asarray(pc.index_in(names, known), dtype=np.int64)
            if self.multilabel:
                positive = np.zeros((len(nodes), len(known)), bool)
                positive[np.searchsorted(nodes, self.nodes[member]), numbers] = True
                numbers = positive
            parts.append(Labelled(nodes, numbers))
        return classes, parts


def _check_classes(classes: pa.Array, every_name: pa.Array, multilabel: bool) -> None:
    if len(classes) < (1 if multilabel else 2):
        raise UserError(f"The training nodes have too few classes to learn from: {classes.to_pylist()}.")
    if len(classes) > MOST_CLASSES:
        raise UserError(
            f"The training nodes have {len(classes):,} classes, and the limit is {MOST_CLASSES:,}. "
            "Check data.label, and set data.label_separator if a cell holds several labels."
        )
    spellings: dict[str, object] = {}
    for name in every_name.to_pylist():
        if (other := spellings.setdefault(str(name).strip(), name)) != name:
            raise UserError(f"The labels {other!r} and {name!r} differ only in spaces. Make them the same.")
