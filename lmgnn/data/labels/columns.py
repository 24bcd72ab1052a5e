"""The conversion of label columns to class numbers or to regression targets."""

from dataclasses import dataclass, field
from fnmatch import fnmatchcase

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lmgnn.config import ERRORS, Config, DataConfig
from lmgnn.data.dataset import Examples
from lmgnn.data.features import NUMBER
from lmgnn.data.labels import checks
from lmgnn.data.labels.cells import (
    MISSING,
    as_text,
    far_sentinels,
    is_doubtful_word,
    is_measured,
    means_no_label,
    parse_lists,
    with_one_spelling,
)
from lmgnn.data.layout import input_columns
from lmgnn.data.splits.declared import mask_columns
from lmgnn.data.splits.splitters import Split
from lmgnn.errors import UserError
from lmgnn.io.sharded import Array
from lmgnn.io.tables.table import TEXT, Table, is_empty, plain, words

CODE_WORDS = {"id", "code", "class", "category", "type"}  # in the name of a column of classes
YES = {"1", "true", "yes", "positive"}
YES_AND_NO = [("y", "n"), ("t", "f"), ("pos", "neg")]  # too short to mean yes by themselves


@dataclass(frozen=True)
class LabelColumn:
    """One column of class labels, stored as (row, label name) pairs. A multilabel row has several."""

    rows: Array
    names: pa.Array
    multilabel: bool
    withheld: Array = field(default_factory=lambda: np.empty(0, np.int64))  # rows whose cell means no label

    @classmethod
    def read(cls, table: Table, column: str, config: DataConfig) -> "LabelColumn":
        cells, exact = table.column(column, "data.label"), takes_labels_as_written(config)
        if cells.type == TEXT and not exact:
            cells = parse_lists(cells)
        is_list = pa.types.is_list(cells.type) or pa.types.is_large_list(cells.type)
        if is_list:
            rows, names = np.asarray(pc.list_parent_indices(cells)), cells.flatten()
            names = Table(table.name, pa.table({column: names})).column(column)
        elif config.label_separator is not None:
            whole = table.text(column)  # N/A must stay whole, though the separator be a slash
            is_marker = pa.array(means_no_label(whole, config))
            cells = pc.split_pattern(pc.if_else(is_marker, MISSING[0], whole), config.label_separator)
            rows, names = np.asarray(pc.list_parent_indices(cells)), pc.utf8_trim_whitespace(cells.flatten())
        else:
            rows, names = np.arange(len(cells)), cells
        if pa.types.is_nested(names.type):
            raise UserError(f"Column {column!r} of {table.name} holds {cells.type}, not labels.")
        is_marker = means_no_label(names, config)
        given = ~is_empty(names) & ~is_marker
        withheld = np.setdiff1d(rows[is_marker], rows[given]) if is_marker.any() else rows[:0]
        rows, names = rows[given], names.filter(given)
        if multilabel := is_list or config.label_separator is not None:
            checks.check_not_vectors(f"Column {column!r} of {table.name}", rows, names, exact)
        return cls(rows, names if exact else with_one_spelling(names), multilabel, withheld)

    @property
    def content(self) -> list[object]:
        return [self.rows, self.names, self.multilabel]

    def check(self, table: Table, split: Split, config: DataConfig) -> None:
        """Refuse labels that are probably not what they seem."""
        column = label_columns(table, config)[0]
        source = f"Column {column!r} of {table.name}"
        train, valid, test = (self.names.filter(np.isin(self.rows, part)) for part in split)
        used, cells = pa.concat_arrays([train, valid, test]), table.column(column)
        if pa.types.is_nested(cells.type):
            cells = cells.flatten()
        every = pa.concat_arrays([pc.unique(each).cast(TEXT) for each in (cells, self.names)])
        checks.check_doubtful(source, used, every, config)
        if config.exact_labels:
            return
        if not self.multilabel:
            checks.check_single_labels(source, used)
        checks.check_lookalikes(source, used)
        for name, names in {"validation": valid, "test": test}.items():
            checks.check_held_out(source, name, names, pc.unique(train))

    def encode(self, split: Split, positive: str | None) -> tuple[pa.Array, list[Examples]]:
        """Return the classes of the training examples, and each part of the split with its labels.

        Only training labels decide the model's classes and their order, so held-out ones cannot reach it.
        Of two classes, the positive one comes second.
        """
        members = [np.isin(self.rows, part) for part in split]
        trained = self.names.filter(members[0])
        classes = pc.unique(trained).sort()
        checks.check_classes(classes, self.multilabel)
        if len(classes) == 2 and not self.multilabel:
            number = _positive_class(classes, trained, positive)
            classes = classes.take([1 - number, number])
        elif positive is not None:
            raise UserError(f"data.positive is for one of two classes, and here are {len(classes):,} labels.")
        parts = []
        for rows, member in zip(split, members, strict=True):
            names = self.names.filter(member)
            known = pc.unique(pa.concat_arrays([classes, names]))
            numbers = np.asarray(pc.index_in(names, known), dtype=np.int64)
            if self.multilabel:
                has_label = np.zeros((len(rows), len(known)), bool)
                has_label[np.searchsorted(rows, self.rows[member]), numbers] = True
                numbers = has_label
            parts.append(Examples(rows, numbers))
        return classes, parts


@dataclass(frozen=True)
class LabelMatrix:
    """Labels with one column per target: floats with NaN for missing, or 0 and 1 with -1 for missing."""

    names: pa.Array
    values: Array

    @property
    def rows(self) -> Array:
        return np.flatnonzero(self._given.any(axis=1))

    @property
    def content(self) -> list[object]:
        return [self.names, self.values]

    def check(self, table: Table, split: Split, config: DataConfig) -> None:
        """Refuse a number such as -999 that may stand for a missing one."""
        if self.values.dtype.kind != "f" or config.targets:
            return
        for name, values in zip(self.names.to_pylist(), self.values.T, strict=True):
            used = values[np.concatenate(split)]
            is_lone_negative = np.unique(values[values < 0]).size == 1 and (used < 0).sum() > 1
            far = [] if config.exact_labels else far_sentinels(values)
            doubtful = used[(is_lone_negative & (used < 0)) | np.isin(used, np.array(far, float))]
            if len(doubtful):
                source, cells = f"Column {name!r} of {table.name}", table.text(name)
                texts = pa.array([f"{value:.17g}" for value in doubtful])
                checks.check_doubtful(source, texts, cells, config, also=far)

    def encode(self, split: Split, positive: str | None) -> tuple[pa.Array, list[Examples]]:
        if positive is not None:
            raise UserError("data.positive is for one column with two classes.")
        if not (trained := self._given[split.train].any(axis=0)).all():
            raise UserError(f"No training example has a value for {self.names[trained.argmin()].as_py()!r}.")
        return self.names, [Examples(rows, self.values[rows]) for rows in split]

    @property
    def _given(self) -> Array:
        return ~np.isnan(self.values) if self.values.dtype.kind == "f" else self.values >= 0


RawLabels = LabelColumn | LabelMatrix


def takes_labels_as_written(config: DataConfig) -> bool:
    """Return whether labels are read literally: with `data.exact_labels`, or in a built-in dataset."""
    return config.exact_labels or config.name not in (None, "python")


def label_columns(table: Table, config: DataConfig) -> list[str]:
    """List the label columns. A name with * matches every column that has no other use."""
    if not any("*" in each for each in config.label):
        return list(config.label)
    used = {"", *map(plain, input_columns(config))}
    if not config.exact_labels:
        used |= {"unnamed: 0", *map(plain, mask_columns(table, config).values())}
    free = [name for name in table.cells.column_names if plain(name) not in used]
    found = [
        [name for name in free if fnmatchcase(plain(name), plain(each))] if "*" in each else []
        for each in config.label
    ]
    return [name for each, matches in zip(config.label, found, strict=True) for name in matches or [each]]


def read_labels(table: Table, run: Config, notes: list[str]) -> RawLabels:
    config, names = run.data, label_columns(table, run.data)
    regression = _is_regression(table, names, run, notes)
    labels: RawLabels
    if regression or len(names) > 1:
        values = np.stack([_numbers(table, name, regression, config) for name in names], axis=1)
        labels = LabelMatrix(
            pa.array(names), values if regression else np.nan_to_num(values, nan=-1).astype(np.int8)
        )
    else:
        labels = LabelColumn.read(table, names[0], config)
        if len(labels.withheld):
            example = table.column(names[0])[labels.withheld[0]].as_py()
            notes.append(f"{len(labels.withheld):,} label cells, such as {example!r}, count as no label.")
    if len(labels.rows) == 0:
        raise UserError(f"Column {names[0]!r} of {table.name} is empty: nothing has a label.")
    return labels


def with_labels(split: Split, labels: RawLabels) -> Split:
    """Keep the examples of each part that have a label.

    With several labels in a cell, an empty cell means that none applies, unless a whole part is empty.
    """
    parts = []
    for rows in split:
        is_kept = np.isin(rows, labels.rows)
        if isinstance(labels, LabelColumn) and labels.multilabel and is_kept.any():
            is_kept = ~np.isin(rows, labels.withheld)
        parts.append(rows[is_kept])
    return Split(*parts)


def _is_regression(table: Table, names: list[str], run: Config, notes: list[str]) -> bool:
    config, columns = run.data, [table.column(name, "data.label") for name in names]
    if config.regression is not None:
        return config.regression
    if run.metric is not None or config.label_separator:
        return run.metric in ERRORS
    verdicts = [is_measured(cells, config, takes_labels_as_written(config)) for cells in columns]
    if verdicts != [False] and len(names) == 1 and not takes_labels_as_written(config):
        if table.is_categorical(names[0]) and pa.types.is_integer(columns[0].type):
            verdicts = [False]
        elif CODE_WORDS.intersection(words(names[0])[-1:]):
            verdicts = [None]
    if True in verdicts:
        notes.append("The labels are taken as numbers to predict. data.regression=false makes them classes.")
    elif None in verdicts:
        raise UserError(
            f"Column {names[verdicts.index(None)]!r} of {table.name} holds many whole numbers, which could "
            "be measurements or classes. Set data.regression=true for numbers, or false for classes."
        )
    return True in verdicts


def _positive_class(classes: pa.Array, trained: pa.Array, chosen: str | None) -> int:
    """Return the positive class, 0 or 1: `chosen`, else one that means yes, else the rarer in training."""
    written, names = classes.cast(TEXT).to_pylist(), as_text(classes).to_pylist()
    lower = [name.lower() for name in names]
    if chosen is not None:
        wanted = as_text(pa.array([chosen]))[0].as_py()
        for spellings, name in ((written, chosen), (names, wanted), (lower, wanted.lower())):
            if name in spellings:
                return int(spellings.index(name))
        raise UserError(
            f"data.positive is {chosen!r}, but the classes are {written[0]!r} and {written[1]!r}."
        )
    for number in (1, 0):
        if lower[number] in YES or (lower[number], lower[1 - number]) in YES_AND_NO:
            return number
    return 0 if 2 * pc.sum(pc.equal(trained, classes[0])).as_py() < len(trained) else 1


def _numbers(table: Table, name: str, regression: bool, config: DataConfig) -> Array:
    """Read a label column as floats [rows], with NaN for missing. A word such as NA is always missing."""
    written = table.text(name)
    cells = pc.utf8_lower(pc.utf8_trim_whitespace(written))
    for word, digit in {"true": "1", "false": "0"}.items():
        cells = pc.if_else(pc.equal(cells, word), digit, cells)
    missing = is_empty(cells) | is_doubtful_word(cells) | means_no_label(written, config)
    wrong = ~missing & ~np.asarray(pc.match_substring_regex(cells, NUMBER))
    table.refuse(wrong, table.column(name), f"{name} is {{}}, not a number written like 1234.5, or empty.")
    values = np.asarray(pc.if_else(missing, "nan", cells).cast(pa.float64()))
    if regression:
        table.refuse(np.abs(values) > 1e100, cells, f"{name} is {{}}, which is too large.")
    else:
        problem = (
            f"{name} is {{}}. Several columns of labels hold 0, 1 or nothing, unless data.regression=true. "
            "data.unlabelled lists other cells that mean nothing."
        )
        table.refuse(~missing & ~np.isin(values, [0, 1]), cells, problem)
    return values
