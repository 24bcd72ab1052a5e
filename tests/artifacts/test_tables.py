import csv
import json

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

from lmgnn.artifacts.tables import as_lists, predicted, write_table
from lmgnn.data.targets import Classification

IDS = ["=1+1", " @x", "-5", "007", "\tx"]


@pytest.fixture
def table():
    columns = predicted(Classification(2, True), pa.array(["+a", "b"]), np.resize([1.0, 1, -1, 1], (5, 2)))
    return pa.table({"id": IDS, **columns, "embedding": as_lists(np.eye(5, 2))})


@pytest.mark.parametrize(("name", "delimiter"), [("out.csv", ","), ("out.TSV", "\t")])
def test_no_cell_is_a_formula(tmp_path, table, name, delimiter):
    (note,) = write_table(table, tmp_path / name)
    with (tmp_path / name).open(newline="") as file:
        header, *rows = csv.reader(file, delimiter=delimiter)
    assert header == ["id", "prediction", "scores.+a", "scores.b", "embedding.0", "embedding.1"]
    assert [row[0] for row in rows] == ["'=1+1", "' @x", "-5", "007", "'\tx"]
    assert [row[1] for row in rows[:2]] == ["'+a;b", "b"]
    assert note.startswith("6 cells")


def test_other_formats_keep_every_value(tmp_path, table):
    for name in ("out.parquet", "out.jsonl"):
        assert write_table(table, tmp_path / name) == []
    assert parquet.read_table(tmp_path / "out.parquet").to_pylist() == table.to_pylist()
    assert list(map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines())) == table.to_pylist()
