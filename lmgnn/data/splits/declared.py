"""The split that a table declares: by a column of names, by a mask for each part, or by its files' names."""

import re
from collections import Counter
from itertools import chain, takewhile

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lmgnn.config import DataConfig
from lmgnn.data.labels.cells import MISSING, as_text
from lmgnn.data.layout import input_columns
from lmgnn.data.splits.splitters import NO_SPLIT, TEST, TRAIN, Split
from lmgnn.errors import UserError
from lmgnn.io.sharded import Array
from lmgnn.io.tables.table import TEXT, Table, plain, words

IN_DISTRIBUTION = ["iid_test", "id_test"]
SPELLINGS = {
    "train": ["train", "training"],
    "valid": ["valid", "val", "validation", "dev"],
    "test": ["test", "testing"],
    "none": ["none", "", "na", *map(str.lower, MISSING), *IN_DISTRIBUTION],
}
PART_NAMES = pa.array([*Split._fields, "none", IN_DISTRIBUTION[0]], TEXT)  # indexed by TRAIN, VALID, etc.
TRUE, FALSE = ["1", "true", "t", "yes", "y"], ["0", "false", "f", "no", "n", "", "na", "nan", "null"]
MASK_WORDS = {"mask", "is", "in", "set", "split"}  # words allowed beside a split's name
FILE_WORDS = ["train|training", "valid|val|validation|dev|eval|evaluation", "test|testing|holdout|heldout"]
FIRST_ROWS = 100
ELSEWHERE = "data.split_by=random ignores it."


def implied_split(table: Table, config: DataConfig, notes: list[str]) -> pa.Array | None:
    """Return the name of each row's part, if the table declares that other than in a column `split`."""
    if masks := mask_columns(table, config):
        notes.append(f"{table.name} is split by its columns {', '.join(masks.values())}. {ELSEWHERE}")
        return PART_NAMES.take(_parts_by_masks(table, masks))
    if columns := _columns_of_parts(table, config):
        if len(columns) > 1:
            raise UserError(
                f"{table.name} has several splits, in {' and '.join(map(repr, columns))}. "
                "Set data.split to one of them, or data.split_by=random."
            )
        notes.append(f"{table.name} is split by its column {columns[0]!r}. {ELSEWHERE}")
        return table.text(columns[0])
    if (parts := _parts_by_files(table)) is not None:
        notes.append(f"{table.name} is split by the names of its files. {ELSEWHERE}")
        if len(unused := np.flatnonzero(parts == NO_SPLIT)):
            notes.append(f"{len(unused):,} rows, from {table.where(unused[0])}, are in no split.")
        return PART_NAMES.take(parts)
    return None


def parse_split(table: Table, cells: pa.Array) -> Split:
    masks = {part: is_spelled(cells, each) for part, each in SPELLINGS.items()}
    unknown = ~np.logical_or.reduce(list(masks.values()))
    table.refuse(unknown, cells, "the split is {}, not train, valid, test, none or empty.")
    return Split(*(np.flatnonzero(masks[part]) for part in Split._fields))


def is_spelled(cells: pa.Array, spellings: list[str]) -> Array:
    distinct = pc.unique(cells)
    is_match = pc.is_in(pc.utf8_lower(as_text(distinct)), pa.array(spellings, TEXT))
    return np.asarray(pc.is_in(cells, distinct.filter(is_match)))


def mask_columns(table: Table, config: DataConfig) -> dict[str, str]:
    """Return each part's mask column, if any. A name such as `is_valid` counts only beside another."""
    masks = {}
    for part in Split._fields:
        named = [
            name
            for name in _free_columns(table, config)
            if len(rest := set(words(name)) - MASK_WORDS) == 1 and rest <= set(SPELLINGS[part])
        ]
        found = [name for name in named if "mask" in words(name)]
        found = found or [name for name in named if _is_flag(table, name)]
        if len(found) > 1 and config.split_by is None:
            raise UserError(
                f"{table.name} has several splits, in {found[0]!r} and {found[1]!r}. "
                "Keep one mask for each part, or set data.split_by=random."
            )
        if found:
            masks[part] = found[0]
    return {} if list(masks) == ["valid"] and "mask" not in words(masks["valid"]) else masks


def _parts_by_masks(table: Table, masks: dict[str, str]) -> Array:
    """Return each row's split [rows] from the mask columns.

    A row in no mask trains if there is no training mask, and tests if the training mask is the only one.
    """
    others = TRAIN if "train" not in masks else TEST if len(masks) == 1 else NO_SPLIT
    parts, is_taken = np.full(len(table), others), np.zeros(len(table), bool)
    for part, name in masks.items():
        cells = table.text(name)
        table.refuse(~is_spelled(cells, TRUE + FALSE), cells, f"{name} is {{}}, not true or false.")
        inside = is_spelled(cells, TRUE)
        table.refuse(inside & is_taken, cells, f"{name} is {{}}, but another mask has this row too.")
        parts[inside] = Split._fields.index(part)
        is_taken |= inside
    return parts


def _columns_of_parts(table: Table, config: DataConfig) -> list[str]:
    """List the columns, such as `set` or `subset`, whose cells name the training part and another."""
    held_out, known = SPELLINGS["valid"] + SPELLINGS["test"], [*chain(*SPELLINGS.values())]
    start = Table(table.name, table.cells.slice(0, FIRST_ROWS))
    return [
        name
        for name in _free_columns(table, config)
        if start.column(name).type == TEXT
        and ("split" in words(name) or is_spelled(start.text(name), known).all())
        and is_spelled(table.text(name), SPELLINGS["train"]).any()
        and is_spelled(table.text(name), held_out).any()
    ]


def _parts_by_files(table: Table) -> Array | None:
    """Return each row's split [rows] from its file's path, or None if the paths give fewer than two.

    A file whose path names no split trains, unless another is named for training. The prefix that all paths
    share is ignored.
    """
    paths = [words(name) for name, _ in table.origins]
    shared = sum(1 for _ in takewhile(lambda each: len(set(each)) == 1, zip(*paths, strict=False)))
    parts = []
    for own in (" ".join(path[shared:]) for path in paths):
        named = [
            part for part, names in enumerate(FILE_WORDS) if re.search(rf"\b({names})(set|data)?\b", own)
        ]
        parts.append(named[0] if named else NO_SPLIT)
    if len(set(parts)) < 2:
        return None
    if TRAIN not in parts:
        parts = [TRAIN if part == NO_SPLIT else part for part in parts]
    return np.repeat(parts, [len(rows) for _, rows in table.origins])


def _free_columns(table: Table, config: DataConfig) -> list[str]:
    used = set(map(plain, [*input_columns(config), *config.label]))
    names = table.cells.column_names
    return [name for name, count in Counter(names).items() if count == 1 and plain(name) not in used]


def _is_flag(table: Table, name: str) -> bool:
    """Return whether the column has both true and false, and nothing else."""
    if pa.types.is_nested(table.column(name).type):
        return False
    is_true, is_false = (is_spelled(table.text(name), each) for each in (TRUE, FALSE))
    return bool(is_true.any() and is_false.any() and (is_true | is_false).all())
