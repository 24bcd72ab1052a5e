import gzip
import re
from uuid import UUID

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet

from lmgnn.data.labels import LabelColumn
from lmgnn.data.sources import load_dataset
from lmgnn.data.table import Table
from lmgnn.errors import UserError
from lmgnn.recipes import validate
from tests.support import topic_graph, write_tables

NODES = """id,text,label,split
NA,"one, two",null,train
007,"a ""quoted""
line",01,train
7,,01,valid
9223372036854775809,four,new,test
x,five,,train
y,six,null,none
"""
EDGES = "src,dst\nNA,007\n7,9223372036854775809\n"


def load(folder, suffix="csv", seed=0, **data):
    files = {name: folder / f"{name}.{suffix}" for name in ("nodes", "edges")}
    return load_dataset(validate({"data": files | data, "seed": seed}))


@pytest.fixture
def read(tmp_path):
    def read(nodes=NODES, edges=EDGES, **data):
        for name, content in {"nodes": nodes, "edges": edges}.items():
            (tmp_path / f"{name}.csv").write_bytes(
                content if isinstance(content, bytes) else content.encode()
            )
        return load(tmp_path, **data)

    return read


def essence(data):
    parts = [(part.nodes.tolist(), part.labels.tolist()) for part in (data.train, data.valid, data.test)]
    texts = [text.split() for text in data.texts.to_pylist()]
    return data.ids.to_pylist(), texts, data.classes.to_pylist(), parts, data.graph.neighbours.tolist()


def test_ids_labels_and_text_are_kept_exactly(read):
    data = read()
    ids, _, classes, parts, neighbours = essence(data)
    assert ids == ["NA", "007", "7", "9223372036854775809", "x", "y"]
    assert data.texts.to_pylist()[:3] == ["one, two", 'a "quoted"\nline', ""]
    assert classes == ["01", "null"]
    assert parts == [([0, 1], [1, 0]), ([2], [0]), ([3], [2])]
    assert neighbours == [1, 0, 3, 2]
    assert any("1 nodes have no text" in note for note in data.describe())
    assert any("no label" in note for note in data.notes)


@pytest.mark.parametrize(
    "nodes",
    [
        "\ufeff" + NODES,
        NODES.replace("\n", "\r\n"),
        NODES.replace("id,text,label,split", "ID, Text ,Label,SPLIT"),
        NODES + "\n,,,\n  \n\n",
        NODES.replace("valid", "Validation").replace("train", " Train"),
        NODES.rstrip(),
    ],
    ids=["bom", "crlf", "headers", "empty rows", "split names", "no last newline"],
)
def test_saved_forms_equal_the_clean_file(read, nodes):
    assert essence(read(nodes)) == essence(read())


def test_compressed_and_tab_separated_files(read, tmp_path):
    clean = essence(read())
    (tmp_path / "nodes.csv.gz").write_bytes(gzip.compress(NODES.encode()))
    (tmp_path / "edges.tsv").write_text(EDGES.replace(",", "\t"))
    assert essence(load(tmp_path, nodes=tmp_path / "nodes.csv.gz", edges=tmp_path / "edges.tsv")) == clean


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"edges": EDGES + "7,8\n"}, "data row 3: dst is '8', which is no id in"),
        ({"edges": "a,b\n7,x\n"}, "no column 'src'. Its first row has 'a', 'b'"),
        ({"text": "title"}, "no column 'title'"),
        ({"split": "fold"}, "Set data.split"),
        ({"nodes": NODES + "7,again,01,test\n"}, "the id '7' is used by an earlier row"),
        ({"nodes": NODES + ",nobody,01,test\n"}, "the id is empty"),
        ({"nodes": NODES.replace("valid", "holdout")}, "the split is 'holdout'"),
        ({"nodes": NODES.replace("train", "none")}, "No labelled node"),
        ({"nodes": NODES.replace("null,train", "01,train")}, "too few classes"),
        ({"nodes": NODES.replace("01,valid", "01 ,valid")}, "differ only in spaces"),
        ({"nodes": NODES + "z,too,many,cells,here\n"}, "Expected 4 columns"),
        ({"nodes": NODES.replace("four", "vier Bücher").encode("cp1252")}, "UTF-8"),
        ({"nodes": "id,text,label\n"}, "has no rows"),
        ({"nodes": NODES.replace(",", ";", 4)}, "commas between cells"),
        ({"nodes": "My papers\n" + NODES}, "the header in its first row"),
        ({"nodes": ""}, "Cannot read"),
    ],
)
def test_bad_input_is_refused_with_its_cause(read, change, message):
    with pytest.raises(UserError, match=re.escape(message)):
        read(**change)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(UserError, match=r"nodes\.csv does not exist"):
        load(tmp_path)


def test_a_graph_may_have_no_edges(read):
    assert read(edges="src,dst\n").graph.num_edges == 0


def test_parquet_keeps_its_types_and_joins_with_csv(tmp_path):
    ids = [2**62 + i for i in range(5)]
    nodes = {"id": ids, "text": ["a", None, "c", "d", "e"], "label": [3.0, 5.0, 3.0, float("nan"), None]}
    nodes["split"] = pa.array(["train", "train", "valid", "train", None]).dictionary_encode()
    parquet.write_table(pa.table(nodes), tmp_path / "nodes.parquet")
    (tmp_path / "edges.csv").write_text(f"src,dst\n{ids[0]},{ids[4]}\n")
    data = load(tmp_path, nodes=tmp_path / "nodes.parquet")
    assert (data.ids.to_pylist(), data.classes.to_pylist()) == (ids, [3.0, 5.0])
    assert (data.train.nodes.tolist(), data.graph.neighbours.tolist()) == ([0, 1], [4, 0])


@pytest.mark.parametrize("cells", [["a| b", "", "b|c", "a"], [["a", "b"], [], ["b", "c"], ["a"]]])
def test_several_labels_in_a_cell_or_a_list(tmp_path, cells):
    nodes = {
        "id": [0, 1, 2, 3],
        "text": list("wxyz"),
        "label": cells,
        "split": ["train", "train", "valid", ""],
    }
    write_tables(tmp_path, nodes, {"src": [0], "dst": [1]}, "parquet")
    data = load(tmp_path, "parquet", label_separator="|" if isinstance(cells[0], str) else None)
    assert data.classes.to_pylist() == ["a", "b"]
    assert data.train.labels.tolist() == [[True, True], [False, False]]
    assert data.valid.labels.tolist() == [[False, True, True]]


def test_without_a_split_column_the_split_is_seeded(tmp_path):
    nodes, edges = topic_graph()
    del nodes["split"]
    write_tables(tmp_path, nodes, edges)
    data = load(tmp_path)
    assert (len(data.train), len(data.valid), len(data.test)) == (75, 25, 25)
    split = np.concatenate([data.train.nodes, data.valid.nodes, data.test.nodes])
    assert sorted(split) == [i for i, label in enumerate(nodes["label"]) if label]
    assert essence(load(tmp_path)) == essence(data) != essence(load(tmp_path, seed=1))


def test_without_validation_nodes_some_are_held_out(tmp_path):
    nodes, edges = topic_graph()
    nodes["split"] = [split.replace("valid", "train") for split in nodes["split"]]
    write_tables(tmp_path, nodes, edges)
    data = load(tmp_path)
    assert (len(data.train), len(data.valid), len(data.test)) == (80, 20, 25)


@given(
    ids=st.lists(st.text(min_size=1).filter(lambda id: any(map(str.isalnum, id))), min_size=3, unique=True)
)
def test_any_ids_and_texts_come_back(tmp_path_factory, ids):
    folder, rest = tmp_path_factory.mktemp("ids"), len(ids) - 2
    nodes = {
        "id": ids,
        "text": ids,
        "label": ["a"] + ["b"] * (rest + 1),
        "split": ["train"] * 2 + ["valid"] * rest,
    }
    write_tables(folder, nodes, {"src": ids[:1], "dst": ids[-1:]})
    data = load(folder)
    assert data.ids.to_pylist() == data.texts.to_pylist() == ids
    assert data.graph.neighbours.tolist() == [len(ids) - 1, 0]


@pytest.mark.parametrize(
    ("name", "closing"), [("nodes.csv", "plain"), ("nodes.csv", 'a 12" disc'), ("nodes.tsv", 'size 12"')]
)
def test_a_stray_quote_swallows_no_rows(tmp_path, name, closing):
    rows = [["id", "label", "text"], ["1", "a", "fine"], ["2", "b", '"open'], ["3", "a", closing]]
    (tmp_path / name).write_text("".join(("\t" if "tsv" in name else ",").join(row) + "\n" for row in rows))
    with pytest.raises(UserError, match="line 3: a cell starts with a"):
        Table.read(tmp_path / name)


def test_uuids_are_ids(configure, tmp_path):
    nodes, _ = topic_graph()
    ids = pa.array([UUID(int=number).bytes for number in range(150)], pa.uuid())
    write_tables(tmp_path, nodes | {"id": ids}, {"src": ids[:5], "dst": ids[5:10]}, "parquet")
    data = load_dataset(configure(*(f"data.{name}={tmp_path / name}.parquet" for name in ("nodes", "edges"))))
    assert (data.ids[7].as_py(), data.graph.num_edges) == (str(UUID(int=7)), 10)


@pytest.mark.parametrize("cells", [[[1, 0, 0], [0, 1, 1]], [[True, False], [False, True]], ["1;0", "0;1"]])
def test_rows_of_indicators_are_not_label_names(cells):
    with pytest.raises(UserError, match="holds rows of 0 and 1"):
        LabelColumn.read(Table("nodes", pa.table({"label": cells})), "label", ";")


def test_withheld_test_labels_are_not_scored_as_absent(configure, tmp_path):
    nodes, edges = topic_graph()
    labels = np.where(np.array(nodes["split"]) == "test", "", ["", *nodes["label"][1:]])
    write_tables(tmp_path, nodes | {"label": labels}, edges)
    data = load_dataset(configure("data.label_separator=;"))
    assert (len(data.train), len(data.test)) == (75, 0)
    assert [note.split()[0] for note in data.notes[:2]] == ["25", "1"]
