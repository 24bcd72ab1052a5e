"""Which nodes train, validate and test. No split looks at the value of a label."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lmgnn.data.table import Table
from lmgnn.errors import UserError
from lmgnn.store import Array

SPELLINGS = {
    "train": ["train", "training"],
    "valid": ["valid", "val", "validation", "dev"],
    "test": ["test", "testing"],
    "none": ["none", ""],
}
HELD_OUT = 0.2


class Split(NamedTuple):
    """Ascending node numbers."""

    train: Array
    valid: Array
    test: Array


def read_split(nodes: Table, column: str) -> Split:
    cells = nodes.text(column, "data.split")
    names = pc.utf8_lower(pc.utf8_trim_whitespace(cells))
    masks = {
        part: np.asarray(pc.is_in(names, pa.array(spellings, names.type)))
        for part, spellings in SPELLINGS.items()
    }
    unknown = ~np.logical_or.reduce(list(masks.values()))
    nodes.refuse(unknown, cells, "the split is {}, not train, valid, test, none or empty.")
    return Split(*(np.flatnonzero(masks[part]) for part in Split._fields))


def random_split(labelled: Array, seed: int) -> Split:
    """60% train, 20% valid and 20% test."""
    shuffled = np.random.default_rng(seed).permutation(labelled)
    size = round(HELD_OUT * len(labelled))
    test, valid, train = np.split(shuffled, [size, 2 * size])
    return Split(np.sort(train), np.sort(valid), np.sort(test))


def hold_out_validation(split: Split, seed: int) -> Split:
    if len(split.train) < 2:
        raise UserError("At least two labelled nodes are needed, one to train on and one to validate on.")
    shuffled = np.random.default_rng(seed).permutation(split.train)
    valid, train = np.split(shuffled, [max(round(HELD_OUT * len(shuffled)), 1)])
    return Split(np.sort(train), np.sort(valid), split.test)
