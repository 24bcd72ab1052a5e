"""Edge lists and ids as they are published and exported."""

import re

import pytest

from lmgnn.config.recipes import validate
from lmgnn.errors import UserError
from lmgnn.tasks.loading import load_dataset

PAIRS = [(a, (a + step) % 20) for a in range(20) for step in (2, 3)]
IDS = "id\n" + "".join(f"{n}\n" for n in range(20))


def lines(form, header=""):
    return header + "".join(form.format(*pair) + "\n" for pair in PAIRS)


@pytest.fixture
def read(tmp_path):
    def read(edges, nodes=None, **data):
        for name, content in {"edges": edges, "nodes": nodes}.items():
            if content is not None:
                (file := tmp_path / f"{name}.txt").write_text(content)
                data[name] = file
        data = load_dataset(validate({"task": "link", "encoder": None, "data": data}))
        ids = [int(float(each)) for each in data.ids.to_pylist()]
        edges = zip(data.graph.neighbours, data.graph.targets, strict=True)
        return len(ids), {(ids[a], ids[b]) for a, b in edges}

    return read


RING = 20, {*PAIRS, *(pair[::-1] for pair in PAIRS)}


@pytest.mark.parametrize(
    ("edges", "data"),
    [
        (lines("{},{}", "src,dst\n"), {}),
        (lines("{} {} 400", "protein1 protein2 combined_score\n"), {}),
        (lines("  {:3}   {:3} ", "   a     b\n"), {"src": "a", "dst": "b"}),
        (lines("{}\t{}", "# A graph from here to there\n# Nodes: 20\n# FromNodeId\tToNodeId\n"), {}),
        (lines("{}\t{}", "# a b\n"), {"src": "a", "dst": "b"}),
        (lines("{} {}", "% sym unweighted\n% 40 20 20\n"), {"header": "src,dst"}),
        (lines("{}\tnear\t{}"), {"header": "src,kind,dst"}),
        (lines("{},{}") + "# the end\n", {"header": "src,dst"}),
        (lines("{},{}", "source,target\n"), {"header": "src,dst"}),
        (lines("{},{}", "0,1\n"), {"header": [], "src": "0", "dst": "1"}),
        (lines("{},{}.0", "src,dst\n"), {}),
        (lines("{}, {}", "src,dst\n"), {}),
    ],
)
@pytest.mark.parametrize("nodes", [IDS, None], ids=["with nodes", "edges alone"])
def test_every_form_gives_the_same_graph(read, edges, nodes, data):
    assert read(edges, nodes, **data) == RING


@pytest.mark.parametrize(
    ("nodes", "data"),
    [
        (",text\n" + "".join(f"{n},x\n" for n in range(20)), {}),
        ("Unnamed: 0,name\n" + "".join(f"{n},x\n" for n in range(20)), {"id": "index"}),
        (IDS.replace("id", "#protein_id"), {"id": "protein_id"}),
        (IDS.removeprefix("id\n"), {"node_header": "id"}),
        ("id\n" + "".join(f"{n}.0\n" for n in range(20)), {}),
    ],
)
def test_forms_of_the_ids(read, nodes, data):
    assert read(lines("{},{}", "src,dst\n"), nodes, **data) == RING


@pytest.mark.parametrize(
    ("edges", "nodes", "data", "message"),
    [
        (lines("{} {}"), IDS, {}, "data.header=src,dst"),
        (lines("{},{}"), IDS, {"src": "0", "dst": "2"}, "looks like an edge"),
        (lines("n{},n{}"), None, {"src": "n0", "dst": "n2"}, "looks like an edge"),
        (lines("{},{},1"), IDS, {"header": "src,dst"}, "has 3 columns, but data.header names 2"),
        (lines("{},{}", "src,dst\n"), IDS.removeprefix("id\n"), {"id": "0"}, "data.node_header"),
        (lines("{},{}", "src,dst\n"), ",node_id\n0,1\n1,0\n", {}, "It has 'index', 'node_id'"),
        (lines("{},{}", "userId,movieId\n"), None, {"src": "userId", "dst": "movieId"}, "make them one node"),
        (lines("{},{}", "uid,iid\n"), None, {"src": "uid", "dst": "iid"}, "make them one node"),
        (lines("{},{}", "user,item\n"), IDS, {"src": "user", "dst": "item"}, "make them one node"),
        (lines("{},{}", "src,dst\n1,\\N\n"), None, {}, "row 2: dst is"),
        (lines("{},{}", "src,dst\n# batch 2, added later\n"), None, {}, "row 2: src is '# batch 2'"),
        (lines("{},{}", "a,b\n"), None, {"header": "src,dst"}, "row 1: src is 'a'"),
        (lines('"1" "{}" "{}"', '"from" "to"\n'), None, {}, "row.names=FALSE"),
    ],
)
def test_what_is_ambiguous_is_refused(read, edges, nodes, data, message):
    with pytest.raises(UserError, match=re.escape(message)):
        read(edges, nodes, **data)


def test_the_column_label_may_be_the_text_where_nothing_is_labelled():
    data = {"name": "python", "text": "Label"}
    assert validate({"task": "link", "data": data}).data.text == ("Label",)
    with pytest.raises(UserError, match="the label that is to be predicted"):
        validate({"data": data})


@pytest.mark.parametrize(
    ("edges", "data", "count"),
    [
        (lines("#tag{},#tag{}", "# tags, by use\n") + "word,#tag0\n", {"header": "src,dst"}, 21),
        (lines("{},{}", "src,dst\n1e+05,1\n2,100000\n"), {}, 21),
        (lines("{},{}", "follower_id,followee_id\n"), {"src": "follower_id", "dst": "followee_id"}, 20),
    ],
)
def test_ids_are_neither_lost_nor_doubled(tmp_path, edges, data, count):
    (file := tmp_path / "edges.csv").write_text(edges)
    assert len(load_dataset(validate({"data": {"edges": file} | data})).ids) == count


def test_edges_alone_with_a_label_are_an_edge_task():
    assert validate({"data": {"edges": "ratings.csv", "label": "stars"}}).task == "edge"
