import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lmgnn.config.recipes import validate
from lmgnn.data.splits.splitter import Splitter
from lmgnn.data.splits.splitters import hash_ids
from lmgnn.errors import UserError
from lmgnn.io.tables.table import Table


def split(by, cells, sizes=None, seed=0, **data):
    data |= {"name": "python", "split_by": by} | ({"smiles": "key"} if by == "scaffold" else {"split": "key"})
    config = validate({"data": data, "task": "graph", "seed": seed})
    return Splitter(
        Table("t", pa.table({"key": cells})), config, [], lambda rows: hash_ids(pa.array(rows)), sizes
    )(np.arange(len(cells)))


KEYS = (
    st.lists(st.integers(0, 12), min_size=3, max_size=60)
    .filter(lambda keys: len(set(keys)) > 2)
    .map(np.array)
)


@given(keys=KEYS, seed=st.integers(0, 9))
def test_groups_stay_whole(keys, seed):
    parts = [set(keys[rows]) for rows in split("group", keys, seed=seed)]
    assert all(parts) and sum(map(len, parts)) == len(set(keys))


@given(keys=KEYS)
def test_time_runs_from_training_to_test(keys):
    train, valid, test = found = split("time", keys.astype(str))
    assert keys[train].max() < keys[valid].min() <= keys[valid].max() < keys[test].min()
    assert sum(map(len, found)) == len(keys)


def test_dates():
    dates = ["2024-01-02", "2023-12", "2024-01-02T01:00+05:00", "2020-05-05", "2021-01-01 10:00:00"]
    assert [rows.tolist() for rows in split("time", dates)] == [[1, 3, 4], [2], [0]]
    with pytest.raises(UserError, match="row 2: key is '01/02/2024'"):
        split("time", ["2024-01-01", "01/02/2024", "2024-03-01"])


def test_the_rarest_scaffolds_are_held_out():
    smiles = [f"c1ccccc1{'C' * n}" for n in range(8)] + ["C1CC1", "C1CCC1"]
    assert [rows.tolist() for rows in split("scaffold", smiles)] == [list(range(8)), [9], [8]]


def test_small_graphs_train_and_the_largest_test():
    train, valid, test = split("size", [0] * 100, sizes=np.arange(100))
    assert (sorted([*train, *valid]), len(valid), test.tolist()) == (list(range(50)), 5, list(range(90, 100)))
