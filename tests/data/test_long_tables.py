"""Tables that are read in parts and joined by DuckDB give what short ones do."""

import numpy as np
import pytest

from lmgnn.errors import UserError
from lmgnn.io import scratch
from lmgnn.tasks.loading import load_dataset
from tests.support import topic_graph, write_tables


def read_in_parts(monkeypatch):
    monkeypatch.setattr(scratch, "MAX_IN_MEMORY", 500)
    monkeypatch.setattr(scratch, "ROWS_AT_ONCE", 97)
    for module in ("data.fields", "data.features"):
        monkeypatch.setattr(f"lmgnn.{module}.WIDE_ROWS_AT_ONCE", 41)
    monkeypatch.setattr("lmgnn.data.tables.MAX_EDGES_AT_ONCE", 100)
    monkeypatch.setattr("lmgnn.graph.compression.EDGES_IN_A_PASS", 100)


def tables(spell):
    nodes, edges = topic_graph()
    nodes |= {"id": [spell(int(each)) for each in nodes["id"]], "x": np.sqrt(np.arange(150))}
    edges = {end: [spell(int(each)) for each in edges[end]] for end in ("src", "dst")}
    return nodes, edges | {"weight": np.arange(len(edges["src"])) % 5 + 1}


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize(
    "spell", [int, lambda n: 900 - 3 * n, "é {:03}".format], ids=["rows", "numbers", "texts"]
)
def test_parts_give_the_same_dataset(configure, tmp_path, monkeypatch, spell, suffix):
    write_tables(tmp_path, *tables(spell), suffix=suffix)
    files = [f"data.{name}={tmp_path / name}.{suffix}" for name in ("nodes", "edges")]
    whole = load_dataset(config := configure(*files, "data.node_features=x"))
    read_in_parts(monkeypatch)
    parts = load_dataset(config)
    assert (parts.digest(), parts.describe()) == (whole.digest(), whole.describe())


def test_ends_that_were_saved_as_floats_are_found(configure, tmp_path, monkeypatch):
    nodes, edges = tables(str)
    write_tables(tmp_path, nodes, edges)
    whole = load_dataset(configure())
    write_tables(tmp_path, nodes, edges | {"dst": [f"{each}.0" for each in edges["dst"]]})
    read_in_parts(monkeypatch)
    assert load_dataset(configure()).digest() == whole.digest()


@pytest.mark.parametrize(
    ("column", "row", "cell", "message"),
    [
        ("dst", 300, "nobody", "edges.csv, row 302: dst is 'nobody', which is no id"),
        ("src", 250, "", "edges.csv, row 252: src is empty"),
        ("x", 120, "many", "nodes.csv, row 122: x is 'many'"),
    ],
)
def test_an_error_in_a_later_part_names_its_row(configure, tmp_path, monkeypatch, column, row, cell, message):
    nodes, edges = tables("n{}".format)
    table = nodes if column in nodes else edges
    table[column] = [cell if number == row else str(each) for number, each in enumerate(table[column])]
    write_tables(tmp_path, nodes, edges)
    read_in_parts(monkeypatch)
    with pytest.raises(UserError, match=message):
        load_dataset(configure("data.node_features=x"))
