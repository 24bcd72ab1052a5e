"""Which rows of a table train, validate and test. No split looks at the value of a label."""

import warnings
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lmgnn.config import Config
from lmgnn.data.features import NUMBER
from lmgnn.data.molecules import scaffolds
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
ISO_DATE = r"^\d{4}-(0[1-9]|1[0-2])(-\d\d([T ]\d\d:\d\d.*)?)?$"


class Split(NamedTuple):
    """Ascending numbers of rows."""

    train: Array
    valid: Array
    test: Array

    def parts(self, count: int) -> Array:
        """For each row: 0, 1 or 2, or 3 where it is in no split."""
        parts = np.full(count, 3, np.int8)
        for number, rows in enumerate(self):
            parts[rows] = number
        return parts


@dataclass(frozen=True)
class Splitter:
    table: Table
    config: Config
    notes: list[str]
    together: Array | None = None  # rows with the same number stay in one random split
    sizes: Array | None = None

    def __call__(self, candidates: Array) -> Split:
        """A column may put any row in a split. The other ways share out the `candidates`."""
        data, table, seed, how = self.config.data, self.table, self.config.split_seed, self.how
        if how in ("column", "size") and data.split_shares:
            raise UserError(
                f"{table.name} is split by {how}, which leaves data.split_shares no say. Set data.split_by=random."
            )
        if how == "column":
            return read_split(table, str(data.split))
        if not len(candidates):
            raise UserError(f"{table.name} has no rows to split.")
        if how == "size":
            return self._by_size(candidates)
        of_links = self.config.task == "link" and not data.inductive
        valid, test = data.split_shares or (
            LINK_SHARES if of_links else SHARES.get(how, (HELD_OUT, HELD_OUT))
        )
        if how == "time":
            split = _by_time(candidates, _times(table, str(data.split), candidates), valid, test)
        elif how == "scaffold":
            split = _by_scaffold(
                candidates, scaffolds(table.text(str(data.smiles)).take(candidates)), valid, test
            )
        else:
            groups = (
                read_groups(table, str(data.split), "data.split", candidates)
                if how == "group"
                else self.together
            )
            split = _at_random(
                candidates, candidates if groups is None else groups[candidates], valid, test, seed
            )
        shares = "/".join(f"{100 * len(part) / len(candidates):.0f}" for part in split)
        if how != "random" and not all(map(len, split[: 2 + (test > 0)])):
            raise UserError(
                f"By {how}, {table.name} would be split {shares}: too few {how}s differ. Set data.split_by=random."
            )
        self.notes.append(
            f"{table.name} is split {shares} "
            + (f"at random, with seed {seed}." if how == "random" else f"by {how}.")
        )
        return split

    @property
    def how(self) -> str:
        """Only the default column may be absent: one that the user named must exist."""
        data = self.config.data
        has_column = data.split is not None and (data.split != "split" or data.split in self.table)
        return data.split_by or ("column" if has_column else "scaffold" if data.smiles else "random")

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
                others[rows] = np.digitize(
                    times, [times[parts[rows] == part].max() for part in (0, 1)], right=True
                )
            else:
                groups = read_groups(table, column, "data.split", rows)[rows]
                np.minimum.at(of_groups := np.full(len(table), 3, np.int8), groups, parts[rows])
                others[rows] = of_groups[groups]
        return np.where(parts == 3, others, parts)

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
        train, valid, _ = _at_random(split.train, groups, HELD_OUT, 0, self.config.split_seed)
        self.notes.append(f"No validation split: {len(valid):,} training examples are held out as such.")
        return Split(train, valid, split.test)

    def _by_size(self, rows: Array) -> Split:
        """Bevilacqua et al. (2021): the small half of the graphs trains and validates, and the largest tenth tests."""
        assert self.sizes is not None
        sizes = self.sizes[rows]
        small, large = np.quantile(sizes, [SMALL, LARGE])
        if not (sizes < small).any():
            raise UserError("Most graphs have the same size, so they cannot be split by it.")
        self.notes.append(f"Graphs under {small:g} nodes train and validate, and those over {large:g} test.")
        train, valid, _ = _at_random(
            few := rows[sizes < small], few, SMALL_HELD_OUT, 0, self.config.split_seed
        )
        return Split(train, valid, rows[sizes > large])


def read_split(table: Table, column: str) -> Split:
    cells = table.text(column, "data.split")
    names = pc.utf8_lower(pc.utf8_trim_whitespace(cells))
    masks = {
        part: np.asarray(pc.is_in(names, pa.array(each, names.type))) for part, each in SPELLINGS.items()
    }
    unknown = ~np.logical_or.reduce(list(masks.values()))
    table.refuse(unknown, cells, "the split is {}, not train, valid, test, none or empty.")
    return Split(*(np.flatnonzero(masks[part]) for part in Split._fields))


def in_distribution(table: Table, column: str | None) -> Array:
    """The rows that are held out, but are like those of training."""
    if not column or column not in table:
        return np.empty(0, np.int64)
    return np.flatnonzero(
        pc.is_in(
            pc.utf8_lower(pc.utf8_trim_whitespace(table.text(column))),
            pa.array(IN_DISTRIBUTION, pa.large_string()),
        )
    )


def read_groups(table: Table, column: str, key: str, rows: Array) -> Array:
    """For each row of the table, the first one with its value. Those of `rows` must have one."""
    cells = _filled(table, column, key, rows)
    return np.asarray(pc.index_in(cells, cells))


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


def _at_random(rows: Array, groups: Array, valid: float, test: float, seed: int) -> Split:
    """Whole groups, in a random order, fill the test split and then the validation split."""
    _, numbers, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    order = np.random.default_rng(seed).permutation(len(sizes))
    ends = np.concatenate([[0], sizes[order].cumsum()])

    def cut(share: float, start: int, spare: int) -> int:
        """After the group that comes nearest to the share: at least one, if `spare` ones are then left."""
        nearest = int(np.abs(ends - ends[start] - round(share * len(rows))).argmin())
        return max(min(max(nearest, start + (share > 0)), len(sizes) - spare), start)

    tested = cut(test, 0, 2)
    places, validated = np.argsort(order)[numbers], cut(valid, tested, 1)
    return Split(
        rows[places >= validated], rows[(places >= tested) & (places < validated)], rows[places < tested]
    )


def _by_time(rows: Array, times: Array, valid: float, test: float) -> Split:
    """The earliest train. Rows of one time stay together, so the shares are the nearest that allow that."""
    _, places, sizes = np.unique(times, return_inverse=True, return_counts=True)
    if len(sizes) < 2 + (test > 0):
        raise UserError(
            f"A split by time needs {2 + (test > 0)} different times, and there are {len(sizes)}."
        )
    shares = sizes.cumsum() / len(rows)
    last_valid = int(np.abs(shares - (1 - test)).argmin().clip(1, len(sizes) - 1 - (test > 0)))
    last_train = min(int(np.abs(shares - (1 - test - valid)).argmin()), last_valid - 1)
    return Split(
        *(rows[np.digitize(places, [last_train, last_valid], right=True) == part] for part in range(3))
    )


def _by_scaffold(rows: Array, scaffolds: list[str], valid: float, test: float) -> Split:
    """As OGB does: the largest groups first, each into the first split that has room for it."""
    _, firsts, groups, sizes = np.unique(scaffolds, True, True, True)
    parts, filled = np.empty(len(sizes), int), [0, 0, 0]
    for group in np.lexsort((firsts, sizes))[::-1]:
        fits = [filled[0] <= (1 - valid - test) * len(rows) - sizes[group]]
        fits += [sum(filled[:2]) <= (1 - test) * len(rows) - sizes[group] or not test, True]
        parts[group] = fits.index(True)
        filled[parts[group]] += sizes[group]
    return Split(*(rows[parts[groups] == part] for part in range(3)))
