"""Which rows of a table train, validate and test. No split looks at the value of a label."""

import warnings
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lmgnn.config import Config
from lmgnn.data.features import NUMBER
from lmgnn.data.molecules import scaffolds
from lmgnn.data.shares import NO_SPLIT, TRAIN, VALID, Split, at_random, by_scaffold, by_time
from lmgnn.data.table import Table, is_empty
from lmgnn.errors import UserError
from lmgnn.store import Array

IN_DISTRIBUTION = ["iid_test", "id_test"]
SPELLINGS = {
    "train": ["train", "training"],
    "valid": ["valid", "val", "validation", "dev"],
    "test": ["test", "testing"],
    "none": ["none", "", *IN_DISTRIBUTION],
}
HELD_OUT, LINK_SHARES, SHARES = 0.2, (0.05, 0.1), {"scaffold": (0.1, 0.1)}  # of validation and of test
SMALL, LARGE, SMALL_HELD_OUT = 0.5, 0.9, 0.1  # quantiles of size, and the share of the small that validates
AT_RANDOM = "Set data.split_by=random."
ISO_DATE = r"^\d{4}-(0[1-9]|1[0-2])(-\d\d([T ]\d\d:\d\d.*)?)?$"


@dataclass(frozen=True)
class Splitter:
    table: Table
    config: Config
    notes: list[str]
    together: Array | None = None  # rows with the same number stay in one random split
    sizes: Array | None = None

    def __call__(self, candidates: Array) -> Split:
        """A column may put any row in a split. The other ways share out the `candidates`."""
        data, name, how = self.config.data, self.table.name, self.how
        if how in ("column", "size") and data.split_shares:
            raise UserError(f"{name} is split by {how}, which leaves data.split_shares no say. {AT_RANDOM}")
        if how == "column":
            return read_split(self.table, str(data.split))
        if not len(candidates):
            raise UserError(f"{name} has no rows to split.")
        if how == "size":
            return self._by_size(candidates)
        of_links = self.config.task == "link" and not data.inductive
        usual = LINK_SHARES if of_links else SHARES.get(how, (HELD_OUT, HELD_OUT))
        valid, test = data.split_shares or usual
        split = self._by_shares(candidates, valid, test)
        shares = "/".join(f"{100 * len(part) / len(candidates):.0f}" for part in split)
        if how != "random" and not all(map(len, split[: 2 + (test > 0)])):
            raise UserError(f"By {how}, {name} would be split {shares}: too few {how}s differ. {AT_RANDOM}")
        way = f"at random, with seed {self.config.split_seed}" if how == "random" else f"by {how}"
        self.notes.append(f"{name} is split {shares} {way}.")
        return split

    @property
    def how(self) -> str:
        """Only the default column may be absent: one that the user named must exist."""
        data = self.config.data
        has_column = data.split is not None and (data.split != "split" or data.split in self.table)
        return data.split_by or ("column" if has_column else "scaffold" if data.smiles else "random")

    def in_distribution(self) -> Array:
        """The rows that are held out, but are like those of training."""
        if self.how != "column":
            return np.empty(0, np.int64)
        return np.flatnonzero(_is_spelled(self.table.text(str(self.config.data.split)), IN_DISTRIBUTION))

    def parts_of_all(self, split: Split) -> Array:
        """As `Split.parts`, where rows without a label also go by their column, their time or their group."""
        table, column, parts = self.table, str(self.config.data.split), split.parts(len(self.table))
        others = parts.copy()
        if self.how == "column":
            others = read_split(table, column).parts(len(table))
        elif self.how in ("time", "group"):
            rows = np.flatnonzero(~is_empty(table.text(column)))
            if self.how == "time":
                times = _times(table, column, rows)
                latest = [times[parts[rows] == part].max() for part in (TRAIN, VALID)]
                others[rows] = np.digitize(times, latest, right=True)
            else:
                groups = read_groups(table, column, "data.split", rows)[rows]
                np.minimum.at(of_groups := np.full(len(table), NO_SPLIT, np.int8), groups, parts[rows])
                others[rows] = of_groups[groups]
        return np.where(parts == NO_SPLIT, others, parts)

    def with_validation(self, split: Split) -> Split:
        if len(split.train) == 0:
            raise UserError(f"No labelled row of {self.table.name} is in the split 'train'.")
        if len(split.valid):
            return split
        groups = split.train if self.together is None else self.together[split.train]
        if len(np.unique(groups)) < 2:
            raise UserError(
                "At least two labelled examples are needed, one to train on and one to validate on."
            )
        train, valid, _ = at_random(split.train, groups, HELD_OUT, 0, self.config.split_seed)
        self.notes.append(f"No validation split: {len(valid):,} training examples are held out as such.")
        return Split(train, valid, split.test)

    def _by_shares(self, rows: Array, valid: float, test: float) -> Split:
        data, table = self.config.data, self.table
        if self.how == "time":
            return by_time(rows, _times(table, str(data.split), rows), valid, test)
        if self.how == "scaffold":
            return by_scaffold(rows, scaffolds(table.text(str(data.smiles)).take(rows)), valid, test)
        groups = self.together
        if self.how == "group":
            groups = read_groups(table, str(data.split), "data.split", rows)
        return at_random(rows, rows if groups is None else groups[rows], valid, test, self.config.split_seed)

    def _by_size(self, rows: Array) -> Split:
        """Bevilacqua et al. (2021): the small half trains and validates, and the largest tenth tests."""
        assert self.sizes is not None
        sizes = self.sizes[rows]
        small, large = np.quantile(sizes, [SMALL, LARGE])
        if not (sizes < small).any():
            raise UserError("Most graphs have the same size, so they cannot be split by it.")
        self.notes.append(f"Graphs under {small:g} nodes train and validate, and those over {large:g} test.")
        few = rows[sizes < small]
        train, valid, _ = at_random(few, few, SMALL_HELD_OUT, 0, self.config.split_seed)
        return Split(train, valid, rows[sizes > large])


def read_split(table: Table, column: str) -> Split:
    cells = table.text(column, "data.split")
    masks = {part: _is_spelled(cells, each) for part, each in SPELLINGS.items()}
    unknown = ~np.logical_or.reduce(list(masks.values()))
    table.refuse(unknown, cells, "the split is {}, not train, valid, test, none or empty.")
    return Split(*(np.flatnonzero(masks[part]) for part in Split._fields))


def read_groups(table: Table, column: str, key: str, rows: Array) -> Array:
    """For each row of the table, the first one with its value. Those of `rows` must have one."""
    cells = _filled(table, column, key, rows)
    return np.asarray(pc.index_in(cells, cells))


def _is_spelled(cells: pa.Array, spellings: list[str]) -> Array:
    names = pc.utf8_lower(pc.utf8_trim_whitespace(cells))
    return np.asarray(pc.is_in(names, pa.array(spellings, names.type)))


def _filled(table: Table, column: str, key: str, rows: Array) -> pa.Array:
    cells = pc.utf8_trim_whitespace(table.text(column, key))
    table.refuse(is_empty(cells) & np.isin(np.arange(len(cells)), rows), cells, f"{column} is empty.")
    return cells


def _times(table: Table, column: str, rows: Array) -> Array:
    cells = _filled(table, column, "data.split", rows)
    numbers, dates = (np.asarray(pc.match_substring_regex(cells, form)) for form in (NUMBER, ISO_DATE))
    wrong = ~(numbers if numbers[rows[0]] else dates) & ~is_empty(cells)
    table.refuse(wrong, cells, f"{column} is {{}}. Times must all be numbers, or all dates like 2024-12-31.")
    if numbers[rows[0]]:
        return np.asarray(cells.take(rows).cast(pa.float64()))
    try:
        with warnings.catch_warnings(action="ignore"):  # NumPy takes zones into account, and warns of that
            return np.array(cells.take(rows).to_pylist(), "datetime64[us]").astype(np.int64)
    except ValueError as error:
        raise UserError(f"Column {column!r} of {table.name} has a bad date: {error}.") from None
