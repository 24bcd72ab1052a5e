"""Splits that the files declare, and random ones that stay put."""

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import csv

from lmgnn.config.recipes import validate
from lmgnn.errors import UserError
from lmgnn.tasks.loading import load_dataset
from tests.support import dataset_of, rows

NODES, EDGES = {"id": np.arange(20), "label": np.arange(20) % 2}, {"src": [0], "dst": [1]}
PARTS = np.repeat(["train", "valid", "test"], [6, 4, 10])
EXPECTED = [list(range(6)), list(range(6, 10)), list(range(10, 20))]


def parts_of(data):
    return [part.rows.tolist() for part in (data.train, data.valid, data.test)]


@pytest.mark.parametrize(
    ("names", "yes", "no"),
    [
        (["train_mask", "val_mask", "test_mask"], True, False),
        (["Train_Mask", "valid_mask", "test_mask"], "True", "False"),
        (["is_train", "is_validation", "is_test"], 1.0, 0.0),
        (["train", "dev", "test"], "1", ""),
        (["trainMask", "valMask", "testMask"], True, False),
        (["train.mask", "val_mask_0", "in_test"], "1", "NA"),
        ([None, "val", "test"], True, False),
        ([None, "val_mask", "test_mask"], "yes", "no"),
    ],
)
def test_mask_columns(names, yes, no):
    masks = {
        name: np.where(part == PARTS, yes, no)
        for name, part in zip(names, ["train", "valid", "test"], strict=True)
        if name
    }
    assert parts_of(dataset_of(NODES | masks, EDGES)) == EXPECTED
    assert parts_of(dataset_of(NODES | masks, EDGES, split_by="random")) == parts_of(dataset_of(NODES, EDGES))


def test_masks_are_neither_labels_nor_guessed_from_one_ordinary_column():
    masks = {"train_mask": PARTS == "train", "test_mask": PARTS == "test"}
    assert dataset_of(
        NODES | masks | {"other": 1 - NODES["label"]}, EDGES, label="*"
    ).classes.to_pylist() == ["label", "other"]
    assert parts_of(dataset_of(NODES | {"valid": PARTS == "test"}, EDGES)) == parts_of(
        dataset_of(NODES, EDGES)
    )


def test_masks_that_overlap_are_refused():
    with pytest.raises(UserError, match="row 1: test_mask is 'true', but another mask has this row too"):
        dataset_of(NODES | {"train_mask": PARTS == "train", "test_mask": PARTS != "valid"}, EDGES)


def test_a_split_column_under_another_name():
    assert parts_of(dataset_of(NODES | {"Set": PARTS}, EDGES)) == EXPECTED
    assert parts_of(dataset_of(NODES | {"purpose": PARTS}, EDGES)) == EXPECTED
    assert parts_of(dataset_of(NODES | {"train": PARTS != "test"}, EDGES))[2] == EXPECTED[2]
    with pytest.raises(UserError, match="several splits"):
        dataset_of(NODES | {"train_mask_0": PARTS == "train", "train_mask_1": PARTS == "test"}, EDGES)
    with pytest.raises(UserError, match="several splits"):
        dataset_of(NODES | {"split1": PARTS, "split2": PARTS[::-1]}, EDGES)


@pytest.mark.parametrize(
    "names",
    [
        ["train.csv", "valid.csv", "test.csv"],
        ["nodes_train.csv", "nodes-dev.csv", "nodesTest.csv"],
        ["train/part-0.csv", "validation/part-0.csv", "test/part-0.csv"],
        ["trainset.csv", "eval.csv", "holdout.csv"],
        ["nodes.csv", "val.csv", "test.csv"],
    ],
)
@pytest.mark.parametrize("as_list", [False, True])
def test_the_names_of_files(tmp_path, names, as_list):
    files = [tmp_path / "test data" / name for name in names]
    for file, part in zip(files, EXPECTED, strict=True):
        file.parent.mkdir(parents=True, exist_ok=True)
        csv.write_csv(pa.table(rows(NODES, part)), file)
    csv.write_csv(pa.table(EDGES), tmp_path / "edges.csv")
    tables = {"nodes": files if as_list else tmp_path / "test data", "edges": tmp_path / "edges.csv"}
    data = load_dataset(validate({"data": tables, "encoder": None}))
    assert [[int(data.ids[row].as_py()) for row in part] for part in parts_of(data)] == EXPECTED


def placed(data):
    """The part of each example, by its id or its ids."""
    ids, found = np.array(data.ids.cast(pa.string())), {}
    for name in ("train", "valid", "test"):
        part = getattr(data, name)
        chosen = part.rows if data.has_labels else part.rows[part.labels[:, 0]]
        keys = map(frozenset, ids[data.pairs.ends[chosen]]) if data.pairs else ids[chosen]
        found |= dict.fromkeys(keys, name)
    return found


@given(
    seed=st.integers(0, 99),
    task=st.sampled_from(["node", "edge", "link"]),
    way=st.sampled_from(["random", "group", "validation"]),
)
def test_adding_or_reordering_rows_moves_no_example(seed, task, way):
    random = np.random.default_rng(seed)
    nodes = {"id": np.arange(330), "label": np.arange(330) % 3, "city": np.arange(330) % 101}
    src, dst = np.unique(np.sort(random.integers(300, size=(600, 2))), axis=0).T
    edges = {"src": src, "dst": dst, "label": src % 3 + 1, "city": (src + dst) % 101}
    data = {"split_by": "group", "split": "city"} if way == "group" else {}
    if way == "validation":
        nodes["split"], edges["split"] = (
            np.where(each["city"] % 4, "train", "test") for each in (nodes, edges)
        )
    before = dataset_of(rows(nodes, slice(300)), rows(edges, slice(500)), task, split_seed=seed, **data)
    nodes["id"] = nodes["id"].astype(str)  # as from CSV, where it had been Parquet
    shuffled = (rows(each, random.permutation(len(each["label"]))) for each in (nodes, edges))
    after = dataset_of(*shuffled, task, split_seed=seed, **data)
    assert len(placed(before)) > 30 and placed(before).items() <= placed(after).items()


def test_a_random_split_has_its_shares_and_follows_the_seed():
    nodes = {"id": np.arange(20_000), "label": np.arange(20_000) % 2}
    first, second = (
        parts_of(dataset_of(nodes, EDGES, split_seed=seed, split_shares=[0.1, 0.3])) for seed in (0, 1)
    )
    assert [len(part) / 20_000 for part in first] == pytest.approx([0.6, 0.1, 0.3], abs=0.01)
    assert np.isin(first[2], second[2]).mean() == pytest.approx(0.3, abs=0.02)
