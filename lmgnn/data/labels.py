"""From columns of labels to class numbers, or to the numbers that are to be predicted."""

from dataclasses import dataclass
from fnmatch import fnmatchcase

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lmgnn.config import ERRORS, Config, DataConfig
from lmgnn.data.dataset import Labelled
from lmgnn.data.features import NUMBER
from lmgnn.data.shares import Split
from lmgnn.data.table import TEXT, Table, is_empty, plain
from lmgnn.errors import UserError
from lmgnn.store import Array

MOST_CLASSES = 20_000
MISSING = ["", "na", "n/a", "nan", "null"]  # in a column of numbers
INDICATORS = {0, 1, "0", "1"}


@dataclass(frozen=True)
class LabelColumn:
    """Every (row, label name) pair of the column."""

    rows: Array
    names: pa.Array
    multilabel: bool

    @classmethod
    def read(cls, table: Table, column: str, separator: str | None) -> "LabelColumn":
        cells = table.column(column, "data.label")
        is_list = pa.types.is_list(cells.type) or pa.types.is_large_list(cells.type)
        if is_list:
            rows, names = np.asarray(pc.list_parent_indices(cells)), cells.flatten()
            names = Table(table.name, pa.table({column: names})).column(column)
        elif separator is not None:
            cells = pc.split_pattern(table.text(column), separator)
            rows, names = np.asarray(pc.list_parent_indices(cells)), pc.utf8_trim_whitespace(cells.flatten())
        else:
            rows, names = np.arange(len(cells)), cells
        if pa.types.is_nested(names.type):
            raise UserError(f"Column {column!r} of {table.name} holds {cells.type}, not labels.")
        given = ~is_empty(names)
        counts = np.unique(np.unique(rows[given], return_counts=True)[1])
        if (
            len(counts) == 1
            and counts[0] > 1
            and set(pc.unique(names.filter(given)).to_pylist()) <= INDICATORS
        ):
            raise UserError(
                f"Column {column!r} of {table.name} holds rows of 0 and 1. List the names or numbers of each "
                "example's labels instead, such as 0 and 2 for 1, 0, 1, or give each label a column."
            )
        return cls(rows[given], names.filter(given), is_list or separator is not None)

    def encode(self, split: Split) -> tuple[pa.Array, list[Labelled]]:
        """The classes of the training examples, and each part of the split with its labels.

        Only training labels decide the model's classes and their order, so held-out ones cannot reach it.
        """
        members = [np.isin(self.rows, part) for part in split]
        classes = pc.unique(self.names.filter(members[0])).sort()
        _check_classes(classes, pc.unique(self.names.filter(np.logical_or.reduce(members))), self.multilabel)

        parts = []
        for rows, member in zip(split, members, strict=True):
            names = self.names.filter(member)
            known = pc.unique(pa.concat_arrays([classes, names]))
            numbers = np.asarray(pc.index_in(names, known), dtype=np.int64)
            if self.multilabel:
                positive = np.zeros((len(rows), len(known)), bool)
                positive[np.searchsorted(rows, self.rows[member]), numbers] = True
                numbers = positive
            parts.append(Labelled(rows, numbers))
        return classes, parts


@dataclass(frozen=True)
class LabelMatrix:
    """A column for each target: of floats with NaN for a missing one, or of 0 and 1 with -1 for it."""

    names: pa.Array
    values: Array

    @property
    def rows(self) -> Array:
        return np.flatnonzero(self._given.any(axis=1))

    def encode(self, split: Split) -> tuple[pa.Array, list[Labelled]]:
        if not (trained := self._given[split.train].any(axis=0)).all():
            raise UserError(f"No training example has a value for {self.names[trained.argmin()].as_py()!r}.")
        return self.names, [Labelled(rows, self.values[rows]) for rows in split]

    @property
    def _given(self) -> Array:
        return ~np.isnan(self.values) if self.values.dtype.kind == "f" else self.values >= 0


def label_columns(table: Table, config: DataConfig) -> list[str]:
    """A name with * is a pattern, for every column that it matches and that has no other use."""
    used = [config.id, config.src, config.dst, config.graph, config.smiles, config.split, *config.text]
    used += [*config.node_features, *config.edge_features, "source", "target", config.environment]
    free = [
        name for name in table.cells.column_names if plain(name) not in {plain(each or "") for each in used}
    ]
    found = [
        [name for name in free if fnmatchcase(plain(name), plain(each))] if "*" in each else []
        for each in config.label
    ]
    return [name for each, matches in zip(config.label, found, strict=True) for name in matches or [each]]


def read_labels(table: Table, run: Config, notes: list[str]) -> LabelColumn | LabelMatrix:
    config, names = run.data, label_columns(table, run.data)
    columns = [table.column(name, "data.label") for name in names]
    if (regression := config.regression) is None:
        regression = run.metric in ERRORS or (not config.label_separator and any(map(_is_measured, columns)))
        if regression and run.metric not in ERRORS:
            notes.append(
                "The labels are taken as numbers to predict. data.regression=false makes them classes."
            )
    labels: LabelColumn | LabelMatrix
    if regression or len(names) > 1:
        values = np.stack([_numbers(table, name, regression) for name in names], axis=1)
        labels = LabelMatrix(
            pa.array(names), values if regression else np.nan_to_num(values, nan=-1).astype(np.int8)
        )
    else:
        labels = LabelColumn.read(table, names[0], config.label_separator)
    if len(labels.rows) == 0:
        raise UserError(f"Column {names[0]!r} of {table.name} is empty: nothing has a label.")
    return labels


def _is_measured(cells: pa.Array) -> bool:
    """Whether they are numbers, some with fractions, and too varied to be the names of classes."""
    if pa.types.is_nested(cells.type):
        return False
    distinct = pc.utf8_trim_whitespace(pc.unique(cells := cells.filter(~is_empty(cells))).cast(TEXT))
    numbers = distinct.filter(pc.match_substring_regex(distinct, NUMBER))
    if len(numbers) <= max(
        min(len(cells) / 2, 50), 0.8 * len(distinct)
    ):  # a few stray cells are then refused
        return False
    return bool((np.asarray(numbers.cast(pa.float64())) % 1).any())


def _numbers(table: Table, name: str, regression: bool) -> Array:
    cells = pc.utf8_lower(pc.utf8_trim_whitespace(table.text(name)))
    for word, digit in {"true": "1", "false": "0"}.items():
        cells = pc.if_else(pc.equal(cells, word), digit, cells)
    missing = np.asarray(pc.is_in(cells, pa.array(MISSING, TEXT)))
    wrong = ~missing & ~np.asarray(pc.match_substring_regex(cells, NUMBER))
    table.refuse(wrong, table.column(name), f"{name} is {{}}, not a number written like 1234.5, or empty.")
    values = np.asarray(pc.if_else(missing, "nan", cells).cast(pa.float64()))
    if regression:
        table.refuse(np.abs(values) > 1e100, cells, f"{name} is {{}}, which is too large.")
    else:
        problem = (
            f"{name} is {{}}. Several columns of labels hold 0, 1 or nothing, unless data.regression=true."
        )
        table.refuse(~missing & ~np.isin(values, [0, 1]), cells, problem)
    return values


def _check_classes(classes: pa.Array, every_name: pa.Array, multilabel: bool) -> None:
    if len(classes) < (1 if multilabel else 2):
        raise UserError(f"The training examples have too few classes to learn from: {classes.to_pylist()}.")
    if len(classes) > MOST_CLASSES:
        raise UserError(
            f"The training examples have {len(classes):,} classes, and the limit is {MOST_CLASSES:,}. "
            "Check data.label, and set data.label_separator if a cell holds several labels."
        )
    spellings: dict[str, object] = {}
    for name in every_name.to_pylist():
        if (other := spellings.setdefault(str(name).strip(), name)) != name:
            raise UserError(f"The labels {other!r} and {name!r} differ only in spaces. Make them the same.")
