import re
from uuid import UUID

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

from lmgnn.config import DataConfig
from lmgnn.config.recipes import validate
from lmgnn.data.labels.columns import LabelColumn
from lmgnn.errors import UserError
from lmgnn.io.tables.table import Table
from lmgnn.tasks.loading import load_dataset
from tests.support import topic_graph, write_tables

NODES = """id,text,label,split
NA,"one, two",nix,train
007,"a ""quoted""
line",01,train
7,,01,valid
9223372036854775809,four,new,test
x,five,,train
y,six,nix,none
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
    parts = [(part.rows.tolist(), part.labels.tolist()) for part in (data.train, data.valid, data.test)]
    texts = [text.split() for text in data.texts.to_pylist()]
    return data.ids.to_pylist(), texts, data.classes.to_pylist(), parts, data.graph.neighbours.tolist()


def test_ids_labels_and_text_are_kept_exactly(read):
    data = read()
    ids, _, classes, parts, neighbours = essence(data)
    assert ids == ["NA", "007", "7", "9223372036854775809", "x", "y"]
    assert data.texts.to_pylist()[:3] == ["one, two", 'a "quoted"\nline', ""]
    assert classes == ["01", "nix"]
    assert parts == [([0, 1], [1, 0]), ([2], [0]), ([3], [2])]
    assert neighbours == [1, 0, 3, 2]
    assert any("1 nodes have no text" in note for note in data.describe())
    assert any("no label" in note for note in data.notes)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"edges": EDGES + "7,8\n"}, "edges.csv, row 4: dst is '8', which is no id in"),
        ({"edges": "a,b\n7,x\n"}, "no column 'src'. It has 'a', 'b'"),
        ({"text": "title"}, "no column 'title'"),
        ({"split": "fold"}, "train with data.split set"),
        ({"nodes": NODES + "7,again,01,test\n"}, "row 8: the id '7' is also that of"),
        ({"nodes": NODES + ",nobody,01,test\n"}, "row 8: id is empty"),
        ({"nodes": NODES.replace("valid", "holdout")}, "the split is 'holdout'"),
        ({"nodes": NODES.replace("train", "none")}, "No labelled row"),
        ({"nodes": NODES.replace("nix,train", "01,train")}, "too few classes"),
        ({"nodes": NODES + "z,seven,Nix,train\n"}, "has both 'nix' and 'Nix'"),
        ({"edges": "src;dst;weight\n7;x;1,5\n7;y;2\n"}, "row 2: weight is '1,5', not a number"),
        ({"edges": "src,dst,weight\n7,x,1\n7,y,2\nx,y,\n"}, "set data.edge_weight=none"),
        ({"nodes": "id,text,label\n"}, "has no rows"),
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
    assert (data.train.rows.tolist(), data.graph.neighbours.tolist()) == ([0, 1], [4, 0])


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
    assert [len(data.train), len(data.valid), len(data.test)] == pytest.approx([75, 25, 25], abs=10)
    split = np.concatenate([data.train.rows, data.valid.rows, data.test.rows])
    assert sorted(split) == [i for i, label in enumerate(nodes["label"]) if label]
    assert essence(load(tmp_path)) == essence(data) != essence(load(tmp_path, seed=1))


def test_without_validation_nodes_some_are_held_out(tmp_path):
    nodes, edges = topic_graph()
    nodes["split"] = [split.replace("valid", "train") for split in nodes["split"]]
    write_tables(tmp_path, nodes, edges)
    data = load(tmp_path)
    assert (len(data.train) + len(data.valid), len(data.test)) == (100, 25)
    assert len(data.valid) == pytest.approx(20, abs=9)


def test_uuids_are_ids(configure, tmp_path):
    nodes, _ = topic_graph()
    ids = pa.array([UUID(int=number).bytes for number in range(150)], pa.uuid())
    write_tables(tmp_path, nodes | {"id": ids}, {"src": ids[:5], "dst": ids[5:10]}, "parquet")
    data = load_dataset(configure(*(f"data.{name}={tmp_path / name}.parquet" for name in ("nodes", "edges"))))
    assert (data.ids[7].as_py(), data.graph.num_edges) == (str(UUID(int=7)), 10)


@pytest.mark.parametrize("cells", [[[1, 0, 0], [0, 1, 1]], [[True, False], [False, True]], ["1;0", "0;1"]])
def test_rows_of_indicators_are_not_label_names(cells):
    with pytest.raises(UserError, match="holds rows of 0 and 1"):
        LabelColumn.read(
            Table("nodes", pa.table({"label": cells})),
            "label",
            DataConfig(name="python", label_separator=";"),
        )


def test_withheld_test_labels_are_not_scored_as_absent(configure, tmp_path):
    nodes, edges = topic_graph()
    labels = np.where(np.array(nodes["split"]) == "test", "", ["", *nodes["label"][1:]])
    write_tables(tmp_path, nodes | {"label": labels}, edges)
    data = load_dataset(configure("data.label_separator=;"))
    assert (len(data.train), len(data.test)) == (75, 0)
    assert [note.split()[0] for note in data.notes[:2]] == ["25", "1"]


def test_several_text_columns_are_joined(read):
    nodes = "id,title,body,label\n1,Head,Rest,a\n2,,Only rest,b\n3,Only head, ,a\n4,,,b\n5,x,y,a\n6,x,y,b\n"
    texts = read(nodes, "src,dst\n", text="title,body").texts.to_pylist()
    assert texts[:4] == ["Head. Rest", "Only rest", "Only head", ""]


@pytest.mark.parametrize(
    ("header", "keys"), [("Source,Target", {}), ("from,to", {}), ("a,b", {"src": "a", "dst": "b"})]
)
def test_other_names_for_the_ends_of_edges(read, header, keys):
    assert essence(read(edges=EDGES.replace("src,dst", header), **keys)) == essence(read())


def test_other_spellings_of_the_split(read):
    assert essence(read(NODES.replace("valid", "Validation").replace("train", " Train"))) == essence(read())


def test_loops_and_repeated_edges_are_counted(read):
    data = read(edges=EDGES + "x,x\n007,NA\nNA,007\n")
    assert essence(data) == essence(read())
    assert [note[:22] for note in data.notes[-2:]] == ["1 edge rows join a nod", "2 edge rows repeat an "]


def test_ids_that_a_float_has_rounded_are_refused(tmp_path):
    nodes, _ = topic_graph()
    ids = [2**62 + number for number in range(150)]
    write_tables(tmp_path, nodes | {"id": ids}, {"src": [float(ids[1])], "dst": ids[2:3]}, "parquet")
    with pytest.raises(UserError, match="a float that has lost digits"):
        load(tmp_path, "parquet")


def test_labels_that_differ_only_in_spaces_or_in_encoding_are_one(read):
    nodes = (
        NODES.replace("01,valid", "01 ,valid").replace("nix,train", "\u00e9,train")
        + "z,seven,e\u0301,train\n"
    )
    assert sorted(read(nodes).classes.to_pylist()) == ["01", "\u00e9"]
