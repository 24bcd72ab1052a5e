"""`Splitter`, which assigns a table's rows to training, validation and test. It reads no label values."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lmgnn.config import Config
from lmgnn.data.molecules import scaffolds
from lmgnn.data.splits.declared import IN_DISTRIBUTION, implied_split, is_spelled, parse_split
from lmgnn.data.splits.splitters import (
    NO_SPLIT,
    TRAIN,
    VALID,
    Split,
    at_random,
    by_scaffold,
    by_time,
    hash_ids,
)
from lmgnn.data.splits.times import read_times
from lmgnn.errors import UserError
from lmgnn.io.sharded import Array
from lmgnn.io.tables.table import Table, is_empty

HELD_OUT, LINK_SHARES, SHARES = 0.2, (0.05, 0.1), {"scaffold": (0.1, 0.1)}  # of validation and of test
SMALL, LARGE, SMALL_HELD_OUT = 0.5, 0.9, 0.1  # size quantiles; validation share of the small graphs
AT_RANDOM = "Set data.split_by=random."


@dataclass
class Splitter:
    table: Table
    config: Config
    notes: list[str]
    keys: Callable[[Array], Array]  # maps rows to the hashes that a random split uses
    sizes: Array | None = None  # [graphs]: the number of nodes in each
    given: pa.Array | None = None  # each row's split name, overriding any split in the table
    shares: tuple[float, float] | None = None  # the task's own default for a split that is not inductive
    has_drawn: bool = False  # whether it has used the seed

    def __call__(self, candidates: Array) -> Split:
        """Split the rows. A split column may assign any row; the other methods divide the `candidates`."""
        data, name, how = self.config.data, self.table.name, self.how
        if how in ("column", "size") and data.split_shares:
            raise UserError(f"{name} is split by {how}, which leaves data.split_shares no say. {AT_RANDOM}")
        if how == "column":
            return parse_split(self.table, self._column)
        if not len(candidates):
            raise UserError(f"{name} has no rows to split.")
        if how == "size":
            return self._by_size(candidates)
        usual = self.shares if self.shares and not data.inductive else SHARES.get(how, (HELD_OUT, HELD_OUT))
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
        """The split method: `data.split_by`, or else "column", "scaffold" or "random".

        Only the default split column may be absent. One that the user named must exist.
        """
        data = self.config.data
        is_named = data.split is not None and (data.split != "split" or data.split in self.table)
        has_column = is_named or self.implied is not None
        return data.split_by or ("column" if has_column else "scaffold" if data.smiles else "random")

    @cached_property
    def implied(self) -> pa.Array | None:
        """Each row's split name from `implied_split`, or None if a setting or a `split` column decides."""
        data = self.config.data
        is_open = data.split == "split" and data.split not in self.table and data.split_by in (None, "column")
        return implied_split(self.table, data, self.notes) if is_open and self.given is None else None

    @cached_property
    def times(self) -> Array:
        return read_times(self.table, str(self.config.data.split))

    def in_distribution(self) -> Array:
        """Return the rows that the split column marks as an in-distribution test set."""
        if self.how != "column":
            return np.empty(0, np.int64)
        return np.flatnonzero(is_spelled(self._column, IN_DISTRIBUTION))

    def parts_of_all(self, split: Split) -> Array:
        """Return the split of every row [rows], placing unlabelled rows by their column, time or group."""
        table, column, parts = self.table, str(self.config.data.split), split.parts(len(self.table))
        others = parts.copy()
        if self.how == "column":
            others = parse_split(table, self._column).parts(len(table))
        elif self.how in ("time", "group"):
            rows = np.flatnonzero(~is_empty(table.text(column)))
            if self.how == "time":
                latest = [self.times[parts == part].max() for part in (TRAIN, VALID)]
                others[rows] = np.digitize(self.times[rows], latest, right=True)
            else:
                groups = read_groups(table, column, "data.split", rows)[rows]
                np.minimum.at(of_groups := np.full(len(table), NO_SPLIT, np.int8), groups, parts[rows])
                others[rows] = of_groups[groups]
        return np.where(parts == NO_SPLIT, others, parts)

    def with_validation(self, split: Split) -> Split:
        """Return `split`, with a random part of training held out for validation if it has none."""
        if len(split.train) == 0:
            raise UserError(f"No labelled row of {self.table.name} is in the split 'train'.")
        if len(split.valid):
            return split
        keys = self.keys(split.train)
        if len(np.unique(keys)) < 2:
            raise UserError(
                "At least two labelled examples are needed, one to train on and one to validate on."
            )
        train, valid, _ = self.at_random(split.train, keys, HELD_OUT, 0, draw=1)
        self.notes.append(f"No validation split: {len(valid):,} training examples are held out as such.")
        return Split(train, valid, split.test)

    def at_random(self, rows: Array, keys: Array, valid: float, test: float, draw: int = 0) -> Split:
        """Split `rows` at random by `keys`. Each `draw` is independent, so a part can be split again."""
        self.has_drawn = True
        return at_random(rows, keys, valid, test, [self.config.split_seed, draw])

    def group_keys(self, rows: Array) -> Array:
        return hash_ids(_filled(self.table, str(self.config.data.split), "data.split", rows).take(rows))

    @property
    def _column(self) -> pa.Array:
        cells = self.implied if self.given is None else self.given
        return self.table.text(str(self.config.data.split), "data.split") if cells is None else cells

    def _by_shares(self, rows: Array, valid: float, test: float) -> Split:
        data, table = self.config.data, self.table
        if self.how == "time":
            cells = _filled(table, str(data.split), "data.split", rows)
            untimed = np.isinf(self.times) & np.isin(np.arange(len(table)), rows)
            table.refuse(untimed, cells, f"{data.split} is {{}}, but an example needs a time.")
            return by_time(rows, self.times[rows], valid, test)
        if self.how == "scaffold":
            return by_scaffold(rows, scaffolds(table.text(str(data.smiles)).take(rows)), valid, test)
        return self.at_random(
            rows, self.group_keys(rows) if self.how == "group" else self.keys(rows), valid, test
        )

    def _by_size(self, rows: Array) -> Split:
        """Split as Bevilacqua et al. (2021): the smaller half trains and validates, the top tenth tests."""
        assert self.sizes is not None
        sizes = self.sizes[rows]
        small, large = np.quantile(sizes, [SMALL, LARGE])
        if not (sizes < small).any():
            raise UserError("Most graphs have the same size, so they cannot be split by it.")
        self.notes.append(f"Graphs under {small:g} nodes train and validate, and those over {large:g} test.")
        few = rows[sizes < small]
        train, valid, _ = self.at_random(few, self.keys(few), SMALL_HELD_OUT, 0)
        return Split(train, valid, rows[sizes > large])


def read_groups(table: Table, column: str, key: str, rows: Array) -> Array:
    """Number each row's group by the first row with the same value. Each of `rows` must have a value."""
    cells = _filled(table, column, key, rows)
    return np.asarray(pc.index_in(cells, cells))


def _filled(table: Table, column: str, key: str, rows: Array) -> pa.Array:
    cells = pc.utf8_trim_whitespace(table.text(column, key))
    table.refuse(is_empty(cells) & np.isin(np.arange(len(cells)), rows), cells, f"{column} is empty.")
    return cells
